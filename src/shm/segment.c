#include "shm/segment.h"

#include "base/memcheck.h"
#include "base/sys.h"
#include "build_id.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

FAILURE(SHARED_MEMORY_FULL, "shared_memory_full",
        "The fabric could not get more shared memory ({error:errno}). End some of its "
        "programs, " NO_MEMORY_CURE ".");

/* Address space only. The file is as long as what has been committed. */
/* Smaller for tests under qemu-user, which keeps a record of each page that is mapped. */
#ifndef SEGMENT_MIB
#define SEGMENT_MIB 16384
#endif
#define SEGMENT_SPAN ((uint64_t)SEGMENT_MIB << 20)

static const char MAGIC[8] = { 's', 'o', 'f', 't', 'b', 'a', 'n', 'd' };

static struct segment_header *header_of(const struct segment *segment)
{
	return segment_at(segment, 0);
}

static int map(struct segment *segment, int fd, struct error *err)
{
	*segment = (struct segment){ .fd = fd };
	segment->base = memcheck_map_unsearched(fd, SEGMENT_SPAN);
	if (segment->base == MAP_FAILED) {
		const int code = errno;

		fd_release(fd);
		return fail(err, code,
		            "cannot map the fabric's %d GiB of address space: %s; raise ulimit -v",
		            SEGMENT_MIB >> 10, strerror(code));
	}
	madvise(segment->base, SEGMENT_SPAN, MADV_DONTDUMP);
	return 0;
}

int segment_create(struct segment *segment, int fd, size_t root_size, struct error *err)
{
	int result = map(segment, fd, err);

	if (result)
		return result;
	result = segment_commit(segment, 0, root_size);
	if (result) {
		segment_close(segment);
		return fail(err, -result,
		            "cannot make the fabric's shared segment: %s; " NO_MEMORY_CURE,
		            strerror(-result));
	}
	struct segment_header *header = header_of(segment);

	header->top = align_up(root_size, (uint64_t)getpagesize());
	snprintf(header->build, sizeof(header->build), "%s %.16s", SOFTBAND_VERSION,
	         SOFTBAND_BUILD_ID);
	memcpy(header->magic, MAGIC, sizeof(MAGIC));
	return 0;
}

int segment_open(struct segment *segment, int fd, struct error *err)
{
	struct segment_header theirs = { 0 };
	char ours[sizeof(theirs.build)];

	snprintf(ours, sizeof(ours), "%s %.16s", SOFTBAND_VERSION, SOFTBAND_BUILD_ID);
	sys(pread64, fd, &theirs, sizeof(theirs), 0L);
	if (memcmp(theirs.magic, MAGIC, sizeof(MAGIC)) != 0) {
		fd_release(fd);
		return fail(err, EPROTO, "the fabric's segment is damaged; run 'softband down'");
	}
	if (strncmp(theirs.build, ours, sizeof(ours)) != 0) {
		fd_release(fd);
		return fail(err, EPROTO,
		            "the fabric was started by another build of softband (%.47s; this is "
		            "%s); run 'softband down' and start it again",
		            theirs.build, ours);
	}
	return map(segment, fd, err);
}

void segment_close(struct segment *segment)
{
	munmap(segment->base, SEGMENT_SPAN);
	fd_release(segment->fd);
}

offset_t segment_reserve(const struct segment *segment, uint64_t size)
{
	_Atomic offset_t *top = &header_of(segment)->top;
	offset_t at = *top;

	size = align_up(size ?: 1, (uint64_t)getpagesize());
	do {
		if (size > SEGMENT_SPAN - at)
			return 0;
	} while (!atomic_compare_exchange_weak(top, &at, at + size));
	return at;
}

offset_t segment_reserve_once(const struct segment *segment, _Atomic offset_t *slot, uint64_t size)
{
	offset_t none = 0;

	if (!*slot)
		atomic_compare_exchange_strong(slot, &none, segment_reserve(segment, size));
	return *slot;
}

int segment_commit(const struct segment *segment, offset_t at, uint64_t size)
{
	const long result = sys_retry(fallocate, segment->fd, 0, at, size ?: 1);
	/* The program sees only ENOMEM or ENOBUFS, from some call far above. */
	if (result && segment->journal)
		journal_write(segment->journal, "", failure(SHARED_MEMORY_FULL, (int)-result));
	return (int)result;
}

int segment_punch(const struct segment *segment, offset_t at, uint64_t size)
{
	return (int)sys(fallocate, segment->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at,
	                size);
}

void segment_decommit(const struct segment *segment, offset_t at, uint64_t size)
{
	if (segment_punch(segment, at, size))
		memset(segment_at(segment, at), 0, size);
}

offset_t segment_allocate(const struct segment *segment, uint64_t size)
{
	const offset_t at = segment_reserve(segment, size);

	return at && !segment_commit(segment, at, size) ? at : 0;
}

uint64_t segment_bytes_used(const struct segment *segment)
{
	struct stat status = { 0 };

	sys(fstat, segment->fd, &status);
	return (uint64_t)status.st_blocks * 512;
}

bool segment_contains(const struct segment *segment, const void *address, size_t size)
{
	const uintptr_t at = (uintptr_t)address - (uintptr_t)segment->base;
	const offset_t top = header_of(segment)->top;

	return at < top && size <= top - at;
}
