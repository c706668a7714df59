#include "base/program.h"

#include "base/sys.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

enum {
	SCRIPT_DEPTH_MAX = 4, /* as in Linux */
	SHEBANG_SIZE = 256,
	SEGMENTS_MAX = 65536 / sizeof(Elf64_Phdr), /* Linux starts no program with more */
	/* These searches delay the program's start. */
	DYNAMIC_ENTRIES_MAX = 4096,
	SECTION_NAMES_MAX = 1024,
	SEARCHED_SIZE_MAX = 256 << 20,
};

struct image {
	int fd;
	Elf64_Ehdr header;
};

static bool is_executable(const char *path)
{
	struct stat status;

	return sys(newfstatat, AT_FDCWD, path, &status, 0) == 0 && S_ISREG(status.st_mode) &&
	       status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH);
}

bool program_find(const char *name, char path[PATH_MAX])
{
	if (strchr(name, '/'))
		return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && is_executable(path);
	for (const char *at = getenv("PATH") ?: "/bin:/usr/bin";; at++) {
		const int length = (int)strcspn(at, ":");

		if (snprintf(path, PATH_MAX, "%.*s%s%s", length, at, length ? "/" : "", name) <
		            PATH_MAX &&
		    is_executable(path))
			return true;
		at += length;
		if (!*at)
			return false;
	}
}

static bool may_gain_privilege(const char *path)
{
	struct statfs mount;

	return sys(prctl, PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1 &&
	       (sys(statfs, path, &mount) < 0 || !(mount.f_flags & ST_NOSUID));
}

const char *program_privilege(const char *path)
{
	const mode_t setgid = S_ISGID | S_IXGRP;
	const char *reason = NULL;
	struct stat status;

	if (sys(newfstatat, AT_FDCWD, path, &status, 0) < 0)
		return NULL;
	if (status.st_mode & S_ISUID && status.st_uid != getuid())
		reason = "is set-user-ID";
	else if ((status.st_mode & setgid) == setgid && status.st_gid != getgid())
		reason = "is set-group-ID";
	else if (getuid() != 0 && sys(getxattr, path, "security.capability", NULL, 0) > 0)
		reason = "has file capabilities";
	return reason && may_gain_privilege(path) ? reason : NULL;
}

static bool read_at(const struct image *image, uint64_t offset, void *bytes, size_t size)
{
	return sys(pread64, image->fd, bytes, size, offset) == (long)size;
}

/* The caller closes it, whatever the result. */
static bool open_image(const char *path, struct image *image)
{
	*image = (struct image){ .fd = sys_open(AT_FDCWD, path, O_RDONLY | O_NONBLOCK) };
	return read_at(image, 0, &image->header, sizeof(image->header)) &&
	       memcmp(image->header.e_ident, ELFMAG, SELFMAG) == 0;
}

/* With PT_LOAD, the segment that holds `address`. */
static bool find_segment(const struct image *image, uint32_t type, uint64_t address,
                         Elf64_Phdr *segment)
{
	for (size_t i = 0; i < MIN(image->header.e_phnum, SEGMENTS_MAX); i++) {
		if (!read_at(image, image->header.e_phoff + i * sizeof(*segment), segment,
		             sizeof(*segment)))
			break;
		if (segment->p_type == type &&
		    (type != PT_LOAD || address - segment->p_vaddr < segment->p_filesz))
			return true;
	}
	return false;
}

/* The entries of the dynamic segment that are still to be read. */
struct dynamic {
	uint64_t offset, left;
};

static struct dynamic find_dynamic(const struct image *image)
{
	Elf64_Phdr segment;

	if (!find_segment(image, PT_DYNAMIC, 0, &segment))
		return (struct dynamic){ 0 };
	return (struct dynamic){ segment.p_offset,
		                 MIN(segment.p_filesz / sizeof(Elf64_Dyn), DYNAMIC_ENTRIES_MAX) };
}

/* The value of the next entry with this tag. */
static bool next_dynamic(const struct image *image, struct dynamic *dynamic, int64_t tag,
                         uint64_t *value)
{
	Elf64_Dyn entry;

	while (dynamic->left && read_at(image, dynamic->offset, &entry, sizeof(entry)) &&
	       entry.d_tag != DT_NULL) {
		dynamic->offset += sizeof(entry);
		dynamic->left--;
		*value = entry.d_un.d_val;
		if (entry.d_tag == tag)
			return true;
	}
	return false;
}

static bool holds_text(const struct image *image, const char *text)
{
	const long size = sys(lseek, image->fd, 0, SEEK_END);
	void *bytes = size > 0 && size <= SEARCHED_SIZE_MAX
	                      ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, image->fd, 0)
	                      : MAP_FAILED;

	if (bytes == MAP_FAILED)
		return false;
	const bool found = memmem(bytes, (size_t)size, text, strlen(text));

	munmap(bytes, (size_t)size);
	return found;
}

