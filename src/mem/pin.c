#include "mem/pin.h"

#include "base/maps.h"
#include "base/sys.h"
#include "mem/access.h"
#include "mem/grace.h"
#include "mem/page_switch.h"

#include <string.h>
#include <sys/mman.h>

/*
 * Pages are set aside this far below the segment, where the kernel would not yet put a mapping, so
 * that the program's next ones get the addresses that they would get on hardware.
 */
#define ASIDE_DISTANCE (UINT64_C(64) << 30)

void pins_watch(struct memory *memory, struct pin_watcher *watcher)
{
	memory->pins->watcher = watcher;
}

bool pins_overlap(struct memory *memory, uintptr_t start, uintptr_t end)
{
	if (memory->process->inherited || start >= end || !pin_table_lock(memory->pins))
		return false;
	const bool overlaps =
		interval_first(&memory->pins->tree, start, end) ||
		page_file_overlaps(&memory->pins->file, (struct page_range){ start, end });

	pin_table_unlock(memory->pins);
	return overlaps;
}

/* Makes the regions indirect, and tells when the last of them became so. */
static uint64_t make_indirect(struct pin_table *table, struct interval *chain)
{
	uint64_t latest = 0;

	runs_for_each(run, chain) {
		struct pin *pin = run->pin;

		if (!(atomic_fetch_or(&pin->region->access, REGION_INDIRECT) & REGION_INDIRECT))
			pin->indirect_since = ++table->serial;
		pin->region->access &= ~(uint32_t)REGION_MAPPABLE;
		latest = MAX(latest, pin->indirect_since);
	}
	return latest;
}

struct interval *pins_isolate(struct memory *memory, uintptr_t start, uintptr_t end)
{
	struct pin_table *table = memory->pins;
	struct interval *chain;

	for (uint64_t awaited = 0;;) {
		chain = interval_collect(&table->tree, start, end);
		if (make_indirect(table, chain) <= awaited)
			break;
		awaited = table->serial;
		pin_table_unlock(table);
		grace_period_wait_own(memory);
		pin_table_lock(table);
	}
	runs_for_each(run, chain)
		run_confine(table, run, start, end);
	return interval_collect(&table->tree, start, end);
}

void pins_rejoin(struct pin_table *table, uintptr_t start, uintptr_t end)
{
	struct interval *chain = interval_collect(&table->tree, start, end);

	runs_for_each(run, chain)
		run_merge(table, run, end);
}

static void note_cause(struct page_run *run, const struct page_change *change)
{
	if (run->pages.start != run->registered_at)
		return;
	run->cause = change->cause;
	run->stack = change->stack;
}

/*
 * Moves pages without a copy, and leaves their old mapping in place but empty, so that no other
 * thread is given its addresses. Returns the end of those that it has moved.
 */
static uintptr_t remap(uintptr_t start, uintptr_t end, uintptr_t by)
{
	const uintptr_t page = (uintptr_t)getpagesize();

	for (uintptr_t size = end - start; start < end;) {
		const long result =
			sys(mremap, start, size, size,
		            MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, start + by);

		if (result >= 0) {
			start += size;
			size = end - start;
		} else if (result == -EFAULT && size > page) { /* it spans two mappings */
			size = align_up(size / 2, page);
		} else {
			break;
		}
	}
	return start;
}

/* For what the kernel will not move, such as huge pages. */
static bool copy(uintptr_t start, uintptr_t end, uintptr_t by)
{
	void *to = sys_map_pages(start + by, end - start);

	if (!to)
		return false;
	if (pages_populate(start, end - start, false))
		return memory_force(start, to, end - start, false);
	memcpy(to, (const void *)start, end - start);
	return true;
}

/*
 * A copy of a shared mapping would be cut off from the others, so it is mapped a second time. Linux
 * moves one only from 5.13, and private pages from 5.7.
 */
static bool alias_or_copy(uintptr_t start, uintptr_t end, uintptr_t by)
{
	for (struct mapping mapping;
	     start < end && mapping_find(AT_FDCWD, "/proc/thread-self/maps", start, &mapping) &&
	     mapping.start <= start;
	     start = mapping.end) {
		const uintptr_t size = MIN(mapping.end, end) - start;
		const bool aliased =
			mapping.shared && sys(mremap, start, 0L, size,
		                              MREMAP_MAYMOVE | MREMAP_FIXED, start + by) >= 0;

		if (!aliased && !copy(start, start + size, by))
			return false;
	}
	return start >= end || copy(start, end, by);
}

/* Takes up where the pages before `start` were left: once one is copied, the rest are. */
static bool keep(struct page_change *change, uintptr_t start, uintptr_t end)
{
	if (change->remapped_end >= end) {
		start = change->fate == PAGES_DESTROYED ? start
		                                        : remap(start, end, change->aside_by);
		if (start == end)
			return true;
		change->remapped_end = start;
	}
	return (change->fate == PAGES_DESTROYED ? copy : alias_or_copy)(start, end,
	                                                                change->aside_by);
}

