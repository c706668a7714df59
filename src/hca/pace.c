#include "hca/qp.h"

enum {
	WINDOW_MIN = 4,
	WINDOW_FIRST = 32,
	WINDOW_MAX = 256,
	ACK_EVERY = 32,
	/* A socket is charged for a datagram's whole buffer, a power of two, and its bookkeeping.
	 */
	BUFFER_OVERHEAD = 512,
	PROBES_MAX = 4,
	PROBE_ROUND_TRIPS = 4,
};

/* Well above the time for which a polling peer may hold an acknowledgement back. */
#define PROBE_MIN (4 * MSEC)
/* The budget may be held by QPs that wait long, or for ever, for a dead peer. */
#define QUEUE_PATIENCE (250 * MSEC)

static uint32_t cost_of(const struct qp *qp, uint64_t packets)
{
	return (uint32_t)packets * (2U * qp->shared->mtu + BUFFER_OVERHEAD);
}

/* Its peer may be dead, so it must not hold up the others. */
static bool is_unanswered(const struct pace *pace)
{
	return pace->timed_out || pace->probes == PROBES_MAX;
}

static uint64_t load_of_others(const struct qp *qp)
{
	return qp->hca->network_load - qp->shared->requester.pace.charged;
}

static bool may_go_on(const struct qp *qp, uint64_t in_flight)
{
	const struct pace *pace = &qp->shared->requester.pace;

	return in_flight < pace->window && !pace->bypasses &&
	       (pace->has_turn || !qp->hca->any_queued) &&
	       load_of_others(qp) + cost_of(qp, in_flight) < qp->hca->network_budget;
}

/* Waiting for half keeps turns long, and leaves room for a Read's responses. */
static bool allows_a_turn(const struct hca *hca, uint64_t load)
{
	return load <= hca->network_budget / 2;
}

static void leave_queue(struct qp *qp)
{
	struct hca *hca = qp->hca;

	qp->shared->requester.pace.queued_until = 0;
	pthread_mutex_lock(&hca->queue_lock);
	list_remove(&qp->queued);
	hca->any_queued = !list_empty(&hca->queue);
	pthread_mutex_unlock(&hca->queue_lock);
}

/* True if its turn is now. The load is read last, since whoever lowers it reads `any_queued` next.
 */
static bool join_queue(struct qp *qp)
{
	struct requester *requester = &qp->shared->requester;
	struct hca *hca = qp->hca;

	pthread_mutex_lock(&hca->queue_lock);
	if (list_empty(&qp->queued))
		list_append(&hca->queue, &qp->queued);
	hca->any_queued = true;
	const bool first = hca->queue.next == &qp->queued;

	pthread_mutex_unlock(&hca->queue_lock);
	if (first && allows_a_turn(hca, load_of_others(qp)))
		return true;
	if (!requester->pace.queued_until)
		requester->pace.queued_until = member_now(hca->member) + QUEUE_PATIENCE;
	requester->ack_deadline = requester->pace.probe_at = 0;
	return false;
}

bool pace_allows(struct qp *qp, uint64_t in_flight)
{
	struct pace *pace = &qp->shared->requester.pace;

	if (unlikely(!pace->window)) {
		pace->window = WINDOW_FIRST;
		pace->ceiling = WINDOW_MAX;
	}
	/* It never stops at a packet that asked for no acknowledgement. */
	if (in_flight)
		return pace->unasked || may_go_on(qp, in_flight);
	pace->bypasses = is_unanswered(pace) || qp->hca->queue_stalled;
	if (likely(may_go_on(qp, 0)) || qp->shared->type != IBV_QPT_RC || pace->has_turn)
		return true;
	if (!pace->bypasses && !join_queue(qp))
		return false;
	leave_queue(qp);
	return true;
}

void pace_review_queue(struct qp *qp, nsec_t now)
{
	struct hca *hca = qp->hca;

	if (hca->turned_at + QUEUE_PATIENCE <= now)
		hca->queue_stalled = true;
	qp->shared->requester.pace.queued_until = now + QUEUE_PATIENCE;
}

static void take_turn(struct qp *qp)
{
	struct pace *pace = &qp->shared->requester.pace;

	leave_queue(qp);
	pace->has_turn = true;
	requester_run(qp);
	pace->has_turn = false;
}

void pace_give_turns(struct hca *hca)
{
	if (unlikely(hca->queue_stalled) && allows_a_turn(hca, hca->network_load))
		hca->queue_stalled = false;
	while (hca->any_queued && (hca->queue_stalled || allows_a_turn(hca, hca->network_load))) {
		pthread_mutex_lock(&hca->queue_lock);
		struct qp *qp = list_first(&hca->queue, struct qp, queued);

		pthread_mutex_unlock(&hca->queue_lock);
		if (!qp)
			return;
		hca->turned_at = member_now(hca->member);
		lock_acquire(&qp->lock);
		take_turn(qp);
		lock_release(&qp->lock);
	}
}

void pace_withdraw(struct qp *qp)
{
	struct pace *pace = &qp->shared->requester.pace;

	leave_queue(qp);
	qp->hca->network_load -= pace->charged;
	pace->charged = 0;
}

bool pace_sent(struct qp *qp, bool fresh, bool ends_request)
{
	struct requester *requester = &qp->shared->requester;
	struct pace *pace = &requester->pace;

	if (!ends_request && ++pace->unasked < MIN(pace->window / 2, ACK_EVERY) &&
	    may_go_on(qp, requester->send_psn - requester->acked_psn))
		return false;
	pace->unasked = 0;
	if (fresh && !pace->timed_at) {
		pace->timed_psn = requester->send_psn;
		pace->timed_at = member_now(qp->hca->member);
	}
	return true;
}

NEVER_INLINE void pace_acknowledged(struct qp *qp, uint64_t packets)
{
	struct requester *requester = &qp->shared->requester;
	struct pace *pace = &requester->pace;
	const uint32_t price = pace->window < pace->ceiling ? 1 : MAX(pace->window / 4, 1);

	pace->credit += (uint32_t)packets;
	pace->window = MIN(pace->window + pace->credit / price, WINDOW_MAX);
	pace->credit %= price;
	pace->probe_at = 0;
	pace->probes = 0;
	pace->timed_out = false;
	if (!pace->timed_at || requester->acked_psn < pace->timed_psn)
		return;
	const nsec_t sample = member_now(qp->hca->member) - pace->timed_at + 1;

	/* It rises at once and falls slowly: an early probe costs more than a late one. */
	pace->round_trip = MAX(sample, pace->round_trip - pace->round_trip / 8);
	pace->timed_at = 0;
}

void pace_lost(struct pace *pace)
{
	pace->window = pace->ceiling = MAX(pace->window / 2, WINDOW_MIN);
	pace->timed_at = pace->probe_at = 0;
}

void pace_settle(struct qp *qp)
{
	struct requester *requester = &qp->shared->requester;
	const uint32_t charge = requester->pace.bypasses
	                                ? 0
	                                : cost_of(qp, requester->send_psn - requester->acked_psn);

	if (charge != requester->pace.charged)
		qp->hca->network_load += (uint64_t)charge - requester->pace.charged;
	requester->pace.charged = charge;
}

nsec_t pace_deadline(struct pace *pace, nsec_t now)
{
	if (!pace->probe_at && pace->round_trip && pace->probes < PROBES_MAX)
		pace->probe_at = now + (MAX(PROBE_ROUND_TRIPS * pace->round_trip, PROBE_MIN)
		                        << pace->probes);
	return pace->probe_at;
}
