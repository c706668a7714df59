/* Posting work requests: what hardware's drivers check at once, and the copy into the queue. */
#include "link/route.h"
#include "loop/points/points.h"
#include "mem/access.h"
#include "transport/explain.h"
#include "transport/points.h"
#include "transport/queued/queued.h"
#include "transport/requester/completer.h"
#include "transport/tracing.h"
#include "transport/window.h"
#include "verbs/explain_post.h"

#include <errno.h>

CAUSE(POSTED_IN_ERROR, "had a request posted in state {state}",
      "It had failed or been disconnected: see any earlier entry for it.");
#define TOO_LONG "posted {request} of {length} bytes, where the limit is {limit}"
CAUSE(DATAGRAM_TOO_LONG, TOO_LONG, "A datagram is one packet: keep within the port's MTU.");
CAUSE(ATOMIC_LENGTH_WRONG, TOO_LONG, "Give it just that many.");
CAUSE(MESSAGE_TOO_LONG, TOO_LONG,
      "That is the max_msg_sz of the adapter ({title}): keep within it.");

#define BIT(opcode) (1U << (opcode))

enum {
	UD_REQUESTS = BIT(IBV_WR_SEND) | BIT(IBV_WR_SEND_WITH_IMM),
	LOCAL_REQUESTS = BIT(IBV_WR_BIND_MW) | BIT(IBV_WR_LOCAL_INV),
	UC_REQUESTS = UD_REQUESTS | LOCAL_REQUESTS | BIT(IBV_WR_RDMA_WRITE) |
	              BIT(IBV_WR_RDMA_WRITE_WITH_IMM),
	RC_REQUESTS = UC_REQUESTS | BIT(IBV_WR_RDMA_READ) | BIT(IBV_WR_ATOMIC_CMP_AND_SWP) |
	              BIT(IBV_WR_ATOMIC_FETCH_AND_ADD) | BIT(IBV_WR_SEND_WITH_INV) |
	              BIT(IBV_WR_ATOMIC_WRITE),
};

#define CONTROLLED_QKEY 0x80000000U /* in a request: use the QP's own */

uint32_t qp_type_requests(enum ibv_qp_type type)
{
	if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND)
		return RC_REQUESTS;
	return type == IBV_QPT_UC ? UC_REQUESTS : type == IBV_QPT_UD ? UD_REQUESTS : 0;
}

/* The checks that every request needs. refuse_send finds the reason for a failure. */
static bool is_postable(const struct qp *qp, const struct ibv_send_wr *wr)
{
	static const uint32_t allowed[] = { RC_REQUESTS, UC_REQUESTS, UD_REQUESTS };
	const struct qp_record *record = qp->shared;

	return likely((unsigned)wr->opcode <= IBV_WR_ATOMIC_WRITE &&
	              allowed[record->type - IBV_QPT_RC] & qp->requests & BIT(wr->opcode) &&
	              (uint32_t)wr->num_sge <= record->attr.cap.max_send_sge &&
	              (record->type != IBV_QPT_UD || wr->wr.ud.ah) &&
	              record->requester.posted - record->sends_polled <
	                      record->attr.cap.max_send_wr);
}

static ALWAYS_INLINE void copy_destination(struct qp *qp, struct send_request *request,
                                           const struct ibv_send_wr *wr)
{
	const struct qp_record *record = qp->shared;

	if (record->type == IBV_QPT_UD) {
		const struct ah *ah = container_of(wr->wr.ud.ah, const struct ah, verbs);

		observe(qp->hca, address_used, qp, &ah->verbs);
		request->datagram.address =
			address_from_attr(qp->hca->fabric, record->port, &ah->attr);
		request->datagram.qp = wr->wr.ud.remote_qpn & QPN_MASK;
		request->datagram.qkey = wr->wr.ud.remote_qkey & CONTROLLED_QKEY
		                                 ? record->attr.qkey
		                                 : wr->wr.ud.remote_qkey;
		return;
	}
	request->remote.xrc_srq = wr->qp_type.xrc.remote_srqn & QPN_MASK;
	if (request_traits(request) & OP_ATOMIC) {
		const bool swap = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;

		request->remote.address = wr->wr.atomic.remote_addr;
		request->remote.rkey = wr->wr.atomic.rkey;
		request->remote.compare = swap ? wr->wr.atomic.compare_add : 0;
		request->remote.swap_or_add = swap ? wr->wr.atomic.swap : wr->wr.atomic.compare_add;
	} else {
		request->remote.address = wr->wr.rdma.remote_addr;
		request->remote.rkey = wr->wr.rdma.rkey;
	}
}

