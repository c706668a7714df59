/*
 * Copying waiting payloads to their receive buffers. Polling does that. So does the owner's timer
 * for a program that has stopped polling, and a sender whose Write must come after them.
 */
#include "transport/qp.h"

/*
 * Larger payloads wait only in a stream that the program keeps polling: STREAM_MIN completions in
 * each period. One that watches its memory instead waits two periods at most, and ever less often.
 */
#define STREAM_PERIOD (2 * MSEC)

enum {
	STREAM_MIN = 16,
	BOUNCE_REQUESTS_MIN =
		64, /* payloads that come in a row at that rate, before any may wait */
	BACKOFF_MAX = 10,
};

/* `reader` holds the section, some bits of its sequence, and how many entries are copied out. */
enum {
	COPIED_BITS = 22,
	COPIED_MASK = (1 << COPIED_BITS) - 1,
};

static bool is_waiting(uint8_t payload_kind)
{
	return payload_kind != PAYLOAD_NONE && payload_kind < WANTED_BOUNCE;
}

static struct iovec waiting_bytes(const struct fabric *fabric, const struct cq_record *cq,
                                  struct completion *entry)
{
	if (entry->payload_kind == PAYLOAD_INLINE)
		return (struct iovec){ entry->bytes, entry->byte_len };
	return (struct iovec){ bounce_cell(fabric, cq, entry->payload_kind - PAYLOAD_BOUNCED,
		                           ring_position(entry->slot.state)),
		               entry->bounced_length };
}

/* Only a sender that was stopped across the deregistration makes this false. */
static bool find_buffer(const struct fabric *fabric, const struct completion *entry, size_t length,
                        struct extents *buffer)
{
	struct region_record *region = region_at_key(fabric, entry->copy_out_key);

	if (unlikely(!entry->copy_out_key || region->copy_out_key != entry->copy_out_key))
		return false;
	buffer->count = 1;
	buffer->length = (uint32_t)length;
	buffer->access = region->access;
	buffer->regions[0] = region;
	buffer->parts[0] = (struct iovec){ (void *)(uintptr_t)entry->destination, length };
	return true;
}

void cq_make_bounce(struct cq *cq, unsigned bounce)
{
	const struct bounce_shape shape = bounce_shape(cq->shared, bounce);

	if (!cq->shared->bounce_buffers[bounce])
		cq->shared->bounce_buffers[bounce] =
			hca_allocate(cq->hca, (uint64_t)shape.cells * shape.cell_size);
}

static void watch_stream(struct cq *cq)
{
	cq->stream.head = cq->shared->ring.head;
	process_set_timer_in(cq->hca->process, &cq->stream.timer, STREAM_PERIOD);
}

static void review_stream(struct timer *timer)
{
	struct cq *cq = container_of(timer, struct cq, stream.timer);

	if (cq->shared->ring.head - cq->stream.head >= STREAM_MIN) {
		watch_stream(cq);
		return;
	}
	cq->shared->streaming = false;
	if (cq_copy_out_all(cq) && cq->stream.backoff < BACKOFF_MAX)
		cq->stream.backoff++;
}

static bool begins_stream(struct cq *cq)
{
	struct cq_stream *stream = &cq->stream;
	const uint32_t needed = (uint32_t)BOUNCE_REQUESTS_MIN << stream->backoff;

	if (stream->requests++ == 0)
		stream->since = process_now(cq->hca->process);
	if (stream->requests < needed)
		return false;
	stream->requests = 0;
	if (process_now(cq->hca->process) - stream->since > STREAM_PERIOD * (needed / STREAM_MIN))
		return false;
	stream->timer.expired = review_stream;
	cq->shared->streaming = true;
	watch_stream(cq);
	return true;
}

static COLD void provide_bounce(struct cq *cq, const struct completion *entry)
{
	if (entry->payload_kind == WANTED_SMALL_BOUNCE)
		cq_make_bounce(cq, 0);
	else if (cq->shared->streaming || begins_stream(cq))
		cq_make_bounce(cq, entry->payload_kind - WANTED_BOUNCE);
}

/*
 * The program may be watching the buffer's end. Or, with no mind to poll, it may have unmapped the
 * buffer by a system call that we do not see, so its pages are looked for.
 */
static bool copy_out_unpolled(struct address_space *space, const struct cq_record *cq,
                              struct completion *entry)
{
	const struct iovec bytes = waiting_bytes(space->memory->fabric, cq, entry);
	struct extents buffer;

	if (!find_buffer(space->memory->fabric, entry, bytes.iov_len, &buffer))
		return false;
	buffer.access |= IBV_ACCESS_ON_DEMAND;
	return memory_store(space, &buffer, &(struct payload){ &bytes, 1, buffer.length, NULL },
	                    true) == COPY_DONE;
}

