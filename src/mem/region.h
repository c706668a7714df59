/* Memory regions, and the check of keys, bounds and rights that every access goes through. */
#pragma once

#include "mem/memory.h"
#include "subnet/key_cipher.h"
#include "wire/packet.h"

#include <infiniband/verbs.h>

DECLARE_ID(POOL_REGION);

enum {
	KEY_INDEX_SHIFT = 8,
	REGION_CQS = 4,
	REGION_WRITABLE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
	REGION_REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	/* In `access`: its pages are not all to be had at their addresses (pin.h). */
	REGION_INDIRECT = 1 << 30,
	/* Likewise: they are all in its owner's page file (mappable.h). */
	REGION_MAPPABLE = 1 << 19,
	/* The most that one access to such a region moves: a packet, with a datagram's GRH. */
	INDIRECT_MAX = MTU_MAX + GRH_SIZE,
};

/* What a window has beyond a region's `pd`, `access`, `iova` and `length`. */
struct window_record {
	_Atomic uint32_t key; /* zero while it is not bound */
	uint32_t first_key, region_key;
	handle_t qp; /* the only one that may use it, or zero */
	uint64_t region_iova;
	uint8_t type; /* enum ibv_mw_type; zero in a region */
};

struct region_record {
	struct record record;
	_Atomic uint32_t key; /* zero once no new access may start */
	/* Outlasts `key` while the Sends that wait in CQs are delivered. */
	_Atomic uint32_t copy_out_key;
	uint32_t pd;
	_Atomic uint32_t access;
	uint64_t iova, length;
	uint64_t address;    /* in the owner */
	offset_t in_segment; /* if the memory is ours */
	/* The CQs in which a payload for this region may be waiting. */
	_Atomic handle_t cqs[REGION_CQS];
	_Atomic bool more_cqs;
	uint32_t revision; /* moves when it is registered anew */
	struct pin *pin;   /* the owner's, under its table's lock */
	struct window_record window;
};

/* On whose behalf a key is used. */
struct domain {
	handle_t owner;
	uint32_t pd;
};

enum access_fault {
	ACCESS_GRANTED,
	ACCESS_UNKNOWN_KEY,
	ACCESS_OTHER_PD,
	ACCESS_NOT_PERMITTED,
	ACCESS_OUT_OF_BOUNDS,
};

static inline struct region_record *region_at_key(const struct fabric *fabric, uint32_t key)
{
	const uint32_t index = handle_index(unlikely(fabric->root->gateway)
	                                            ? key_decrypt(fabric, key >> KEY_INDEX_SHIFT)
	                                            : key >> KEY_INDEX_SHIFT);

	return likely(index < pool_size(&fabric->segment, POOL_REGION))
	               ? pool_at(&fabric->segment, POOL_REGION, index)
	               : NULL;
}

static inline bool region_covers(const struct region_record *region, uint64_t iova, uint64_t length)
{
	const uint64_t offset = iova - region->iova;

	return offset <= region->length && length <= region->length - offset;
}

static inline enum access_fault region_check(const struct region_record *region,
                                             struct domain domain, const struct ibv_sge *range,
                                             unsigned access)
{
	if (unlikely(!region || !range->lkey || region->key != range->lkey ||
	             record_owner(&region->record) != domain.owner))
		return ACCESS_UNKNOWN_KEY;
	if (unlikely(region->pd != domain.pd))
		return ACCESS_OTHER_PD;
	if (unlikely(access & ~region->access))
		return ACCESS_NOT_PERMITTED;
	if (unlikely(!region_covers(region, range->addr, range->length)))
		return ACCESS_OUT_OF_BOUNDS;
	return ACCESS_GRANTED;
}

/* Checked memory, by its owner's addresses. */
struct extents {
	/* Side by side, `count` and `length` are loaded as one, which stalls on their stores. */
	uint32_t count;
	uint32_t access; /* all its regions' flags together */
	uint32_t length;
	struct iovec parts[HCA_MAX_SGE];
	struct region_record *regions[HCA_MAX_SGE];
	struct ibv_sge refused; /* the range that failed its check */
};

/* A stretch of the bytes that a scatter list describes. The list is long enough. */
struct stretch {
	const struct ibv_sge *list;
	uint32_t offset, length;
};

static ALWAYS_INLINE bool extents_resolve(const struct fabric *fabric, struct domain domain,
                                          struct stretch stretch, unsigned access,
                                          struct extents *extents)
{
	extents->count = extents->access = 0;
	extents->length = stretch.length;
	for (const struct ibv_sge *sge = stretch.list; stretch.length; sge++) {
		if (stretch.offset >= sge->length) {
			stretch.offset -= sge->length;
			continue;
		}
		const struct ibv_sge range = { sge->addr + stretch.offset,
			                       MIN(sge->length - stretch.offset, stretch.length),
			                       sge->lkey };
		struct region_record *region = region_at_key(fabric, range.lkey);

		if (unlikely(region_check(region, domain, &range, access))) {
			extents->refused = range;
			return false;
		}
		extents->access |= region->access;
		extents->regions[extents->count] = region;
		extents->parts[extents->count++] = (struct iovec){
			(void *)(uintptr_t)(region->address + range.addr - region->iova),
			range.length
		};
		stretch.length -= range.length;
		stretch.offset = 0;
	}
	return true;
}

static inline bool extents_are_indirect(const struct extents *extents)
{
	return unlikely(extents->access & REGION_INDIRECT);
}

/* A record that no key names yet, or NULL. */
struct region_record *region_claim(struct memory *memory);
uint32_t region_make_key(struct memory *memory, const struct region_record *record);
