/*
 * Our variables in a program that may clear its own environment, as servers do for their workers,
 * or be given another host's, as MPI ranks are.
 */
#pragma once

#include <sys/types.h>

/* Sets ENV_HOST right, and copies the environment. Call it once, before the program runs. */
void environment_keep(void);
/* For a server that acts for the process `pid`: takes on its `entries` and its host. */
void environment_adopt(pid_t pid, char **entries);
/*
 * As getenv, but from that copy once the environment no longer names a host. The host itself stays
 * the one that the process was placed on.
 */
const char *environment_get(const char *name);
