#include "mem/pin_table.h"

#include "base/sys.h"

#include <sys/mman.h>

/* Runs are split while an allocator's lock is held, so they cannot come from malloc. */
struct run_slab {
	struct run_slab *next;
	struct page_run runs[500];
};

struct pin_table *pin_table_open(void)
{
	/* Not in the heap, parts of which a forked child lacks until it has read this. */
	struct pin_table *table = sys_map_pages(0, sizeof(*table));

	if (table) {
		list_init(&table->spare_runs);
		page_file_init(&table->file);
	}
	return table;
}

void pin_table_close(struct pin_table *table)
{
	if (!table)
		return;
	for (struct run_slab *slab = table->slabs, *next; slab; slab = next) {
		next = slab->next;
		sys(munmap, slab, sizeof(*slab));
	}
	page_file_close(&table->file);
	sys(munmap, table, sizeof(*table));
}

bool pin_table_lock(struct pin_table *table)
{
	const pthread_t self = pthread_self();

	for (struct backoff wait = BACKOFF_FOR_LOCK;; backoff_pause(&wait)) {
		pthread_t holder = 0;

		if (atomic_compare_exchange_strong(&table->holder, &holder, self))
			return true;
		if (holder == self)
			return false;
	}
}

void pin_table_unlock(struct pin_table *table)
{
	atomic_store_explicit(&table->holder, 0, memory_order_release);
}

static struct interval_tree *tree_of(struct pin_table *table, const struct page_run *run)
{
	return run->changing ? &table->changing : &table->tree;
}

static struct page_run *take_spare(struct pin_table *table)
{
	if (list_empty(&table->spare_runs)) {
		struct run_slab *slab = sys_map_pages(0, sizeof(*slab));

		if (!slab)
			return NULL;
		slab->next = table->slabs;
		table->slabs = slab;
		for (size_t i = 0; i < ARRAY_SIZE(slab->runs); i++)
			list_append(&table->spare_runs, &slab->runs[i].link);
	}
	struct page_run *run = container_of(table->spare_runs.next, struct page_run, link);

	list_remove(&run->link);
	return run;
}

static void discard(struct pin_table *table, struct page_run *run)
{
	if (!run->lost)
		interval_remove(tree_of(table, run), &run->pages);
	list_remove(&run->link);
	list_prepend(&table->spare_runs, &run->link);
}

struct page_run *pin_reserve(struct memory *memory)
{
	pin_table_lock(memory->pins);
	struct page_run *run = take_spare(memory->pins);

	pin_table_unlock(memory->pins);
	return run;
}

void pin_attach(struct memory *memory, struct pin *pin, struct region_record *region,
                struct page_run *reserved)
{
	const uintptr_t page = (uintptr_t)getpagesize(), start = region->address & -page;

	pin_table_lock(memory->pins);
	*pin = (struct pin){ .region = region, .last_used = reserved };
	*reserved = (struct page_run){
		.pages = { .start = start,
		           .end = align_up(region->address + region->length, page) },
		.registered_at = start,
		.pin = pin,
	};
	list_init(&pin->runs);
	list_append(&pin->runs, &reserved->link);
	interval_insert(&memory->pins->tree, &reserved->pages);
	region->pin = pin;
	pin_table_unlock(memory->pins);
}

void pin_detach(struct memory *memory, struct pin *pin)
{
	struct pin_table *table = memory->pins;

	if (!pin->region)
		return;
	pin_table_lock(table);
	list_for_each(struct page_run, run, &pin->runs, link) {
		if (page_file_overlaps(&table->file,
		                       (struct page_range){ run->pages.start, run->pages.end }))
			table->left_pages_in_file = true;
		discard(table, run);
		if (run->asides && !run->lost)
			pin_table_unmap_unused(table, run->pages.start, run->pages.end);
	}
	pin->region->pin = NULL;
	pin->region = NULL;
	pin_table_unlock(table);
}

