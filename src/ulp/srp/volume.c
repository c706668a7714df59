#include "ulp/srp/volume.h"

#include <errno.h>
#include <inttypes.h>

enum {
	SMALL_BOUNCE = SRP_IMMEDIATE_MAX,
	LARGE_BOUNCE = 256 * 1024,
	LARGE_BOUNCES = 32,
	PIECE_MAX = 1 << 20,
	RETRIES_MAX = 64,
};

static void open_pool(struct volume *volume, struct srp_pool *pool, size_t size, uint32_t limit)
{
	*pool = (struct srp_pool){ .stack = volume->initiator.waiter->stack,
		                   .pd = &volume->initiator.pd,
		                   .size = size,
		                   .use = SRP_FOR_PEER_RDMA,
		                   .limit = limit };
	list_init(&pool->spare);
}

static void leave_adapter(struct srp_initiator *initiator)
{
	struct volume *volume = container_of(initiator, struct volume, initiator);

	for (size_t i = 0; i < ARRAY_SIZE(volume->pieces); i++)
		srp_memory_deregister(volume->pieces[i].bounce);
	srp_pool_empty(&volume->small);
	srp_pool_empty(&volume->large);
	list_for_each(struct srp_memory, memory, &volume->memories, link)
		srp_memory_deregister(memory);
	srp_memory_deregister(volume->answer);
}

void volume_open(struct volume *volume)
{
	volume->initiator.scan = volume_scan;
	volume->initiator.leave_adapter = leave_adapter;
	srp_initiator_open(&volume->initiator);
	list_init(&volume->requests);
	list_init(&volume->memories);
	list_init(&volume->spare_pieces);
	for (size_t i = 0; i < ARRAY_SIZE(volume->pieces); i++)
		list_append(&volume->spare_pieces, &volume->pieces[i].link);
	open_pool(volume, &volume->small, SMALL_BOUNCE, SRP_REQUEST_LIMIT);
	open_pool(volume, &volume->large, LARGE_BOUNCE, LARGE_BOUNCES);
}

static void return_bounce(struct volume *volume, struct volume_piece *piece)
{
	if (piece->bounce)
		srp_pool_give(piece->bounce->size == SMALL_BOUNCE ? &volume->small : &volume->large,
		              piece->bounce);
	piece->bounce = NULL;
}

void volume_close(struct volume *volume)
{
	struct stack *stack = volume->initiator.waiter->stack;

	srp_initiator_close(&volume->initiator);
	for (size_t i = 0; i < ARRAY_SIZE(volume->pieces); i++)
		return_bounce(volume, &volume->pieces[i]);
	srp_pool_empty(&volume->small);
	srp_pool_empty(&volume->large);
	list_for_each(struct srp_memory, memory, &volume->memories, link)
		srp_memory_destroy(stack, memory);
	srp_memory_destroy(stack, volume->answer);
}

uint8_t *volume_allocate(struct volume *volume, size_t size)
{
	struct srp_memory *memory = srp_memory_create(
		volume->initiator.waiter->stack, &volume->initiator.pd, size, SRP_FOR_PEER_RDMA);

	if (!memory)
		return NULL;
	list_append(&volume->memories, &memory->link);
	return memory->bytes;
}

static struct srp_memory *memory_with(struct volume *volume, const uint8_t *bytes, uint64_t length)
{
	list_for_each(struct srp_memory, memory, &volume->memories, link) {
		const uintptr_t offset = (uintptr_t)bytes - (uintptr_t)memory->bytes;

		if (offset < memory->size && length <= memory->size - offset)
			return memory;
	}
	return NULL;
}

void volume_free(struct volume *volume, const uint8_t *bytes)
{
	struct srp_memory *memory = memory_with(volume, bytes, 0);

	if (memory) {
		list_remove(&memory->link);
		srp_memory_destroy(volume->initiator.waiter->stack, memory);
	}
}

bool volume_should_retry(const struct srp_command *command, unsigned *retries)
{
	const unsigned key = scsi_sense_key(command->sense);

	if (command->result || command->status == SCSI_GOOD || ++*retries > RETRIES_MAX)
		return false;
	if (command->status == SCSI_CHECK_CONDITION)
		return key == SCSI_KEY_UNIT_ATTENTION || key == SCSI_KEY_ABORTED_COMMAND;
	return command->status == SCSI_BUSY || command->status == SCSI_TASK_SET_FULL ||
	       command->status == SCSI_TASK_ABORTED;
}

static int errno_of(uint32_t sense)
{
	if (sense == SENSE_NO_SPACE)
		return ENOSPC;
	if (sense == SENSE_INVALID_OPCODE)
		return EOPNOTSUPP;
	if (sense == SENSE_NO_SUCH_LUN)
		return ENXIO;
	return scsi_sense_key(sense) == SCSI_KEY_DATA_PROTECT ? EROFS : EIO;
}

int volume_check_status(const struct volume *volume, const struct srp_command *command,
                        struct error *err)
{
	const uint32_t sense = command->sense;

