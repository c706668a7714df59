#include "negotiate/port.h"

#include "base/list.h"
#include "base/verbs_library.h"
#include "negotiate/options.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdlib.h>

/* clang-format off */
#define VERBS(X)                                                                                   \
	X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_get_device_guid)                      \
	X(ibv_get_device_index) X(ibv_open_device) X(ibv_close_device) X(ibv_query_port)
/* clang-format on */

/* The program's own libibverbs. Linking it would load it into programs that have no use for it. */
struct verbs {
#define VERB_POINTER(name) typeof(name) *name;
	VERBS(VERB_POINTER)
#undef VERB_POINTER
};

struct device {
	struct list link;
	const struct verbs *verbs;
	struct ibv_context *context;
};

enum {
	LIBRARIES_MAX = 16
};

/* In the order of verbs_libraries, so threads that prepare at once store the same. */
static struct verbs libraries[LIBRARIES_MAX];
static _Atomic unsigned library_count;
static struct list devices = { &devices, &devices };

void ports_prepare(void)
{
	unsigned index = 0;

	for (const struct verbs_library *library = verbs_libraries();
	     library && index < LIBRARIES_MAX; library = library->next, index++) {
#define RESOLVE(name) .name = VERBS_FUNCTION(library, name),
		if (index == library_count) {
			libraries[index] = (struct verbs){ VERBS(RESOLVE) };
			atomic_compare_exchange_strong(&library_count, &(unsigned){ index },
			                               index + 1);
		}
#undef RESOLVE
	}
}

/* Virtual functions often share a GUID, so the index decides. An old release does not know it. */
static bool is_bound_to(const struct rdma_ucm_query_addr_resp *ends, const struct verbs *verbs,
                        struct ibv_device *device)
{
	const int index = verbs->ibv_get_device_index ? verbs->ibv_get_device_index(device) : -1;

	if (index >= 0 && ends->ibdev_index != UINT32_MAX)
		return (uint32_t)index == ends->ibdev_index;
	return verbs->ibv_get_device_guid(device) == ends->node_guid;
}

static struct ibv_context *open_with(const struct rdma_ucm_query_addr_resp *ends,
                                     const struct verbs *verbs)
{
	struct ibv_device **all = verbs->ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;

	for (struct ibv_device **at = all; at && *at && !context; at++)
		if (is_bound_to(ends, verbs, *at))
			context = verbs->ibv_open_device(*at);
	if (all)
		verbs->ibv_free_device_list(all);
	return context;
}

static struct device *device_of(const struct rdma_ucm_query_addr_resp *ends)
{
	list_for_each(struct device, known, &devices, link)
		if (is_bound_to(ends, known->verbs, known->context->device))
			return known;
	struct device *device = calloc(1, sizeof(*device));

	/* A copy may lack this device's provider. */
	for (unsigned i = 0; device && i < library_count; i++) {
		device->verbs = &libraries[i];
		if ((device->context = open_with(ends, device->verbs))) {
			list_append(&devices, &device->link);
			return device;
		}
	}
	free(device);
	return NULL;
}

uint8_t port_mtu(const struct rdma_ucm_query_addr_resp *ends)
{
	/* Twice, since a device that we keep open dies when its driver is reloaded. */
	for (int tries = 0; tries < 2; tries++) {
		struct device *device = device_of(ends);
		struct ibv_port_attr port;

		if (!device)
			break;
		if ((device->verbs->ibv_query_port)(device->context, ends->port_num,
		                                    (struct _compat_ibv_port_attr *)&port) == 0)
			return (uint8_t)port.active_mtu;
		device->verbs->ibv_close_device(device->context);
		list_remove(&device->link);
		free(device);
	}
	report("cannot learn the MTU of port %u, so it is not enforced", ends->port_num);
	return 0;
}

void ports_forget(void)
{
	list_for_each(struct device, device, &devices, link)
		free(device);
	list_init(&devices);
}