static void copy_inline(struct send_request *request, const struct ibv_send_wr *wr)
{
	uint8_t *to = (uint8_t *)request->list;

	for (int i = 0; i < wr->num_sge; to += wr->sg_list[i++].length)
		memory_load_inline(to, wr->sg_list[i].addr, wr->sg_list[i].length);
}

static COLD void refuse_length(struct qp *qp, struct send_request *request, uint64_t length,
                               uint32_t limit)
{
	const bool datagram = qp->shared->type == IBV_QPT_UD;
	const char *name = name_request(request->opcode);

	qp->why = datagram ? failure(DATAGRAM_TOO_LONG, name, length, limit)
	          : limit == sizeof(uint64_t)
	                  ? failure(ATOMIC_LENGTH_WRONG, name, length, limit)
	                  : failure(MESSAGE_TOO_LONG, name, length, limit, qp_model(qp)->title);
	request->status = IBV_WC_LOC_LEN_ERR;
	request->length = 0;
	request->packets = 1;
	if (!datagram || !qp->discards_long_datagrams)
		return;
	/* No packet, and no error: IBA's C10-93.1.1, as Linux's rxe_req.c quotes it. */
	report_lost_packet(qp);
	request->status = STATUS_DISCARDED;
}

/* The active MTU. But a datagram that would only be discarded may go on, to be counted as lost. */
static uint32_t datagram_limit(const struct qp *qp)
{
	const struct fabric *fabric = qp->hca->fabric;
	const uint32_t port = qp->shared->port;

	return qp->discards_long_datagrams ? fabric->ports[port].mtu : cable_mtu(fabric, port);
}

static ALWAYS_INLINE void measure(struct qp *qp, struct send_request *request, uint64_t length)
{
	struct qp_record *record = qp->shared;
	const bool atomic =
		request_traits(request) & OP_ATOMIC || request->opcode == IBV_WR_ATOMIC_WRITE;
	const uint32_t limit = record->type == IBV_QPT_UD ? datagram_limit(qp)
	                       : atomic                   ? sizeof(uint64_t)
	                                                  : qp->max_message;

	request->length = (uint32_t)length;
	request->first_psn = record->requester.posted_psn;
	if (unlikely(length > limit || (atomic && length != limit))) {
		refuse_length(qp, request, length, limit);
		return;
	}
	/* A QP that failed before it was connected has no MTU, and only flushes. */
	request->packets = packets_for(request->length, record->mtu ? record->mtu : MTU_MAX);
	record->requester.posted_psn += request->packets;
}

static ALWAYS_INLINE struct send_request *start_request(struct qp *qp, const struct ibv_send_wr *wr)
{
	const struct qp_record *record = qp->shared;
	struct send_request *request = send_slot(qp, record->requester.posted);

	request->wr_id = wr->wr_id;
	request->opcode = (uint8_t)wr->opcode;
	request->flags = (uint8_t)((wr->send_flags & ~(unsigned)SEND_INDIRECT) |
	                           (record->signal_all ? IBV_SEND_SIGNALED : 0));
	request->count = (uint8_t)wr->num_sge;
	request->status = IBV_WC_SUCCESS;
	request->immediate = wr->imm_data;
	return request;
}

/* It takes no PSN. Claiming the next request's first keeps acknowledgements from passing it. */
static void queue_without_packet(struct qp *qp, struct send_request *request, uint8_t status)
{
	request->status = status;
	request->length = 0;
	request->packets = 1;
	request->first_psn = qp->shared->requester.posted_psn;
	qp->shared->requester.posted++;
}

