#include "mem/view.h"

#include "base/sys.h"
#include "mem/grace.h"
#include "mem/guarded_copy.h"
#include "mem/mappable.h"
#include "mem/page_sharing.h"
#include "mem/peer_mapping.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
	VIEWS = 256,
	/* Looking costs as much as about this many cross-memory calls. */
	USES_BEFORE_LOOKING = 100,
	/*
	 * Roughly, in nanoseconds: what a mapping would save, and what it costs to make a region
	 * mappable and private again. We ask once the first has added up to the second.
	 */
	SAVED_BY_USE = 1000,
	BYTES_TO_SAVE_ONE = 16,
	INBOX_FACTOR = 8, /* where the use would go through the inbox */
	COST_OF_SWITCH = 1000000,
	COST_OF_BYTE = 1,
};

#define SWEEP_PAUSE SEC

struct view {
	_Atomic uint64_t region; /* its handle, then its key and revision; zero if none */
	_Atomic uint32_t uses, requests;
	_Atomic uint64_t unsaved; /* since the last request */
	_Atomic bool of_page_file, tried_page_file, wanted;
	uint8_t *_Atomic start;
	struct iovec mapping;
};

struct views {
	struct memory *memory;
	pthread_mutex_t lock;
	struct timer sweep;
	_Atomic bool sweep_is_set;
	struct view slots[VIEWS];
};

static uint64_t identity_of(const struct region_record *region)
{
	return (uint64_t)record_handle(&region->record) << 32 |
	       (uint32_t)(region->key + region->revision);
}

/* NULL if the view is stale. */
static const struct region_record *region_of(const struct fabric *fabric, const struct view *view)
{
	const struct region_record *region =
		pool_find(&fabric->segment, POOL_REGION, (handle_t)(view->region >> 32));

	return region && identity_of(region) == view->region ? region : NULL;
}

static void sweep_later(struct views *views)
{
	if (!atomic_exchange(&views->sweep_is_set, true))
		process_set_timer_in(views->memory->process, &views->sweep, SWEEP_PAUSE);
}

/* A view keeps its file's memory alive, so it should not long outlast its region. */
static void sweep(struct timer *timer)
{
	struct views *views = container_of(timer, struct views, sweep);
	struct memory *memory = views->memory;

	views->sweep_is_set = false;
	for (struct view *view = views->slots; view < views->slots + VIEWS; view++) {
		if (!view->start)
			continue;
		if (region_of(memory->fabric, view)) {
			sweep_later(views);
			continue;
		}
		grace_period_wait_own(memory);
		pthread_mutex_lock(&views->lock);
		munmap(view->mapping.iov_base, view->mapping.iov_len);
		view->region = 0;
		view->start = NULL;
		pthread_mutex_unlock(&views->lock);
	}
}

/* Maps the region from `page_file`, or from a file of the program's own if that is -1. */
static COLD void look(struct views *views, struct view *view, const struct region_record *region,
                      const struct process_record *owner, int page_file)
{
	pthread_mutex_lock(&views->lock);
	if (view->region == identity_of(region) && !view->start &&
	    record_owner(&region->record) == record_handle(&owner->record)) {
		const struct iovec range = { (void *)(uintptr_t)region->address, region->length };
		uint8_t *start =
			page_file >= 0 ? peer_mapping_share_pages(page_file, &range, &view->mapping)
				       : peer_mapping_share(owner->pid, &range,
		                                            region->access & IBV_ACCESS_LOCAL_WRITE,
		                                            &view->mapping);

		view->of_page_file = page_file >= 0;
		/* If it was deregistered meanwhile, we may have mapped something else. */
		if (start && view->region != identity_of(region))
			munmap(view->mapping.iov_base, view->mapping.iov_len);
		else
			view->start = start;
		if (view->start)
			sweep_later(views);
	}
	pthread_mutex_unlock(&views->lock);
}

void views_map_page_file(struct views *views, handle_t owner, int file)
{
	const struct fabric *fabric = views->memory->fabric;
	const struct process_record *process = process_find(fabric, owner);

	if (!process || file < 0)
		return;
	for (struct view *view = views->slots; view < views->slots + VIEWS; view++) {
		const struct region_record *region =
			view->tried_page_file ? region_of(fabric, view) : NULL;

		if (region && region->access & REGION_MAPPABLE)
			look(views, view, region, process, file);
	}
}

