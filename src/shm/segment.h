/*
 * The shared file that plays the kernel's part. Every process maps it at an address of its own, so
 * it holds offsets, never pointers. Space is reserved for good, and given memory before its first
 * use, so that a full file system is an error and not SIGBUS.
 */
#pragma once

#include "report/journal.h"

#include <stdatomic.h>

typedef uint64_t offset_t; /* zero is none */

/* Opens every segment, in every version. */
struct segment_header {
	char magic[8];
	char build[48];
	_Atomic offset_t top;
};

struct segment {
	uint8_t *base;
	int fd;
	struct journal *journal; /* told when memory runs out, unless NULL */
};

/* The segment takes over `fd`. `root_size` is that of the structure that starts with the header. */
int segment_create(struct segment *segment, int fd, size_t root_size, struct error *err);
int segment_open(struct segment *segment, int fd, struct error *err);
void segment_close(struct segment *segment);

/* Pages of address space alone. Zero if none is left. */
offset_t segment_reserve(const struct segment *segment, uint64_t size);
/* As segment_reserve, but the first caller leaves them in `*slot` for the others. */
offset_t segment_reserve_once(const struct segment *segment, _Atomic offset_t *slot, uint64_t size);
int segment_commit(const struct segment *segment, offset_t at, uint64_t size);
/* Gives the memory back if the file system can, and otherwise leaves it as it is. */
int segment_punch(const struct segment *segment, offset_t at, uint64_t size);
/* Gives the memory back; it reads as zeros after the next commit. */
void segment_decommit(const struct segment *segment, offset_t at, uint64_t size);
/* Reserves and commits zeroed bytes. Zero on failure. */
offset_t segment_allocate(const struct segment *segment, uint64_t size);
uint64_t segment_bytes_used(const struct segment *segment);
bool segment_contains(const struct segment *segment, const void *address, size_t size);

static inline void *segment_at(const struct segment *segment, offset_t at)
{
	return segment->base + at;
}

static inline offset_t segment_offset(const struct segment *segment, const void *address)
{
	return (offset_t)((const uint8_t *)address - segment->base);
}