	if (command->result)
		return fail(err, -command->result, "%s", volume->initiator.why.text);
	if (command->status == SCSI_GOOD || (command->status == SCSI_CHECK_CONDITION &&
	                                     scsi_sense_key(sense) == SCSI_KEY_RECOVERED_ERROR))
		return 0;
	if (command->status != SCSI_CHECK_CONDITION)
		return fail(err, EIO, "SCSI command %#04x ended with status %#04x", command->cdb[0],
		            command->status);
	return fail(err, errno_of(sense), "SCSI command %#04x failed: %s (sense %x/%02x/%02x)",
	            command->cdb[0], scsi_sense_text(sense), scsi_sense_key(sense),
	            sense >> 8 & 0xff, sense & 0xff);
}

static void end_if_done(struct volume *volume, struct volume_request *request)
{
	if (request->pieces || !list_empty(&request->link))
		return;
	const bool needs_flush = request->verb == VOLUME_TRIM || request->verb == VOLUME_ZERO ||
	                         (request->verb == VOLUME_WRITE && !volume->info.has_fua);

	if (unlikely(request->durable && needs_flush && !request->flushing && !request->result)) {
		request->flushing = true;
		list_append(&volume->requests, &request->link);
	} else {
		request->done(request);
	}
}

/* Otherwise each request that waits for a piece or a buffer would begin a timeout of its own. */
static COLD void time_out_queued(struct volume *volume)
{
	list_for_each(struct volume_request, request, &volume->requests, link) {
		request->result = -ETIMEDOUT;
		list_remove(&request->link);
		end_if_done(volume, request);
	}
}

static void piece_done(struct srp_command *command)
{
	struct volume_piece *piece = container_of(command, struct volume_piece, command);
	struct volume_request *request = piece->request;
	struct volume *volume = piece->volume;

	if (unlikely(volume_should_retry(command, &piece->retries))) {
		srp_initiator_submit(&volume->initiator, command);
		return;
	}
	int result = volume_check_status(volume, command, &volume->why);

	if (unlikely(!result && command->moved != command->data.length))
		result = fail(&volume->why, EIO, "the target moved only %u of %u bytes",
		              command->moved, command->data.length);
	if (unlikely(result) && !request->result) {
		request->result = result;
		list_remove(&request->link);
	}
	if (unlikely(result == -ETIMEDOUT))
		time_out_queued(volume);
	if (!result && piece->bounce && !command->writing)
		memcpy(piece->bytes, piece->bounce->bytes, command->data.length);
	return_bounce(volume, piece);
	list_prepend(&volume->spare_pieces, &piece->link);
	request->pieces--;
	end_if_done(volume, request);
}

static bool take_bounce(struct volume *volume, struct volume_piece *piece, uint32_t length)
{
	piece->bounce = srp_pool_take(length <= SMALL_BOUNCE ? &volume->small : &volume->large);
	piece->command.memory = piece->bounce;
	if (piece->bounce)
		piece->command.data = srp_memory_range(piece->bounce, piece->bounce->bytes, length);
	return piece->bounce;
}

static void address_blocks(struct srp_command *command, enum scsi_opcode opcode, uint64_t block,
                           uint32_t count)
{
	command->cdb[0] = (uint8_t)opcode;
	scsi_put(command->cdb + 2, 8, block);
	scsi_put(command->cdb + 10, 4, count);
}

/* A plan_ function returns how many blocks the piece covers, or zero for want of a buffer. */
static uint32_t plan_transfer(struct volume_piece *piece, uint64_t block, uint64_t blocks)
{
	const struct volume_request *request = piece->request;
	const struct volume_info *info = &piece->volume->info;
	const uint32_t most = (request->memory ? PIECE_MAX : LARGE_BOUNCE) / info->block_size;
	const uint32_t count = (uint32_t)MIN(blocks, MIN(most, info->transfer_max));
	const uint32_t length = count * info->block_size;
	struct srp_command *command = &piece->command;

	command->writing = request->verb == VOLUME_WRITE;
	piece->bytes = request->bytes + request->started;
	command->memory = request->memory;
	if (request->memory)
		command->data = srp_memory_range(request->memory, piece->bytes, length);
	else if (!take_bounce(piece->volume, piece, length))
		return 0;
	else if (command->writing)
		memcpy(piece->bounce->bytes, piece->bytes, length);
	address_blocks(command, command->writing ? SCSI_WRITE_16 : SCSI_READ_16, block, count);
	if (command->writing && request->durable && info->has_fua)
		command->cdb[1] = SCSI_CDB_FUA;
	return count;
}

static uint32_t plan_unmap(struct volume_piece *piece, uint64_t block, uint64_t blocks)
{
	const uint32_t count = (uint32_t)MIN(blocks, piece->volume->info.unmap_max);
	const uint32_t size = SCSI_UNMAP_HEADER + SCSI_UNMAP_DESCRIPTOR;

	if (!take_bounce(piece->volume, piece, size))
		return 0;
	uint8_t *list = memset(piece->bounce->bytes, 0, size);

	scsi_put(list, 2, size - 2);
	scsi_put(list + 2, 2, SCSI_UNMAP_DESCRIPTOR);
	scsi_put(list + SCSI_UNMAP_HEADER, 8, block);
	scsi_put(list + SCSI_UNMAP_HEADER + 8, 4, count);
	piece->command.writing = true;
	piece->command.cdb[0] = SCSI_UNMAP;
	scsi_put(piece->command.cdb + 7, 2, size);
	return count;
}

