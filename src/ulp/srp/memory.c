#include "ulp/srp/memory.h"

#include "shm/block.h"

#include <stdlib.h>
#include <sys/mman.h>

static uint8_t *allocate(struct stack *stack, struct srp_memory *memory)
{
	if (memory->use != SRP_OURS_ALONE)
		memory->block =
			block_allocate(&stack->fabric.segment, memory->size, stack->process.handle);
	if (memory->block)
		return segment_at(&stack->fabric.segment, memory->block);
	uint8_t *bytes = mmap(NULL, memory->size, PROT_READ | PROT_WRITE,
	                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return bytes == MAP_FAILED ? NULL : bytes;
}

int srp_memory_register(struct stack *stack, struct pd *pd, struct srp_memory *memory)
{
	const unsigned remote = memory->use == SRP_FOR_PEER_RDMA
	                                ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE
	                                : 0;

	if (memory->region)
		return 0;
	const int result = region_register(stack->hca, pd, memory->bytes, memory->size,
	                                   (uintptr_t)memory->bytes,
	                                   IBV_ACCESS_LOCAL_WRITE | remote, &memory->region);

	if (!result)
		memory->key = region_key(memory->region);
	return result;
}

void srp_memory_deregister(struct srp_memory *memory)
{
	if (!memory || !memory->region)
		return;
	region_deregister(memory->region);
	memory->region = NULL;
}

struct srp_memory *srp_memory_create(struct stack *stack, struct pd *pd, size_t size,
                                     enum srp_use use)
{
	struct srp_memory *memory = calloc(1, sizeof(*memory));

	if (!memory)
		return NULL;
	memory->size = size;
	memory->use = use;
	memory->bytes = allocate(stack, memory);
	if (memory->bytes && srp_memory_register(stack, pd, memory) == 0)
		return memory;
	srp_memory_destroy(stack, memory);
	return NULL;
}

void srp_memory_destroy(struct stack *stack, struct srp_memory *memory)
{
	if (!memory)
		return;
	srp_memory_deregister(memory);
	if (memory->block)
		block_free(&stack->fabric.segment, memory->block);
	else if (memory->bytes)
		munmap(memory->bytes, memory->size);
	free(memory);
}

struct srp_memory *srp_pool_take(struct srp_pool *pool)
{
	struct srp_memory *buffer = NULL;

	if (!list_empty(&pool->spare)) {
		buffer = container_of(pool->spare.previous, struct srp_memory, link);
		list_remove(&buffer->link);
	} else if (pool->made < pool->limit) {
		buffer = srp_memory_create(pool->stack, pool->pd, pool->size, pool->use);
		pool->made += buffer != NULL;
	}
	pool->taken += buffer != NULL;
	return buffer;
}

void srp_pool_give(struct srp_pool *pool, struct srp_memory *buffer)
{
	list_append(&pool->spare, &buffer->link);
	pool->taken--;
}

void srp_pool_empty(struct srp_pool *pool)
{
	list_for_each(struct srp_memory, buffer, &pool->spare, link)
		srp_memory_destroy(pool->stack, buffer);
	list_init(&pool->spare);
	pool->made = pool->taken;
}
