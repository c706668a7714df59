#include "cli/check/symbols.h"

#include "base/module.h"
#include "base/sys.h"
#include "cli/allocate.h"
#include "cli/cli.h"

#include <dwarf.h>
#include <search.h>
#include <stdio.h>

#define ENV_DEBUGINFOD "DEBUGINFOD_URLS"

enum {
	INLINED_MAX = 64
};

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the C++ ABI's */
char *__cxa_demangle(const char *symbol, char *buffer, size_t *size, int *status);

struct module_file {
	char *path;
	uint64_t build;
	struct stat status;
	int fd;
	Dwfl_Module *module; /* NULL if it cannot be read */
	void *places;        /* a tree of those that have been looked up */
	struct module_file *next;
};

struct place {
	uint64_t key;
	struct frame *frames;
	uint32_t count;
};

static struct module_file *files;

int symbols_find_debuginfo(Dwfl_Module *module, void **user, const char *name, Dwarf_Addr base,
                           const char *path, const char *link, GElf_Word crc, char **found)
{
	const char *servers = getenv(ENV_DEBUGINFOD);

	unsetenv(ENV_DEBUGINFOD);
	const int fd =
		dwfl_standard_find_debuginfo(module, user, name, base, path, link, crc, found);

	cli_setenv(ENV_DEBUGINFOD, servers);
	if (fd >= 0)
		fcntl(fd, F_SETFD, FD_CLOEXEC);
	return fd;
}

static void read_module(struct module_file *file)
{
	static const Dwfl_Callbacks CALLBACKS = { .find_debuginfo = symbols_find_debuginfo };
	const int fd = sys_open(AT_FDCWD, file->path, O_RDONLY | O_NONBLOCK);
	Dwfl *session = fstat(fd, &file->status) < 0 ? NULL : dwfl_begin(&CALLBACKS);
	Dwfl_Module *module =
		session ? dwfl_report_elf(session, file->path, file->path, fd, 0, true) : NULL;

	if (module)
		dwfl_report_end(session, NULL, NULL);
	else
		sys_close(fd);
	if (module && symbols_build_of(module) == file->build) {
		file->module = module;
		file->fd = fd;
	} else {
		dwfl_end(session);
	}
}

static bool is_as_old(const struct module_file *file, const struct stat *status)
{
	return memcmp(&file->status.st_mtim, &status->st_mtim, sizeof(status->st_mtim)) == 0;
}

/* It is mapped, so one that has been overwritten in place must not be touched. */
static bool is_readable(const struct module_file *file)
{
	struct stat status;

	return file->module && fstat(file->fd, &status) == 0 && is_as_old(file, &status);
}

/* Without a build ID, only its time tells a rebuilt file from the old one. */
struct module_file *symbols_open(const char *path, uint64_t build)
{
	struct stat status = { 0 };
	struct module_file *file = files;

	stat(path, &status);
	while (file && (file->build != build || strcmp(file->path, path) != 0 ||
	                !(build ? is_readable(file) : is_as_old(file, &status))))
		file = file->next;
	if (file)
		return file;
	file = allocate(1, sizeof(*file));
	*file = (struct module_file){ .path = copy_of(path), .build = build, .next = files };
	read_module(file);
	return files = file;
}

uint64_t symbols_build_of(Dwfl_Module *module)
{
	const unsigned char *id = NULL;
	GElf_Addr address;
	const int size = dwfl_module_build_id(module, &id, &address);

	return module_hash_build(id, (size_t)MAX(size, 0));
}

const char *symbols_path(const struct module_file *file)
{
	return file->path;
}

/* By each unit's own ranges, since clang writes no index of them. */
static bool find_unit(Dwarf *dwarf, Dwarf_Addr address, Dwarf_Die *unit, Dwarf_Die *split)
{
	for (Dwarf_CU *at = NULL;
	     dwarf && dwarf_get_units(dwarf, at, &at, NULL, NULL, unit, split) == 0;)
		if (dwarf_haspc(unit, address) > 0)
			return true;
	return false;
}

static bool is_function(int tag)
{
	return tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine;
}

/*
 * Adds the functions that hold the address, the outermost first. dwarf_getscopes finds none in a
 * program that was optimised by the linker. A local class's functions lie inside another's entry.
 */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the program's scopes */
static bool find_functions(Dwarf_Die *parent, Dwarf_Addr address, Dwarf_Die *found, uint32_t *count)
{
	Dwarf_Die child;

	for (int end = dwarf_child(parent, &child); !end; end = dwarf_siblingof(&child, &child)) {
		const bool holds = dwarf_haspc(&child, address) > 0;

		if (holds && is_function(dwarf_tag(&child)) && *count < INLINED_MAX)
			found[(*count)++] = child;
		if (((holds || !*count) && find_functions(&child, address, found, count)) || holds)
			return true;
	}
	return false;
}

