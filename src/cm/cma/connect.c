/* The life of a connection: the consumer's calls go down to the CM, and its events come up. */
#include "cm/cma/header.h"
#include "cm/cma/private.h"
#include "sm/partition/plan.h"
#include "subnet/managers.h"

FAILURE(PATH_NOT_ARMED, "alternate_path",
        "has a new alternate path, but QP {qpn:x} could not be armed with it. Keep the QP in RTS "
        "while a path is loaded.");

enum {
	UDP_QKEY = 0x01234567,
};

static bool is_datagram(const struct cma_id *id)
{
	return id->route.qp_type == IBV_QPT_UD;
}

uint32_t cma_qkey(const struct cma_id *id)
{
	if (id->route.space != CMA_SPACE_IPOIB)
		return UDP_QKEY;
	/* Binding cannot wait for another administrator's answer. */
	return sm_builtin_rules(cma_fabric(id), id->route.port)
	               ? plan_broadcast_qkey(cma_fabric(id), cma_pkey(id))
	               : BROADCAST_QKEY;
}

/* rdma_cm has no event that could ask the consumer to do this. */
static void arm_alternate(const struct cma_id *id)
{
	const uint32_t node = cma_fabric(id)->ports[id->route.port].node;
	struct qp *qp = qp_find(id->cma->hca, node, id->qpn);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };
	int mask;

	if (qp && cm_qp_attr(id->connection, &attr, &mask) == 0 && qp_modify(qp, &attr, mask))
		process_report(id->cma->process, PATH_NOT_ARMED, id->qpn);
}

void cma_take_cm_event(struct cm_client *client, const struct cm_event *from_cm)
{
	struct cma_id *id = container_of(client, struct cma_id, cm_client);
	struct cma_event event = { .status = from_cm->status,
		                   .offer = from_cm->offer,
		                   .qkey = from_cm->qkey };

	if (id->state != CMA_STATE_CONNECTING) {
		if (id->state == CMA_STATE_DISCONNECTED && from_cm->kind == CM_EVENT_TIMEWAIT_EXIT)
			cma_emit(id, CMA_TIMEWAIT_EXIT, 0);
		return;
	}
	switch (from_cm->kind) {
	case CM_EVENT_REPLY:
		event.kind = CMA_CONNECT_RESPONSE;
		break;
	case CM_EVENT_REJECTED:
		event.kind = CMA_REJECTED;
		break;
	case CM_EVENT_ESTABLISHED:
		event = (struct cma_event){ .kind = CMA_ESTABLISHED };
		break;
	case CM_EVENT_TIMED_OUT:
		event = (struct cma_event){ .kind = CMA_UNREACHABLE, .status = -ETIMEDOUT };
		break;
	case CM_EVENT_DREQ:
	case CM_EVENT_DISCONNECTED:
		id->state = CMA_STATE_DISCONNECTED;
		event = (struct cma_event){ .kind = CMA_DISCONNECTED, .status = from_cm->status };
		break;
	case CM_EVENT_SIDR_REPLY:
		event.kind = event.status == CM_SIDR_OK ? CMA_ESTABLISHED : CMA_UNREACHABLE;
		if (event.status == CM_SIDR_OK && event.qkey != cma_qkey(id)) {
			event.kind = CMA_ADDR_ERROR;
			event.status = -EINVAL;
		}
		break;
	case CM_EVENT_ALTERNATE:
		if (event.status == 0)
			arm_alternate(id);
		return;
	case CM_EVENT_TIMEWAIT_EXIT: /* after a reject, Linux does not pass it on */
		return;
	}
	id->client->event(id->client, &event);
}

/* Puts our header and the consumer's data together in `bytes`, which is zeroed. */
static int wrap_data(const struct cma_route *route, struct cm_data *data, uint8_t *bytes)
{
	const size_t room = route->qp_type == IBV_QPT_UD ? CM_SIDR_REQ_PRIVATE : CM_REQ_PRIVATE;
	const size_t skip = cma_header_size(route->space);

	if (route->source.family == AF_IB)
		return 0;
	if (data->size > room - skip)
		return -EINVAL;
	if (data->size)
		memcpy(bytes + skip, data->bytes, data->size);
	cma_header_encode(route->space, &route->source, &route->destination, bytes);
	*data = (struct cm_data){ bytes, route->space == CMA_SPACE_SDP ? room : skip + data->size };
	return 0;
}

