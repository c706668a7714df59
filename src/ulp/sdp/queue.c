#include "ulp/sdp/queue.h"

#include "shm/block.h"

#include <string.h>

struct chunk {
	offset_t next;
	uint32_t position; /* in the stream, modulo 2^32, counted back from the latest bytes */
	uint16_t room, filled;
	uint8_t bytes[];
};

enum {
	CHUNK_MIN = 4096,
	CHUNK_MAX = QUEUE_SPAN_MAX + sizeof(struct chunk),
};

static struct chunk *chunk_at(const struct fabric *fabric, offset_t at)
{
	return segment_at(&fabric->segment, at);
}

static uint32_t spare_room(const struct queue *queue, const struct fabric *fabric)
{
	const struct chunk *last = chunk_at(fabric, queue->last);

	return queue->last ? last->room - last->filled : 0;
}

static bool add_chunk(struct queue *queue, const struct process *process, uint32_t length)
{
	const uint64_t wanted = MAX(length, queue->size) + sizeof(struct chunk);
	const uint32_t size = 1U << log2_ceil(MIN(MAX(wanted, CHUNK_MIN), CHUNK_MAX));
	const offset_t block =
		block_allocate_unzeroed(&process->fabric->segment, size, process->handle);

	if (!block)
		return false;
	*chunk_at(process->fabric, block) =
		(struct chunk){ .room = (uint16_t)(size - sizeof(struct chunk)) };
	atomic_thread_fence(memory_order_release);
	if (queue->last)
		chunk_at(process->fabric, queue->last)->next = block;
	else
		queue->first = block;
	queue->last = block;
	return true;
}

static offset_t put(struct queue *queue, const struct process *process, uint64_t position,
                    struct sdp_cursor *from, uint32_t length)
{
	if (spare_room(queue, process->fabric) < length && !add_chunk(queue, process, length))
		return 0;
	struct chunk *last = chunk_at(process->fabric, queue->last);

	last->position = (uint32_t)position - last->filled;
	cursor_gather(from, last->bytes + last->filled, length);
	atomic_thread_fence(memory_order_release);
	last->filled += (uint16_t)length;
	queue->size += length;
	return queue->last + sizeof(*last) + last->filled - length;
}

offset_t queue_put(struct queue *queue, const struct process *process, uint64_t position,
                   const void *bytes, uint32_t length)
{
	const struct iovec part = { (void *)bytes, length };

	return put(queue, process, position, &(struct sdp_cursor){ &part, 0, length }, length);
}

size_t queue_append(struct queue *queue, const struct process *process, uint64_t position,
                    struct sdp_cursor *from, size_t length)
{
	size_t done = 0;

	while (done < length) {
		const uint32_t room = spare_room(queue, process->fabric) ?: QUEUE_SPAN_MAX;
		const uint32_t piece = (uint32_t)MIN(length - done, room);

		if (!put(queue, process, position + done, from, piece))
			break;
		done += piece;
	}
	return done;
}

static bool has_freed_since(const struct queue *queue, uint32_t frees)
{
	atomic_thread_fence(memory_order_acquire);
	return queue->frees != frees;
}

uint32_t queue_read(const struct queue *queue, const struct fabric *fabric, uint64_t position,
                    uint8_t *to, uint32_t room)
{
	const uint32_t frees = queue->frees;

	for (offset_t at = RACY_READ(queue->first); at;) {
		const struct chunk chunk = RACY_READ(*chunk_at(fabric, at));
		const uint32_t skip = (uint32_t)position - chunk.position;

		if (has_freed_since(queue, frees))
			return 0;
		if (skip < chunk.filled) {
			const uint32_t length = MIN(chunk.filled - skip, room);

			RACY_READ(memcpy(to, chunk_at(fabric, at)->bytes + skip, length));
			return has_freed_since(queue, frees) ? 0 : length;
		}
		at = chunk.next;
	}
	return 0;
}

struct span queue_span(const struct queue *queue, const struct fabric *fabric, uint64_t skip)
{
	offset_t at = queue->first;

	for (skip += queue->start; skip >= chunk_at(fabric, at)->filled;
	     at = chunk_at(fabric, at)->next)
		skip -= chunk_at(fabric, at)->filled;
	return (struct span){ at + sizeof(struct chunk) + skip,
		              chunk_at(fabric, at)->filled - (uint32_t)skip };
}

static void free_first(struct queue *queue, const struct fabric *fabric)
{
	const offset_t spent = queue->first;

	queue->first = chunk_at(fabric, spent)->next;
	queue->frees++;
	block_free(&fabric->segment, spent);
}

void queue_drop(struct queue *queue, const struct fabric *fabric, uint64_t length)
{
	uint64_t start = queue->start + length;

	queue->size -= length;
	while (queue->first && start >= chunk_at(fabric, queue->first)->filled) {
		start -= chunk_at(fabric, queue->first)->filled;
		free_first(queue, fabric);
	}
	queue->start = (uint32_t)start;
	if (!queue->first)
		queue->last = 0;
}

void queue_clear(struct queue *queue, const struct fabric *fabric)
{
	while (queue->first)
		free_first(queue, fabric);
	queue->last = queue->size = queue->start = 0;
}

void queue_transfer(const struct queue *queue, const struct fabric *fabric, handle_t from,
                    handle_t to)
{
	for (offset_t at = queue->first, next; at; at = next) {
		next = chunk_at(fabric, at)->next;
		block_transfer(&fabric->segment, at, from, to);
	}
}

void cursor_gather(struct sdp_cursor *from, uint8_t *to, size_t length)
{
	while (length) {
		const struct iovec piece = cursor_piece(from);
		const size_t size = MIN(piece.iov_len, length);

		to = mempcpy(to, piece.iov_base, size);
		cursor_advance(from, size);
		length -= size;
	}
}

void cursor_scatter(struct sdp_cursor *to, const uint8_t *from, size_t length)
{
	for (size_t done = 0; done < length;) {
		const struct iovec piece = cursor_piece(to);
		const size_t size = MIN(piece.iov_len, length - done);

		if (from)
			memcpy(piece.iov_base, from + done, size);
		cursor_advance(to, size);
		done += size;
	}
}
