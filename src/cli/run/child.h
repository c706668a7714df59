/* Running a command as a child that this process stands in for. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#include <sys/types.h>

/* From now on, only child_await takes the signals that are for a command. */
void child_hold_signals(void);
/* Runs `start` in a child, which is to become the command or return an exit status. */
pid_t child_start(int (*start)(void *context), void *context, struct error *err);
/*
 * Passes a signal on to the child, or returns its wait status; -EAGAIN otherwise, after `timeout`
 * at the latest. `ending`, unless NULL, gets a signal that asks for the end of this process.
 * `child` is negative once it has ended.
 */
int child_await(pid_t child, nsec_t timeout, int *ending);
/* Until it has ended. */
int child_finish(pid_t child);
/* Such a signal that has come while there was no child, or zero. */
int child_pending_end(void);

/* Whether this process has any, alive or not. */
bool child_exists(void);
/* Runs `start` in a process without children: those that a shell has left us, as for `2> >(tee
 * log)`, are no part of a job. */
int child_run_childless(int (*start)(void *context));
/* False for a command that could not be started, which has been explained already. */
bool child_has_run(int status);
