#include "mem/peer_mapping.h"

#include "base/directory_walk.h"
#include "base/sys.h"
#include "mem/page_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static bool backs(const struct stat *file, const struct mapping *area)
{
	return S_ISREG(file->st_mode) && file->st_ino == area->inode &&
	       file->st_dev == area->device;
}

static int open_if_backing(int directory, const char *name, const struct mapping *area, int flags)
{
	struct stat file = { 0 };

	/* Look first: opening a device or a FIFO has effects. */
	if (sys(newfstatat, directory, name, &file, 0) || !backs(&file, area))
		return -1;
	const int fd = sys_open(directory, name, flags | O_NONBLOCK | O_NOCTTY);

	if (!sys(fstat, fd, &file) && backs(&file, area))
		return fd;
	sys_close(fd);
	return -1;
}

struct search {
	int directory, flags, fd;
	const struct mapping *area;
};

static bool is_other_file(const char *name, void *argument)
{
	struct search *search = argument;

	search->fd = open_if_backing(search->directory, name, search->area, search->flags);
	return search->fd < 0;
}

/* A memfd or an unlinked file has no name, but its owner may have kept it open. */
static int open_among_descriptors(int proc_dir, const struct mapping *area, int flags)
{
	struct search search = { sys_open(proc_dir, "fd", O_RDONLY | O_DIRECTORY), flags, -1,
		                 area };

	directory_walk(search.directory, is_other_file, &search);
	sys_close(search.directory);
	return search.fd;
}

static int open_backing(int proc_dir, const struct mapping *area, int flags)
{
	char name[64];

	snprintf(name, sizeof(name), "map_files/%" PRIxPTR "-%" PRIxPTR, area->start, area->end);
	int fd = open_if_backing(proc_dir, name, area, flags); /* only the privileged may */

	if (fd < 0)
		fd = open_if_backing(AT_FDCWD, area->path, area, flags);
	return fd < 0 ? open_among_descriptors(proc_dir, area, flags) : fd;
}

/* Returns our address for the area's start. */
static uint8_t *map(int fd, const struct mapping *area, int protection, int flags,
                    struct iovec *mapping)
{
	const long start = sys(mmap, 0L, area->end - area->start, protection, MAP_SHARED | flags,
	                       fd, area->offset);

	if (start < 0)
		return NULL;
	*mapping = (struct iovec){ (void *)start, area->end - area->start };
	sys(madvise, start, mapping->iov_len, MADV_DONTFORK);
	return mapping->iov_base;
}

static uint8_t *share(int proc_dir, const struct iovec *range, bool writable, struct iovec *mapping)
{
	const uintptr_t address = (uintptr_t)range->iov_base;
	struct mapping area;

	/* The page file may be used only while the owner says so. */
	if (!mapping_find(proc_dir, "maps", address, &area) || address < area.start ||
	    !area.shared || range->iov_len > area.end - address ||
	    strcmp(area.path, PAGE_FILE_PATH) == 0)
		return NULL;
	const int fd = open_backing(proc_dir, &area, writable ? O_RDWR : O_RDONLY);
	/* The whole area, whose start suits the file's page size. */
	uint8_t *start = map(fd, &area, PROT_READ | (writable ? PROT_WRITE : 0), 0, mapping);

	sys_close(fd);
	return start ? start + (address - area.start) : NULL;
}

uint8_t *peer_mapping_share(int32_t pid, const struct iovec *range, bool writable,
                            struct iovec *mapping)
{
	const int saved_errno = errno;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d", pid);
	const int proc_dir = sys_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
	uint8_t *start = share(proc_dir, range, writable, mapping);

	sys_close(proc_dir);
	errno = saved_errno;
	return start;
}

uint8_t *peer_mapping_share_pages(int file, const struct iovec *range, struct iovec *mapping)
{
	const uintptr_t page = (uintptr_t)getpagesize(), address = (uintptr_t)range->iov_base;
	const struct mapping area = { .start = address & -page,
		                      .end = align_up(address + range->iov_len, page),
		                      .offset = address & -page };
	uint8_t *start = map(file, &area, PROT_READ | PROT_WRITE, MAP_POPULATE, mapping);

	return start ? start + address % page : NULL;
}

int peer_mapping_open_page_file(int32_t pid, int fd, uint64_t inode)
{
	struct stat file = { 0 };
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, fd);
	sys(newfstatat, AT_FDCWD, path, &file, 0);
	return open_if_backing(AT_FDCWD, path,
	                       &(struct mapping){ .inode = inode, .device = file.st_dev }, O_RDWR);
}
