/*
 * A ptrace stop interrupts a system call as a signal would. The kernel makes most of them again,
 * but lets some fail with EINTR, and lets a transfer that has begun return early. A program with no
 * signal handler expects neither, so the tracer mends both.
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"

#include <sys/user.h>

/* When this thread's epoll wait ends, so that it can go on for what is left. Zero outside one. */
extern _Thread_local nsec_t epoll_wait_deadline;

#ifdef __x86_64__

/* Whether a thread that sleeps in this call can be stopped without its knowing. */
bool syscall_sleep_resumes(long number, const long arguments[6]);

/* For a stopped thread that shares our memory. True if it has changed the registers. */
bool syscall_resume(struct user_regs_struct *registers);

#endif