static uint32_t plan_zeros(struct volume_piece *piece, uint64_t block, uint64_t blocks)
{
	const struct volume_info *info = &piece->volume->info;
	const uint32_t count = (uint32_t)MIN(blocks, info->write_same_max);

	if (!take_bounce(piece->volume, piece, info->block_size))
		return 0;
	memset(piece->bounce->bytes, 0, info->block_size);
	piece->command.writing = true;
	address_blocks(&piece->command, SCSI_WRITE_SAME_16, block, count);
	if (piece->request->may_trim && info->write_same_unmaps)
		piece->command.cdb[1] = SCSI_CDB_UNMAP;
	return count;
}

static bool plan_piece(struct volume_piece *piece)
{
	struct volume_request *request = piece->request;
	const uint32_t block_size = piece->volume->info.block_size;

	if (request->flushing || request->verb == VOLUME_FLUSH) {
		piece->command.cdb[0] = SCSI_SYNCHRONIZE_CACHE_10;
		return true;
	}
	if (!request->length) {
		piece->command.cdb[0] = SCSI_TEST_UNIT_READY;
		return true;
	}
	const uint64_t block = (request->offset + request->started) / block_size;
	const uint64_t blocks = (request->length - request->started) / block_size;
	const uint32_t count = request->verb == VOLUME_TRIM   ? plan_unmap(piece, block, blocks)
	                       : request->verb == VOLUME_ZERO ? plan_zeros(piece, block, blocks)
	                                                      : plan_transfer(piece, block, blocks);

	request->started += (uint64_t)count * block_size;
	return count;
}

/* False if the first request has to wait for a piece or a buffer, or there is none. */
static bool start_piece(struct volume *volume)
{
	struct volume_request *request = list_first(&volume->requests, struct volume_request, link);
	struct volume_piece *piece = list_first(&volume->spare_pieces, struct volume_piece, link);

	if (!request || !piece)
		return false;
	*piece = (struct volume_piece){ .command.done = piece_done,
		                        .volume = volume,
		                        .request = request,
		                        .link = piece->link };
	if (!plan_piece(piece))
		return false;
	list_remove(&piece->link);
	request->pieces++;
	if (request->started == request->length)
		list_remove(&request->link);
	srp_initiator_submit(&volume->initiator, &piece->command);
	return true;
}

static int check(struct volume *volume, const struct volume_request *request)
{
	const struct volume_info *info = &volume->info;
	const uint64_t size = info->blocks * info->block_size;

	if (request->verb == VOLUME_FLUSH || request->verb == VOLUME_PING)
		return 0;
	if ((request->offset | request->length) & (info->block_size - 1))
		return fail(&volume->why, EINVAL,
		            "%" PRIu64 " bytes at %" PRIu64 " are not whole blocks of %u",
		            request->length, request->offset, info->block_size);
	if (request->offset > size || request->length > size - request->offset)
		return fail(&volume->why, EINVAL,
		            "%" PRIu64 " bytes at %" PRIu64 " go past the disk's end at %" PRIu64,
		            request->length, request->offset, size);
	if (request->verb != VOLUME_READ && info->read_only)
		return fail(&volume->why, EROFS, "the disk is read-only");
	if ((request->verb == VOLUME_TRIM && !info->unmap_max) ||
	    (request->verb == VOLUME_ZERO && !info->write_same_max))
		return fail(&volume->why, EOPNOTSUPP, "the disk has no %s",
		            request->verb == VOLUME_TRIM ? "UNMAP" : "WRITE SAME");
	return 0;
}

int volume_submit(struct volume *volume, struct volume_request *request)
{
	const int result = check(volume, request);

	if (result)
		return result;
	if (request->verb == VOLUME_FLUSH || request->verb == VOLUME_PING)
		request->length = 0;
	request->memory = memory_with(volume, request->bytes, request->length);
	request->result = 0;
	request->started = request->pieces = 0;
	request->flushing = false;
	list_append(&volume->requests, &request->link);
	while (start_piece(volume))
		continue;
	if (!list_empty(&request->link))
		srp_waiter_wake(volume->initiator.waiter);
	return 0;
}

bool volume_poll(struct volume *volume)
{
	bool worked = srp_initiator_poll(&volume->initiator);

	while (start_piece(volume))
		worked = true;
	struct volume_request *stuck = list_first(&volume->requests, struct volume_request, link);

	/* With nothing under way, no buffer is going to come back. */
	if (likely(!stuck || srp_initiator_has_commands(&volume->initiator)))
		return worked;
	stuck->result = fail(&volume->why, ENOMEM, "cannot register a buffer: see `softband why`");
	list_remove(&stuck->link);
	end_if_done(volume, stuck);
	return true;
}
