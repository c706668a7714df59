/*
 * A region keeps the pages that it was registered with. We reach memory by address, so whoever is
 * about to unmap, move or protect a range says so here. Registered pages in it are then set aside
 * or followed, and their regions become indirect: only their owner can reach them (pin_table.h).
 *
 * An allocator may call these with its locks held, so they use no malloc and no lock of the
 * adapter's.
 */
#pragma once

#include "base/call_stack.h"
#include "mem/memory.h"

enum page_fate {
	PAGES_UNMAPPED,
	PAGES_DESTROYED, /* in every mapping of them, so only a copy can be kept */
	PAGES_MOVED,
	PAGES_PROTECTED,
	PAGES_ADVISED, /* their mapping gets a flag */
};

struct page_change {
	enum page_fate fate;
	uintptr_t start, end; /* whole pages */
	int protection;       /* for PAGES_PROTECTED */
	bool keyed;           /* likewise: they get a protection key */
	int advice;           /* for PAGES_ADVISED */
	uintptr_t target;     /* for PAGES_MOVED: where `start` went, by the time of the end */
	const char *cause;    /* for the journal; a constant */
	const struct call_stack *stack; /* for a watcher; may be NULL */

	/* Zero to begin with. */
	bool begun;
	uint64_t serial;
	uintptr_t aside_by;     /* what is added to an address to find its page set aside */
	uintptr_t remapped_end; /* pages from here on were copied, and are still in place */
};

/* The first access to a region's pages that are no longer where they were registered. */
struct stale_use {
	const struct region_record *region;
	uintptr_t address;
	uintptr_t page, kept_at; /* where those pages began, and begin now; zero if they are lost */
	const char *cause;
	const struct call_stack *stack;
};

struct pin_watcher {
	/* False to be told of the region's next such access too. */
	bool (*stale)(struct pin_watcher *watcher, const struct stale_use *use);
};

/* It is told in place of the journal, within a critical section. */
void pins_watch(struct memory *memory, struct pin_watcher *watcher);

bool pins_overlap(struct memory *memory, uintptr_t start, uintptr_t end);
/* Call these round the change. If it did not happen, the second puts the pages back. */
void pins_begin_change(struct memory *memory, struct page_change *change);
void pins_end_change(struct memory *memory, const struct page_change *change, bool happened);
