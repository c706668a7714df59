/*
 * The seccomp filter. It hands the server the calls that may concern softband, and every child
 * inherits it. A process can have one listener only, so one server acts for all its descendants.
 */
#pragma once

#include "base/util.h"

#include <sys/syscall.h>

enum {
	/* Netlink sockets get these numbers, so that other descriptors' I/O is not trapped. */
	FILTER_FD_FIRST = 992,
	FILTER_FD_LAST = 1023,
	/* As a call's sixth argument, it lets the call through. */
	FILTER_BYPASS = 0x5b5ecc0a,
	/* getpgid of this returns the status with which the process is about to exit. */
	FILTER_AWAIT_EXIT = 0x5b5ecc0b,
};

/* clang-format off */
#ifdef SYS_open
#define FILTER_OLD_PATH_CALLS(X) X(open) X(stat) X(lstat) X(access) X(readlink)
#else
#define FILTER_OLD_PATH_CALLS(X)
#endif
#define FILTER_PATH_CALLS(X) FILTER_OLD_PATH_CALLS(X) X(openat) X(openat2) X(faccessat) \
	X(faccessat2) X(readlinkat) X(statfs) X(chdir)
#define FILTER_NETLINK_CALLS(X) X(read) X(write) X(sendto) X(recvfrom) X(sendmsg) X(recvmsg)
/* clang-format on */

/* On the calling thread. Returns the listener, or a negative errno. */
int filter_install(void);
bool filter_is_installed(void);
/* Whether signals wait for a call that the server has begun to answer, as from Linux 5.19. */
bool filter_defers_signals(void);
