/*
 * What happens in a program's other verbs. Those that wait let brief holds end. Others pause, as
 * any thread may be made to, until what they should have been ready for has come.
 */
#include "base/sys.h"
#include "transport/queued/private.h"

#define STEP (100 * USEC)
#define PAUSE (3 * MSEC)
#define PAUSE_LIMIT (50 * MSEC)
#define CONNECTION_DELAY (30 * MSEC)
#define UNSEEN_LIMIT (200 * MSEC)

static void nap(nsec_t time)
{
	const struct timespec pause = clock_timespec(time);

	sys(nanosleep, &pause, NULL);
}

static void end_brief_holds(struct hca *hca)
{
	while (holds_review(hca->queued))
		continue;
}

/* A completion at a Write's target vouches for its bytes, which only their sender can store. */
static void await_unseen_writes(struct cq *cq)
{
	_Atomic uint32_t *unseen = &cq->hca->fabric->nodes[cq->node].unseen_writes;

	if (!*unseen || cq->hca->process->virtual_now)
		return;
	for (struct backoff wait = { .sleep_for = UNSEEN_LIMIT }; *unseen;)
		if (!backoff_pause(&wait))
			*unseen = 0; /* that sender is stopped or dead */
}

void queued_before_poll(struct hca *hca)
{
	struct burst *burst = &hca->queued->burst;

	atomic_store_explicit(&burst->signalled, 0, memory_order_relaxed);
	atomic_store_explicit(&burst->received, 0, memory_order_relaxed);
	if (!burst->may_overrun)
		return;
	for (struct backoff wait = { .sleep_for = PAUSE_LIMIT };
	     pthread_mutex_trylock(&hca->process->loop.lock);)
		if (!backoff_pause(&wait))
			return;
	burst->may_overrun = false;
	hca_finish_requests(hca);
	process_unlock(hca->process);
}

void queued_polled(struct cq *cq, int count)
{
	if (count > 0)
		await_unseen_writes(cq);
	else
		holds_review(cq->hca->queued);
}

void queued_before_sleep(struct hca *hca)
{
	end_brief_holds(hca);
}

/* What the QPs that a pause concerns, and their peers, are doing. */
struct outlook {
	bool possible; /* the bad moment may still come */
	bool under_way;
	handle_t peer;
};

struct pause {
	struct hca *hca;
	struct outlook (*look)(const struct pause *pause);
	struct cq *cq;
	bool armed; /* it waits for that CQ's event, and not for any completion */
	struct qp *qp;
};

static void wait_out(const struct pause *pause)
{
	struct process *process = pause->hca->process;
	const nsec_t start = process_now(process);
	struct cpu_watch watch = { 0 };
	bool watching = false;

	for (nsec_t now = start, due = start + PAUSE; now < start + PAUSE_LIMIT;
	     now = process_now(process)) {
		const struct outlook outlook = pause->look(pause);

		if (!outlook.possible || process->virtual_now)
			return;
		if (outlook.under_way) {
			due = MAX(due, now + PAUSE / 2);
			watching = false;
		} else if (now >= due) {
			watch = watching ? watch : cpu_watch_process(process, outlook.peer);
			watching = true;
			if (!cpu_watch_waits(&watch))
				return;
		}
		nap(STEP);
	}
}

static void pause_for(const struct pause *pause)
{
	_Atomic uint32_t *pausing = &pause->hca->process->shared->pausing;

	++*pausing;
	wait_out(pause);
	--*pausing;
}

static bool is_connected(const struct qp *qp)
{
	return qp->shared->state == IBV_QPS_RTR || qp->shared->state == IBV_QPS_RTS;
}

static bool has_completion(const struct cq *cq)
{
	return RACY_READ(ring_has_news(&cq->hca->fabric->segment, &cq->shared->ring));
}

static bool is_armed(const struct cq *cq)
{
	const enum arming arming = cq->shared->arm & FIRING;

	return arming == ARMED_FOR_ANY || arming == ARMED_FOR_SOLICITED;
}

/* When both ends pause, the seed picks the one that outlasts the other. */
static bool may_send_soon(const struct qp *qp, const struct qp_record *peer)
{
	const struct fabric *fabric = qp->hca->fabric;
	const struct process_record *owner =
		peer ? process_find(fabric, record_owner(&peer->record)) : NULL;

	if (!owner || owner == qp->hca->process->shared || !owner->pausing)
		return peer_has_unsent(peer);
	const bool lower =
		qp_key(qp->shared->node, qp->shared->qpn) < qp_key(peer->node, peer->qpn);

	return lower == (fabric->root->check.seed % 3 == 1) || peer_has_unsent(peer);
}

static void add_qp(struct outlook *outlook, struct qp *qp)
{
	qp_lock(qp);
	const struct qp_record *peer = queued_peer(qp);

	outlook->possible |= is_connected(qp);
	outlook->under_way |=
		qp->queued->start.kind || qp->queued->answer.kind || may_send_soon(qp, peer);
	outlook->peer = peer ? record_owner(&peer->record) : outlook->peer;
	qp_unlock(qp);
}

