/* Holding signals back, by the system call itself, so that libc's own are held too. */
#pragma once

#include "base/sys.h"

#include <signal.h>
#include <stdbool.h>

static inline bool signal_is_ignored(int number)
{
	sighandler_t action[4] = { 0 }; /* the kernel's struct, which starts with the handler */

	sys(rt_sigaction, number, NULL, action, sizeof(uint64_t));
	return action[0] == SIG_IGN ||
	       (action[0] == SIG_DFL &&
	        (number == SIGCHLD || number == SIGCONT || number == SIGURG || number == SIGWINCH));
}

/* If an ignored one were blocked, Linux would queue it, and cut short another thread's wait. */
static inline void signals_block_heeded(sigset_t *before)
{
	uint64_t heeded = UINT64_MAX;

	for (int number = 1; number <= SIGSYS; number++)
		heeded ^= (uint64_t)signal_is_ignored(number) << (number - 1);
	sys(rt_sigprocmask, SIG_BLOCK, &heeded, before, sizeof(heeded));
}

static inline void signals_restore(const sigset_t *before)
{
	sys(rt_sigprocmask, SIG_SETMASK, before, NULL, sizeof(uint64_t));
}
