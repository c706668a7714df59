/* Tracing a thread for one trapped call, for what seccomp alone cannot do. */
#pragma once

#include "attach/seccomp/trap.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/user.h>

enum {
	AT_INTERRUPT = PTRACE_EVENT_STOP << 8 | SIGTRAP
};

/* Stops the thread where it would repeat the call. Returns as the next, or a negative errno. */
int tracee_seize(const struct trap *call);
/* Why it has stopped, or zero if it has ended. Then its status is left for the main loop. */
int tracee_await_stop(pid_t thread);
bool tracee_move_registers(pid_t thread, long request, struct user_regs_struct *registers);
/* A signal that came first is delivered, and the call then comes to us again. */
void tracee_release(const struct trap *call, int stop);

/*
 * As trap_answer, for a result that may be given only once. Before Linux 5.19 a signal can discard
 * an answer that seccomp has accepted, so there it goes into the thread's registers.
 */
bool tracee_answer_once(const struct trap *call, long result);
