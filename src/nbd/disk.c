#include "nbd/disk.h"

#include <errno.h>
#include <stdlib.h>

/* Never written. As a constant it would take up room in the file. */
static uint8_t zeros[1 << 20];

void nbd_disk_open(struct nbd_disk *disk)
{
	list_init(&disk->changes);
	list_init(&disk->stepped);
}

static size_t pages_for(size_t size)
{
	return align_up(size, NBD_PAGE_SIZE) / NBD_PAGE_SIZE;
}

/* The lowest free pages are the likeliest to be in the cache. */
static uint8_t *take_buffer(struct nbd_disk *disk, size_t size)
{
	const size_t count = pages_for(size);
	uint8_t *run = memmem(disk->page_taken, disk->page_count, zeros, count);

	if (!run)
		return malloc(size);
	memset(run, true, count);
	return disk->pages + (run - disk->page_taken) * NBD_PAGE_SIZE;
}

void nbd_operation_release(struct nbd_operation *operation)
{
	struct nbd_disk *disk = operation->disk;

	if (!operation->buffer)
		return;
	const size_t page = ((uintptr_t)operation->buffer - (uintptr_t)disk->pages) / NBD_PAGE_SIZE;

	if (page < disk->page_count)
		memset(disk->page_taken + page, false, pages_for(operation->buffer_size));
	else
		free(operation->buffer);
}

static bool is_change(const struct nbd_operation *operation)
{
	return operation->verb != VOLUME_READ && operation->verb != VOLUME_FLUSH;
}

/* A read's buffer holds its whole blocks. A partial change's has one block, and then its data. */
bool nbd_operation_prepare(struct nbd_disk *disk, struct nbd_operation *operation)
{
	const uint64_t block = disk->block_size, end = operation->offset + operation->length;

	operation->disk = disk;
	operation->start = operation->offset & ~(block - 1);
	operation->end = align_up(end, block);
	operation->partial = (operation->verb == VOLUME_WRITE || operation->verb == VOLUME_ZERO) &&
	                     operation->end - operation->start != operation->length;
	const size_t lead = operation->partial ? block : 0;
	const bool is_read = operation->verb == VOLUME_READ;
	const size_t size =
		is_read ? operation->end - operation->start
			: lead + (operation->verb == VOLUME_WRITE ? operation->length : 0);

	if (!size)
		return true;
	operation->buffer = take_buffer(disk, size);
	if (!operation->buffer)
		return false;
	operation->buffer_size = size;
	operation->data =
		operation->buffer + (is_read ? operation->offset - operation->start : lead);
	return true;
}

/* The volume may be walking its queue, so the next request is left to nbd_disk_poll. */
static void request_done(struct volume_request *request)
{
	struct nbd_operation *operation = container_of(request, struct nbd_operation, request);

	if (unlikely(request->result == -EOPNOTSUPP && request->verb == VOLUME_ZERO)) {
		operation->writes_zeros = true;
		operation->position = request->offset;
	} else if (unlikely(request->result)) {
		operation->result = request->result;
		operation->disk->complain(operation->disk);
	}
	list_append(&operation->disk->stepped, &operation->step_link);
}

static void submit(struct nbd_operation *operation, enum volume_verb verb, uint64_t offset,
                   uint64_t length, uint8_t *bytes)
{
	struct volume_request *request = &operation->request;

	*request = (struct volume_request){ .verb = verb,
		                            .offset = offset,
		                            .length = length,
		                            .bytes = bytes,
		                            .durable = operation->durable,
		                            .may_trim = operation->may_trim,
		                            .done = request_done };
	const int result = operation->disk->submit(operation->disk, request);

	if (result) {
		request->result = result;
		request_done(request);
	}
}

static uint8_t *data_at_position(const struct nbd_operation *operation)
{
	return operation->verb == VOLUME_WRITE
	               ? operation->data + (operation->position - operation->offset)
	               : zeros;
}

