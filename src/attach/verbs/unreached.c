#include "attach/verbs/unreached.h"

#include "attach/attach.h"
#include "attach/real.h"
#include "attach/verbs/provider.h"
#include "base/text.h"
#include "subnet/directory.h"
#include "subnet/environment.h"

#include <link.h>

FAILURE(STATIC_VERBS, "static_verbs",
        "{host}: {program} finds no device, because libibverbs is linked statically into {file}. "
        "Link that with the shared libibverbs.");
FAILURE(OLD_VERBS, "unknown_verbs",
        "{host}: {program} finds no device, because softband cannot be a provider of {file}. Use "
        "the libibverbs of rdma-core {release} or later.");
FAILURE(DEEP_VERBS, "deep_bound_verbs",
        "{host}: {program} finds no device, because it has loaded {file} with RTLD_DEEPBIND, which "
        "goes round softband. Leave out that flag, or name the library in LD_PRELOAD.");

/* Part of a warning that every libibverbs has, even with no symbols. */
#define VERBS_TEXT "no userspace device-specific driver found"

/* Bytes to find in the segments that have `flags`, of modules that have `address` or `name`. */
struct search {
	uintptr_t address;
	const char *name;
	uint32_t flags;
	const char *bytes;
	size_t size;
	char file[MODULE_PATH_SIZE];
};

static bool is_searched(const struct dl_phdr_info *info, const struct search *search)
{
	if (search->name)
		return strstr(basename(info->dlpi_name), search->name);
	for (const Elf64_Phdr *segment = info->dlpi_phdr;
	     segment < info->dlpi_phdr + info->dlpi_phnum; segment++)
		if (segment->p_type == PT_LOAD &&
		    search->address - info->dlpi_addr - segment->p_vaddr < segment->p_memsz)
			return true;
	return false;
}

/* Not memmem: a sanitizer would check that, and find its red zones among the program's data. */
static bool holds(const volatile char *bytes, size_t size, const struct search *search)
{
	for (size_t at = 0; at + search->size <= size; at++)
		for (size_t same = 0; bytes[at + same] == search->bytes[same];)
			if (++same == search->size)
				return true;
	return false;
}

static int search_module(struct dl_phdr_info *info, size_t size UNUSED, void *argument)
{
	struct search *search = argument;

	if (!is_searched(info, search))
		return false;
	for (const Elf64_Phdr *segment = info->dlpi_phdr;
	     segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
		if (segment->p_type == PT_LOAD &&
		    (segment->p_flags & (PF_R | PF_W)) == search->flags &&
		    holds((const char *)(info->dlpi_addr + segment->p_vaddr), segment->p_filesz,
		          search)) {
			text_copy(search->file, sizeof(search->file),
			          *info->dlpi_name ? info->dlpi_name : program_invocation_name);
			return true;
		}
	}
	return false;
}

/* Out of line, since every program's exit passes here and a failure is large. */
static COLD void tell(struct failure failure)
{
	const struct view *view = attach_view();
	struct error err;

	if (!view)
		return;
	fabric_report(&view->fabric, view->host, failure);
	failure_word(&failure, FAILURE_TEXT, environment_get(ENV_HOST), err.text, sizeof(err.text));
	attach_warn_no_device(&err);
}

void unreached_check_caller(const void *caller)
{
	struct search search = { .address = (uintptr_t)caller,
		                 .flags = PF_R,
		                 .bytes = VERBS_TEXT,
		                 .size = strlen(VERBS_TEXT) };

	if (!dl_iterate_phdr(search_module, &search))
		return;
	if (strncmp(basename(search.file), "libibverbs", strlen("libibverbs")) == 0)
		tell(failure(OLD_VERBS, program_invocation_short_name, search.file,
		             (int)PRIVATE_VERSION_OLDEST));
	else
		tell(failure(STATIC_VERBS, program_invocation_short_name, search.file));
}

/* Such a library's table of imports has libc's opendir where ours would be. */
void unreached_check_bindings(void)
{
	struct search search = { .name = "libibverbs",
		                 .flags = PF_R | PF_W,
		                 .bytes = (const char *)&real()->opendir,
		                 .size = sizeof(real()->opendir) };

	if (dl_iterate_phdr(search_module, &search))
		tell(failure(DEEP_VERBS, program_invocation_short_name, search.file));
}
