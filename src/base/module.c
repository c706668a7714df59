#include "base/module.h"

#include "base/maps.h"
#include "base/sys.h"
#include "base/text.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>

uint64_t module_hash_build(const uint8_t *build_id, size_t size)
{
	uint64_t hash = 0;

	for (size_t i = 0; i < size; i++)
		hash = mix64(hash ^ build_id[i]);
	return hash;
}

static uint64_t build_in_notes(const uint8_t *notes, const Elf64_Phdr *segment)
{
	const uint64_t alignment = segment->p_align == 8 ? 8 : 4;

	for (uint64_t at = 0; at + sizeof(Elf64_Nhdr) <= segment->p_memsz;) {
		const Elf64_Nhdr *note = (const Elf64_Nhdr *)(notes + at);
		const uint64_t content = align_up(at + sizeof(*note) + note->n_namesz, alignment);

		if (content + note->n_descsz > segment->p_memsz)
			break;
		if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof(ELF_NOTE_GNU) &&
		    memcmp(note + 1, ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU)) == 0)
			return module_hash_build(notes + content, note->n_descsz);
		at = align_up(content + note->n_descsz, alignment);
	}
	return 0;
}

/* A program with gaps between its segments does not start with its header. */
static uint64_t build_of(const struct module *module)
{
	const Elf64_Ehdr *header = (const Elf64_Ehdr *)module->start;
	const Elf64_Phdr *segments = NULL;
	uint64_t count = 0, build = 0;

	if (memcmp(header->e_ident, ELFMAG, SELFMAG) == 0) {
		segments = (const Elf64_Phdr *)(module->start + header->e_phoff);
		count = header->e_phnum;
	} else if (!*module->name) {
		segments = (const Elf64_Phdr *)getauxval(AT_PHDR);
		count = getauxval(AT_PHNUM);
	}
	for (uint64_t i = 0; i < count && !build; i++)
		if (segments[i].p_type == PT_NOTE)
			build = build_in_notes(
				(const uint8_t *)(module->bias + segments[i].p_vaddr),
				&segments[i]);
	return build;
}

#if __GLIBC_PREREQ(2, 35)

static bool locate(uintptr_t address, struct module *module)
{
	struct dl_find_object found;

	if (_dl_find_object((void *)address, &found) != 0)
		return false;
	*module = (struct module){ .start = (uintptr_t)found.dlfo_map_start,
		                   .end = (uintptr_t)found.dlfo_map_end,
		                   .bias = found.dlfo_link_map->l_addr,
		                   .name = found.dlfo_link_map->l_name };
	return true;
}

#else

struct search {
	uintptr_t address;
	struct module *module;
};

static int has_address(struct dl_phdr_info *info, size_t size UNUSED, void *context)
{
	const struct search *search = context;
	struct module *module = search->module;

	*module = (struct module){ .start = UINTPTR_MAX,
		                   .bias = info->dlpi_addr,
		                   .name = info->dlpi_name };
	for (unsigned i = 0; i < info->dlpi_phnum; i++) {
		const Elf64_Phdr *segment = &info->dlpi_phdr[i];
		const uintptr_t start = module->bias + segment->p_vaddr;

		if (segment->p_type != PT_LOAD)
			continue;
		module->start = MIN(module->start, start);
		module->end = MAX(module->end, start + segment->p_memsz);
	}
	return module_contains(module, search->address);
}

/* This takes the loader's lock, as that libc's unwinder does. */
static bool locate(uintptr_t address, struct module *module)
{
	struct module found;

	if (!dl_iterate_phdr(has_address, &(struct search){ address, &found }))
		return false;
	*module = found;
	return true;
}

#endif

bool module_find(uintptr_t address, struct module *module)
{
	if (!locate(address, module))
		return false;
	module->build = build_of(module);
	return true;
}

/* The kernel's name holds after a chdir, but reading it takes a descriptor. */
void module_path(const struct module *module, char path[MODULE_PATH_SIZE])
{
	struct mapping mapping;

	if (*module->name != '/' &&
	    mapping_find(AT_FDCWD, "/proc/self/maps", module->start, &mapping)) {
		text_copy(path, MODULE_PATH_SIZE, mapping.path);
	} else if (*module->name) {
		text_copy(path, MODULE_PATH_SIZE, module->name);
	} else {
		const long length =
			sys(readlinkat, AT_FDCWD, "/proc/self/exe", path, MODULE_PATH_SIZE - 1);

		path[MAX(length, 0)] = '\0';
	}
}

static int has_stem(struct dl_phdr_info *info, size_t size UNUSED, void *stem)
{
	return strncmp(basename(info->dlpi_name), stem, strlen(stem)) == 0;
}

bool module_is_loaded(const char *stem)
{
	return dl_iterate_phdr(has_stem, (void *)stem);
}
