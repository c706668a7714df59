/*
 * Files outside sysfs that make the hosts a cluster: each host's boot ID, and the system-wide
 * settings that an administrator would give Open MPI and UCX. They are made when they are read.
 */
#pragma once

#include "attach/paths/path.h"

#include <string.h>

#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"

/* These two only compare text, and take NULL. */
static ALWAYS_INLINE bool path_is_boot_id(const char *path)
{
	return !path_is_null(path) && path[0] == '/' && path[1] == 'p' &&
	       strcmp(path, BOOT_ID_PATH) == 0;
}

static inline bool path_may_be_settings(const char *path)
{
	const char *ending = path_is_null(path) ? NULL : strrchr(path, '.');

	return ending && strcmp(ending, ".conf") == 0;
}

/* Returns a close-on-exec descriptor, or -1 if the real file is to be opened. It keeps errno. */
int site_open(const char *path);