static void set_pages(struct pin_table *table, struct page_run *run, uintptr_t start, uintptr_t end)
{
	interval_remove(&table->tree, &run->pages);
	run->pages.start = start;
	run->pages.end = end;
	interval_insert(&table->tree, &run->pages);
}

/* A new run for a part of `run`, placed before `successor` in the region's list. */
static bool split_off(struct pin_table *table, const struct page_run *run, uintptr_t start,
                      uintptr_t end, struct list *successor)
{
	struct page_run *part = take_spare(table);

	if (!part)
		return false;
	*part = *run;
	part->pages = (struct interval){ .start = start, .end = end };
	part->registered_at += start - run->pages.start;
	list_append(successor, &part->link);
	interval_insert(&table->tree, &part->pages);
	return true;
}

void run_confine(struct pin_table *table, struct page_run *run, uintptr_t start, uintptr_t end)
{
	struct interval *pages = &run->pages;

	if (pages->start < start && split_off(table, run, pages->start, start, &run->link)) {
		run->registered_at += start - pages->start;
		set_pages(table, run, start, pages->end);
	}
	if (pages->end > end && split_off(table, run, end, pages->end, run->link.next))
		set_pages(table, run, pages->start, end);
	if (pages->start < start || pages->end > end)
		run_lose(table, run);
}

void run_relocate(struct pin_table *table, struct page_run *run, uintptr_t by)
{
	set_pages(table, run, run->pages.start + by, run->pages.end + by);
}

void run_set_changing(struct pin_table *table, struct page_run *run, bool changing)
{
	interval_remove(tree_of(table, run), &run->pages);
	run->changing = changing;
	interval_insert(tree_of(table, run), &run->pages);
}

void run_lose(struct pin_table *table, struct page_run *run)
{
	interval_remove(&table->tree, &run->pages);
	run->lost = true;
}

static bool is_ordinary(const struct page_run *run)
{
	return !run->asides && !run->changing && !run->lost;
}

static bool continues(const struct page_run *low, const struct page_run *high)
{
	return is_ordinary(low) && is_ordinary(high) && low->protected == high->protected &&
	       (!low->protected || low->protection == high->protection) &&
	       low->pages.end == high->pages.start;
}

static void absorb(struct pin_table *table, struct page_run *run, struct page_run *neighbour)
{
	discard(table, neighbour);
	run->registered_at = MIN(run->registered_at, neighbour->registered_at);
	set_pages(table, run, MIN(run->pages.start, neighbour->pages.start),
	          MAX(run->pages.end, neighbour->pages.end));
	run->pin->last_used = run;
}

bool pins_are_in_place(const struct pin *pin)
{
	const struct page_run *run = container_of(pin->runs.next, struct page_run, link);

	return pin->runs.next == pin->runs.previous && is_ordinary(run) && !run->protected &&
	       run->pages.start == run->registered_at;
}

void run_merge(struct pin_table *table, struct page_run *run, uintptr_t end)
{
	const struct list *all = &run->pin->runs;
	struct page_run *previous = container_of(run->link.previous, struct page_run, link);
	struct page_run *next = container_of(run->link.next, struct page_run, link);

	if (run->link.previous != all && continues(previous, run))
		absorb(table, run, previous);
	if (run->link.next != all && run->pages.end >= end && continues(run, next))
		absorb(table, run, next);
	if (pins_are_in_place(run->pin))
		run->pin->region->access &= ~(uint32_t)REGION_INDIRECT;
}

void pin_table_unmap_unused(const struct pin_table *table, uintptr_t start, uintptr_t end)
{
	while (start < end) {
		const struct interval *used = interval_first(&table->tree, start, end);
		const uintptr_t gap_end = used ? used->start : end;

		if (gap_end > start)
			sys(munmap, start, gap_end - start);
		start = used ? used->end : end;
	}
}
