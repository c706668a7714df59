/*
 * When a hold ends. A long one is prolonged while something is under way that should come first,
 * and any is while a thread concerned waits for a CPU, so that a crowded machine finds the same.
 */
#include "transport/queued/private.h"

#define BRIEF_TIME (300 * USEC)
#define LONG_TIME MSEC
#define FIRST_TIME (2 * MSEC)
#define LIMIT (20 * MSEC)
#define CPU_WAIT (200 * USEC)

enum {
	LIMITS_IN_TIMEOUT = 4,
	LIMITS_IN_HARD_LIMIT = 3,
};

static nsec_t limit_of(const struct qp *qp)
{
	const uint8_t timeout = qp->shared->attr.timeout;

	return timeout ? MIN(LIMIT, ib_time(timeout) / LIMITS_IN_TIMEOUT) : LIMIT;
}

static nsec_t time_of(const struct qp *qp, enum hold_kind kind)
{
	return MIN(kind == HOLD_BRIEF  ? BRIEF_TIME
	           : kind == HOLD_LONG ? LONG_TIME
	                               : FIRST_TIME,
	           limit_of(qp));
}

struct qp_record *queued_peer(struct qp *qp)
{
	const struct fabric *fabric = qp->hca->fabric;
	struct qp_record *record = qp->shared;
	struct route *route = &record->requester.route;

	if (record->type == IBV_QPT_UD)
		return qp->peer;
	if (record->state < IBV_QPS_RTR || !record->dest_qp)
		return NULL;
	route_aim(fabric, route, record->port, record->address.dlid);
	return route->target == NO_INDEX
	               ? NULL
	               : qp_lookup(qp->hca, fabric->ports[route->target].node, record->dest_qp);
}

static void look_at(struct queued_qp *queued, nsec_t due)
{
	struct queued_link *link = queued->qp->hca->queued;

	lock_acquire(&link->lock);
	if (list_empty(&queued->link))
		list_prepend(&link->holding, &queued->link);
	atomic_store_explicit(&link->any, true, memory_order_relaxed);
	if (due < link->timer_due) {
		link->timer_due = due;
		process_set_timer(link->hca->process, &link->timer, due);
	}
	lock_release(&link->lock);
}

/* It grows when the program or its peer goes on, for which a long hold leaves room. */
static uint64_t activity(struct queued_qp *queued, const struct hold *hold)
{
	if (hold == &queued->start)
		return MAX(queued->qp->hca->queued->newest_started, queued->newest);
	const struct qp_record *peer = queued_peer(queued->qp);

	return queued->posts + (peer ? RACY_READ(peer->requester.sending) : 0);
}

void hold_begin(struct queued_qp *queued, struct hold *hold, enum hold_kind kind,
                const struct plan *plan, nsec_t since)
{
	const nsec_t limit = limit_of(queued->qp);

	hold->kind = kind;
	hold->due = MAX(since + time_of(queued->qp, kind), plan->not_before);
	hold->limit = since + limit;
	hold->hard_limit = since + LIMITS_IN_HARD_LIMIT * limit;
	hold->seen = kind > HOLD_BRIEF ? activity(queued, hold) : 0;
	hold->poster = plan->poster;
	hold->watching = false;
	look_at(queued, hold->due);
}

static bool waits_for_cpu(struct queued_qp *queued, struct hold *hold)
{
	const struct process *process = queued->qp->hca->process;

	if (!hold->watching) {
		const struct qp_record *peer =
			hold->kind > HOLD_BRIEF ? queued_peer(queued->qp) : NULL;

		hold->watches[0] = cpu_watch_thread(process, hold->poster);
		hold->watches[1] =
			cpu_watch_process(process, peer ? record_owner(&peer->record) : 0);
		hold->watching = true;
	}
	const bool poster_waits = cpu_watch_waits(&hold->watches[0]);

	return cpu_watch_waits(&hold->watches[1]) || poster_waits;
}

/* A later request on another QP is to go first. A program that does not poll may be sleeping. */
static bool start_could_be_later(struct queued_qp *queued, nsec_t now)
{
	const struct queued_link *link = queued->qp->hca->queued;
	const struct hold *hold = &queued->start;
	const bool armed = queued->qp->send_cq->shared->arm & FIRING;

	if (link->newest > queued->newest && link->newest > link->newest_started)
		return true;
	return hold->kind == HOLD_FIRST && !queued->attended && !armed &&
	       now + limit_of(queued->qp) / 4 < hold->limit;
}

static bool could_be_later(struct queued_qp *queued, struct hold *hold, nsec_t now)
{
	const uint64_t seen = hold->seen;

	hold->seen = activity(queued, hold);
	if (hold->seen != seen)
		return true;
	return hold == &queued->start ? start_could_be_later(queued, now)
	                              : peer_has_unsent(queued_peer(queued->qp));
}