static COLD void get_page_file(struct views *views, struct view *view,
                               const struct region_record *region,
                               const struct process_record *owner)
{
	const int file = memory_shares_pids(views->memory, owner)
	                         ? peer_mapping_open_page_file(owner->pid, owner->page_file,
	                                                       owner->page_file_inode)
	                         : -1;

	if (file >= 0)
		look(views, view, region, owner, file);
	else
		page_sharing_ask(views->memory, record_handle(&owner->record));
	sys_close(file);
}

static void take_slot(struct views *views, struct view *view, uint64_t identity)
{
	/* A new region usually gets the record, and so the slot, of the one that has just ended. */
	if (view->start && !view->wanted && !region_of(views->memory->fabric, view) &&
	    !atomic_exchange(&view->wanted, true))
		process_set_timer_in(views->memory->process, &views->sweep, 0);
	if (view->start || pthread_mutex_trylock(&views->lock))
		return;
	if (!view->start) {
		view->region = identity;
		view->uses = view->requests = 0;
		view->unsaved = 0;
		view->tried_page_file = view->wanted = false;
	}
	pthread_mutex_unlock(&views->lock);
}

/* Each request takes twice the use of the one before, for a region that cannot stay mappable. */
static void count_use(struct views *views, struct view *view, const struct region_record *region,
                      const struct process_record *owner, uint32_t length)
{
	const uint64_t cost = (COST_OF_SWITCH + region->length * COST_OF_BYTE)
	                      << MIN(view->requests, 16U);
	const uint64_t saved = (uint64_t)(SAVED_BY_USE + length / BYTES_TO_SAVE_ONE) *
	                       (memory_may_cross(views->memory, owner) ? 1 : INBOX_FACTOR);

	if (!owner->offers_mapping || region->length > MAPPABLE_MAX ||
	    atomic_fetch_add(&view->unsaved, saved) < cost)
		return;
	view->unsaved = 0;
	view->requests++;
	if (region->access & REGION_MAPPABLE)
		view->tried_page_file = false;
	else
		process_post(views->memory->process, record_handle(&owner->record),
		             &(struct message){ MESSAGE_MAKE_MAPPABLE, region->key,
		                                (const uint8_t *)"", 0 });
}

uint8_t *view_of(struct views *views, const struct region_record *region,
                 const struct process_record *owner, uint32_t length)
{
	struct view *view = &views->slots[handle_index(record_handle(&region->record)) % VIEWS];
	const uint64_t identity = identity_of(region);
	const uint32_t access = region->access;

	if (view->region != identity) {
		take_slot(views, view, identity);
		return NULL;
	}
	uint8_t *start = view->start;

	/* The slot may have gone to another region just before it was filled. */
	if (start && view->region == identity && (access & REGION_MAPPABLE || !view->of_page_file))
		return start;
	/* Without the guarded copy, a stopped sender could write after deregistration. */
	if (!guarded_copy_works() || access & IBV_ACCESS_ON_DEMAND)
		return NULL;
	if (access & REGION_MAPPABLE) {
		if (!view->tried_page_file && !atomic_exchange(&view->tried_page_file, true))
			get_page_file(views, view, region, owner);
		else
			count_use(views, view, region, owner, length);
	} else if (view->uses <= USES_BEFORE_LOOKING && view->uses++ == USES_BEFORE_LOOKING) {
		if (memory_shares_pids(views->memory, owner))
			look(views, view, region, owner, -1);
	} else {
		count_use(views, view, region, owner, length);
	}
	return NULL;
}

struct views *views_open(struct memory *memory)
{
	struct views *views = calloc(1, sizeof(*views));

	if (views) {
		views->memory = memory;
		views->sweep.expired = sweep;
		pthread_mutex_init(&views->lock, NULL);
	}
	return views;
}

void views_close(struct views *views)
{
	for (size_t i = 0; views && i < VIEWS; i++)
		if (views->slots[i].start)
			munmap(views->slots[i].mapping.iov_base, views->slots[i].mapping.iov_len);
	free(views);
}
