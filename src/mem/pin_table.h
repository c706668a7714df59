/* Where each region's pages are now. For the files of this directory only. */
#pragma once

#include "base/interval_tree.h"
#include "mem/page_file.h"
#include "mem/pin.h"
#include "mem/region.h"

enum {
	PROTECTION_UNKNOWN = UINT8_MAX
};

/* Pages of one region that lie together, and have fared alike. */
struct page_run {
	struct interval pages;   /* in one of the table's trees, unless they are lost */
	uintptr_t registered_at; /* the address that `pages.start` had then */
	struct pin *pin;
	struct list link;
	const char *cause; /* of their leaving that address */
	const struct call_stack *stack;
	uint64_t change; /* the serial of the latest to touch them */
	uint32_t asides; /* unless zero, the mapping is ours and ends with its last run */
	uint8_t protection;
	bool protected; /* against what the region needs; only then is `protection` known */
	bool changing;  /* the program's mremap or mprotect is under way */
	bool lost;      /* there was no room to keep them */
};

struct pin {
	struct region_record *region; /* NULL unless it is attached */
	struct list runs;             /* by `registered_at` */
	struct page_run *last_used;
	uint64_t indirect_since; /* by the table's serial */
	bool reported;
};

struct pin_table {
	_Atomic pthread_t holder;  /* of the lock */
	struct interval_tree tree; /* of runs; regions that share a page have one each */
	/* Runs that are changing: another mapping may already have their old addresses. */
	struct interval_tree changing;
	struct pin_watcher *watcher;
	uint64_t serial;
	uint64_t aside_used;
	uint32_t changes_under_way;
	int on_demand_regions;
	struct page_file file;
	_Atomic bool left_pages_in_file; /* a region has, since the last try to give them back */
	struct list spare_runs;
	struct run_slab *slabs;
};

/* pin_table.c */
struct pin_table *pin_table_open(void);
void pin_table_close(struct pin_table *table);
/* False in a signal handler that has interrupted the holder. */
bool pin_table_lock(struct pin_table *table);
void pin_table_unlock(struct pin_table *table);

/* NULL if memory is short. With it, attaching cannot fail. */
struct page_run *pin_reserve(struct memory *memory);
void pin_attach(struct memory *memory, struct pin *pin, struct region_record *region,
                struct page_run *reserved);
/* Once no access can reach the region. Pages that only it was keeping are unmapped. */
void pin_detach(struct memory *memory, struct pin *pin);

/* The functions on runs need the table's lock. */
static inline struct page_run *run_of(struct interval *pages)
{
	return container_of(pages, struct page_run, pages);
}

/* Declares `run`, and visits a chain from interval_collect. */
#define runs_for_each(run, chain)                                                                  \
	for (struct page_run *run = (chain) ? run_of(chain) : NULL; run;                           \
	     run = run->pages.next ? run_of(run->pages.next) : NULL)

/* Splits off what lies outside the range. If memory is short, the whole run is lost. */
void run_confine(struct pin_table *table, struct page_run *run, uintptr_t start, uintptr_t end);
void run_relocate(struct pin_table *table, struct page_run *run, uintptr_t by);
void run_set_changing(struct pin_table *table, struct page_run *run, bool changing);
void run_lose(struct pin_table *table, struct page_run *run);
/*
 * Joins it to like neighbours, but for a later one that starts below `end`. A region that is whole
 * again becomes direct.
 */
void run_merge(struct pin_table *table, struct page_run *run, uintptr_t end);
/* Unmaps those pages of the range that no run has. */
void pin_table_unmap_unused(const struct pin_table *table, uintptr_t start, uintptr_t end);

/* Whether the region's pages are where they were registered, and as they were. */
bool pins_are_in_place(const struct pin *pin);

/* pin.c */
/*
 * The runs in the range, cut to it, once nobody is reaching them by address. Call it under the
 * lock, which it lets go of to wait, since an access to an indirect region needs that too.
 */
struct interval *pins_isolate(struct memory *memory, uintptr_t start, uintptr_t end);
/* Undoes that, for runs that are otherwise as before. */
void pins_rejoin(struct pin_table *table, uintptr_t start, uintptr_t end);
/* Room far from the program's mappings. Returns as sys does. */
long pins_reserve_aside(struct memory *memory, uintptr_t size);

/* pin_access.c */
/* Copies from or to our own memory, whatever its protection, if the kernel lets us. */
bool memory_force(uintptr_t address, void *bytes, size_t length, bool writing);