/* Some drivers leave it to the adapter to find a fault, and the request then fails in its turn. */
static COLD int post_faulty(struct qp *qp, const struct ibv_send_wr *wr, const char *verb)
{
	const int refusal = refuse_send(qp, wr, verb);

	if (refusal)
		return refusal;
	struct send_request *request = start_request(qp, wr);

	/* Tables go by the opcode, which a failed completion need not show. */
	request->opcode = IBV_WR_SEND;
	request->datagram.address.dlid = 0;
	queue_without_packet(qp, request, IBV_WC_LOC_QP_OP_ERR);
	return 0;
}

static COLD int post_local(struct qp *qp, struct send_request *request,
                           const struct ibv_send_wr *wr, const char *verb)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

	if (wr->opcode == IBV_WR_BIND_MW) {
		if (!wr->bind_mw.mw)
			return post_faulty(qp, wr, verb);
		request->binding = (struct window_binding){
			.window = window_handle(qp->hca->fabric, wr->bind_mw.mw->rkey),
			.key = wr->bind_mw.rkey,
			.region_key = info->mr ? info->mr->lkey : 0,
			.access = info->mw_access_flags,
			.address = info->addr,
			.length = info->length,
		};
	}
	queue_without_packet(qp, request, STATUS_LOCAL);
	return 0;
}

static ALWAYS_INLINE int post_one(struct qp *qp, const struct ibv_send_wr *wr, const char *verb)
{
	struct qp_record *record = qp->shared;
	uint64_t length = 0;

	if (unlikely(!is_postable(qp, wr)))
		return post_faulty(qp, wr, verb);
	struct send_request *request = start_request(qp, wr);

	if (unlikely(BIT(wr->opcode) & LOCAL_REQUESTS))
		return post_local(qp, request, wr, verb);
	if (request_traits(request) & (OP_READ | OP_ATOMIC)) {
		if (unlikely(qp->restricts_answered) && breaks_model_rule(qp, wr))
			return post_faulty(qp, wr, verb);
		request->flags &= (uint8_t)~IBV_SEND_INLINE;
	}
	for (int i = 0; i < wr->num_sge; i++) {
		length += wr->sg_list[i].length;
		request->list[i] = wr->sg_list[i];
	}
	if (request->flags & IBV_SEND_INLINE) {
		if (unlikely(length > record->attr.cap.max_inline_data))
			return post_faulty(qp, wr, verb);
		copy_inline(request, wr);
	}
	copy_destination(qp, request, wr);
	measure(qp, request, length);
	record->requester.posted++;
	return 0;
}

static COLD void flush_posted(struct qp *qp)
{
	struct requester *requester = &qp->shared->requester;

	if (requester->orphaned && requester->completed != requester->posted) {
		/* It was failed early, as a courtesy; this is what hardware would say now. */
		requester->orphaned = false;
		requester_complete(qp, IBV_WC_RETRY_EXC_ERR);
	}
	if (requester->completed != requester->posted) {
		qp->why = failure(POSTED_IN_ERROR, name_state(qp->shared->state));
		report_failed_send(qp, IBV_WC_WR_FLUSH_ERR);
	}
	requester_flush(qp);
}

static NEVER_INLINE void show_posted(struct qp *qp, uint32_t first, int result)
{
	for (uint32_t index = first; index != qp->shared->requester.posted; index++)
		trace_send_posted(qp, index);
	if (!qp->queued)
		return;
	const struct call_stack *stack = call_stack_here();

	for (uint32_t index = first; index != qp->shared->requester.posted; index++) {
		queued_posted(qp, index, stack);
		observe(qp->hca, send_posted, qp, index, stack);
	}
	if (result)
		observe(qp->hca, send_refused, qp, stack);
}

static void start_posted(struct qp *qp, enum ibv_qp_state state)
{
	if (unlikely(state >= IBV_QPS_SQE))
		flush_posted(qp);
	else if (likely(state >= IBV_QPS_RTS))
		requester_run(qp);
}

