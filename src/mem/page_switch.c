#include "mem/page_switch.h"

#include "base/signals.h"
#include "base/stop_world.h"
#include "base/sys.h"
#include "mem/page_holders.h"
#include "mem/visitors.h"

#include <string.h>

#define MAPS "/proc/thread-self/maps"
/* A visitor that takes longer than this has been stopped. */
#define VISIT_TIMEOUT SEC

enum {
	THREAD_BLOCK_USED = 1024
};

struct page_switch {
	struct world world;
	struct memory *memory;
	struct page_file *file;
	struct page_range range;
	bool spares_regions;
	uintptr_t checked; /* the end of the last mapping that was compared with the file's list */
};

static struct page_switch *switch_of(struct world *world)
{
	return container_of(world, struct page_switch, world);
}

/* The program may have unmapped some by a system call that we did not see. */
static bool forget_unmapped(const struct mapping *mapping, void *argument)
{
	struct page_switch *job = argument;

	if (page_file_backs(job->file, mapping) && mapping->offset == mapping->start) {
		page_file_forget(job->file, (struct page_range){ job->checked, mapping->start });
		job->checked = mapping->end;
	}
	return true;
}

static bool is_safe(struct page_switch *job)
{
	if ((!job->world.best_effort && pages_may_have_holders()) ||
	    (job->file->span_count && !mappings_walk(AT_FDCWD, MAPS, forget_unmapped, job)))
		return false;
	page_file_forget(job->file, (struct page_range){ job->checked, UINTPTR_MAX });
	return true;
}

static bool is_anonymous(struct page_range range, struct mapping *mapping)
{
	return mapping_find(AT_FDCWD, MAPS, range.start, mapping) &&
	       mapping->start <= range.start && mapping->writable && !mapping->executable &&
	       !mapping->shared && (!mapping->path[0] || strcmp(mapping->path, "[heap]") == 0);
}

/* A forked child uses its thread's stack, errno and control block before it has its copy. */
static bool has_thread(const struct world *world, struct page_range range,
                       const struct mapping *mapping)
{
	const uintptr_t errno_below = (uintptr_t)__builtin_thread_pointer() - (uintptr_t)&errno;

	for (size_t i = 0; i < world->count; i++) {
		const uintptr_t stack = world->threads[i].stack_pointer;
		const uintptr_t block = world->threads[i].thread_pointer;
		const bool on_stack = mapping->start <= stack && stack < mapping->end;

		if (on_stack && stack < range.end && range.start <= MAX(stack, block))
			return true;
		if (block - errno_below < range.end && range.start < block + THREAD_BLOCK_USED)
			return true;
	}
	return false;
}

static bool take(struct world *world)
{
	struct page_switch *job = switch_of(world);
	struct mapping mapping;

	if (!is_safe(job))
		return false;
	for (struct page_range part;
	     (part = page_file_first_outside(job->file, job->range)).start < job->range.end;) {
		if (!is_anonymous(part, &mapping) || has_thread(world, part, &mapping))
			return false;
		part.end = MIN(part.end, mapping.end);
		const long aside = pins_reserve_aside(job->memory, part.end - part.start);

		if (aside < 0 || !page_file_take(job->file, part, (uintptr_t)aside))
			return false;
	}
	return true;
}

/* The next pages to give back, from `start` on. Empty if there are none. */
static struct page_range next_to_give(const struct page_switch *job, uintptr_t start)
{
	for (;;) {
		const struct page_range part = page_file_first_inside(
			job->file,
			(struct page_range){ MIN(start, job->range.end), job->range.end });
		const struct interval *used =
			job->spares_regions && part.start < part.end
				? interval_first(&job->memory->pins->tree, part.start, part.end)
				: NULL;

		if (!used || used->start > part.start)
			return (struct page_range){ part.start, used ? used->start : part.end };
		start = used->end;
	}
}

static bool give_back(struct world *world)
{
	struct page_switch *job = switch_of(world);

	if (!is_safe(job))
		return false;
	for (struct page_range part = next_to_give(job, job->range.start); part.start < part.end;
	     part = next_to_give(job, part.end))
		if (!page_file_give_back(job->file, part))
			return false;
	return true;
}

/* Call it once new visitors wait. A change that is under way was planned for the old pages. */
static bool may_start(const struct page_switch *job)
{
	struct process_record *record = job->memory->process->shared;
	const struct pin_table *pins = job->memory->pins;
	struct backoff wait = { .yields = 20, .sleep_for = VISIT_TIMEOUT };

	if (!job->world.best_effort)
		return !process_has_visitors(record) && !pins->changes_under_way &&
		       !pins->on_demand_regions;
	while (process_has_visitors(record) && backoff_pause(&wait))
		continue;
	return true;
}

static bool run(struct page_switch *job)
{
	struct process_record *record = job->memory->process->shared;
	sigset_t mask;

	signals_block_heeded(&mask);
	job->world.tracer = &record->switcher;
	record->switcher = SWITCHER_STARTING;
	const bool done = may_start(job) && world_stop_for_work(&job->world);

	record->switcher = 0;
	signals_restore(&mask);
	return done;
}

bool pages_make_mappable(struct memory *memory, struct page_range range)
{
	struct page_switch job = { { .work = take }, memory, &memory->pins->file, .range = range };
	const struct page_range first = page_file_first_outside(job.file, range);
	struct mapping mapping;

	return first.start == range.end ||
	       (is_anonymous(first, &mapping) && page_file_open(job.file) && run(&job));
}

bool pages_make_private(struct memory *memory, struct page_range range, bool spare_regions)
{
	struct page_switch job = { { .work = give_back },
		                   memory,
		                   &memory->pins->file,
		                   range,
		                   .spares_regions = spare_regions };
	const struct page_range first = next_to_give(&job, range.start);

	return first.start == first.end || run(&job);
}

/* For pages that must leave the file, safe or not: it holds whichever threads it can. */
static void force_private(struct memory *memory, struct page_range range)
{
	struct page_switch job = { { .work = give_back, .best_effort = true },
		                   memory,
		                   &memory->pins->file,
		                   .range = range };

	run(&job);
}

void pages_before_change(struct memory *memory, const struct page_change *change)
{
	struct page_file *file = &memory->pins->file;
	const struct page_range range = { change->start, change->end };
	sigset_t mask;

	if ((change->fate == PAGES_PROTECTED && !change->keyed) || !page_file_overlaps(file, range))
		return;
	signals_block_heeded(&mask);
	/* mremap may leave pages in place. The file's mapping can keep no key, and is not wiped. */
	if (change->fate == PAGES_MOVED)
		force_private(memory, range);
	else if (change->keyed || change->advice == MADV_WIPEONFORK)
		pages_make_private(memory, range, false);
	/* No other thread can count on a store to pages that are about to go. */
	if (change->fate == PAGES_ADVISED)
		page_file_note_advice(file, range, change->advice);
	else if (!change->keyed && !page_file_give_back(file, range))
		page_file_forget(file, range);
	signals_restore(&mask);
}

void pages_after_change(struct memory *memory, const struct page_change *change)
{
	if (change->fate == PAGES_PROTECTED)
		page_file_note_protection(&memory->pins->file,
		                          (struct page_range){ change->start, change->end },
		                          change->protection);
}
