/* Holding signals back, by the system call itself, so that libc's own are held too. */
#pragma once

#include "base/sys.h"

#include <signal.h>

static inline void signals_block_all(sigset_t *before)
{
	sys(rt_sigprocmask, SIG_SETMASK, &(uint64_t){ UINT64_MAX }, before, sizeof(uint64_t));
}

static inline void signals_restore(const sigset_t *before)
{
	sys(rt_sigprocmask, SIG_SETMASK, before, NULL, sizeof(uint64_t));
}
