#include "base/verbs_library.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Every release defines it, and a library that only wraps verbs does not. */
#define MARK "ibv_get_sysfs_path"

/* A module whose symbols have the mark's name, as a definition or a reference. */
struct candidate {
	struct candidate *next;
	uintptr_t address;
	const char *register_driver;
	char name[];
};

struct scan {
	unsigned long long loads;
	struct candidate *found, **end;
	bool failed;
};

static struct verbs_library *_Atomic libraries;
static _Atomic unsigned long long loads_scanned;

static const char *symbol_names(const struct dl_phdr_info *info, size_t *size)
{
	uintptr_t names = 0;

	for (unsigned i = 0; i < info->dlpi_phnum; i++) {
		if (info->dlpi_phdr[i].p_type != PT_DYNAMIC)
			continue;
		for (const Elf64_Dyn *entry =
		             (const Elf64_Dyn *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr);
		     entry->d_tag != DT_NULL; entry++)
			if (entry->d_tag == DT_STRTAB)
				names = entry->d_un.d_ptr;
			else if (entry->d_tag == DT_STRSZ)
				*size = entry->d_un.d_val;
	}
	/* The loader cannot relocate a read-only section, such as the vDSO's. */
	return (const char *)(names && names < info->dlpi_addr ? names + info->dlpi_addr : names);
}

static int note_candidate(struct dl_phdr_info *info, size_t info_size UNUSED, void *argument)
{
	struct scan *scan = argument;
	size_t size = 0;

	scan->loads = info->dlpi_adds;
	if (scan->loads == loads_scanned)
		return 1;
	const char *names = symbol_names(info, &size);

	if (!names || !memmem(names, size, MARK, sizeof(MARK)))
		return 0;
	struct candidate *candidate = malloc(sizeof(*candidate) + strlen(info->dlpi_name) + 1);

	if (!candidate)
		return scan->failed = true;
	*candidate = (struct candidate){
		.address = (uintptr_t)names,
		.register_driver =
			memmem(names, size, REGISTER_DRIVER_STEM, strlen(REGISTER_DRIVER_STEM)),
	};
	strcpy(candidate->name, info->dlpi_name);
	*scan->end = candidate;
	scan->end = &candidate->next;
	return 0;
}

/* False if another thread has been first, or an earlier scan. */
static bool append(struct verbs_library *library)
{
	for (struct verbs_library *_Atomic *place = &libraries;; place = &(*place)->next) {
		struct verbs_library *other = NULL;

		if (atomic_compare_exchange_strong(place, &other, library))
			return true;
		if (other->handle == library->handle)
			return false;
	}
}

static bool keep_if_verbs(const struct candidate *candidate)
{
	struct verbs_library *library = calloc(1, sizeof(*library));

	if (!library)
		return false;
	library->register_driver = candidate->register_driver;
	library->handle =
		dlopen(*candidate->name ? candidate->name : NULL, RTLD_LAZY | RTLD_NOLOAD);
	if (library->handle && module_find(candidate->address, &library->module) &&
	    module_contains(&library->module, (uintptr_t)dlsym(library->handle, MARK)) &&
	    append(library))
		return true;
	if (library->handle)
		dlclose(library->handle);
	free(library);
	return true;
}

const struct verbs_library *verbs_libraries(void)
{
	const int saved_errno = errno;
	struct scan scan = { .end = &scan.found };

	/* dlopen must wait until dl_iterate_phdr has let go of the loader's second lock. */
	dl_iterate_phdr(note_candidate, &scan);
	for (struct candidate *next; scan.found; scan.found = next) {
		next = scan.found->next;
		scan.failed |= !keep_if_verbs(scan.found);
		free(scan.found);
	}
	if (!scan.failed)
		loads_scanned = scan.loads;
	errno = saved_errno;
	return libraries;
}

static const struct verbs_library *holder(const struct verbs_library *library, uintptr_t address)
{
	while (library && !module_contains(&library->module, address))
		library = library->next;
	return library;
}

/* libibverbs puts a function of its own here, which it does not export, so no other copy's. */
const struct verbs_library *verbs_library_of(const struct ibv_context *context)
{
	const struct verbs_context *extended =
		verbs_get_ctx_op((struct ibv_context *)context, create_cq_ex);

	if (!extended)
		return NULL;
	const uintptr_t own = (uintptr_t)extended->create_cq_ex;

	return holder(libraries, own) ?: holder(verbs_libraries(), own);
}

void *verbs_library_function(const struct ibv_context *context, const char *name)
{
	const struct verbs_library *library = verbs_library_of(context);
	void *next = library ? NULL : dlsym(RTLD_NEXT, name);

	if (!library && !next)
		library = verbs_libraries();
	return library ? dlsym(library->handle, name) : next;
}
