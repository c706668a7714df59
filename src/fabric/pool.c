#include "fabric/pool.h"

#include "base/race.h"
#include "fabric/room.h"

enum {
	/* A smaller pool is searched from its start, which keeps the same few records warm. */
	SMALL_POOL = 64,
	GROWTH_BYTES = 16384,
};

static uint64_t tag_of(handle_t owner, handle_t handle)
{
	return (uint64_t)owner << 32 | handle;
}

static handle_t next_generation(handle_t handle, uint32_t index)
{
	const uint32_t generation = ((handle >> HANDLE_INDEX_BITS) + 1) << HANDLE_INDEX_BITS;

	return (generation ? generation : POOL_CAPACITY) | index;
}

static struct pool_share *share_of(struct pool *pool, handle_t owner)
{
	return &pool->shares[handle_index(owner) % POOL_SHARES];
}

static int32_t claimed(const struct pool *pool)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < POOL_SHARES; i++)
		sum += (uint32_t)pool->shares[i].claimed;
	return (int32_t)sum;
}

bool pool_has_reached(const struct fabric *fabric, enum pool_id id, uint32_t limit)
{
	return pool_size(fabric, id) >= limit &&
	       claimed(&fabric->root->pools[id]) >= (int32_t)limit;
}

/* Our threads may have visited the record's last owner, who waited for them before freeing it. */
static void follow_past_visits(UNUSED const struct fabric *fabric)
{
#ifdef __SANITIZE_THREAD__
	for (uint32_t index = 0; index < pool_size(fabric, POOL_VISIT); index++)
		ACQUIRED_BY_PROXY((struct record *)pool_at(fabric, POOL_VISIT, index) + 1);
#endif
}

static struct record *try_claim(const struct fabric *fabric, enum pool_id id, uint32_t index,
                                handle_t owner)
{
	struct pool *pool = &fabric->root->pools[id];
	struct record *record = pool_at(fabric, id, index);
	uint64_t tag = record->tag;

	if (tag >> 32 ||
	    !atomic_compare_exchange_strong(&record->tag, &tag,
	                                    tag_of(owner, next_generation((handle_t)tag, index))))
		return NULL;
	share_of(pool, owner)->claimed++;
	follow_past_visits(fabric);
	return record;
}

/* Adds records after the first `count`, unless someone else just has. */
static bool grow(const struct fabric *fabric, struct pool *pool, uint32_t count, uint64_t committed)
{
	const unsigned chunk = 31 - (unsigned)__builtin_clz(count + 1);
	const uint32_t used = count + 1 - (1U << chunk);
	const uint64_t stride = pool->stride;
	const uint64_t wanted = committed < stride ? 1 : MAX(GROWTH_BYTES / stride, 1);
	const uint32_t more = (uint32_t)MIN(wanted, (1U << chunk) - used);
	offset_t none = 0;

	if (count + more >= POOL_CAPACITY)
		return false;
	if (!pool->chunks[chunk])
		atomic_compare_exchange_strong(&pool->chunks[chunk], &none,
		                               segment_reserve(&fabric->segment, stride << chunk));
	if (!pool->chunks[chunk] || room_commit(fabric, pool->chunks[chunk] + used * stride,
	                                        (more - 1) * stride + committed))
		return false;
	atomic_compare_exchange_strong(&pool->count, &count, count + more);
	return true;
}

static struct record *search(const struct fabric *fabric, enum pool_id id, uint32_t from,
                             uint32_t to, handle_t owner)
{
	for (uint32_t index = from; index < to; index++) {
		struct record *record = try_claim(fabric, id, index, owner);

		if (record) {
			atomic_store_explicit(&fabric->root->pools[id].cursor, index + 1,
			                      memory_order_relaxed);
			return record;
		}
	}
	return NULL;
}

/* One that the owner has lately released is still in its CPU's cache. */
static struct record *reclaim(const struct fabric *fabric, enum pool_id id, handle_t owner)
{
	struct pool_share *share = share_of(&fabric->root->pools[id], owner);

	for (uint32_t releases = share->releases, tries = MIN(releases, POOL_RECENT); tries--;) {
		struct record *record =
			try_claim(fabric, id, share->released[--releases % POOL_RECENT], owner);

		atomic_store_explicit(&share->releases, tries ? releases : 0, memory_order_relaxed);
		if (record)
			return record;
	}
	return NULL;
}

void *pool_claim_sparse(const struct fabric *fabric, enum pool_id id, size_t size, size_t committed,
                        handle_t owner)
{
	struct pool *pool = &fabric->root->pools[id];
	struct record *warm = reclaim(fabric, id, owner);

	if (warm)
		return warm;
	if (!pool->stride)
		pool->stride = align_up(size, CACHE_LINE);
	for (;;) {
		const uint32_t count = pool->count;
		const uint32_t start = count < SMALL_POOL ? 0 : MIN(pool->cursor, count);
		struct record *record = search(fabric, id, start, count, owner);

		if (record)
			return record;
		/* A nearly full pool grows rather than go round again, so a claim costs O(1). */
		const bool crowded = claimed(pool) >= (int32_t)(count - count / 8);
		const uint64_t needed = committed < size ? committed : pool->stride;

		if (crowded && grow(fabric, pool, count, needed))
			continue;
		record = search(fabric, id, 0, start, owner);
		if (record || crowded || !grow(fabric, pool, count, needed))
			return record;
	}
}

void *pool_claim(const struct fabric *fabric, enum pool_id pool, size_t size, handle_t owner)
{
	return pool_claim_sparse(fabric, pool, size, size, owner);
}

void pool_release(const struct fabric *fabric, enum pool_id pool, struct record *record)
{
	struct pool_share *share = share_of(&fabric->root->pools[pool], record_owner(record));
	const handle_t handle = record_handle(record);
	const uint32_t releases = share->releases;

	record->tag = tag_of(0, handle);
	share->claimed--;
	atomic_store_explicit(&share->released[releases % POOL_RECENT], handle_index(handle),
	                      memory_order_relaxed);
	atomic_store_explicit(&share->releases, releases + 1, memory_order_relaxed);
}

bool pool_transfer(struct record *record, handle_t from, handle_t to)
{
	const handle_t handle = record_handle(record);
	uint64_t tag = tag_of(from, handle);

	return atomic_compare_exchange_strong(&record->tag, &tag, tag_of(to, handle));
}

void *pool_next(const struct fabric *fabric, enum pool_id pool, uint32_t *index)
{
	while (*index < pool_size(fabric, pool)) {
		struct record *record = pool_at(fabric, pool, (*index)++);

		if (record_owner(record))
			return record;
	}
	return NULL;
}

void pool_release_owned(const struct fabric *fabric, enum pool_id pool, handle_t owner)
{
	pool_for_each(struct record, record, fabric, pool)
		if (pool_transfer(record, owner, 0))
			share_of(&fabric->root->pools[pool], owner)->claimed--;
}

uint32_t pool_live_count(const struct fabric *fabric, enum pool_id pool)
{
	uint32_t count = 0;

	for (uint32_t index = 0; pool_next(fabric, pool, &index);)
		count++;
	return count;
}