static struct outlook look_for_completion(const struct pause *pause)
{
	struct hca *hca = pause->hca;
	struct outlook outlook = { 0 };

	end_brief_holds(hca);
	process_lock(hca->process);
	list_for_each(struct qp, qp, &hca->qps, link)
		if (qp->queued && (qp->send_cq == pause->cq || qp->recv_cq == pause->cq))
			add_qp(&outlook, qp);
	process_unlock(hca->process);
	outlook.possible &= pause->armed ? is_armed(pause->cq) : !has_completion(pause->cq);
	return outlook;
}

static void let_completion_come_first(struct cq *cq, enum pause_plan plan,
                                      const struct call_stack *stack)
{
	struct hca *hca = cq->hca;

	if (!has_freedom(hca->fabric, FREEDOM_COMPLETION_BEFORE_ARMING) || is_armed(cq) ||
	    has_completion(cq))
		return;
	end_brief_holds(hca);
	if (plan == PAUSE_WAIT)
		pause_for(&(struct pause){ hca, look_for_completion, .cq = cq });
	if (has_completion(cq))
		note_freedom(hca, FREEDOM_COMPLETION_BEFORE_ARMING, stack);
}

/* The poll that follows an arming then takes a completion whose event has yet to be read. */
static void let_event_come(struct cq *cq, const struct call_stack *stack)
{
	struct hca *hca = cq->hca;

	if (has_freedom(hca->fabric, FREEDOM_UNCAUSED_EVENT)) {
		note_freedom(hca, FREEDOM_UNCAUSED_EVENT, stack);
		channel_fire(hca, cq->shared, true);
	} else if (has_freedom(hca->fabric, FREEDOM_EMPTY_EVENT)) {
		pause_for(&(struct pause){ hca, look_for_completion, .cq = cq, .armed = true });
		if (is_armed(cq))
			return;
		note_freedom(hca, FREEDOM_EMPTY_EVENT, stack);
		hca->queued->owes_empty_event = cq;
	}
}

void queued_arm(struct cq *cq, void (*arm)(struct cq *cq, bool solicited_only), bool solicited_only)
{
	const struct call_stack *stack = call_stack_here();
	enum pause_plan plan = schedule_pause(cq->hca, stack);

	if (atomic_compare_exchange_strong(&cq->hca->queued->owes_empty_event,
	                                   &(const struct cq *){ cq }, NULL))
		plan = PAUSE_NONE;
	if (plan == PAUSE_WAIT && has_completion(cq))
		plan = PAUSE_OTHER;
	if (plan == PAUSE_PROMPT || plan == PAUSE_WAIT)
		let_completion_come_first(cq, plan, stack);
	arm(cq, solicited_only);
	observe(cq->hca, armed, cq, solicited_only, stack);
	if (plan == PAUSE_OTHER && cq->channel)
		let_event_come(cq, stack);
}

/* A sender that retries for ever would only be slowed down. */
static struct outlook look_for_message(const struct pause *pause)
{
	struct outlook outlook = { .possible = true };
	struct qp *qp = pause->qp;

	end_brief_holds(pause->hca);
	if (!qp)
		return outlook;
	qp_lock(qp);
	const struct qp_record *peer = queued_peer(qp);

	outlook.possible = is_connected(qp);
	if (peer) {
		outlook.possible &= peer->state != IBV_QPS_ERR &&
		                    RACY_READ(peer->attr.rnr_retry) != RNR_RETRY_FOR_EVER;
		outlook.under_way = qp->queued->start.kind || may_send_soon(qp, peer) ||
		                    RACY_READ(peer->requester.completed != peer->requester.posted);
		outlook.peer = record_owner(&peer->record);
	}
	qp_unlock(qp);
	return outlook;
}

void queued_before_receive(struct hca *hca, struct qp *qp, const struct receive_queue *queue,
                           const struct call_stack *stack)
{
	const struct pause pause = { hca, look_for_message, .qp = qp };

	if (!has_freedom(hca->fabric, FREEDOM_LATE_RECEIVE) || (qp && !is_connected(qp)) ||
	    !receive_queue_is_empty(hca->fabric, queue) ||
	    schedule_pause(hca, stack) != PAUSE_WAIT || !look_for_message(&pause).possible)
		return;
	note_freedom(hca, FREEDOM_LATE_RECEIVE, stack);
	pause_for(&pause);
}

nsec_t hca_connection_delay(struct hca *hca, enum freedom freedom)
{
	if (!hca->queued || !has_freedom(hca->fabric, freedom))
		return 0;
	const struct call_stack *stack = call_stack_here();

	if (!schedule_connection_delay(hca, stack))
		return 0;
	note_freedom(hca, freedom, stack);
	return CONNECTION_DELAY;
}
