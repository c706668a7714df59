/* The program and the libraries that this process has loaded. Nothing here allocates. */
#pragma once

#include "base/util.h"

enum {
	MODULE_PATH_SIZE = 512
};

struct module {
	uintptr_t start, end;
	uintptr_t bias;   /* what the loader has added to the file's addresses */
	uint64_t build;   /* as module_hash_build gives it; zero without a build ID */
	const char *name; /* the loader's, which may be relative, and is empty for the program */
};

static inline bool module_contains(const struct module *module, uintptr_t address)
{
	return address >= module->start && address < module->end;
}

/* False if no module has that address, as after dlclose. */
bool module_find(uintptr_t address, struct module *module);
void module_path(const struct module *module, char path[MODULE_PATH_SIZE]);
/* Whether a library's file name starts with `stem`. It takes the loader's lock. */
bool module_is_loaded(const char *stem);
uint64_t module_hash_build(const uint8_t *build_id, size_t size);
