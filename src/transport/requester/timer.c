/* When a requester acts by itself: a missing answer, the end of an RNR wait, a killed peer. */
#include "loop/points/points.h"
#include "transport/explain.h"
#include "transport/queued/queued.h"
#include "transport/requester/completer.h"

/* How often a QP in an RNR wait looks for a receive while its program is not polling. */
#define EAGER_PAUSE MSEC
/* How often an unreliable QP that has paused looks whether its peer's inbox is empty. */
#define INBOX_PAUSE (50 * USEC)

static nsec_t sooner(nsec_t a, nsec_t b)
{
	return !a || (b && b < a) ? b : a;
}

static void join_rnr_waiters(struct qp *qp)
{
	struct hca *hca = qp->hca;

	pthread_mutex_lock(&hca->rnr.lock);
	if (list_empty(&qp->rnr_link))
		list_append(&hca->rnr.qps, &qp->rnr_link);
	hca->rnr.any = true;
	pthread_mutex_unlock(&hca->rnr.lock);
}

/* NULL unless it is on this fabric and can be reached. A delayed packet does not set `qp->peer`. */
static const struct qp_record *find_peer(const struct qp *qp)
{
	const struct route *route = &qp->shared->requester.route;

	return route->external || route->target == NO_INDEX
	               ? NULL
	               : qp_lookup(qp->hca, qp->hca->fabric->ports[route->target].node,
	                           qp->shared->dest_qp);
}

/* `softband explore` does not sit out a timeout whose outcome is certain. */
static nsec_t ack_timeout(const struct qp *qp)
{
	const struct route *route = &qp->shared->requester.route;
	const nsec_t usual = ib_time(qp->shared->attr.timeout);

	if (likely(!route->fails_requests) || route->external)
		return usual;
	const struct qp_record *peer = find_peer(qp);

	return route->broken.cause || !peer || peer->state == IBV_QPS_ERR
	               ? points_shorten(qp->hca->fabric, usual)
	               : usual;
}

void requester_schedule(struct qp *qp)
{
	struct qp_record *record = qp->shared;
	struct requester *requester = &record->requester;
	const nsec_t now = process_now(qp->hca->process);

	if (qp->flow.waiting)
		requester->ack_deadline = 0;
	else if (requester->acked_psn != requester->high_psn && !requester->rnr_until &&
	         !requester->ack_deadline && record->attr.timeout)
		requester->ack_deadline = now + ack_timeout(qp);
	const struct link *link = &qp->hca->link;
	const bool awaits_answer = requester->route.external && requester->ack_deadline;
	nsec_t due = sooner(requester->ack_deadline,
	                    sooner(requester->rnr_until, requester->orphan_deadline));

	if (link_has(link, flows))
		due = sooner(due, link->type->flows->deadline(&qp->flow, awaits_answer, now));
	if (requester->rnr_until && now < requester->eager_until) {
		due = sooner(due, now + EAGER_PAUSE);
		join_rnr_waiters(qp);
	}
	if (now < qp->diversion.pause_until) {
		due = sooner(due, now + INBOX_PAUSE);
		join_rnr_waiters(qp); /* so that each poll looks too */
	}
	/* A timer that is set too early does no harm, and costs less than moving it. */
	if (due && (!qp->timer_due || due < qp->timer_due)) {
		qp->timer_due = due;
		process_set_timer(qp->hca->process, &qp->timer, due);
	}
}

static void end_wait_if_posted(struct qp *qp, nsec_t now)
{
	const struct fabric *fabric = qp->hca->fabric;
	struct requester *requester = &qp->shared->requester;

	if (!requester->rnr_until || now >= requester->eager_until || !qp->peer)
		return;
	struct section *section = section_begin(&qp->hca->memory, record_owner(&qp->peer->record));

	if (!section)
		return;
	if (qp->peer->number == qp->shared->dest_qp &&
	    !receive_queue_is_empty(fabric, qp_receive_queue(fabric, qp->peer)))
		requester->rnr_until = 0;
	section_end(section);
}

