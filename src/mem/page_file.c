#include "mem/page_file.h"

#include "base/sys.h"

#include <string.h>
#include <sys/resource.h>

#define FILE_SIZE (UINT64_C(1) << 47)

enum {
	SPANS_MAX = 128,
	READ_WRITE = PROT_READ | PROT_WRITE,
	IN_FILE = 0x80,
};

/* Pages that were taken together. */
struct span {
	struct list link;
	struct page_range range;
	uintptr_t aside_by;
	size_t pages_left;
	uint8_t pages[]; /* IN_FILE and the protection, or zero once it has left */
};

/* Neighbouring pages of a span that are in the file, with one protection. */
struct piece {
	struct span *span;
	uintptr_t start, end;
	int protection;
};

static uintptr_t page_size(void)
{
	return (uintptr_t)getpagesize();
}

static uint8_t *state_of(struct span *span, uintptr_t address)
{
	return &span->pages[(address - span->range.start) / page_size()];
}

static size_t size_of_span(struct page_range range)
{
	return sizeof(struct span) + (range.end - range.start) / page_size();
}

/* Finds the lowest piece in the range. */
static bool find_piece(const struct page_file *file, struct page_range range, struct piece *piece)
{
	*piece = (struct piece){ .start = range.end, .end = range.end };
	list_for_each(struct span, span, &file->spans, link) {
		const uintptr_t limit = MIN(range.end, span->range.end);
		uintptr_t start = MAX(range.start, span->range.start), end;

		while (start < limit && !*state_of(span, start))
			start += page_size();
		if (start >= MIN(limit, piece->start))
			continue;
		const uint8_t state = *state_of(span, start);

		for (end = start; end < limit && *state_of(span, end) == state;)
			end += page_size();
		*piece = (struct piece){ span, start, end, state & ~IN_FILE };
	}
	return piece->span;
}

#define pieces_for_each(piece, file, range)                                                        \
	for (struct piece piece = { .end = (range).start };                                        \
	     find_piece(file, (struct page_range){ (piece).end, (range).end }, &(piece));)

struct page_range page_file_first_inside(const struct page_file *file, struct page_range range)
{
	struct piece piece;

	find_piece(file, range, &piece);
	return (struct page_range){ piece.start, piece.end };
}

struct page_range page_file_first_outside(const struct page_file *file, struct page_range range)
{
	pieces_for_each(piece, file, range) {
		if (piece.start > range.start)
			return (struct page_range){ range.start, piece.start };
		range.start = piece.end;
	}
	return range;
}

struct page_range page_file_extent(const struct page_file *file)
{
	struct page_range extent = { UINTPTR_MAX, 0 };

	list_for_each(struct span, span, &file->spans, link)
		extent = (struct page_range){ MIN(extent.start, span->range.start),
			                      MAX(extent.end, span->range.end) };
	return extent;
}

void page_file_init(struct page_file *file)
{
	*file = (struct page_file){ .fd = -1 };
	list_init(&file->spans);
}

/* Going past the limit would bring SIGXFSZ. */
static bool files_may_be_large(void)
{
	struct rlimit limit = { 0 };

	return !sys(prlimit64, 0L, RLIMIT_FSIZE, NULL, &limit) && limit.rlim_cur >= FILE_SIZE;
}

bool page_file_open(struct page_file *file)
{
	struct stat status = { 0 };

	if (!files_may_be_large() || file->fd >= 0)
		return files_may_be_large();
	const int fd = (int)sys(memfd_create, PAGE_FILE_NAME, MFD_CLOEXEC);

	file->fd =
		fd_keep(fd_or_error(fd, sys(ftruncate, fd, FILE_SIZE) ?: sys(fstat, fd, &status)));
	file->inode = status.st_ino;
	file->device = status.st_dev;
	return file->fd >= 0;
}

void page_file_close(struct page_file *file)
{
	fd_release(file->fd);
	file->fd = -1;
}

static void free_bytes(const struct page_file *file, uintptr_t start, uintptr_t end)
{
	sys(fallocate, file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, end - start);
}

static long move(uintptr_t from, uintptr_t size, uintptr_t to, long flags)
{
	return sys(mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to);
}

