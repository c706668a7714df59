/*
 * Copying waiting payloads to their receive buffers. Polling does that. So does the owner's timer
 * for a program that has stopped polling, and a sender whose Write must come after them.
 */
#include "fabric/block.h"
#include "hca/copy.h"
#include "hca/qp.h"

/*
 * Larger payloads wait only in a stream that the program keeps polling: STREAM_MIN completions in
 * each period. One that watches its memory instead waits two periods at most, and ever less often.
 */
#define STREAM_PERIOD (2 * MSEC)

enum {
	STREAM_MIN = 16,
	WISHES_MIN = 64, /* payloads that come in a row at that rate, before any may wait */
	BACKOFF_MAX = 10,
};

/* In `reader`: the holder, a few bits of its visit's sequence, and how many entries have landed. */
enum {
	LANDED_BITS = 22,
	LANDED_MASK = (1 << LANDED_BITS) - 1,
};

static bool is_waiting(uint8_t carriage)
{
	return carriage != CARRIES_NOTHING && carriage < WANTED_STAGE;
}

static struct iovec waiting_bytes(const struct fabric *fabric, const struct cq_record *cq,
                                  struct completion *entry)
{
	if (entry->carriage == CARRIES_INLINE)
		return (struct iovec){ entry->bytes, entry->byte_len };
	return (struct iovec){ stage_cell(fabric, cq, entry->carriage - CARRIES_IN_STAGE,
		                          ring_position(entry->slot.state)),
		               entry->staged_length };
}

/* Only a sender that was stopped across the deregistration makes this false. */
static bool find_buffer(const struct fabric *fabric, const struct completion *entry, size_t length,
                        struct extents *buffer)
{
	struct region_record *region = region_at_key(fabric, entry->landing_key);

	if (unlikely(!entry->landing_key || region->landing_key != entry->landing_key))
		return false;
	buffer->count = 1;
	buffer->length = (uint32_t)length;
	buffer->access = region->access;
	buffer->regions[0] = region;
	buffer->parts[0] = (struct iovec){ (void *)(uintptr_t)entry->landing, length };
	return true;
}

static void make_stage(struct cq *cq, unsigned stage)
{
	const struct stage_shape shape = stage_shape(cq->shared, stage);

	if (!cq->shared->stages[stage])
		cq->shared->stages[stage] =
			block_allocate(cq->hca->fabric, (uint64_t)shape.cells * shape.cell_size,
		                       cq->hca->member->handle);
}

static void watch_stream(struct cq *cq)
{
	struct member *member = cq->hca->member;

	cq->stream.head = cq->shared->ring.head;
	member_set_timer(member, &cq->stream.timer, member_now(member) + STREAM_PERIOD);
}

static void review_stream(struct timer *timer)
{
	struct cq *cq = container_of(timer, struct cq, stream.timer);

	if (cq->shared->ring.head - cq->stream.head >= STREAM_MIN) {
		watch_stream(cq);
		return;
	}
	cq->shared->streaming = false;
	if (cq_land_all(cq) && cq->stream.backoff < BACKOFF_MAX)
		cq->stream.backoff++;
}

static bool begins_stream(struct cq *cq)
{
	struct cq_stream *stream = &cq->stream;
	const uint32_t needed = (uint32_t)WISHES_MIN << stream->backoff;

	if (stream->wishes++ == 0)
		stream->since = member_now(cq->hca->member);
	if (stream->wishes < needed)
		return false;
	stream->wishes = 0;
	if (member_now(cq->hca->member) - stream->since > STREAM_PERIOD * (needed / STREAM_MIN))
		return false;
	stream->timer.expired = review_stream;
	cq->shared->streaming = true;
	watch_stream(cq);
	return true;
}

static COLD void grant_wish(struct cq *cq, const struct completion *entry)
{
	if (entry->carriage == WANTED_SMALL_STAGE)
		make_stage(cq, 0);
	else if (cq->shared->streaming || begins_stream(cq))
		make_stage(cq, entry->carriage - WANTED_STAGE);
}

static void land_polled(struct cq *cq, struct completion *entry)
{
	const struct iovec bytes = waiting_bytes(cq->hca->fabric, cq->shared, entry);
	struct extents buffer;
	bool landed = find_buffer(cq->hca->fabric, entry, bytes.iov_len, &buffer);

	if (likely(landed && !extents_are_indirect(&buffer)))
		memcpy(buffer.parts[0].iov_base, bytes.iov_base, bytes.iov_len);
	else if (!landed || !extents_copy_indirect(cq->hca, &buffer, bytes.iov_base, true))
		entry->status = IBV_WC_LOC_PROT_ERR;
}

/*
 * The program may be watching the buffer's end. Or, with no mind to poll, it may have unmapped the
 * buffer by a system call that we do not see.
 */
static void land_unpolled(struct cq *cq, struct completion *entry)
{
	const struct iovec bytes = waiting_bytes(cq->hca->fabric, cq->shared, entry);
	const struct payload payload = { &bytes, 1, (uint32_t)bytes.iov_len, NULL };
	struct extents buffer;

	if (!find_buffer(cq->hca->fabric, entry, bytes.iov_len, &buffer) ||
	    (!extents_are_indirect(&buffer) &&
	     pages_populate(entry->landing, bytes.iov_len, true)) ||
	    extents_store(cq->hca, &buffer, &payload, true) != COPY_DONE)
		entry->status = IBV_WC_LOC_PROT_ERR;
}

