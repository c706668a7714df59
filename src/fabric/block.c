/* A pool for each power of two. A large block has memory only while it is in use. */
#include "fabric/block.h"

#include "fabric/room.h"

#include <string.h>
#include <unistd.h>

enum {
	SMALLEST_ORDER = 8,
	LARGE_ORDER = 18,
};

/* A block is the record, padding if it is large, its rank in the last byte, then the data. */
static uint64_t header_size(unsigned rank)
{
	return rank + SMALLEST_ORDER >= LARGE_ORDER ? (uint64_t)getpagesize() : CACHE_LINE;
}

static uint64_t data_size(unsigned rank)
{
	return UINT64_C(1) << (rank + SMALLEST_ORDER);
}

static unsigned rank_of(const struct fabric *fabric, offset_t block)
{
	return fabric->segment.base[block - 1];
}

static struct record *record_of(const struct fabric *fabric, offset_t block)
{
	return segment_at(&fabric->segment, block - header_size(rank_of(fabric, block)));
}

static offset_t data_of(const struct fabric *fabric, const struct record *record, unsigned rank)
{
	return (offset_t)((const uint8_t *)record - fabric->segment.base) + header_size(rank);
}

static void release(const struct fabric *fabric, struct record *record, unsigned rank)
{
	if (header_size(rank) > CACHE_LINE)
		segment_decommit(&fabric->segment, data_of(fabric, record, rank), data_size(rank));
	pool_release(fabric, POOL_BLOCKS + rank, record);
}

offset_t block_allocate_unzeroed(const struct fabric *fabric, uint64_t size, handle_t owner)
{
	const unsigned rank = MAX(log2_ceil(size), (unsigned)SMALLEST_ORDER) - SMALLEST_ORDER;

	if (rank >= BLOCK_CLASSES)
		return 0;
	const uint64_t header = header_size(rank), whole = header + data_size(rank);
	const bool large = header > CACHE_LINE;
	struct record *record =
		pool_claim_sparse(fabric, POOL_BLOCKS + rank, whole, large ? header : whole, owner);

	if (!record)
		return 0;
	const offset_t block = data_of(fabric, record, rank);

	fabric->segment.base[block - 1] = (uint8_t)rank;
	if (large && room_commit(fabric, block, size)) {
		pool_release(fabric, POOL_BLOCKS + rank, record);
		return 0;
	}
	return block;
}

offset_t block_allocate(const struct fabric *fabric, uint64_t size, handle_t owner)
{
	const offset_t block = block_allocate_unzeroed(fabric, size, owner);

	/* A large block's memory is fresh. */
	if (block && header_size(rank_of(fabric, block)) == CACHE_LINE)
		memset(segment_at(&fabric->segment, block), 0, size);
	return block;
}

void block_free(const struct fabric *fabric, offset_t block)
{
	if (block)
		release(fabric, record_of(fabric, block), rank_of(fabric, block));
}

bool block_transfer(const struct fabric *fabric, offset_t block, handle_t from, handle_t to)
{
	return !block || pool_transfer(record_of(fabric, block), from, to);
}

void blocks_free_owned(const struct fabric *fabric, handle_t owner)
{
	for (unsigned rank = 0; rank < BLOCK_CLASSES; rank++)
		pool_for_each(struct record, record, fabric, POOL_BLOCKS + rank)
			if (record_owner(record) == owner)
				release(fabric, record, rank);
}
