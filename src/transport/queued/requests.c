/* A QP on the queued link, and its requests from the post until they leave. */
#include "link/multicast.h"
#include "transport/queued/private.h"

#include <errno.h>
#include <stdlib.h>

/* Long enough for the next few datagrams to leave, whose own holds may be long. */
#define DATAGRAM_DELAY (15 * MSEC)
#define LOCK_WAIT (100 * MSEC)

int queued_open(struct hca *hca)
{
	if (!hca->fabric->root->check.on)
		return 0;
	struct queued_link *link = hca->queued = calloc(1, sizeof(*link));

	if (!link)
		return -ENOMEM;
	link->hca = hca;
	link->timer.expired = holds_expire;
	link->timer_due = NEVER;
	list_init(&link->holding);
	call_stacks_start();
	return 0;
}

void queued_close(struct hca *hca)
{
	if (hca->queued)
		arena_close(&hca->queued->memory);
	free(hca->queued);
}

int queued_open_qp(struct qp *qp)
{
	struct queued_link *link = qp->hca->queued;

	if (!link || !qp->pd)
		return 0;
	struct queued_qp *queued = qp->queued =
		calloc(1, sizeof(*queued) + qp->shared->requester.capacity * sizeof(struct plan));

	if (!queued)
		return -ENOMEM;
	queued->qp = qp;
	queued->number = link->qps_made++;
	/* Not the QP's number, which depends on what other programs of the host have done. */
	queued->key = mix64((uint64_t)qp->shared->node << 32 | queued->number);
	list_init(&queued->answers);
	list_init(&queued->link);
	link->qps++;
	return 0;
}

void queued_close_qp(struct qp *qp)
{
	struct queued_link *link = qp->hca->queued;

	if (!qp->queued)
		return;
	queued_forget(qp);
	lock_acquire(&link->lock);
	list_remove(&qp->queued->link);
	lock_release(&link->lock);
	link->qps--;
	free(qp->queued);
	qp->queued = NULL;
}

void queued_forget(struct qp *qp)
{
	struct queued_qp *queued = qp->queued;

	write_land(queued);
	answers_discard(queued);
	queued->start.kind = queued->next_answer = HOLD_NONE;
}

static void start_all(struct qp *qp)
{
	struct queued_qp *queued = qp->queued;
	const struct requester *requester = &qp->shared->requester;

	if (requester->sending == requester->posted)
		return;
	for (uint32_t index = requester->sending; index != requester->posted; index++)
		plan_of(queued, index)->start = HOLD_NONE;
	queued->start.kind = HOLD_NONE;
	requester_run(qp);
}

static void land_and_run(struct qp *qp)
{
	if (!qp->queued->answer.kind)
		return;
	queued_land_answers(qp);
	requester_run(qp);
}

/* Landing an answer may let a fenced request go, whose answer is then held. */
static void finish_all(struct qp *qp)
{
	start_all(qp);
	while (qp->queued->answer.kind)
		land_and_run(qp);
}

void queued_before_state(struct qp *qp, enum ibv_qp_state state)
{
	if (state == IBV_QPS_ERR) {
		queued_land_answers(qp);
		start_all(qp);
		answers_discard(qp->queued);
	} else if (state != IBV_QPS_RTS) {
		finish_all(qp);
	}
}

/* An exit may come from a signal handler that has interrupted a post. */
static void for_each_qp(struct hca *hca, void (*act)(struct qp *qp))
{
	if (!hca->queued || !hca->queued->any)
		return;
	list_for_each(struct qp, qp, &hca->qps, link) {
		for (struct backoff wait = { .sleep_for = LOCK_WAIT }; qp->lock.held;)
			if (!backoff_pause(&wait))
				return;
		qp_lock(qp);
		if (qp->queued)
			act(qp);
		qp_unlock(qp);
	}
}

void hca_finish_requests(struct hca *hca)
{
	for_each_qp(hca, finish_all);
}

void hca_land_answers(struct hca *hca)
{
	for_each_qp(hca, land_and_run);
}

/* A fast adapter is legal too, and overruns a CQ that a slow one would not. */
static void count_burst(struct qp *qp, const struct send_request *request)
{
	struct queued_link *link = qp->hca->queued;
	struct queued_qp *queued = qp->queued;
	const bool signalled = request->flags & IBV_SEND_SIGNALED;
	const bool received =
		!request->status && request_traits(request) & (OP_SEND | OP_IMMEDIATE);

	if (received && !queued->peer_cq_size) {
		const struct qp_record *peer = queued_peer(qp);
		const struct cq_record *cq =
			peer ? segment_at(&qp->hca->fabric->segment, RACY_READ(peer->recv_cq))
			     : NULL;

		queued->peer_cq_size = peer && peer->recv_cq ? RACY_READ(cq->ring.mask) : 0;
	}
	if (signalled && ++link->burst.signalled > qp->send_cq->shared->ring.mask)
		link->burst.may_overrun = true;
	if (received && queued->peer_cq_size && ++link->burst.received > queued->peer_cq_size)
		link->burst.may_overrun = true;
}

