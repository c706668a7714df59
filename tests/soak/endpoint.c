/* What the RC and UD workers share: an ID of the RDMA CM with its QP, used without spinning. */
#include "worker.h"

bool await_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type, int milliseconds,
                 struct heard *heard)
{
	if (!is_readable(channel, milliseconds))
		return false;
	*heard = hear(channel);
	return heard->event.event == type;
}

bool find_route(struct rdma_cm_id *id, const struct job *job)
{
	union address server = address_of(job->address, job->number);
	struct heard heard;

	return !rdma_resolve_addr(id, NULL, &server.any, CONNECT_MS) &&
	       await_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED, -1, &heard) &&
	       !rdma_resolve_route(id, CONNECT_MS) &&
	       await_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED, -1, &heard);
}

static void discard_cq(struct ibv_cq *cq)
{
	struct ibv_comp_channel *channel = cq->channel;

	CHECK(!ibv_destroy_cq(cq) && !ibv_destroy_comp_channel(channel));
}

bool equip(struct rdma_cm_id *id, uint32_t depth)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(id->verbs);

	CHECK(channel);
	struct ibv_cq *cq = ibv_create_cq(id->verbs, 2 * (int)depth, NULL, channel, 0);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { depth, depth, 1, 1 }, .qp_type = id->qp_type
	};

	CHECK(cq && !ibv_req_notify_cq(cq, 0));
	if (!rdma_create_qp(id, NULL, &attr))
		return true;
	CHECK_EQ(errno, EINVAL);
	discard_cq(cq);
	return false;
}

void unequip(struct rdma_cm_id *id)
{
	struct ibv_cq *cq = id->qp->recv_cq;

	rdma_destroy_qp(id);
	discard_cq(cq);
}

bool await_work(struct rdma_cm_id *id, int milliseconds, struct ibv_wc *completion)
{
	struct ibv_cq *cq = id->qp->recv_cq;
	struct pollfd events = { cq->channel->fd, POLLIN, 0 };
	void *unused;

	/* The ID's context is set while the CQ may hold completions that no event announces. */
	while (!id->context || ibv_poll_cq(cq, 1, completion) != 1) {
		id->context = NULL;
		if (poll(&events, 1, milliseconds) != 1)
			return false;
		CHECK(!ibv_get_cq_event(cq->channel, &cq, &unused) && !ibv_req_notify_cq(cq, 0));
		ibv_ack_cq_events(cq, 1);
		id->context = cq;
	}
	return true;
}
