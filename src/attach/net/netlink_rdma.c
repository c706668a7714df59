/*
 * The host's devices and ports, for `rdma` and for libibverbs' list. We leave out the query for
 * character devices, so rdma-core finds those, and chooses the provider, in sysfs.
 */
#include "attach/net/netlink_rdma.h"

#include "attach/net/interface.h"
#include "subnet/counters.h"
#include "subnet/directory.h"
#include "subnet/environment.h"
#include "verbs/verbs.h"

#include <errno.h>

void nldev_begin(const struct nldev_query *query)
{
	reply_begin(query->reply, query->request->header.nlmsg_type, NULL, 0);
	REPLY_NUMBER(query->reply, NLDEV(DEV_INDEX), 32, query->index);
	reply_text(query->reply, NLDEV(DEV_NAME), query->view->fabric.nodes[query->node].device);
}

static void describe_device(const struct nldev_query *query)
{
	struct netlink_reply *reply = query->reply;
	struct ibv_device_attr attr;

	hca_query_device(&query->view->fabric, query->node, &attr);
	nldev_begin(query);
	REPLY_NUMBER(reply, NLDEV(PORT_INDEX), 32, attr.phys_port_cnt);
	REPLY_NUMBER(reply, NLDEV(CAP_FLAGS), 64, attr.device_cap_flags);
	reply_text(reply, NLDEV(FW_VERSION), attr.fw_ver);
	REPLY_NUMBER(reply, NLDEV(NODE_GUID), 64, be64toh(attr.node_guid));
	REPLY_NUMBER(reply, NLDEV(SYS_IMAGE_GUID), 64, be64toh(attr.sys_image_guid));
	REPLY_NUMBER(reply, NLDEV(DEV_NODE_TYPE), 8, NODE_ADAPTER);
	reply_text(reply, NLDEV(DEV_PROTOCOL),
	           fabric_is_ethernet(&query->view->fabric) ? "roce" : "ib");
}

static void describe_port(const struct nldev_query *query, uint8_t number)
{
	const struct fabric *fabric = &query->view->fabric;
	const struct port *port = &fabric->ports[fabric->nodes[query->node].first_port + number];
	struct netlink_reply *reply = query->reply;
	struct ibv_port_attr attr = { 0 };

	hca_query_port(fabric, query->node, number, &attr);
	nldev_begin(query);
	REPLY_NUMBER(reply, NLDEV(PORT_INDEX), 32, number);
	if (attr.link_layer == IBV_LINK_LAYER_INFINIBAND) {
		REPLY_NUMBER(reply, NLDEV(CAP_FLAGS), 64, attr.port_cap_flags);
		REPLY_NUMBER(reply, NLDEV(SUBNET_PREFIX), 64, port->gid_prefix);
		REPLY_NUMBER(reply, NLDEV(LID), 32, attr.lid);
		REPLY_NUMBER(reply, NLDEV(SM_LID), 32, attr.sm_lid);
		REPLY_NUMBER(reply, NLDEV(LMC), 8, attr.lmc);
	}
	REPLY_NUMBER(reply, NLDEV(PORT_STATE), 8, attr.state);
	REPLY_NUMBER(reply, NLDEV(PORT_PHYS_STATE), 8, attr.phys_state);
	if (port->address) {
		const struct interface interface = interface_of(fabric, port);

		REPLY_NUMBER(reply, NLDEV(NDEV_INDEX), 32,
		             environment_get(ENV_IPOIB) ? if_nametoindex(interface.name)
		                                        : interface.index);
		reply_text(reply, NLDEV(NDEV_NAME), interface.name);
	}
}

