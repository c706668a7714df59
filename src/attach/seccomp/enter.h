/*
 * Putting a process under the filter, just before it executes a program that goes round glibc.
 * SECCOMP_PROGRAM is both the server, and a launcher for where the preload cannot do this itself.
 * Nothing here allocates, so it is safe after vfork. An obstacle is as in subnet/unreached.h.
 */
#pragma once

#include "base/program.h"

#include <sys/types.h>

/* Starts a server, and installs the filter. Returns the obstacle, or NULL. */
const char *seccomp_enter(void);

bool seccomp_needs_launcher(enum program_kind kind);
bool seccomp_find_launcher(char path[PATH_MAX]);

/* The steps, for the launcher. */

/* Whether Yama lets a server read only its descendants. */
bool seccomp_needs_ancestor(void);
/* What forbids the filter on this machine, or NULL. */
const char *seccomp_obstacle(void);
/*
 * Becomes the server, with `door` for the listener to come by. If it is the parent of `child`, it
 * gets a socket to the `stand_in` (see stand_in.h), and otherwise -1 for that.
 */
_Noreturn void seccomp_exec_server(int door, int stand_in, pid_t child);
/* Installs the filter once the server is ready, and closes `door`. Returns as seccomp_enter. */
const char *seccomp_join_server(int door);