/* Stripping leaves these sections. */
static bool has_go_section(const struct image *image)
{
	const Elf64_Ehdr *header = &image->header;
	char names[SECTION_NAMES_MAX];
	Elf64_Shdr table;

	if (!header->e_shoff ||
	    !read_at(image, header->e_shoff + header->e_shstrndx * sizeof(table), &table,
	             sizeof(table)))
		return false;
	const size_t size = MIN(table.sh_size, sizeof(names));

	return read_at(image, table.sh_offset, names, size) &&
	       (memmem(names, size, ".gopclntab", strlen(".gopclntab")) ||
	        memmem(names, size, ".go.buildinfo", strlen(".go.buildinfo")));
}

static bool names_musl(const struct image *image, const Elf64_Phdr *interpreter)
{
	char name[SHEBANG_SIZE] = "";

	return read_at(image, interpreter->p_offset, name,
	               MIN(interpreter->p_filesz, sizeof(name) - 1)) &&
	       strstr(name, "ld-musl");
}

/* Neither has an interpreter, and both load the preload for the program that they run. */
static bool is_loader(const struct image *image)
{
	enum {
		VALGRIND_ADDRESS = 0x58000000
	};
	struct dynamic dynamic = find_dynamic(image);
	Elf64_Phdr segment;
	uint64_t name;

	if (next_dynamic(image, &dynamic, DT_SONAME, &name))
		return holds_text(image, "GLIBC_");
	return find_segment(image, PT_LOAD, VALGRIND_ADDRESS, &segment) &&
	       holds_text(image, "VALGRIND_LAUNCHER");
}

static enum program_kind kind_of(const struct image *image)
{
	Elf64_Phdr interpreter;

	if (!find_segment(image, PT_INTERP, 0, &interpreter))
		return is_loader(image) ? PROGRAM_GLIBC : PROGRAM_STATIC;
	if (names_musl(image, &interpreter))
		return PROGRAM_MUSL;
	return has_go_section(image) ? PROGRAM_GO : PROGRAM_GLIBC;
}

static bool is_64_bit(const struct image *image)
{
	return image->header.e_ident[EI_CLASS] == ELFCLASS64;
}

static struct program examine_at(const char *path, unsigned depth)
{
	char line[SHEBANG_SIZE] = "", *rest;
	struct program program = { PROGRAM_GLIBC, NULL };
	struct image image;

	if (!open_image(path, &image))
		sys(pread64, image.fd, line, sizeof(line) - 1, 0);
	else if (is_64_bit(&image))
		program.kind = kind_of(&image);
	else
		program.obstacle = "is a 32-bit program";
	sys_close(image.fd);
	if (strncmp(line, "#!", 2) != 0)
		return (struct program){ program.kind,
			                 program.obstacle ?: program_privilege(path) };
	line[strcspn(line, "\n")] = '\0';
	const char *interpreter = strtok_r(line + 2, " \t", &rest);

	/* Linux runs nothing else, and merely opening a device may set it going. */
	if (interpreter && is_executable(interpreter) && depth < SCRIPT_DEPTH_MAX)
		program = examine_at(interpreter, depth + 1);
	if (program.obstacle)
		program.obstacle = "has an interpreter that takes no preload";
	return program;
}

struct program program_examine(const char *path)
{
	return examine_at(path, 0);
}

static bool is_rdma_library(const char *name)
{
	static const char *const stems[] = { "libibverbs.", "librdmacm.", "libibumad.", "libibmad.",
		                             "libfabric.",  "libuct.",    "libucp.",    "libmpi" };

	for (size_t i = 0; i < ARRAY_SIZE(stems); i++)
		if (strncmp(name, stems[i], strlen(stems[i])) == 0)
			return true;
	return false;
}

static bool needs_rdma_library(const struct image *image)
{
	struct dynamic entries = find_dynamic(image), needed = entries;
	uint64_t strings, at;
	Elf64_Phdr load;
	char name[16] = "";

	if (!next_dynamic(image, &entries, DT_STRTAB, &strings) ||
	    !find_segment(image, PT_LOAD, strings, &load))
		return false;
	while (next_dynamic(image, &needed, DT_NEEDED, &at))
		if (read_at(image, load.p_offset + strings - load.p_vaddr + at, name,
		            sizeof(name) - 1) &&
		    is_rdma_library(name))
			return true;
	return false;
}

static bool uses_rdma(const struct image *image)
{
	if (is_64_bit(image) && needs_rdma_library(image))
		return true;
	if (is_64_bit(image) && kind_of(image) == PROGRAM_GLIBC)
		return false;
	return holds_text(image, "/infiniband") || holds_text(image, "libibverbs.so");
}

bool program_uses_rdma(const char *path)
{
	struct image image;
	const bool uses = open_image(path, &image) && uses_rdma(&image);

	sys_close(image.fd);
	return uses;
}

size_t program_launch_size(char *const *words)
{
	size_t count = 0;

	while (words && words[count])
		count++;
	return (count + 4) * sizeof(*words);
}

char **program_launch_words(const char *path, char *const *words, char **room)
{
	char **next = room;

	*next++ = (char *)"softband";
	*next++ = (char *)"exec-filtered";
	*next++ = (char *)path;
	while (words && *words)
		*next++ = *words++;
	*next = NULL;
	return room;
}