void cq_land(struct cq *cq, struct completion *entry, struct visit **visit)
{
	if (unlikely(entry->carriage >= WANTED_STAGE)) {
		grant_wish(cq, entry);
		return;
	}
	if (!*visit)
		*visit = visit_unless_visiting(cq->hca, cq->hca->member->handle);
	land_polled(cq, entry);
}

bool cq_land_all(struct cq *cq)
{
	const struct fabric *fabric = cq->hca->fabric;
	const struct ring *ring = &cq->shared->ring;
	struct ring_slot *slot;
	bool any = false;

	if (!cq->shared->landing_high)
		return false;
	cq_lock(cq);
	struct visit *visit = visit_unless_visiting(cq->hca, cq->hca->member->handle);

	for (uint32_t position = ring->head; (slot = ring_next_unread(fabric, ring, &position));) {
		struct completion *entry = (struct completion *)slot;

		if (!is_waiting(entry->carriage))
			continue;
		if (completion_is_live(fabric, cq->shared, entry))
			land_unpolled(cq, entry);
		__atomic_store_n(&entry->carriage, CARRIES_NOTHING, __ATOMIC_RELEASE);
		any = true;
	}
	if (visit)
		visit_end(visit);
	cq_unlock(cq);
	return any;
}

static uint64_t held_by(const struct visit *visit)
{
	return (uint64_t)record_handle(&visit->record) << 32 | visit_sequence(visit) << LANDED_BITS;
}

void cq_lock_slowly(struct cq *cq)
{
	struct cq_record *record = cq->shared;
	uint64_t reader;

	for (uint64_t tries = 0;; lock_pause(tries++)) {
		reader = record->reader;
		if (reader == CQ_HELD_BY_OWNER)
			continue;
		struct visit *visit =
			pool_find(cq->hca->fabric, POOL_VISIT, (handle_t)(reader >> 32));

		/* A sender lets go before its visit ends, unless it is dead, or stopped and
		 * cancelled. */
		if (visit && held_by(visit) == (reader & ~(uint64_t)LANDED_MASK))
			visit_await(cq->hca, visit);
		if (atomic_compare_exchange_strong(&record->reader, &reader, CQ_HELD_BY_OWNER))
			break;
	}
	for (uint32_t i = 0; i < (reader & LANDED_MASK); i++) {
		struct completion *entry = (struct completion *)ring_slot(
			cq->hca->fabric, &record->ring, record->ring.head + i);

		__atomic_store_n(&entry->carriage, CARRIES_NOTHING, __ATOMIC_RELEASE);
	}
}

static bool land_remotely(struct cq_record *cq, struct completion *entry,
                          struct remote_memory *owner)
{
	const struct fabric *fabric = owner->hca->fabric;
	struct completion copy = { .slot.state = entry->slot.state };
	struct extents buffer;

	/* Should we be stopped, the slot may be used again before we notice the cancellation. */
	memcpy(&copy.slot + 1, &entry->slot + 1, sizeof(copy) - sizeof(copy.slot));
	if (visit_is_cancelled(owner->visit))
		return false;
	if (!is_waiting(copy.carriage) || !completion_is_live(fabric, cq, &copy))
		return true;
	const struct iovec bytes = waiting_bytes(fabric, cq, &copy);

	if (!find_buffer(fabric, &copy, bytes.iov_len, &buffer))
		return false;
	const struct payload to = remote_payload(owner, &buffer);

	return payload_move(&to, &(struct payload){ &bytes, 1, to.length, NULL }, true) ==
	       COPY_DONE;
}

bool cq_land_for_owner(struct cq_record *cq, struct remote_memory owner)
{
	uint64_t before = cq->reader, held = held_by(owner.visit) | before;
	uint32_t landed = (uint32_t)before;
	bool all = false;

	if (before >> 32 || !atomic_compare_exchange_strong(&cq->reader, &before, held))
		return false;
	for (const uint32_t head = cq->ring.head; landed < LANDED_MASK; landed++) {
		struct ring_slot *slot = ring_slot(owner.hca->fabric, &cq->ring, head + landed);
		const uint64_t state = slot->state;

		if ((all = ring_position(state) != head + landed))
			break;
		if (ring_phase(state) != RING_VOID &&
		    (ring_phase(state) != RING_FULL ||
		     !land_remotely(cq, (struct completion *)slot, &owner)))
			break;
	}
	return atomic_compare_exchange_strong(&cq->reader, &held, landed) && all;
}

static bool matches(const struct completion *entry, const struct landing_filter *filter)
{
	if (filter->qp)
		return entry->qp_index == qp_index(filter->qp) && entry->byte_len > CQ_LAZY_MAX;
	return entry->landing < filter->high && filter->low < entry->landing + entry->byte_len;
}

bool cq_has_landing(const struct fabric *fabric, const struct cq_record *cq,
                    const struct landing_filter *filter)
{
	const struct ring_slot *slot;

	if (!filter->qp && (filter->high <= cq->landing_low || filter->low >= cq->landing_high))
		return false;
	for (uint32_t position = cq->ring.head;
	     (slot = ring_next_unread(fabric, &cq->ring, &position));) {
		const struct completion *entry = (const struct completion *)slot;

		if (is_waiting(__atomic_load_n(&entry->carriage, __ATOMIC_ACQUIRE)) &&
		    matches(entry, filter))
			return true;
	}
	return false;
}
