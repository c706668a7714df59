/* The commands that read an ID. */
#include "attach/host.h"
#include "attach/ucma/command.h"
#include "attach/ucma/convert.h"

#include <errno.h>

#define NO_DEVICE_INDEX UINT32_MAX

/* The adapter that an ID is bound to, in network order; zeros if none. */
struct attachment {
	uint64_t node_guid;
	uint32_t device_index; /* in the host's order */
	uint16_t pkey;
	uint8_t port_number;
	struct gid gid;
};

static struct attachment attachment_of(const struct ucma_call *call, const struct cma_route *route)
{
	const struct fabric *fabric = &call->channel->stack->fabric;

	if (route->port == NO_INDEX)
		return (struct attachment){ .device_index = NO_DEVICE_INDEX };
	const struct port *port = &fabric->ports[route->port];

	return (struct attachment){
		.node_guid = htobe64(port_node(fabric, route->port)->guid),
		.device_index = adapter_device_index(fabric, port->node),
		.pkey = htobe16(cma_pkey(call->id->cma)),
		.port_number = port->number,
		.gid = cma_source_gid(call->id->cma),
	};
}

static int respond_addresses(const struct ucma_call *call, const struct attachment *attachment,
                             const union cma_address *source, const union cma_address *destination)
{
	struct rdma_ucm_query_addr_resp response = {
		.node_guid = attachment->node_guid,
		.port_num = attachment->port_number,
		.pkey = attachment->pkey,
		.src_size = (uint16_t)cma_address_size(source),
		.dst_size = (uint16_t)cma_address_size(destination),
		.ibdev_index = attachment->device_index,
	};

	if (call->room < offsetof(struct rdma_ucm_query_addr_resp, ibdev_index))
		return -ENOSPC;
	memcpy(&response.src_addr, source, response.src_size);
	memcpy(&response.dst_addr, destination, response.dst_size);
	return ucma_respond(call, &response, sizeof(response));
}

static union cma_address as_ib(const union cma_address *address, enum cma_space space,
                               const struct gid *gid, uint16_t pkey)
{
	union cma_address ib = { .ib = { .sib_family = AF_IB,
		                         .sib_pkey = pkey,
		                         .sib_sid =
		                                 htobe64(cma_address_service(address, space)) } };

	memcpy(&ib.ib.sib_addr, gid->raw, sizeof(gid->raw));
	return address->family == AF_IB ? *address : ib;
}

static int query_gids(const struct ucma_call *call, const struct cma_route *route,
                      const struct attachment *attachment)
{
	const union cma_address source =
		as_ib(&route->source, route->space, &attachment->gid, attachment->pkey);
	const union cma_address destination =
		as_ib(&route->destination, route->space, &route->peer, attachment->pkey);

	return respond_addresses(call, attachment, &source, &destination);
}

static int query_paths(const struct ucma_call *call, const struct cma_route *route)
{
	const uint64_t service_id = cma_address_service(&route->destination, route->space);
	struct {
		uint32_t count, reserved;
		struct ib_path_rec_data paths[UCMA_PATHS_MAX];
	} response = { .count = route->path_count };

	for (unsigned i = 0; i < route->path_count; i++) {
		path_encode(&route->paths[i], service_id, (uint8_t *)response.paths[i].path_rec);
		response.paths[i].flags = IB_PATH_GMP | IB_PATH_BIDIRECTIONAL |
		                          (i == 0 ? IB_PATH_PRIMARY : IB_PATH_ALTERNATE);
	}
	return ucma_respond(call, &response, sizeof(response));
}

int ucma_query(const struct ucma_call *call)
{
	const struct cma_route *route = cma_route(call->id->cma);
	const struct attachment attachment = attachment_of(call, route);

	switch (call->in.query.option) {
	case RDMA_USER_CM_QUERY_ADDR:
		return respond_addresses(call, &attachment, &route->source, &route->destination);
	case RDMA_USER_CM_QUERY_GID:
		return query_gids(call, route, &attachment);
	case RDMA_USER_CM_QUERY_PATH:
		return query_paths(call, route);
	default:
		return -ENOSYS;
	}
}

/* Addresses, GIDs and paths at once, for a library that has not found AF_IB. */
int ucma_query_route(const struct ucma_call *call)
{
	const struct cma_route *route = cma_route(call->id->cma);
	const struct attachment attachment = attachment_of(call, route);
	struct rdma_ucm_query_route_resp response = { .node_guid = attachment.node_guid,
		                                      .ib_route[0].pkey = attachment.pkey,
		                                      .src_addr = route->source.in6,
		                                      .dst_addr = route->destination.in6,
		                                      .num_paths = route->path_count,
		                                      .port_num = attachment.port_number,
		                                      .ibdev_index = attachment.device_index };

	memcpy(response.ib_route[0].sgid, attachment.gid.raw, sizeof(attachment.gid.raw));
	memcpy(response.ib_route[0].dgid, route->peer.raw, sizeof(route->peer.raw));
	for (unsigned i = 0; i < route->path_count; i++)
		ucma_write_user_path(&route->paths[i], &response.ib_route[i]);
	return ucma_respond(call, &response, sizeof(response));
}

int ucma_qp_attr(const struct ucma_call *call)
{
	struct ibv_qp_attr attr = { .qp_state = call->in.qp_attr.qp_state };
	struct ib_uverbs_qp_attr response;
	int mask;

	if (call->in.qp_attr.qp_state > IBV_QPS_ERR)
		return -EINVAL;
	const int result = cma_qp_attr(call->id->cma, &attr, &mask);

	if (result)
		return result;
	ucma_write_qp_attr(&attr, mask, &response);
	return ucma_respond(call, &response, sizeof(response));
}