int qp_post_batch(struct qp *qp, const struct ibv_send_wr *requests)
{
	struct requester *requester = &qp->shared->requester;

	if (unlikely(qp->hca->process->defunct))
		return -EIO;
	const int refusal = unlikely(qp->queued) ? points_before_send(qp, requests) : 0;

	if (unlikely(refusal))
		return refusal;
	qp_lock(qp);
	send_queue_recycle(qp->shared);
	const enum ibv_qp_state state = qp->shared->state;
	const uint32_t posted = requester->posted;
	const uint64_t posted_psn = requester->posted_psn;
	int result = 0;

	for (; requests && !result; requests = requests->next)
		result = likely(state >= IBV_QPS_RTS) ? post_one(qp, requests, "wr_complete")
		                                      : refuse_early_send(qp, "wr_complete");
	if (unlikely(result)) {
		requester->posted = posted;
		requester->posted_psn = posted_psn;
	}
	if (unlikely(qp->shared->monitored))
		show_posted(qp, posted, result);
	if (likely(!result))
		start_posted(qp, state);
	qp_unlock(qp);
	return result;
}

int qp_post_send(struct qp *qp, struct ibv_send_wr *requests, struct ibv_send_wr **bad)
{
	int result = 0;

	if (unlikely(qp->hca->process->defunct)) {
		*bad = requests;
		return -EIO;
	}
	if (unlikely(qp->queued) && (result = points_before_send(qp, requests))) {
		*bad = requests;
		return result;
	}
	qp_lock(qp);
	send_queue_recycle(qp->shared);
	const enum ibv_qp_state state = qp->shared->state;
	const uint32_t posted = qp->shared->requester.posted;

	for (; requests && !result; requests = requests->next) {
		result = likely(state >= IBV_QPS_RTS) ? post_one(qp, requests, "post_send")
		                                      : refuse_early_send(qp, "post_send");
		if (unlikely(result))
			*bad = requests;
	}
	if (unlikely(qp->shared->monitored))
		show_posted(qp, posted, result);
	start_posted(qp, state);
	qp_unlock(qp);
	return result;
}

int qp_post_recv(struct qp *qp, struct ibv_recv_wr *requests, struct ibv_recv_wr **bad)
{
	struct qp_record *record = qp->shared;
	int result = 0;

	if (unlikely(qp->hca->process->defunct || qp->srq || record->xrc ||
	             record->state == IBV_QPS_RESET)) {
		result = qp->hca->process->defunct ? -EIO : refuse_receive(qp, requests, -EINVAL);
		if (result)
			*bad = requests;
		return result;
	}
	const bool monitored = record->monitored;
	const struct call_stack *stack =
		unlikely(monitored) && qp->queued ? call_stack_here() : NULL;

	if (unlikely(stack) &&
	    (result = points_fail(qp->hca->process, POINT_VERB, "post_recv", ENOMEM))) {
		*bad = requests;
		return result;
	}
	if (unlikely(stack))
		queued_before_receive(qp->hca, qp, &record->receives, stack);
	lock_acquire(&qp->receive_lock);
	for (; requests && !result; requests = requests->next) {
		const uint32_t used = qp->receives_posted - record->receives_polled;

		if (unlikely(monitored))
			trace_receive_posting(qp, NULL, requests, used);
		result = receive_queue_post(qp->hca->fabric, &record->receives, requests, used);
		if (unlikely(result)) {
			*bad = requests;
			result = refuse_receive(qp, requests, result);
		} else {
			qp->receives_posted++;
			if (unlikely(monitored))
				observe(qp->hca, receive_posted, qp, NULL, requests, stack);
		}
	}
	lock_release(&qp->receive_lock);
	/* If it fails just after this look, the notice of that flushes again. */
	if (unlikely(record->state == IBV_QPS_ERR)) {
		qp_lock(qp);
		if (record->state == IBV_QPS_ERR)
			qp_fail(qp);
		qp_unlock(qp);
	}
	return result;
}
