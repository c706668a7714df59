#include "mem/mappable.h"

#include "base/signals.h"
#include "mem/guarded_copy.h"
#include "mem/page_switch.h"
#include "subnet/environment.h"

#include <string.h>

static struct page_range pages_of(const struct region_record *region)
{
	const uintptr_t page = (uintptr_t)getpagesize();

	return (struct page_range){ region->address & -page,
		                    align_up(region->address + region->length, page) };
}

/* NULL unless it is ours, and its pages are where it was registered. */
static struct region_record *find_direct(const struct memory *memory, uint32_t key)
{
	struct region_record *region = region_at_key(memory->fabric, key);

	return region && key && region->key == key &&
	                       record_owner(&region->record) == memory->process->handle &&
	                       region->pin && !(region->access & REGION_INDIRECT)
	               ? region
	               : NULL;
}

/* Flags the regions in the range that lie wholly in the file. */
static void announce(struct memory *memory, struct page_range range)
{
	struct pin_table *table = memory->pins;
	struct interval *chain = interval_collect(&table->tree, range.start, range.end);

	memory->process->shared->page_file = table->file.fd;
	memory->process->shared->page_file_inode = table->file.inode;
	runs_for_each(run, chain) {
		struct region_record *region = run->pin->region;

		if (!(region->access & REGION_INDIRECT) &&
		    page_file_covers(&table->file, pages_of(region)))
			region->access |= REGION_MAPPABLE;
	}
}

static void make_mappable(struct memory *memory, const struct region_record *region, uint32_t key)
{
	const struct page_range range = pages_of(region);

	if (!page_file_covers(&memory->pins->file, range)) {
		pins_isolate(memory, range.start, range.end);
		/* That lets go of the lock to wait. */
		if (region->key == key && region->pin && pins_are_in_place(region->pin))
			pages_make_mappable(memory, range);
		pins_rejoin(memory->pins, range.start, range.end);
	}
	announce(memory, range);
}

/* The pause after a switch that has failed is a multiple of what it cost, and doubles each time. */
static void back_off(struct mappable *state, nsec_t start, bool failed)
{
	if (!failed) {
		state->failures = 0;
		state->next_try = 0;
	} else if (start >= state->next_try) {
		state->failures = MIN(state->failures + 1, 20U);
		state->next_try = start + ((clock_now() - start) << state->failures);
	}
}

/* A peer asks again later, so a request that comes too soon after a failure is dropped. */
static void serve_request(struct message_handler *handler, const struct message *message)
{
	struct memory *memory = container_of(handler, struct memory, mappable.requests);
	struct mappable *state = &memory->mappable;
	const nsec_t start = clock_now();

	if (start < state->next_try || !pin_table_lock(memory->pins))
		return;
	const struct region_record *region = find_direct(memory, message->argument);

	if (region && !(region->access & REGION_MAPPABLE)) {
		make_mappable(memory, region, message->argument);
		back_off(state, start, !(region->access & REGION_MAPPABLE));
	}
	pin_table_unlock(memory->pins);
}

static void release_unused(struct timer *retry)
{
	struct memory *memory = container_of(retry, struct memory, mappable.retry);
	struct mappable *state = &memory->mappable;

	if (!pin_table_lock(memory->pins))
		return;
	memory->pins->left_pages_in_file = false;
	const nsec_t start = clock_now();
	const bool failed = !pages_make_private(memory, ALL_PAGES, true);

	back_off(state, start, failed);
	const nsec_t next_try = state->next_try;

	pin_table_unlock(memory->pins);
	if (failed)
		process_set_timer(memory->process, &state->retry, next_try);
}

void mappable_release(struct memory *memory)
{
	if (unlikely(memory->pins->left_pages_in_file))
		release_unused(&memory->mappable.retry);
}

/* The lock waits for a switch that is under way. */
void mappable_count_on_demand(struct memory *memory, int change)
{
	pin_table_lock(memory->pins);
	memory->pins->on_demand_regions += change;
	pin_table_unlock(memory->pins);
}

void mappable_enable(struct memory *memory)
{
	struct process *process = memory->process;

	/* A seccomp filter that kills for cross-memory calls would kill for ptrace too. */
	if (process->shared->offers_mapping || !memory->cross_memory || !guarded_copy_works() ||
	    strcmp(environment_get("SOFTBAND_MAPPED_REGIONS") ?: "", "off") == 0)
		return;
	process_lock(process);
	memory->mappable.requests.receive = serve_request;
	memory->mappable.retry.expired = release_unused;
	process_set_handler(process, MESSAGE_MAKE_MAPPABLE, &memory->mappable.requests);
	process->shared->offers_mapping = true;
	process_unlock(process);
}

/* With the pages private again, the kernel's own fork is exact. */
static void make_all_private(struct memory *memory)
{
	struct page_file *file = &memory->pins->file;
	const struct page_range range = page_file_extent(file);

	pins_isolate(memory, range.start, range.end);
	pages_make_private(memory, range, false);
	pins_rejoin(memory->pins, range.start, range.end);
}

bool mappable_before_fork(struct memory *memory, struct mappable_fork *fork)
{
	struct page_file *file = &memory->pins->file;
	const uintptr_t page = (uintptr_t)getpagesize(), stack = (uintptr_t)fork & -page;

	signals_block_heeded(&fork->mask);
	fork->table = memory->pins;
	fork->locked = pin_table_lock(memory->pins);
	if (file->span_count && fork->locked)
		make_all_private(memory);
	/* A coroutine's stack may have come to share a page with a region. */
	if (!page_file_overlaps(file, (struct page_range){ stack - page, stack + 2 * page }) &&
	    page_file_before_fork(file))
		return true;
	mappable_after_fork(fork, false);
	return false;
}

void mappable_after_fork(const struct mappable_fork *fork, bool in_child)
{
	page_file_after_fork(&fork->table->file, in_child);
	if (in_child && !fork->shares_files)
		page_file_close(&fork->table->file);
	if (fork->locked)
		pin_table_unlock(fork->table);
	signals_restore(&fork->mask);
}
