/*
 * Moving a CQ to a larger ring. Writers take no lock of the CQ's, so they are kept out upstream:
 * each holds the lock or the responder of a QP, or has come through an XRC SRQ.
 */
#include "transport/responder/responder.h"
#include "verbs/driver.h"

#include <errno.h>

static bool writes_to(const struct qp *qp, const struct cq *cq)
{
	return qp->send_cq == cq || qp->recv_cq == cq;
}

/* A peer that finds itself shut out sends to our inbox, which waits for the process's lock. */
static void shut_out_writers(struct cq *cq)
{
	list_for_each(struct qp, qp, &cq->hca->qps, link)
		if (writes_to(qp, cq))
			qp_lock(qp);
	list_for_each(struct qp, qp, &cq->hca->qps, link)
		if (qp->recv_cq == cq)
			responder_lock_as_owner(qp->hca, qp->shared);
	cq->shared->resizing = true;
}

static void admit_writers(struct cq *cq)
{
	cq->shared->resizing = false;
	list_for_each(struct qp, qp, &cq->hca->qps, link) {
		if (qp->recv_cq == cq)
			responder_release(&qp->shared->responders[qp->shared->current]);
		if (writes_to(qp, cq))
			qp_unlock(qp);
	}
}

static uint32_t count_unread(const struct cq *cq)
{
	uint32_t count = 0;

	ring_for_each(struct ring_slot, slot, &cq->hca->fabric->segment, &cq->shared->ring)
		count++;
	return count;
}

/* Fills the new ring from the same head on, and returns its tail. */
static uint32_t copy_entries(const struct cq *cq, const struct ring *to, offset_t stamps)
{
	const struct fabric *fabric = cq->hca->fabric;
	const struct ring *from = &cq->shared->ring;
	const struct ring_slot *slot;
	uint32_t tail = from->head;

	for (uint32_t old = tail - to->mask - 1; old != tail; old++)
		ring_slot(&fabric->segment, to, old)->state = ring_state(old, 0, RING_VOID);
	for (uint32_t position = tail; (slot = ring_next_unread(&fabric->segment, from, &position));
	     tail++) {
		struct ring_slot *copy = ring_slot(&fabric->segment, to, tail);

		memcpy(copy + 1, slot + 1, sizeof(struct completion) - sizeof(*slot));
		copy->state = ring_state(tail, 0, RING_FULL);
		if (stamps)
			((nsec_t *)segment_at(&fabric->segment, stamps))[tail & to->mask] =
				*cq_stamp(fabric, cq->shared, position - 1);
	}
	return tail;
}

/* Under the reader's lock. `old` gets the blocks that are no longer needed. */
static int grow(struct cq *cq, uint32_t slots, struct deferred_free *old)
{
	struct cq_record *record = cq->shared;
	const struct ring larger = {
		.slots = hca_allocate(cq->hca, slots * sizeof(struct completion)),
		.mask = slots - 1,
		.slot_size = sizeof(struct completion),
	};
	const offset_t stamps = record->stamps ? hca_allocate(cq->hca, slots * sizeof(nsec_t)) : 0;

	if (!larger.slots || (record->stamps && !stamps)) {
		*old = (struct deferred_free){ .blocks = { larger.slots, stamps } };
		return verb_refuse(cq->hca, cq->node, ENOMEM, "resize_cq", "shared memory is full");
	}
	cq_list_blocks(record, old);
	record->ring.tail = copy_entries(cq, &larger, stamps);
	record->ring.abandoned = 0;
	record->stamps = stamps;
	for (unsigned bounce = 0; bounce < CQ_BOUNCE_SIZES; bounce++)
		record->bounce_buffers[bounce] = 0;
	/* In this order, so that whoever only looks stays within a ring. */
	__atomic_store_n(&record->ring.slots, larger.slots, __ATOMIC_SEQ_CST);
	__atomic_store_n(&record->ring.mask, larger.mask, __ATOMIC_SEQ_CST);
	return 0;
}

static int resize_alone(struct cq *cq, uint32_t entries, struct deferred_free *old)
{
	const uint32_t slots =
		cq_slots_for(entries, adapter_of(cq->hca->fabric, cq->node)->max_cqe);
	int result = 0;

	if (!grace_period_wait_own(&cq->hca->memory))
		return verb_refuse(cq->hca, cq->node, EBUSY, "resize_cq",
		                   "a peer was stopped while it sent to this program");
	cq_copy_out_all(cq);
	cq_lock(cq);
	if (count_unread(cq) > entries)
		result = verb_refuse(cq->hca, cq->node, EINVAL, "resize_cq",
		                     "the CQ holds more completions than that");
	else if (slots > cq->shared->ring.mask + 1)
		result = grow(cq, slots, old);
	cq_unlock(cq);
	return result;
}

int cq_resize(struct cq *cq, uint32_t *entries)
{
	struct hca *hca = cq->hca;
	const uint32_t max_cqe = adapter_of(hca->fabric, cq->node)->max_cqe;
	struct deferred_free old = { 0 };
	int result = verb_permitted(hca, cq->node, "resize_cq")
	                     ?: cq_check_entries(hca, cq->node, "resize_cq", *entries);

	if (result)
		return result;
	process_lock(hca->process);
	hca_finish_requests(hca);
	shut_out_writers(cq);
	result = resize_alone(cq, *entries, &old);
	admit_writers(cq);
	free_after_grace_period(&hca->memory, &old);
	process_unlock(hca->process);
	if (!result)
		*entries = MIN(cq->shared->ring.mask, max_cqe);
	return result;
}