/* The first call reads the block, and the second writes it back. */
static void change_part_of_block(struct nbd_operation *operation, uint64_t left)
{
	const uint32_t block = operation->disk->block_size;
	const uint64_t within = operation->position % block, start = operation->position - within;
	const uint64_t length = MIN(left, block - within);
	const bool has_block = operation->request.verb == VOLUME_READ && operation->request.length;

	if (has_block) {
		memcpy(operation->buffer + within, data_at_position(operation), length);
		operation->position += length;
	}
	submit(operation, has_block ? VOLUME_WRITE : VOLUME_READ, start, block, operation->buffer);
}

static void write_next(struct nbd_operation *operation)
{
	const uint64_t mask = operation->disk->block_size - 1, position = operation->position;
	const uint64_t left = operation->offset + operation->length - position;
	const uint64_t length = (operation->writes_zeros ? MIN(left, sizeof(zeros)) : left) & ~mask;
	uint8_t *data = data_at_position(operation);

	if (position & mask || !length) {
		change_part_of_block(operation, left);
		return;
	}
	operation->position += length;
	submit(operation, operation->writes_zeros ? VOLUME_WRITE : operation->verb, position,
	       length, data);
}

/* A trim is only advice, so it leaves parts of blocks alone. */
static void trim(struct nbd_operation *operation)
{
	const uint64_t block = operation->disk->block_size;
	const uint64_t start = align_up(operation->offset, block);
	const uint64_t end = (operation->offset + operation->length) & ~(block - 1);

	submit(operation, VOLUME_TRIM, start, MAX(start, end) - start, NULL);
}

static void begin(struct nbd_operation *operation)
{
	const bool writes = operation->verb == VOLUME_WRITE || operation->verb == VOLUME_ZERO;

	operation->position = operation->offset + (writes ? 0 : operation->length);
	if (writes)
		write_next(operation);
	else if (operation->verb == VOLUME_TRIM)
		trim(operation);
	else
		submit(operation, operation->verb, operation->start,
		       operation->end - operation->start, operation->buffer);
}

static bool overlap(const struct nbd_operation *one, const struct nbd_operation *other)
{
	return one->start < other->end && other->start < one->end;
}

static bool must_wait(const struct nbd_operation *change)
{
	if (likely(!change->disk->partial_changes))
		return false;
	list_for_each(const struct nbd_operation, earlier, &change->disk->changes, change_link) {
		if (earlier == change)
			break;
		if ((earlier->partial || change->partial) && overlap(earlier, change))
			return true;
	}
	return false;
}

void nbd_operation_start(struct nbd_operation *operation)
{
	struct nbd_disk *disk = operation->disk;

	disk->operations++;
	disk->bytes += operation->length;
	if (is_change(operation)) {
		list_append(&disk->changes, &operation->change_link);
		disk->partial_changes += operation->partial;
		operation->waiting = must_wait(operation);
		disk->waiting_changes += operation->waiting;
	}
	if (!operation->waiting)
		begin(operation);
}

/* After a timeout all of them fail, or each in turn would begin a timeout of its own. */
static void resume_changes(struct nbd_disk *disk, const struct nbd_operation *ended)
{
	const bool timed_out = ended->result == -ETIMEDOUT;

	list_for_each(struct nbd_operation, change, &disk->changes, change_link) {
		if (!change->waiting ||
		    (!timed_out && (!overlap(ended, change) || must_wait(change))))
			continue;
		change->waiting = false;
		disk->waiting_changes--;
		if (timed_out) {
			change->result = -ETIMEDOUT;
			list_append(&disk->stepped, &change->step_link);
		} else {
			begin(change);
		}
	}
}

static void finish(struct nbd_disk *disk, struct nbd_operation *operation)
{
	disk->operations--;
	disk->bytes -= operation->length;
	if (is_change(operation)) {
		list_remove(&operation->change_link);
		disk->partial_changes -= operation->partial;
		if (disk->waiting_changes)
			resume_changes(disk, operation);
	}
	operation->done(operation);
}

bool nbd_disk_poll(struct nbd_disk *disk)
{
	const bool worked = !list_empty(&disk->stepped);

	while (!list_empty(&disk->stepped)) {
		struct nbd_operation *operation =
			list_first(&disk->stepped, struct nbd_operation, step_link);

		list_remove(&operation->step_link);
		if (operation->result ||
		    operation->position == operation->offset + operation->length)
			finish(disk, operation);
		else
			write_next(operation);
	}
	return worked;
}