static bool is_over(struct queued_qp *queued, struct hold *hold, nsec_t now, bool waiting)
{
	if (hold->kind == HOLD_BRIEF && waiting) {
		queued->unwaited -= queued->unwaited > 0;
		return true;
	}
	if (!hold->kind || now < hold->due)
		return false;
	if (now < hold->hard_limit && waits_for_cpu(queued, hold)) {
		hold->limit = MIN(hold->limit + now - hold->due + CPU_WAIT, hold->hard_limit);
		hold->due = now + CPU_WAIT;
		return false;
	}
	if (hold->kind == HOLD_BRIEF) {
		queued->unwaited = MIN(queued->unwaited + UNWAITED_STEP, UNWAITED_MAX);
		return true;
	}
	if (now >= hold->limit || !could_be_later(queued, hold, now))
		return true;
	hold->due = MIN(now + LONG_TIME, hold->limit);
	hold->watching = false;
	return false;
}

/* Those behind it go too, unless they have yet to be held for as long. */
static void release_requests(struct queued_qp *queued, nsec_t now)
{
	const struct requester *requester = &queued->qp->shared->requester;
	struct plan *first = plan_of(queued, requester->sending);
	struct plan *second = plan_of(queued, requester->sending + 1);

	queued->start.kind = HOLD_NONE;
	if (first->spaced && requester->posted - requester->sending > 1 && second->start) {
		first->start = HOLD_NONE;
		second->start = HOLD_LONG;
		second->answer = HOLD_NONE;
		second->spaced = first->spaced - 1;
		second->not_before = now + time_of(queued->qp, HOLD_LONG);
		return;
	}
	for (uint32_t index = requester->sending; index != requester->posted; index++) {
		struct plan *plan = plan_of(queued, index);

		if (plan->start == HOLD_BRIEF ||
		    plan->posted_at + time_of(queued->qp, plan->start) <= now)
			plan->start = HOLD_NONE;
	}
}

static nsec_t due_of(const struct hold *hold)
{
	return hold->kind ? hold->due : NEVER;
}

/* One step at a time, so that the program sees the states between. */
static bool review(struct queued_qp *queued, nsec_t now, bool waiting)
{
	queued->attended |= waiting;
	if (is_over(queued, &queued->start, now, waiting)) {
		release_requests(queued, now);
	} else if (is_over(queued, &queued->answer, now, waiting)) {
		answers_read_again(queued);
		queued_land_answers(queued->qp);
	} else if (is_over(queued, &queued->store, now, waiting)) {
		write_land(queued);
	} else {
		return false;
	}
	requester_run(queued->qp);
	return true;
}

static struct queued_qp *next_holding(struct queued_link *link, const struct list *after)
{
	lock_acquire(&link->lock);
	struct list *next = after->next;

	lock_release(&link->lock);
	return next == &link->holding ? NULL : container_of(next, struct queued_qp, link);
}

static void settle(struct queued_link *link, struct queued_qp *queued)
{
	const nsec_t due =
		MIN(due_of(&queued->start), MIN(due_of(&queued->answer), due_of(&queued->store)));

	if (due != NEVER) {
		look_at(queued, due);
		return;
	}
	lock_acquire(&link->lock);
	list_remove(&queued->link);
	atomic_store_explicit(&link->any, !list_empty(&link->holding), memory_order_relaxed);
	lock_release(&link->lock);
}

/* The latest QP to hold something comes first. A program that waits gets one QP's step each time.
 */
static bool review_all(struct queued_link *link, bool waiting)
{
	const nsec_t now = process_now(link->hca->process);
	bool ended = false;

	for (struct queued_qp *queued = next_holding(link, &link->holding), *next;
	     queued && !(ended && waiting); queued = next) {
		qp_lock(queued->qp);
		ended |= review(queued, now, waiting);
		next = next_holding(link, &queued->link);
		settle(link, queued);
		qp_unlock(queued->qp);
	}
	if (ended)
		link_call_flows(&link->hca->link, resume_waiting);
	return ended;
}

bool holds_review(struct queued_link *link)
{
	struct process *process = link->hca->process;

	if (!atomic_load_explicit(&link->any, memory_order_relaxed) ||
	    pthread_mutex_trylock(&process->loop.lock))
		return false;
	const bool ended = review_all(link, true);

	process_unlock(process);
	return ended;
}

void holds_expire(struct timer *timer)
{
	struct queued_link *link = container_of(timer, struct queued_link, timer);

	lock_acquire(&link->lock);
	link->timer_due = NEVER;
	lock_release(&link->lock);
	review_all(link, false);
}
