/*
 * The server answers a trapped call by making it through the preload, as the caller's host. It
 * belongs to no fabric, and ends only after the last filtered process: without it their calls
 * would fail with ENOSYS.
 */
#pragma once

#include <sys/types.h>

struct server_plan {
	const char *dir, *fabric; /* for a caller whose environment has been cleared */
	int door, stand_in;
	pid_t child;
};

/* Returns an exit status. */
int server_run(const struct server_plan *plan);