/* Nothing between the two steps may touch the range, which may hold our own data. */
static bool replace(int fd, uintptr_t start, uintptr_t size, uintptr_t aside)
{
	if (move(start, size, aside, MREMAP_DONTUNMAP) < 0)
		return false;
	if (sys(mmap, start, size, READ_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, start) <
	    0) {
		move(aside, size, start, 0);
		return false;
	}
	/* A child that we do not hear of had better fault than write to its parent. */
	sys(madvise, start, size, MADV_DONTFORK);
	sys(madvise, aside, size, MADV_DONTNEED);
	return true;
}

bool page_file_take(struct page_file *file, struct page_range range, uintptr_t aside)
{
	const uintptr_t size = range.end - range.start;
	struct span *span =
		file->span_count < SPANS_MAX ? sys_map_pages(0, size_of_span(range)) : NULL;

	if (!span || sys(pwrite64, file->fd, range.start, size, range.start) != (long)size ||
	    !replace(file->fd, range.start, size, aside)) {
		free_bytes(file, range.start, range.end);
		sys(munmap, aside, size);
		if (span)
			sys(munmap, span, size_of_span(range));
		return false;
	}
	span->range = range;
	span->aside_by = aside - range.start;
	span->pages_left = size / page_size();
	memset(span->pages, IN_FILE | READ_WRITE, span->pages_left);
	list_append(&file->spans, &span->link);
	file->span_count++;
	return true;
}

static uintptr_t aside_of(const struct piece *piece)
{
	return piece->start + piece->span->aside_by;
}

static uintptr_t size_of(const struct piece *piece)
{
	return piece->end - piece->start;
}

static void remove_piece(struct page_file *file, const struct piece *piece)
{
	struct span *span = piece->span;
	const size_t count = size_of(piece) / page_size();

	memset(state_of(span, piece->start), 0, count);
	if (span->pages_left -= count)
		return;
	list_remove(&span->link);
	sys(munmap, span, size_of_span(span->range));
	file->span_count--;
}

static bool copy_aside(const struct page_file *file, const struct piece *piece)
{
	return sys(pread64, file->fd, aside_of(piece), size_of(piece), piece->start) ==
	       (long)size_of(piece);
}

/* Moves back as much as lies in one mapping, which advice may have split, and cuts it to that. */
static bool move_back(struct piece *piece)
{
	long result;

	while ((result = move(aside_of(piece), size_of(piece), piece->start, 0)) == -EFAULT &&
	       size_of(piece) > page_size())
		piece->end = piece->start + align_up(size_of(piece) / 2, page_size());
	if (result >= 0 && piece->protection != READ_WRITE)
		sys(mprotect, piece->start, size_of(piece), piece->protection);
	return result >= 0;
}

bool page_file_give_back(struct page_file *file, struct page_range range)
{
	pieces_for_each(piece, file, range) {
		if (!copy_aside(file, &piece) || !move_back(&piece))
			return false;
		free_bytes(file, piece.start, piece.end);
		remove_piece(file, &piece);
	}
	return true;
}

void page_file_forget(struct page_file *file, struct page_range range)
{
	pieces_for_each(piece, file, range) {
		sys(munmap, aside_of(&piece), size_of(&piece));
		remove_piece(file, &piece);
	}
}

void page_file_note_protection(struct page_file *file, struct page_range range, int protection)
{
	pieces_for_each(piece, file, range)
		memset(state_of(piece.span, piece.start),
		       IN_FILE | (protection & (READ_WRITE | PROT_EXEC)),
		       size_of(&piece) / page_size());
}

void page_file_note_advice(struct page_file *file, struct page_range range, int advice)
{
	pieces_for_each(piece, file, range)
		sys(madvise, aside_of(&piece), size_of(&piece), advice);
}

bool page_file_before_fork(struct page_file *file)
{
	pieces_for_each(piece, file, ALL_PAGES)
		if (!copy_aside(file, &piece))
			return false;
	return true;
}

void page_file_after_fork(struct page_file *file, bool in_child)
{
	if (!in_child) {
		page_file_note_advice(file, ALL_PAGES, MADV_DONTNEED);
		return;
	}
	pieces_for_each(piece, file, ALL_PAGES) {
		/* The program's own MADV_DONTFORK has kept it from the child. */
		if (!move_back(&piece))
			sys(munmap, piece.start, size_of(&piece));
		remove_piece(file, &piece);
	}
}
