/*
 * Memory for short-lived items, where malloc must not be called: a thread that holds the
 * allocator's lock may be waiting for the caller. Any thread may use it. Zeroed, it is empty.
 */
#pragma once

#include "base/lock.h"

struct arena {
	struct lock lock;
	struct arena_chunk *current;
};

/* For up to some tens of kilobytes. NULL if memory is short. */
void *arena_allocate(struct arena *arena, size_t size);
/* NULL is harmless. */
void arena_free(struct arena *arena, void *item);
/* Once every item has been freed. */
void arena_close(struct arena *arena);
