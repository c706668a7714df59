#include "subnet/counters.h"
#include "transport/xrc.h"

enum {
	HELD_BY_OWNER = 1 /* no handle is this small */
};

/*
 * Above its count, `taken` of a shared queue names the responder that took the latest receive,
 * until that has noted it in `holding_for`. Whoever finds the name there finishes the step, so a
 * kill loses no receive. The bits above the name move at each revocation, and fail a revoked
 * holder's attempt.
 */
#define TAKER_ONE (UINT64_C(1) << 32)
#define FENCE_ONE (TAKER_ONE << (HANDLE_INDEX_BITS + 2))
#define TAKER_MASK (FENCE_ONE - TAKER_ONE)

void responder_start(struct responder *responder, uint32_t sequence, uint32_t index)
{
	responder->expected_psn = responder->msn = responder->offset = 0;
	responder->message = 0;
	responder->nak_sent = responder->heard = responder->has_bounced = false;
	responder->steps += 2; /* beyond what a revoked holder can reach */
	responder->receives = sequence;
	responder->holding_for = sequence - 1;
	responder->receive_offset = sequence - index;
	for (size_t i = 0; i < ARRAY_SIZE(responder->atomics); i++)
		responder->atomics[i].valid = false;
}

/* A look first, so that waiters do not take the holder's cache line from it. */
static struct responder *try_lock(struct qp_record *qp, handle_t holder)
{
	return qp->responders[qp->current].lock ? NULL : responder_try_lock(qp, holder);
}

struct responder *responder_lock_slowly(struct qp_record *qp, const struct section *section,
                                        bool waits_long)
{
	struct backoff wait = { .spins = 500, .yields = waits_long ? 10000 : 100 };
	struct responder *responder = NULL;

	while (!responder && backoff_pause(&wait))
		responder = try_lock(qp, record_handle(&section->record));
	return responder;
}

static uint64_t as_taker(const struct qp_record *qp, const struct responder *responder)
{
	return (2 * qp_index(qp) + (responder != qp->responders) + 1) * TAKER_ONE;
}

static COLD void finish_taking(const struct fabric *fabric, struct receive_queue *queue,
                               uint64_t taken)
{
	const uint32_t taker = (uint32_t)((taken & TAKER_MASK) / TAKER_ONE) - 1;
	struct qp_record *qp = pool_at(&fabric->segment, POOL_QP, taker / 2);
	struct responder *responder = &qp->responders[taker % 2];
	uint32_t holding_for = responder->holding_for;
	const uint32_t receives = responder->receives;

	/* An XRC target may have gone with its owner, and its record be another QP's. */
	if (RACY_READ(qp_receive_queue(fabric, qp)) == queue &&
	    responder->held.stamp == (uint32_t)taken && queue->taken == taken)
		atomic_compare_exchange_strong(&responder->holding_for, &holding_for, receives);
	atomic_compare_exchange_strong(&queue->taken, &taken, taken & ~TAKER_MASK);
}

static void fence_takers(const struct fabric *fabric, struct receive_queue *queue)
{
	for (;;) {
		uint64_t taken = queue->taken;

		if (taken & TAKER_MASK)
			finish_taking(fabric, queue, taken);
		else if (atomic_compare_exchange_strong(&queue->taken, &taken, taken + FENCE_ONE))
			return;
	}
}

/*
 * The holder may have stopped between any two stores. Its completion for the request in hand may
 * or may not be in the CQ. On a connection it will finish or repeat that packet, and polling drops
 * a second completion by its sequence. The next datagram is another, so there the doubt is settled.
 */
static struct responder *revoke_lock(struct hca *hca, struct qp_record *qp)
{
	struct responder *old = &qp->responders[qp->current], *new = &qp->responders[!qp->current];
	const size_t start = offsetof(struct responder, expected_psn);

	route_settle(hca->fabric, &old->route);
	new->lock = HELD_BY_OWNER;
	qp->current = !qp->current;
	if (qp->srq)
		fence_takers(hca->fabric, qp_receive_queue(hca->fabric, qp));
	memcpy((uint8_t *)new + start, (const uint8_t *)old + start, sizeof(*new) - start);
	new->route = (struct route){ 0 };
	if (qp->type == IBV_QPT_UD) {
		bool completed;
		const uint32_t step = cq_renumber_receives(qp->cookie, new->receives, &completed);

		new->holding_for += step;
		new->receive_offset += step;
		new->receives += step + completed;
	}
	return new;
}

void responder_adopt(struct responder *responder, const struct responder *revoked)
{
	responder->expected_psn = revoked->expected_psn;
	responder->msn = revoked->msn;
	responder->message = revoked->message;
	responder->offset = revoked->offset;
	responder->write = revoked->write;
	responder->nak_sent = false;
	responder->heard |= revoked->heard;
	responder->has_bounced |= revoked->has_bounced;
	responder->receives = revoked->receives;
	memcpy(responder->atomics, revoked->atomics, sizeof(responder->atomics));
	responder->next_atomic = revoked->next_atomic;
	responder->steps = revoked->steps;
}

