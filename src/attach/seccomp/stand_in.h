/*
 * Under Yama the server can read a program's children only if it is their ancestor. So the process
 * that was to become the program starts the server, which starts the program. The first stays as a
 * stand-in: it passes signals on, by way of the server, and ends as the program does.
 */
#pragma once

#include "base/util.h"

#include <sys/types.h>

/* Returns in the process that is to execute the program, as seccomp_enter does. */
const char *stand_in_enter(void);

/* The server's side. */
struct stand_in {
	int socket; /* -1 without a stand-in, or once the program has ended */
	pid_t program;
};

/* Call when the socket is readable. The stand-in's death is the program's. */
void stand_in_take_signal(struct stand_in *stand_in);
/* Call on SIGCHLD. */
void stand_in_reap(struct stand_in *stand_in);

/* Closes every descriptor but these two. */
void close_all_but(int one, int other);
