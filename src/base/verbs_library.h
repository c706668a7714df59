/*
 * The copies of libibverbs that this process has loaded. A Python wheel brings its own, under
 * another name and out of the global scope, so neither its name nor RTLD_NEXT finds it. A copy that
 * has been found stays loaded.
 */
#pragma once

#include "base/module.h"

struct ibv_context;

struct verbs_library {
	struct verbs_library *_Atomic next;
	void *handle; /* for dlsym */
	struct module module;
	/* The name of verbs_register_driver_N, which holds the version of the private interface. */
	const char *register_driver; /* NULL before rdma-core 15, and in MLNX_OFED 4 */
};

#define REGISTER_DRIVER_STEM "verbs_register_driver_"
#define VERBS_FUNCTION(library, name) ((typeof(&(name)))dlsym((library)->handle, #name))

/* The first of them, or NULL. It takes the loader's lock if anything has been loaded since. */
const struct verbs_library *verbs_libraries(void);
/* The copy that opened the context, or NULL if that cannot be told. */
const struct verbs_library *verbs_library_of(const struct ibv_context *context);
/* A function of that copy, or else the one that follows ours. */
void *verbs_library_function(const struct ibv_context *context, const char *name);
