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
	struct list deferred_frees; /* under the process's lock, like their timer */
	struct timer free_timer;
	/* By index, the processes whose memory the kernel has refused us. */
	_Atomic handle_t refused[2 * PROCESSES_MAX];
};

/* `memory` is zeroed. Returns 0 or -ENOMEM. */
int memory_open(struct memory *memory, struct process *process);
void memory_close(struct memory *memory);
