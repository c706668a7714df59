#include "attach/verbs/provider.h"

#include "attach/attach.h"
#include "attach/verbs/lifetime.h"
#include "attach/verbs/operations.h"
#include "attach/verbs/unreached.h"
#include "attach/verbs/uverbs.h"
#include "attach/verbs/verbs.h"

#include <dlfcn.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <stdlib.h>

/* libibverbs' verbs_device. It has only grown at the end. */
struct device {
	struct ibv_device verbs;
	const struct device_ops *ops;
	int references;
	void *list[2], *sysfs;
	uint64_t core_support;
	uint64_t room_to_grow[32];
};

/* Its verbs_device_ops, as they have been since rdma-core 22 but for `tail`. */
struct device_ops {
	const char *name;
	uint32_t least_abi_version, greatest_abi_version;
	const void *match_table, *static_providers;
	bool (*match_device)(void *sysfs);
	word_t *(*allocate_context)(struct ibv_device *device, int fd, void *private_data);
	void *tail[16];
};

struct registration {
	struct registration *next;
	const struct verbs_library *library;
	struct device_ops ops;
	struct provider provider;
};

static pthread_mutex_t registering = PTHREAD_MUTEX_INITIALIZER;
static struct registration *_Atomic registrations;

static const struct provider *provider_of(const struct ibv_device *verbs)
{
	const struct device *device = container_of(verbs, const struct device, verbs);

	return &container_of(device->ops, const struct registration, ops)->provider;
}

/* The machine's own devices are hidden. */
static bool match_device(void *sysfs UNUSED)
{
	return true;
}

static struct device *allocate_device(void *sysfs UNUSED)
{
	struct device *device = calloc(1, sizeof(*device));

	/* Without it, libibverbs drops IBV_ACCESS_RELAXED_ORDERING. */
	if (device)
		device->core_support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
	return device;
}

static void free_device(struct device *device)
{
	free(device);
}

static int open_context(struct context *context, struct ibv_context *verbs)
{
	const int fd = async_open(context->node, context->unplugs_before, &context->async);

	if (fd < 0)
		return fd;
	verbs->async_fd = fd;
	verbs->num_comp_vectors = COMPLETION_VECTORS;
	context->verbs = verbs;
	lifetime_context_opened(context);
	return 0;
}

/* It owns `fd`, also if it fails. */
static word_t *allocate_context(struct ibv_device *device, int fd, void *private_data UNUSED)
{
	const struct provider *provider = provider_of(device);
	word_t *words = provider->allocate_context(device, fd, CONTEXT_WORDS * sizeof(word_t), 0,
	                                           RDMA_DRIVER_UNKNOWN);

	if (!words)
		return NULL;
	struct context *context = context_get(fd);
	struct ibv_context *verbs = context ? operations_set(provider, words) : NULL;
	const int result = verbs ? open_context(context, verbs) : context ? -ENOMEM : -ENODEV;

	if (context)
		context_put(context);
	if (result == 0)
		return words;
	provider->uninit_context(words);
	free(words);
	errno = -result;
	return NULL;
}

int provider_query_port(struct ibv_context *verbs, uint8_t port, struct ibv_port_attr *attr)
{
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_query_port body;
	} command;

	return provider_of(verbs->device)
	        ->command_query_port(verbs, port, attr, &command, sizeof(command));
}

void provider_free_context(struct ibv_context *verbs)
{
	const size_t size = container_of(verbs, struct verbs_context, context)->sz;
	word_t *words = (word_t *)((char *)(verbs + 1) - size);

	provider_of(verbs->device)->uninit_context(words);
	free(words);
}

/* Unlike a bare dlsym, it leaves nothing for the program's dlerror. */
static bool has(const struct verbs_library *library, const char *name)
{
	return dlsym(library->handle, name) || (dlerror(), false);
}

/* False for a release that is too old, or lacks a function. */
static bool describe(struct provider *provider, const struct verbs_library *library)
{
	const char *name = library->register_driver;

	provider->version =
		name ? (unsigned)strtoul(name + strlen(REGISTER_DRIVER_STEM), NULL, 10) : 0;
	provider->closes_by_table = has(library, "ibv_reg_mr_iova2");
	return provider->version >= PRIVATE_VERSION_OLDEST &&
	       (provider->allocate_context =
	                dlsym(library->handle, "_verbs_init_and_alloc_context")) &&
	       (provider->uninit_context = dlsym(library->handle, "verbs_uninit_context")) &&
	       (provider->set_ops = dlsym(library->handle, "verbs_set_ops")) &&
	       (provider->command_query_port = dlsym(library->handle, "ibv_cmd_query_port")) &&
	       (provider->query_port = dlsym(library->handle, "ibv_query_port")) &&
	       (provider->close_device = dlsym(library->handle, "ibv_close_device"));
}

static void fill_ops(struct registration *registration)
{
	void **tail = registration->ops.tail;

	registration->ops = (struct device_ops){ .name = "softband",
		                                 .greatest_abi_version = INT32_MAX,
		                                 .match_device = match_device,
		                                 .allocate_context = allocate_context };
	if (!registration->provider.closes_by_table)
		*tail++ = provider_free_context;
	else if (has(registration->library, "ibv_import_device"))
		*tail++ = NULL; /* import_context */
	*tail++ = allocate_device;
	*tail = free_device;
}

static bool is_registered(const struct verbs_library *library)
{
	const struct registration *registration = registrations;

	while (registration && registration->library != library)
		registration = registration->next;
	return registration;
}

/* The loader's lock is not taken under ours, since a constructor may list devices. */
static bool register_with(const struct verbs_library *library)
{
	struct registration *registration = calloc(1, sizeof(*registration));

	if (!registration || !describe(&registration->provider, library)) {
		free(registration);
		return false;
	}
	void (*register_driver)(const struct device_ops *ops) =
		dlsym(library->handle, library->register_driver);

	registration->library = library;
	fill_ops(registration);
	pthread_mutex_lock(&registering);
	if (register_driver && !is_registered(library)) {
		register_driver(&registration->ops);
		registration->next = registrations;
		registrations = registration;
		registration = NULL;
	}
	pthread_mutex_unlock(&registering);
	free(registration);
	return register_driver;
}

/* With all copies, since a sanitizer may stand between the caller and us. */
void provider_register(const void *caller)
{
	const int saved_errno = errno;
	bool reached = false;

	if (!attach_view())
		return;
	for (const struct verbs_library *library = verbs_libraries(); library;
	     library = library->next)
		if (is_registered(library) || register_with(library))
			reached |= module_contains(&library->module, (uintptr_t)caller);
	if (!reached)
		unreached_check_caller(caller);
	errno = saved_errno;
}