void requesters_retry_rnr(struct hca *hca)
{
	const nsec_t now = process_now(hca->process);
	struct list batch;

	list_init(&batch);
	pthread_mutex_lock(&hca->rnr.lock);
	list_move_all(&batch, &hca->rnr.qps);
	hca->rnr.any = false;
	list_for_each(struct qp, qp, &batch, rnr_link) {
		list_remove(&qp->rnr_link);
		pthread_mutex_unlock(&hca->rnr.lock);
		qp_lock(qp);
		end_wait_if_posted(qp, now);
		requester_run(qp);
		qp_unlock(qp);
		pthread_mutex_lock(&hca->rnr.lock);
	}
	pthread_mutex_unlock(&hca->rnr.lock);
}

/* A kernel's QP (verbs/kernel.h) outlives its process, but is silent until it is adopted. */
static bool is_between_owners(const struct segment *segment, const struct qp_record *qp)
{
	const struct cq_record *cq = segment_at(segment, RACY_READ(qp->recv_cq));

	return RACY_READ(qp->recv_cq && cq->hook_context) &&
	       (!RACY_READ(qp->cookie) || !process_alive(segment, record_owner(&qp->record)));
}

static void time_out(struct qp *qp)
{
	struct requester *requester = &qp->shared->requester;
	const struct qp_record *peer = find_peer(qp);

	requester->ack_deadline = 0;
	if (qp->queued && queued_answered_psn(qp) != requester->acked_psn)
		return;
	/* Packets in the inbox of a peer that is slow or stopped are late, unless it is unplugged.
	 */
	if (peer && peer->state != IBV_QPS_RESET &&
	    (requester->diverted || requester->route.delays) &&
	    process_is_behind(qp->hca->process, record_owner(&peer->record)))
		return;
	if (peer && is_between_owners(&qp->hca->fabric->segment, peer))
		requester->retries_left = qp->shared->attr.retry_cnt;
	requester_count(qp, HW_LOCAL_ACK_TIMEOUT_ERR);
	flow_call(qp, event, FLOW_TIMED_OUT);
	requester_retry(qp);
}

/* With requests in flight it is about to fail by itself. */
static void give_up_on_peer(struct qp *qp)
{
	const struct fabric *fabric = qp->hca->fabric;
	struct qp_record *record = qp->shared;

	record->requester.orphan_deadline = 0;
	if (record->requester.ack_deadline || record->state < IBV_QPS_RTR ||
	    record->state == IBV_QPS_ERR)
		return;
	journal_add(fabric, qp->hca->process->host, PEER_KILLED_IS_ERROR, name_qp(fabric, record),
	            name_target(fabric, record->port, &record->address), record->dest_qp);
	qp_fail(qp);
	record->requester.orphaned = true;
	qp_notify(qp, IBV_EVENT_QP_FATAL);
}

static bool is_due(nsec_t deadline, nsec_t now)
{
	return deadline && deadline <= now;
}

void requester_expire(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, timer);
	struct requester *requester = &qp->shared->requester;
	struct link *link = &qp->hca->link;
	const nsec_t now = process_now(qp->hca->process);

	qp_lock(qp);
	qp->timer_due = 0;
	if (is_due(requester->orphan_deadline, now))
		give_up_on_peer(qp);
	if (is_due(requester->ack_deadline, now))
		time_out(qp);
	if (link_has(link, flows) && link->type->flows->expire(link, &qp->flow, now)) {
		requester_count(qp, HW_ROCE_ADP_RETRANS);
		requester->rewound = true;
		requester_rewind(requester);
	}
	if (is_due(requester->rnr_until, now))
		requester->rnr_until = 0;
	end_wait_if_posted(qp, now);
	requester_run(qp);
	requester_schedule(qp);
	qp_unlock(qp);
	link_call_flows(&qp->hca->link, resume_waiting);
}