int cma_connect(struct cma_id *id, const struct cm_offer *offer, uint8_t retry_count)
{
	const struct cma_route *route = &id->route;
	uint8_t bytes[CM_PRIVATE_MAX] = { 0 };
	struct cm_request request = {
		.port = route->port,
		.service_id = cma_address_service(&route->destination, route->space),
		.qp_type = route->qp_type,
		.path = route->paths[0],
		.alternate = route->path_count > 1 ? &route->paths[1] : NULL,
		.retry_count = retry_count,
		.offer = *offer,
	};
	int result = cma_require(id, CMA_STATE_ROUTE_RESOLVED)
	                     ?: wrap_data(route, &request.offer.data, bytes);

	result = result ?: cma_point(id, "connect", ENOMEM);
	result = result ?: cm_connect(id->cma->cm, &request, &id->cm_client, &id->connection);
	if (result)
		return result;
	id->qpn = offer->qpn;
	id->state = CMA_STATE_CONNECTING;
	return 0;
}

static int reject_on_failure(struct cma_id *id, int result)
{
	if (result)
		cma_reject(id, CM_REJ_CONSUMER, CM_NO_DATA);
	return result;
}

int cma_accept(struct cma_id *id, const struct cm_offer *offer)
{
	int result = cma_require(id, CMA_STATE_CONNECTING);

	if (result)
		return result;
	if (cma_point(id, "accept", ENOMEM))
		result = -ENOMEM;
	else if (is_datagram(id))
		result = cm_sidr_reply(id->connection, CM_SIDR_OK, offer->qpn, cma_qkey(id),
		                       offer->data);
	else
		result = cm_accept(id->connection, offer);
	if (result == 0)
		id->qpn = offer->qpn;
	return reject_on_failure(id, result);
}

int cma_establish(struct cma_id *id)
{
	return cma_require(id, CMA_STATE_CONNECTING)
	               ?: reject_on_failure(id,
	                                    cma_point(id, "establish", ENOMEM)
	                                            ?: cm_establish(id->connection, CM_NO_DATA));
}

static int require_connection(const struct cma_id *id)
{
	if (id->cma->process->defunct)
		return -ENODEV;
	return id->connection ? 0 : -EINVAL;
}

int cma_reject(struct cma_id *id, enum cm_reason reason, struct cm_data data)
{
	return require_connection(id) ?: cm_reject(id->connection, reason, CM_NO_DATA, data);
}

/* As on Linux, it is no error if there is nothing to end yet, or nothing left. */
int cma_disconnect(struct cma_id *id)
{
	const int result = require_connection(id);

	if (result == 0)
		cm_disconnect(id->connection, CM_NO_DATA);
	return result;
}

int cma_notify(struct cma_id *id, enum ibv_event_type event)
{
	const int result = require_connection(id) ?: cm_notify(id->connection, event);

	if (result == 0 && event == IBV_EVENT_COMM_EST)
		cma_emit(id, CMA_ESTABLISHED, 0);
	return result;
}

/* All that can be said without the peer. */
static void initial_qp_attr(const struct cma_id *id, struct ibv_qp_attr *attr, int *mask)
{
	const struct port *port = &cma_fabric(id)->ports[id->route.port];

	attr->port_num = port->number;
	attr->pkey_index = port_pkey_index(port, cma_pkey(id));
	*mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	if (is_datagram(id)) {
		attr->qkey = cma_qkey(id);
		*mask |= IBV_QP_QKEY;
	} else {
		attr->qp_access_flags = 0;
		*mask |= IBV_QP_ACCESS_FLAGS;
	}
}

int cma_qp_attr(const struct cma_id *id, struct ibv_qp_attr *attr, int *mask)
{
	if (id->cma->process->defunct)
		return -ENODEV;
	if (id->route.port == NO_INDEX)
		return -EINVAL;
	if (!id->connection || is_datagram(id)) {
		initial_qp_attr(id, attr, mask);
		return 0;
	}
	const int result = cm_qp_attr(id->connection, attr, mask);

	if (result == 0 && (*mask & IBV_QP_TIMEOUT) && id->ack_timeout != CMA_UNSET)
		attr->timeout = (uint8_t)id->ack_timeout;
	return result;
}

struct ibv_ah_attr cma_ah_attr(const struct cma_id *id)
{
	struct path path;

	if (!id->connection || cm_path(id->connection, &path))
		path = id->route.paths[0];
	return cm_address_vector(cma_fabric(id), id->route.port, &path);
}
