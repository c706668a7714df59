/*
 * A sender runs the responder itself, so it reads a peer's objects and copies to its memory, within
 * a critical section that is one packet long. Whoever withdraws an object makes it unfindable, and
 * then waits for the sections under way. A stopped thread is not waited for: its copy is cancelled,
 * and the object's memory is kept until it has left. No section may call malloc or free, since an
 * allocator that is giving memory back waits for them.
 */
#pragma once

#include "mem/memory.h"

#include <sys/uio.h>

/* One for each thread that has moved a packet. */
struct section {
	struct record record;
	/* A sequence, odd inside the section; then the other process that is being accessed. */
	_Atomic uint64_t state;
	int32_t thread;
	_Atomic uint32_t cancelled; /* the sequence of a cancelled critical section */
	/* The kernel reads these when the copy starts, so emptying them stops it. */
	struct iovec remote[HCA_MAX_SGE + 2];
};

/* In a process's place, for an XRC request, which touches several. No handle is this small. */
enum {
	SECTION_ANYONE = 1
};

struct section_thread {
	struct memory *memory;
	struct section *section;
};

int sections_open(struct memory *memory);
void sections_close(struct memory *memory);
NEVER_INLINE struct section *section_register_thread(struct memory *memory);

static inline uint32_t section_sequence(const struct section *section)
{
	return (uint32_t)(atomic_load_explicit(&section->state, memory_order_relaxed) >> 32);
}

/* NULL if the segment is out of memory. */
static inline struct section *section_begin(struct memory *memory, handle_t accessed)
{
	const struct section_thread *self = pthread_getspecific(memory->section_key);
	struct section *section = likely(self) ? self->section : section_register_thread(memory);

	if (likely(section))
		section->state = (uint64_t)(section_sequence(section) + 1) << 32 | accessed;
	return section;
}

/* Begins a critical section and returns it, unless the thread is in one. */
struct section *section_begin_outermost(struct memory *memory, handle_t accessed);

/* Names the process being accessed, before anything of its is trusted. */
static inline void section_enter(struct section *section, handle_t accessed)
{
	if ((handle_t)atomic_load_explicit(&section->state, memory_order_relaxed) != accessed)
		section->state = (uint64_t)section_sequence(section) << 32 | accessed;
}

static inline void section_end(struct section *section)
{
	atomic_store_explicit(&section->state, (uint64_t)(section_sequence(section) + 1) << 32,
	                      memory_order_release);
}

static inline bool section_is_cancelled(const struct section *section)
{
	return section->cancelled == section_sequence(section);
}

/* Waits for a thread's current section. If the thread is stopped: cancels it, and is false. */
bool section_wait(struct memory *memory, struct section *section);
/* As section_wait for every section by or into a process, except the caller's own. */
bool grace_period_wait(struct memory *memory, handle_t process);

static inline bool grace_period_wait_own(struct memory *memory)
{
	return grace_period_wait(memory, memory->process->handle);
}

/* What a destroyed object had in the segment. */
struct deferred_free {
	enum pool_id pool;
	struct record *record; /* or NULL */
	offset_t blocks[4];
	struct list link;
};

/* Frees it after a grace period: now, or once the stopped threads have left their sections. */
void free_after_grace_period(struct memory *memory, const struct deferred_free *garbage);
