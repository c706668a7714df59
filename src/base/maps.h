/* Reading /proc/PID/maps without malloc, since an allocator may be the caller. */
#pragma once

#include "base/util.h"

#include <sys/types.h>

struct mapping {
	uintptr_t start, end;
	uint64_t offset, inode;
	dev_t device;
	bool writable, executable, shared;
	char path[512]; /* a longer one is cut */
};

/* By the maps file `name` in `directory`. False on an error, or once `visit` is. */
bool mappings_walk(int directory, const char *name,
                   bool (*visit)(const struct mapping *mapping, void *argument), void *argument);
/* The first mapping that ends above `address`. */
bool mapping_find(int directory, const char *name, uintptr_t address, struct mapping *mapping);