static void reclaim_spare(const struct hca *hca, struct qp_record *qp)
{
	struct responder *spare = &qp->responders[!qp->current];
	const handle_t holder = spare->lock;

	if (unlikely(holder) && !hca_find(hca, POOL_SECTION, holder))
		responder_release(spare);
}

struct responder *responder_lock_as_owner(struct hca *hca, struct qp_record *qp)
{
	struct responder *responder;

	while (!(responder = try_lock(qp, HELD_BY_OWNER))) {
		_Atomic handle_t *lock = &qp->responders[qp->current].lock;
		const handle_t holder = *lock;
		struct section *section = hca_find(hca, POOL_SECTION, holder);
		const uint32_t sequence = section ? section_sequence(section) : 0;

		if (!holder)
			continue;
		if (section)
			section_wait(&hca->memory, section);
		/* A running holder lets go before its critical section ends. */
		if (*lock == holder && (!section || section_sequence(section) == sequence))
			return revoke_lock(hca, qp);
	}
	if (qp->type == IBV_QPT_UD)
		reclaim_spare(hca, qp);
	responder_catch_up(qp, responder);
	return responder;
}

static void copy_request(const struct fabric *fabric, struct receive_request *to,
                         const struct receive_queue *queue, uint32_t index)
{
	const struct receive_request *from = receive_slot(fabric, queue, index);

	__builtin_prefetch(receive_slot(fabric, queue, index + RECEIVES_AHEAD));
	atomic_store_explicit(&to->stamp, index + 1, memory_order_relaxed);
	to->wr_id = from->wr_id;
	to->count = MIN(from->count, queue->max_sge);
	for (uint32_t i = 0; i < to->count; i++)
		to->list[i] = from->list[i];
}

static void note_holding(struct responder *responder)
{
	atomic_store_explicit(&responder->holding_for, responder->receives, memory_order_release);
}

static bool take_own(const struct fabric *fabric, const struct qp_record *qp,
                     struct responder *responder)
{
	const uint32_t index = responder->receives - responder->receive_offset;

	if (!receive_queue_has(fabric, &qp->receives, index))
		return false;
	copy_request(fabric, &responder->held, &qp->receives, index);
	note_holding(responder);
	return likely(!responder_is_revoked(qp, responder));
}

static void claim_shared(struct hca *hca, struct srq_record *srq, const struct qp_record *qp,
                         struct responder *responder, uint64_t taken)
{
	const uint64_t next = (taken & -FENCE_ONE) | responder->held.stamp;
	uint64_t named = next | as_taker(qp, responder);

	if (unlikely(!atomic_compare_exchange_strong(&srq->queue.taken, &taken, named)))
		return;
	note_holding(responder);
	atomic_compare_exchange_strong(&srq->queue.taken, &named, next);
	srq_check_limit(hca, srq);
}

static bool take_shared(struct hca *hca, struct srq_record *srq, const struct qp_record *qp,
                        struct responder *responder)
{
	struct receive_queue *queue = &srq->queue;

	do {
		const uint64_t taken = queue->taken;

		if (unlikely(taken & TAKER_MASK)) {
			finish_taking(hca->fabric, queue, taken);
		} else if (receive_queue_has(hca->fabric, queue, (uint32_t)taken)) {
			copy_request(hca->fabric, &responder->held, queue, (uint32_t)taken);
			if (unlikely(responder_is_revoked(qp, responder)))
				return false;
			claim_shared(hca, srq, qp, responder, taken);
		} else if (taken == queue->taken) {
			return false;
		}
	} while (unlikely(!responder_holds_receive(responder)));
	return true;
}

bool responder_take_receive(struct hca *hca, struct qp_record *qp, struct responder *responder)
{
	if (unlikely(responder_holds_receive(responder)))
		return true;
	return qp->srq ? take_shared(hca, segment_at(&hca->fabric->segment, qp->srq), qp, responder)
	               : take_own(hca->fabric, qp, responder);
}

void responder_fail_receive(struct hca *hca, struct qp_record *qp, struct responder *responder,
                            enum ibv_wc_status status)
{
	const struct completion entry = responder_completion(qp, responder, status);

	hw_count(hca->fabric, qp->port, HW_RESP_CQE_ERROR);
	if (status == IBV_WC_WR_FLUSH_ERR)
		hw_count(hca->fabric, qp->port, HW_RESP_CQE_FLUSH_ERROR);
	else if (status == IBV_WC_LOC_LEN_ERR)
		hw_count(hca->fabric, qp->port, HW_RESP_LOCAL_LENGTH_ERROR);
	if (qp->xrc)
		xrc_push_failure(hca, qp, &entry);
	else
		cq_push(hca, segment_at(&hca->fabric->segment, qp->recv_cq), &entry, false);
	responder_count(responder);
}

void responder_flush(struct hca *hca, struct qp_record *qp, struct responder *responder)
{
	responder->message = 0;
	while (!responder_is_revoked(qp, responder) &&
	       (qp->srq ? responder_holds_receive(responder)
	                : responder_take_receive(hca, qp, responder)))
		responder_fail_receive(hca, qp, responder, IBV_WC_WR_FLUSH_ERR);
}