static const char *text_of(Dwarf_Die *entry, unsigned name)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(entry, name, &attribute));
}

static Dwarf_Word number_of(Dwarf_Die *entry, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word number = 0;

	dwarf_formudata(dwarf_attr(entry, name, &attribute), &number);
	return number;
}

static bool is_mangled(const char *symbol)
{
	return symbol && strncmp(symbol, "_Z", 2) == 0;
}

/* A symbol may end in a version, or in the optimiser's name for a copy. */
static void name_function(struct frame *frame, const char *symbol)
{
	if (!symbol)
		return;
	char *plain = copy_of(symbol);

	plain[strcspn(plain, is_mangled(plain) ? "@." : "@")] = '\0';
	frame->symbol = plain;
	frame->function =
		(is_mangled(plain) ? __cxa_demangle(plain, NULL, NULL, NULL) : NULL) ?: plain;
}

static void name_source(struct frame *frame, Dwarf_Die *unit, const char *file, Dwarf_Word line)
{
	const char *directory = text_of(unit, DW_AT_comp_dir);

	if (!file || !line)
		return;
	frame->file = *file != '/' && directory && *directory == '/'
	                      ? formatted("%s/%s", directory, file)
	                      : file;
	frame->line = (uint32_t)line;
}

static void name_caller(struct frame *frame, Dwarf_Die *unit, Dwarf_Die *inlined)
{
	Dwarf_Files *sources;
	Dwarf_Die its_unit;

	if (dwarf_getsrcfiles(dwarf_diecu(inlined, &its_unit, NULL, NULL), &sources, NULL) == 0)
		name_source(frame, unit,
		            dwarf_filesrc(sources, number_of(inlined, DW_AT_call_file), NULL, NULL),
		            number_of(inlined, DW_AT_call_line));
}

static void look_up(const struct module_file *file, uint64_t address, bool with_lines,
                    struct place *place)
{
	Dwfl_Module *module = is_readable(file) ? file->module : NULL;
	Dwarf_Die unit, split, functions[INLINED_MAX];
	Dwarf_Addr bias = 0;
	GElf_Off offset;
	GElf_Sym entry = { 0 };
	const char *symbol =
		dwfl_module_addrinfo(module, address, &offset, &entry, NULL, NULL, NULL);
	Dwarf *dwarf = with_lines ? dwfl_module_getdwarf(module, &bias) : NULL;
	const bool has_unit = find_unit(dwarf, address - bias, &unit, &split);
	uint32_t count = 0;

	if (has_unit)
		find_functions(split.cu ? &split : &unit, address - bias, functions, &count);
	place->count = MAX(count, 1);
	place->frames = allocate(place->count, sizeof(*place->frames));
	for (uint32_t i = 0; i < place->count; i++) {
		struct frame *frame = &place->frames[i];
		Dwarf_Die *function = count ? &functions[count - 1 - i] : NULL;
		const bool by_symbol =
			i == place->count - 1 && entry.st_size && (!function || is_mangled(symbol));

		*frame = (struct frame){ .module = file->path, .address = address };
		name_function(frame, by_symbol ? symbol
		                               : text_of(function, DW_AT_linkage_name)
		                                         ?: text_of(function, DW_AT_name));
		if (i)
			name_caller(frame, &unit, function + 1);
	}
	Dwarf_Line *line = has_unit ? dwarf_getsrc_die(&unit, address - bias) : NULL;
	int number;

	if (dwarf_lineno(line, &number) == 0)
		name_source(place->frames, &unit, dwarf_linesrc(line, NULL, NULL),
		            (Dwarf_Word)number);
}

static int compare_places(const void *left, const void *right)
{
	const struct place *a = left, *b = right;

	return (a->key > b->key) - (a->key < b->key);
}

uint32_t symbols_look_up(struct module_file *file, uint64_t address, bool with_lines,
                         const struct frame **frames)
{
	const struct place wanted = { .key = 2 * address + with_lines };
	struct place *const *known = tfind(&wanted, &file->places, compare_places);
	struct place *place = known ? *known : allocate(1, sizeof(*place));

	if (!known) {
		*place = wanted;
		look_up(file, address, with_lines, place);
		allocated(tsearch(place, &file->places, compare_places));
	}
	*frames = place->frames;
	return place->count;
}
