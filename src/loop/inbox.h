/* Messages between processes: the parts that process.c and its neighbours share. */
#pragma once

#include "loop/process.h"

/* Gives a record its ring the first time that it is used. */
bool inbox_provide(const struct fabric *fabric, struct process_record *record);
/* Frees the rings of past processes. No process but the caller may exist. */
void inboxes_free_unused(const struct fabric *fabric);

/* Whether a writer has reached the inbox's head: cheaper than the next, for a spin. */
static inline bool inbox_has_news(const struct process *process)
{
	return ring_has_news(&process->fabric->segment, &process->shared->inbox);
}

static inline bool inbox_has_mail(const struct process *process)
{
	return ring_has_unread(&process->fabric->segment, &process->shared->inbox);
}

/* Stops attending, and makes sure that nothing which came meanwhile is left lying. */
void inbox_withdraw(struct process *process, _Atomic uint32_t *attendants);
/* Hands a batch of messages to their handlers, under the lock. True if there were any. */
bool inbox_drain(struct process *process);

struct outbox *outbox_open(struct process *process);
void outbox_close(struct outbox *outbox);
/* Moves on what it can of the backlog. True if none is left. */
bool outbox_flush(struct outbox *outbox);

/* Under the lock. True if any was due. */
bool process_run_timers(struct process *process);
/* When the helper must next wake. A timer that is set for earlier will ring for it. */
nsec_t process_plan_wake(struct process *process, nsec_t now);
void process_wake_helper(struct process *process, struct process_record *record);
/* Makes sure that some thread of the process looks at its inbox. */
void process_wake(struct process *process, struct process_record *record);
