/*
 * A descriptor that names one process, even after its PID is reused. Where pidfd_open is missing,
 * before Linux 5.3, or is refused, it is the process's directory in /proc.
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"

#include <sys/types.h>

/* Each of these two returns a negative errno on failure. */
int pidfd_of(pid_t pid);
int pidfd_signal(int pidfd, int signal);
/* True once all of its threads have ended. */
bool pidfd_await_end(int pidfd, nsec_t deadline);
