#include "sdp/queue.h"

#include "fabric/block.h"

#include <string.h>

struct chunk {
	offset_t next;
	uint32_t room, filled;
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

static bool add_chunk(struct queue *queue, const struct member *member, uint32_t length)
{
	const uint64_t wanted = MAX(length, queue->size) + sizeof(struct chunk);
	const uint32_t size = 1U << log2_ceil(MIN(MAX(wanted, CHUNK_MIN), CHUNK_MAX));
	const offset_t block = block_allocate_unzeroed(member->fabric, size, member->handle);

	if (!block)
		return false;
	*chunk_at(member->fabric, block) = (struct chunk){ .room = size - sizeof(struct chunk) };
	if (queue->last)
		chunk_at(member->fabric, queue->last)->next = block;
	else
		queue->first = block;
	queue->last = block;
	return true;
}

offset_t queue_extend(struct queue *queue, const struct member *member, uint32_t length)
{
	if (spare_room(queue, member->fabric) < length && !add_chunk(queue, member, length))
		return 0;
	struct chunk *last = chunk_at(member->fabric, queue->last);

	last->filled += length;
	queue->size += length;
	return queue->last + sizeof(*last) + last->filled - length;
}

size_t queue_append(struct queue *queue, const struct member *member, struct sdp_cursor *from,
                    size_t length)
{
	size_t done = 0;

	while (done < length) {
		const uint32_t room = spare_room(queue, member->fabric) ?: QUEUE_SPAN_MAX;
		const uint32_t piece = (uint32_t)MIN(length - done, room);
		const offset_t at = queue_extend(queue, member, piece);

		if (!at)
			break;
		cursor_gather(from, segment_at(&member->fabric->segment, at), piece);
		done += piece;
	}
	return done;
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

void queue_drop(struct queue *queue, const struct fabric *fabric, uint64_t length)
{
	uint64_t start = queue->start + length;

	queue->size -= length;
	while (queue->first && start >= chunk_at(fabric, queue->first)->filled) {
		const offset_t spent = queue->first;

		start -= chunk_at(fabric, spent)->filled;
		queue->first = chunk_at(fabric, spent)->next;
		block_free(fabric, spent);
	}
	queue->start = (uint32_t)start;
	if (!queue->first)
		queue->last = 0;
}

void queue_transfer(const struct queue *queue, const struct fabric *fabric, handle_t from,
                    handle_t to)
{
	for (offset_t at = queue->first, next; at; at = next) {
		next = chunk_at(fabric, at)->next;
		block_transfer(fabric, at, from, to);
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
