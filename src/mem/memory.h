/* What one process keeps in order to reach programs' memory: its own, and its peers'. */
#pragma once

#include "loop/process.h"

/* See mem/mappable.h. Under the pin table's lock. */
struct mappable {
	struct message_handler requests;
	uint32_t failures; /* in a row */
	nsec_t next_try;
	struct timer retry; /* for pages that could not be made private again */
};

struct memory {
	struct process *process;
	const struct fabric *fabric;
	pthread_key_t section_key;
	bool cross_memory;
	struct views *views;
	struct pin_table *pins;
	struct mappable mappable;
	struct message_handler passed_on; /* see mem/page_sharing.h */
	struct list deferred_frees;       /* under the process's lock, like their timer */
	struct timer free_timer;
	/* By index, the processes whose memory the kernel has refused us. */
	_Atomic handle_t refused[2 * PROCESSES_MAX];
};

static inline _Atomic handle_t *memory_refusal(struct memory *memory,
                                               const struct process_record *other)
{
	return &memory->refused[handle_index(record_handle(&other->record)) %
	                        ARRAY_SIZE(memory->refused)];
}

static inline bool memory_shares_pids(const struct memory *memory,
                                      const struct process_record *other)
{
	return other->pid_namespace == memory->process->shared->pid_namespace;
}

/* Whether a cross-memory call on the process is worth trying. */
static inline bool memory_may_cross(struct memory *memory, const struct process_record *other)
{
	return memory->cross_memory && memory_shares_pids(memory, other) &&
	       *memory_refusal(memory, other) != record_handle(&other->record);
}

/* `memory` is zeroed. Returns 0 or -ENOMEM. */
int memory_open(struct memory *memory, struct process *process);
void memory_close(struct memory *memory);
