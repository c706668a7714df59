/*
 * The program's private pages that we have moved into a file, so that peers can map them. A page's
 * offset there is its address. The mapping that it came from is kept aside, empty, and is moved
 * back with the page's bytes, so the kernel again has just what the program made.
 *
 * For the files of this directory only. All of it needs the pin table's lock and blocked signals,
 * and takes ranges of whole pages.
 */
#pragma once

#include "base/list.h"
#include "base/maps.h"

#define PAGE_FILE_NAME "softband-regions"
#define PAGE_FILE_PATH "/memfd:" PAGE_FILE_NAME " (deleted)" /* in /proc/PID/maps */

struct page_file {
	int fd; /* -1 until it is needed */
	uint64_t inode;
	dev_t device;
	struct list spans;
	_Atomic uint32_t span_count;
};

void page_file_init(struct page_file *file);
/* False if this process can have none. */
bool page_file_open(struct page_file *file);
void page_file_close(struct page_file *file);

static inline bool page_file_backs(const struct page_file *file, const struct mapping *mapping)
{
	return file->fd >= 0 && mapping->inode == file->inode && mapping->device == file->device;
}

struct page_range {
	uintptr_t start, end;
};

#define ALL_PAGES ((struct page_range){ 0, UINTPTR_MAX })

/* The first part of the range that is in the file, or that is not. Empty if there is none. */
struct page_range page_file_first_inside(const struct page_file *file, struct page_range range);
struct page_range page_file_first_outside(const struct page_file *file, struct page_range range);

static inline bool page_file_overlaps(const struct page_file *file, struct page_range range)
{
	return file->span_count && page_file_first_inside(file, range).start < range.end;
}

static inline bool page_file_covers(const struct page_file *file, struct page_range range)
{
	return page_file_first_outside(file, range).start == range.end;
}

/* From its lowest page to its highest. */
struct page_range page_file_extent(const struct page_file *file);

/*
 * A store to the range while one of these two runs may be lost. The first takes one anonymous
 * mapping, or a part of one, and `aside` is as much reserved room, which it then owns.
 */
bool page_file_take(struct page_file *file, struct page_range range, uintptr_t aside);
bool page_file_give_back(struct page_file *file, struct page_range range);
/* For pages that the program has unmapped. */
void page_file_forget(struct page_file *file, struct page_range range);

/* What the program does to its mapping must still hold when that is moved back. */
void page_file_note_protection(struct page_file *file, struct page_range range, int protection);
void page_file_note_advice(struct page_file *file, struct page_range range, int advice);

/* Round a fork: the child gets a copy of each page, as Linux gives it of a pinned one. */
bool page_file_before_fork(struct page_file *file);
void page_file_after_fork(struct page_file *file, bool in_child);
