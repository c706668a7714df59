/*
 * A descriptor that brings a process packets from outside the fabric. The helper thread listens to
 * it, but waking a thread costs more than a packet's whole delivery. So a program that polls takes
 * the packets itself, and meanwhile the helper only checks now and then.
 */
#pragma once

#include "loop/process.h"

enum source_mode {
	SOURCE_DRAIN,     /* all that waits, within reason */
	SOURCE_ONE_BATCH, /* one batch */
	SOURCE_POLL,      /* one batch, and an answer may wait: `take` will soon be called again */
};

struct process_source {
	int fd;
	/* Under the process's lock. True if anything came. */
	bool (*take)(struct process_source *source, enum source_mode mode);

	_Atomic nsec_t polled_at;
	_Atomic bool helper_polls;
	bool taking;
	nsec_t backoff, backoff_until;
};

/* Only source_take may be called for a process that has no source. */
bool source_take(struct process *process, enum source_mode mode);
/* For a thread with time to spare. With `keeps_on`, it is expected to call again at once. */
NEVER_INLINE void source_poll(struct process *process, bool keeps_on);
/* The caller is about to block, so the helper must listen. */
void source_leave(struct process *process);
/* For the helper before it sleeps: NEVER if it is to listen, or else when to look in again. */
nsec_t source_before_sleep(struct process *process);