/* The port's default set of counters, or only their names. No QP can be bound to another set. */
static int describe_counters(const struct nldev_query *query, bool with_values)
{
	const struct fabric *fabric = &query->view->fabric;
	struct netlink_reply *reply = query->reply;
	uint32_t index = 0, resource;

	if (request_is_dump(query->request))
		return 0;
	if (!query->port)
		return -EINVAL;
	nldev_begin(query);
	REPLY_NUMBER(reply, NLDEV(PORT_INDEX), 32, query->port);
	if (request_attribute(query->request, 0, NLDEV(STAT_RES), &resource, sizeof(resource))) {
		REPLY_NUMBER(reply, NLDEV(STAT_MODE), 32, RDMA_COUNTER_MODE_NONE);
		return 0;
	}
	const uint32_t port = fabric->nodes[query->node].first_port + query->port;
	const size_t table = reply_nest(reply, NLDEV(STAT_HWCOUNTERS));

	hca_settle_counters(fabric);
	counters_for_each(counter) {
		if (counter->attribute != HW_COUNTERS_ONLY)
			continue;
		const size_t entry = reply_nest(reply, NLDEV(STAT_HWCOUNTER_ENTRY));

		reply_text(reply, NLDEV(STAT_HWCOUNTER_ENTRY_NAME), counter->name);
		if (with_values)
			REPLY_NUMBER(reply, NLDEV(STAT_HWCOUNTER_ENTRY_VALUE), 64,
			             counter_read(fabric, port, counter));
		else
			REPLY_NUMBER(reply, NLDEV(STAT_HWCOUNTER_INDEX), 32, index++);
		reply_end_nest(reply, entry);
	}
	reply_end_nest(reply, table);
	return 0;
}

static int answer_for_device(const struct nldev_query *query, unsigned command)
{
	const unsigned ports = query->view->fabric.nodes[query->node].port_count;

	if (query->port > ports)
		return -EINVAL;
	switch (command) {
	case RDMA_NLDEV_CMD_GET:
		describe_device(query);
		return 0;
	case RDMA_NLDEV_CMD_PORT_GET:
		for (unsigned number = 1; number <= ports; number++)
			if (number == query->port || request_is_dump(query->request))
				describe_port(query, (uint8_t)number);
		return query->port || request_is_dump(query->request) ? 0 : -EINVAL;
	case RDMA_NLDEV_CMD_STAT_GET:
	case RDMA_NLDEV_CMD_STAT_GET_STATUS:
		return describe_counters(query, command == RDMA_NLDEV_CMD_STAT_GET);
	case RDMA_NLDEV_CMD_RES_GET:
		resources_summarise(query);
		return 0;
	default:
		return resources_list(query, command);
	}
}

/* Regions go by address, so a fork never takes their pages from the parent. */
static void describe_system(const struct nldev_query *query)
{
	reply_begin(query->reply, query->request->header.nlmsg_type, NULL, 0);
	REPLY_NUMBER(query->reply, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, 8, true);
	REPLY_NUMBER(query->reply, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, 8, true);
}

static int answer(const struct netlink_request *request, struct netlink_reply *reply)
{
	const unsigned command = RDMA_NL_GET_OP(request->header.nlmsg_type);
	struct nldev_query query = { .view = attach_view_or_warn(),
		                     .request = request,
		                     .reply = reply };

	if (!query.view)
		return -ENOMEM;
	uint32_t wanted = 0;

	if (RDMA_NL_GET_CLIENT(request->header.nlmsg_type) != RDMA_NL_NLDEV)
		return -EINVAL;
	if (command == RDMA_NLDEV_CMD_SYS_GET) {
		describe_system(&query);
		return 0;
	}
	request_attribute(request, 0, NLDEV(PORT_INDEX), &query.port, sizeof(query.port));
	const bool for_one =
		request_attribute(request, 0, NLDEV(DEV_INDEX), &wanted, sizeof(wanted));

	if (!for_one && !request_is_dump(request))
		return -EOPNOTSUPP;
	host_for_each_adapter(node, &query.view->fabric, query.view->host) {
		query.node = node;
		query.index = adapter_device_index(&query.view->fabric, node);
		if (query.view->fabric.nodes[node].unplugged || (for_one && query.index != wanted))
			continue;
		const int result = answer_for_device(&query, command);

		if (result || for_one)
			return result;
	}
	return for_one ? -EINVAL : 0;
}

static bool is_request(const struct netlink_request *request)
{
	return request->header.nlmsg_flags & NLM_F_REQUEST;
}

const struct netlink_family netlink_rdma = { .replaces_kernel = true,
	                                     .concerns_us = is_request,
	                                     .answer = answer };
