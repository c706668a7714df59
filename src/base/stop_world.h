/*
 * Runs a function while no thread of this process does. A child that shares our memory stops them
 * with ptrace, so no signal handler runs and no system call is under way either. The calls that
 * this interrupts go on afterwards (base/syscall_resume.h). x86-64 only.
 */
#pragma once

#include "base/util.h"

struct world {
	/* It may take no lock, since a stopped thread may hold it. */
	bool (*work)(struct world *world);
	_Atomic int32_t *tracer; /* gets the child's process ID when it starts */
	bool best_effort;        /* the threads that cannot be stopped may run on during `work` */

	/* For `work`. */
	struct stopped_thread {
		int32_t id, signal;
		uintptr_t stack_pointer, thread_pointer;
	} * threads;
	size_t count;
};

/*
 * Call it with signals blocked. False if `work` is, or if it was not run: we may not be traced,
 * somebody else traces us, or a thread sleeps in a call that could not be resumed.
 */
bool world_stop_for_work(struct world *world);

/* Before a clone. A child that shares our memory but is no thread would not be stopped. */
void world_note_clone(uint64_t flags, int (*run)(void *argument));
