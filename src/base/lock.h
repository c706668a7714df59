/*
 * A lock between the threads of one process, for the data path: one atomic operation, where a
 * mutex takes two. A waiter yields and then naps, so a preempted holder is not spun against.
 */
#pragma once

#include "base/util.h"

#include <stdatomic.h>

struct lock {
	_Atomic bool held;
};

/* What a waiter does before its next try. */
void lock_pause(uint64_t tries);
void lock_contend(struct lock *lock);

static inline void lock_acquire(struct lock *lock)
{
	if (unlikely(atomic_exchange_explicit(&lock->held, true, memory_order_acquire)))
		lock_contend(lock);
}

static inline void lock_release(struct lock *lock)
{
	atomic_store_explicit(&lock->held, false, memory_order_release);
}
