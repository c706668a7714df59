/*
 * A trapped system call. Before Linux 5.19 a signal may withdraw it at any time. It is then made
 * again, so an answer that was not delivered must leave nothing changed.
 */
#pragma once

#include "base/util.h"

#include <limits.h>
#include <linux/seccomp.h>
#include <sys/types.h>

/* In place of a result. No errno is this large. */
enum {
	TRAP_CONTINUE = -4096, /* the kernel is to make the call */
	TRAP_ANSWERED = -4097, /* or left to be answered later */
};

struct trap {
	int listener, number;
	uint64_t id, instruction, args[6];
	pid_t thread;
	int memory; /* opened at its first use */
};

/* False if the call has been withdrawn. */
bool trap_receive(int listener, struct trap *call);
bool trap_is_pending(const struct trap *call);
void trap_close(struct trap *call);

/* `result` may be a negative errno, or TRAP_CONTINUE. False if the call has been withdrawn. */
bool trap_answer(const struct trap *call, long result);
/*
 * Gives the caller a copy of `fd`, under `number` unless that is -1, and answers with it. Returns
 * TRAP_ANSWERED or a negative errno.
 */
long trap_answer_with_fd(const struct trap *call, int fd, int number, bool close_on_exec);

/* The caller's memory. Each returns zero or a negative errno. */
int trap_read(struct trap *call, uint64_t address, void *bytes, size_t size);
int trap_write(struct trap *call, uint64_t address, const void *bytes, size_t size);
int trap_read_path(struct trap *call, uint64_t address, char path[PATH_MAX]);

struct proc_path {
	char text[64];
};

/* A file in the caller's directory in /proc. */
PRINTF(2, 3) struct proc_path trap_proc(const struct trap *call, const char *format, ...);
/* Where the caller's descriptor, or AT_FDCWD, leads. False unless that is an absolute path. */
bool trap_find_directory(const struct trap *call, int fd, char path[PATH_MAX]);
