/* Registered memory. */
#pragma once

#include "stack/stack.h"
#include "verbs/verbs.h"

/* How memory is used. What the peer reaches is put in the segment, where that costs a memcpy. */
enum srp_use {
	SRP_OURS_ALONE,
	SRP_FOR_RECEIVES,
	SRP_FOR_PEER_RDMA,
};

struct srp_memory {
	uint8_t *bytes;
	size_t size;
	enum srp_use use;
	uint32_t key;
	struct region *region;
	offset_t block;
	struct list link; /* the owner's */
};

/* NULL if memory, or the right to register it, has run out. Destroying takes NULL too. */
struct srp_memory *srp_memory_create(struct stack *stack, struct pd *pd, size_t size,
                                     enum srp_use use);
void srp_memory_destroy(struct stack *stack, struct srp_memory *memory);
/* To move it to another adapter. Either may be repeated, and deregistering takes NULL too. */
void srp_memory_deregister(struct srp_memory *memory);
int srp_memory_register(struct stack *stack, struct pd *pd, struct srp_memory *memory);

static inline struct ibv_sge srp_memory_range(const struct srp_memory *memory, const uint8_t *start,
                                              uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)start, length, memory->key };
}

/* Buffers of one size, made as they are needed. The last one used, still in the cache, is next. */
struct srp_pool {
	struct stack *stack;
	struct pd *pd;
	size_t size;
	enum srp_use use;
	uint32_t limit, made, taken;
	struct list spare;
};

/* NULL if there is none now. If none is `taken` either, waiting will not help. */
struct srp_memory *srp_pool_take(struct srp_pool *pool);
void srp_pool_give(struct srp_pool *pool, struct srp_memory *buffer);
/* Frees those that are not taken. */
void srp_pool_empty(struct srp_pool *pool);