void cq_copy_out(struct cq *cq, struct completion *entry, struct section **section)
{
	if (unlikely(entry->payload_kind >= WANTED_BOUNCE)) {
		provide_bounce(cq, entry);
		return;
	}
	const struct iovec bytes = waiting_bytes(cq->hca->fabric, cq->shared, entry);
	struct extents buffer;

	__builtin_prefetch(bytes.iov_base);
	__builtin_prefetch((void *)(uintptr_t)entry->destination, 1);
	if (!*section)
		*section = section_begin_outermost(&cq->hca->memory, cq->hca->process->handle);
	if (unlikely(!find_buffer(cq->hca->fabric, entry, bytes.iov_len, &buffer) ||
	             !memory_store_polled(&cq->hca->memory, &buffer, bytes.iov_base)))
		entry->status = IBV_WC_LOC_PROT_ERR;
}

bool cq_copy_out_all(struct cq *cq)
{
	const struct fabric *fabric = cq->hca->fabric;
	bool any = false;

	if (!cq->shared->destination_high)
		return false;
	cq_lock(cq);
	struct section *section =
		section_begin_outermost(&cq->hca->memory, cq->hca->process->handle);

	ring_for_each(struct completion, entry, &fabric->segment, &cq->shared->ring) {
		if (!is_waiting(entry->payload_kind))
			continue;
		if (completion_is_live(fabric, cq->shared, entry) &&
		    !copy_out_unpolled(&(struct address_space){ .memory = &cq->hca->memory },
		                       cq->shared, entry))
			entry->status = IBV_WC_LOC_PROT_ERR;
		__atomic_store_n(&entry->payload_kind, PAYLOAD_NONE, __ATOMIC_RELEASE);
		any = true;
	}
	if (section)
		section_end(section);
	cq_unlock(cq);
	return any;
}

static uint64_t held_by(const struct section *section)
{
	return (uint64_t)record_handle(&section->record) << 32 | section_sequence(section)
	                                                                 << COPIED_BITS;
}

void cq_lock_slowly(struct cq *cq)
{
	struct cq_record *record = cq->shared;
	uint64_t reader;

	for (struct backoff wait = BACKOFF_FOR_LOCK;; backoff_pause(&wait)) {
		reader = record->reader;
		if (reader == CQ_HELD_BY_OWNER)
			continue;
		struct section *section = hca_find(cq->hca, POOL_SECTION, (handle_t)(reader >> 32));

		/* A sender lets go within its section, unless it is dead or cancelled. */
		if (section && held_by(section) == (reader & ~(uint64_t)COPIED_MASK))
			section_wait(&cq->hca->memory, section);
		if (atomic_compare_exchange_strong(&record->reader, &reader, CQ_HELD_BY_OWNER))
			break;
	}
	for (uint32_t i = 0; i < (reader & COPIED_MASK); i++) {
		struct completion *entry = (struct completion *)ring_slot(
			&cq->hca->fabric->segment, &record->ring, record->ring.head + i);

		__atomic_store_n(&entry->payload_kind, PAYLOAD_NONE, __ATOMIC_RELEASE);
	}
}

static bool copy_out_remotely(struct cq_record *cq, struct completion *entry,
                              struct address_space *owner)
{
	struct completion copy = { .slot.state = entry->slot.state };

	/* Should we be stopped, the slot may be used again before we notice the cancellation. */
	memcpy(&copy.slot + 1, &entry->slot + 1, sizeof(copy) - sizeof(copy.slot));
	if (section_is_cancelled(owner->section))
		return false;
	return !is_waiting(copy.payload_kind) ||
	       !completion_is_live(owner->memory->fabric, cq, &copy) ||
	       copy_out_unpolled(owner, cq, &copy);
}

bool cq_copy_out_for_owner(struct cq_record *cq, struct address_space owner)
{
	uint64_t before = cq->reader, held = held_by(owner.section) | before;
	uint32_t copied = (uint32_t)before;
	bool all = false;

	if (before >> 32 || !atomic_compare_exchange_strong(&cq->reader, &before, held))
		return false;
	for (const uint32_t head = cq->ring.head; copied < COPIED_MASK; copied++) {
		struct ring_slot *slot =
			ring_slot(&owner.memory->fabric->segment, &cq->ring, head + copied);
		const uint64_t state = slot->state;

		if ((all = ring_position(state) != head + copied))
			break;
		if (ring_phase(state) != RING_VOID &&
		    (ring_phase(state) != RING_FULL ||
		     !copy_out_remotely(cq, (struct completion *)slot, &owner)))
			break;
	}
	return atomic_compare_exchange_strong(&cq->reader, &held, copied) && all;
}

static bool matches(const struct completion *entry, const struct copy_out_filter *filter)
{
	if (filter->qp)
		return entry->qp_index == qp_index(filter->qp) && entry->byte_len > CQ_LAZY_MAX;
	return entry->destination < filter->high &&
	       filter->low < entry->destination + entry->byte_len;
}

bool cq_has_payload(const struct fabric *fabric, const struct cq_record *cq,
                    const struct copy_out_filter *filter)
{
	if (!filter->qp &&
	    (filter->high <= cq->destination_low || filter->low >= cq->destination_high))
		return false;
	ring_for_each(const struct completion, entry, &fabric->segment, &cq->ring)
		if (is_waiting(__atomic_load_n(&entry->payload_kind, __ATOMIC_ACQUIRE)) &&
		    matches(entry, filter))
			return true;
	return false;
}
