/*
 * softband as a provider of each libibverbs that the program has loaded. No provider need be
 * installed, and a copy that was bundled without any finds the devices too.
 */
#pragma once

#include "base/verbs_library.h"

#include <infiniband/verbs.h>

/* The numbers of IBVERBS_PRIVATE_N, which are those of the releases that changed it. */
enum {
	PRIVATE_VERSION_OLDEST = 22,
	PRIVATE_VERSION_WITH_IOVA = 25,
};

typedef uintptr_t __attribute__((may_alias)) word_t;

/* The functions of one libibverbs. It knows a verbs_context by its start, which we take as words.
 */
struct provider {
	unsigned version;
	bool closes_by_table; /* from rdma-core 28; until then by the device's operations */
	word_t *(*allocate_context)(struct ibv_device *device, int fd, size_t size, size_t offset,
	                            uint32_t driver);
	void (*uninit_context)(word_t *context);
	void (*set_ops)(word_t *context, const word_t *table);
	int (*command_query_port)(struct ibv_context *context, uint8_t port,
	                          struct ibv_port_attr *attr, void *command, size_t size);
	int (*query_port)(struct ibv_context *context, uint8_t port,
	                  struct _compat_ibv_port_attr *attr);
	int (*close_device)(struct ibv_context *context);
};

/* Registers with every copy that does not know us yet. `caller` is about to list the devices. */
void provider_register(const void *caller);

/* The verbs that have no place in the public context. */
int provider_query_port(struct ibv_context *verbs, uint8_t port, struct ibv_port_attr *attr);
void provider_free_context(struct ibv_context *verbs);