long pins_reserve_aside(struct memory *memory, uintptr_t size)
{
	struct pin_table *table = memory->pins;

	table->aside_used = table->aside_used % ASIDE_DISTANCE + size;
	return sys(mmap,
	           (uintptr_t)memory->fabric->segment.base - ASIDE_DISTANCE - table->aside_used,
	           size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static void set_aside(struct memory *memory, struct page_change *change, struct interval *chain)
{
	struct pin_table *table = memory->pins;
	uintptr_t done = change->start = change->end = chain->start;

	runs_for_each(run, chain)
		change->end = MAX(change->end, run->pages.end);
	const long room = pins_reserve_aside(memory, change->end - change->start);
	bool kept = room >= 0;

	change->aside_by = (uintptr_t)room - change->start;
	change->remapped_end = change->end;
	runs_for_each(run, chain) {
		if (kept && run->pages.end > done)
			kept = keep(change, MAX(run->pages.start, done), run->pages.end);
		done = MAX(done, run->pages.end);
		note_cause(run, change);
		if (!kept) {
			run_lose(table, run);
			continue;
		}
		run_relocate(table, run, change->aside_by);
		run->asides++;
		run->change = change->serial;
	}
	if (room >= 0)
		pin_table_unmap_unused(table, (uintptr_t)room, change->end + change->aside_by);
}

static void put_back(struct pin_table *table, const struct page_change *change)
{
	const uintptr_t by = change->aside_by;
	struct interval *chain =
		interval_collect(&table->tree, change->start + by, change->end + by);
	uintptr_t done = 0;

	runs_for_each(run, chain) {
		const struct interval aside = run->pages;

		if (!run->asides || run->change != change->serial)
			continue;
		remap(MAX(aside.start, done), MIN(aside.end, change->remapped_end + by), -by);
		done = MAX(done, aside.end);
		run_relocate(table, run, -by);
		run->asides--;
		pin_table_unmap_unused(table, aside.start, aside.end);
	}
}

static bool denies(int protection, const struct pin *pin)
{
	return !(protection & PROT_READ) ||
	       (!(protection & PROT_WRITE) && pin->region->access & REGION_WRITABLE);
}

static bool sets_aside(const struct page_change *change)
{
	return change->fate == PAGES_UNMAPPED || change->fate == PAGES_DESTROYED;
}

void pins_begin_change(struct memory *memory, struct page_change *change)
{
	if (!pin_table_lock(memory->pins))
		return;
	const bool is_harmless =
		change->fate == PAGES_ADVISED &&
		!page_file_overlaps(&memory->pins->file,
	                            (struct page_range){ change->start, change->end });
	struct interval *chain =
		is_harmless ? NULL : pins_isolate(memory, change->start, change->end);

	pages_before_change(memory, change);
	change->begun = true;
	memory->pins->changes_under_way++;
	change->serial = chain ? ++memory->pins->serial : 0;
	if (!sets_aside(change)) {
		runs_for_each(run, chain) {
			run->change = change->serial;
			run_set_changing(memory->pins, run, true);
		}
	} else if (chain) {
		set_aside(memory, change, chain);
	}
	pin_table_unlock(memory->pins);
}

/* Returns how far the pages have moved. */
static uintptr_t follow(struct pin_table *table, const struct page_change *change, bool happened)
{
	const uintptr_t by =
		change->fate == PAGES_MOVED && happened ? change->target - change->start : 0;
	/* Each thread has its own rights to a key, and any thread may move the bytes. */
	const int protection = change->keyed ? PROT_NONE : change->protection;
	struct interval *chain = interval_collect(&table->changing, change->start, change->end);

	runs_for_each(run, chain) {
		if (run->change != change->serial)
			continue;
		run_set_changing(table, run, false);
		if (by)
			note_cause(run, change);
		run_relocate(table, run, by);
		/* An mprotect that fails may have changed some of the pages. */
		if (change->fate == PAGES_PROTECTED && (happened || denies(protection, run->pin))) {
			run->protected = denies(protection, run->pin);
			run->protection = happened ? (uint8_t)protection : PROTECTION_UNKNOWN;
		}
	}
	return by;
}

void pins_end_change(struct memory *memory, const struct page_change *change, bool happened)
{
	struct pin_table *table = memory->pins;

	if (!change->begun || !pin_table_lock(table))
		return;
	table->changes_under_way--;
	if (happened)
		pages_after_change(memory, change);
	if (change->serial && !sets_aside(change)) {
		const uintptr_t by = follow(table, change, happened);

		pins_rejoin(table, change->start + by, change->end + by);
	} else if (change->serial && !happened) {
		put_back(table, change);
		pins_rejoin(table, change->start, change->end);
	}
	pin_table_unlock(table);
}