void queued_posted(struct qp *qp, uint32_t index, const struct call_stack *stack)
{
	struct queued_qp *queued = qp->queued;
	struct plan *plan = plan_of(queued, index);

	*plan = schedule_request(qp, send_slot(qp, index), stack);
	plan->posted_at = process_now(qp->hca->process);
	plan->order = queued->newest = ++qp->hca->queued->newest;
	plan->poster = cpu_watch_self();
	count_burst(qp, send_slot(qp, index));
	answers_count_round_trip(queued);
}

bool queued_may_start(struct qp *qp, const struct send_request *request)
{
	struct queued_qp *queued = qp->queued;
	struct plan *plan = plan_of(queued, qp->shared->requester.sending);

	/* An answer that is held long is to be overtaken, which takes requests that move. */
	if (queued->answer.kind > HOLD_BRIEF || queued->write)
		plan->start = MIN(plan->start, HOLD_BRIEF);
	if (!plan->start)
		return has_freedom(qp->hca->fabric, FREEDOM_UNFENCED) ||
		       !qp->shared->requester.reads || request->opcode == IBV_WR_RDMA_READ;
	if (!queued->start.kind) {
		queued->attended = false;
		queued->start_order = plan->order;
		hold_begin(queued, &queued->start, plan->start, plan, plan->posted_at);
		note_freedom(qp->hca,
		             has_result(request) ? FREEDOM_LATE_RESULT : FREEDOM_LATE_REQUEST,
		             plan->stack);
	}
	return false;
}

/* Hardware's responder has so many places for Reads and atomics, and refuses one more. */
static void limit_reads(struct qp *qp, const struct send_request *request)
{
	const struct requester *requester = &qp->shared->requester;
	struct qp_record *peer = queued_peer(qp);

	if (!peer || RACY_READ(peer->dest_qp) != qp->shared->qpn || peer->state == IBV_QPS_ERR)
		return;
	const uint32_t limit = RACY_READ(peer->attr.max_dest_rd_atomic);
	uint32_t in_flight = 1;

	if (limit >= MAX(qp->shared->attr.max_rd_atomic, 1))
		return;
	for (uint32_t index = requester->completed; index != requester->sending; index++)
		in_flight += has_result(send_slot(qp, index));
	if (in_flight <= limit)
		return;
	peer->excess_read = EXCESS_READ(request->first_psn);
	observe(qp->hca, reads_exceed, qp, requester->sending, in_flight, limit);
}

static bool overtakes(struct queued_link *link, uint64_t order)
{
	bool found = false;

	lock_acquire(&link->lock);
	list_for_each(const struct queued_qp, other, &link->holding, link)
		found |= RACY_READ(other->start.kind && other->start_order < order);
	lock_release(&link->lock);
	return found;
}

static void note_order(struct queued_link *link, const struct plan *plan)
{
	if (plan->order > link->newest_started)
		atomic_store_explicit(&link->newest_started, plan->order, memory_order_relaxed);
	if (link->has_overtaken || link->qps == 1 || !overtakes(link, plan->order))
		return;
	link->has_overtaken = true;
	note_freedom(link->hca, FREEDOM_QP_ORDER, plan->stack);
}

void queued_start(struct qp *qp, const struct send_request *request)
{
	struct queued_qp *queued = qp->queued;
	const struct requester *requester = &qp->shared->requester;
	const struct plan *plan = plan_of(queued, requester->sending);
	const bool fresh = request->first_psn == requester->high_psn;

	if (queued->write && queued->write_plan == DELIVER_RELAXED && write_is_relaxed(qp, request))
		note_freedom(qp->hca, FREEDOM_RELAXED_ORDERING, queued->write_stack);
	else
		write_land(queued);
	queued->started = *plan;
	if (fresh || (requester->eager_until && request->first_psn == requester->rnr_psn))
		observe(qp->hca, send_starts, qp, requester->sending);
	if (!fresh)
		return;
	queued->next_answer = MAX(queued->next_answer, plan->answer);
	if (plan->order)
		note_order(qp->hca->queued, plan);
	if (has_result(request))
		limit_reads(qp, request);
	if (requester->reads && request->opcode != IBV_WR_RDMA_READ) {
		queued->read_overtaken = true;
		note_freedom(qp->hca, FREEDOM_UNFENCED, plan->stack);
	}
}

bool queued_takes_packet(struct qp *qp, const struct packet *packet)
{
	const struct plan *plan = &qp->queued->started;
	const struct route *route = &qp->shared->requester.route;

	if (plan->delivery == DELIVER_NEVER) {
		note_freedom(qp->hca, FREEDOM_LOSS, plan->stack);
		return true;
	}
	if (plan->delivery != DELIVER_LATE || packet_is_multicast(packet) || route->broken.cause)
		return false;
	note_freedom(qp->hca, FREEDOM_DATAGRAM_ORDER, plan->stack);
	return delay_queue_add(
		&qp->hca->link.delayed,
		&(struct delayed_packet){ .due = process_now(qp->hca->process) + DATAGRAM_DELAY,
	                                  .source = route->source,
	                                  .target = route->target,
	                                  .dlid = route->dlid },
		packet);
}
