#include "transport/qp.h"
#include "verbs/driver.h"

#include "loop/inbox.h"
#include "loop/source.h"
#include "mem/grace.h"
#include "shm/block.h"
#include "transport/queued/queued.h"
#include "transport/tracing.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static bool make_record(struct cq *cq, uint32_t slots)
{
	const struct segment *segment = &cq->hca->fabric->segment;

	if (pool_has_reached(segment, POOL_CQ, HCA_MAX_CQ))
		return false;
	const offset_t entries = hca_allocate(cq->hca, slots * sizeof(struct completion));
	struct cq_record *record = entries ? hca_claim(cq->hca, POOL_CQ, sizeof(*record)) : NULL;

	if (!record) {
		block_free(segment, entries);
		return false;
	}
	record->cookie = cq;
	record->channel = cq->channel ? channel_handle(cq->channel) : 0;
	record->overrun = record->resizing = record->ignores_overrun = false;
	record->streaming = false;
	record->reader = 0;
	record->unwritten = 0;
	record->stamps = 0;
	record->arm = UNARMED;
	record->hook_context = 0;
	monitor_new(cq->hca->fabric, &record->monitored);
	record->activity = (struct cq_activity){ 0 };
	for (unsigned bounce = 0; bounce < CQ_BOUNCE_SIZES; bounce++)
		record->bounce_buffers[bounce] = 0;
	record->destination_low = UINT64_MAX;
	record->destination_high = 0;
	ring_init(&record->ring, entries, slots, sizeof(struct completion));
	cq->shared = record;
	if (cq->hca->queued)
		cq_make_bounce(cq, 0);
	return true;
}

int cq_check_entries(struct hca *hca, uint32_t node, const char *verb, uint32_t entries)
{
	if (!entries || entries > INT32_MAX)
		return verb_refuse(hca, node, EINVAL, verb, "cqe must be from 1 to max_cqe");
	return verb_check_limit(hca, node, verb, "cqe", entries, "max_cqe",
	                        adapter_of(hca->fabric, node)->max_cqe);
}

int cq_create(struct hca *hca, uint32_t node, uint32_t *entries, struct channel *channel,
              struct event_sink *sink, struct cq **result)
{
	const int refusal = verb_permitted(hca, node, "create_cq")
	                            ?: cq_check_entries(hca, node, "create_cq", *entries);
	const uint32_t max_cqe = adapter_of(hca->fabric, node)->max_cqe;

	if (refusal)
		return refusal;
	const uint32_t slots = cq_slots_for(*entries, max_cqe);
	struct cq *cq = malloc(sizeof(*cq));

	if (!cq)
		return -ENOMEM;
	*cq = (struct cq){ .hca = hca, .node = node, .channel = channel, .sink = sink };
	process_lock(hca->process);
	const bool made = make_record(cq, slots);

	if (made)
		list_append(&hca->cqs, &cq->link);
	process_unlock(hca->process);
	if (!made) {
		free(cq);
		return verb_refuse(hca, node, ENOMEM, "create_cq",
		                   "the fabric has max_cq CQs, or shared memory is full");
	}
	*entries = MIN(slots - 1, max_cqe);
	*result = cq;
	return 0;
}

void cq_ignore_overrun(struct cq *cq)
{
	cq->shared->ignores_overrun = true;
}

int cq_keep_stamps(struct cq *cq)
{
	struct cq_record *record = cq->shared;
	const int refusal =
		verb_check_feature(cq->hca, cq->node, "create_cq",
	                           adapter_of(cq->hca->fabric, cq->node)->completion_timestamp_mask,
	                           "completion timestamps");

	if (refusal)
		return refusal;
	record->stamps = hca_allocate(cq->hca, (record->ring.mask + 1) * sizeof(nsec_t));
	return record->stamps ? 0
	                      : verb_refuse(cq->hca, cq->node, ENOMEM, "create_cq",
	                                    "shared memory is full");
}

nsec_t cq_last_stamp(struct cq *cq)
{
	const struct cq_record *record = cq->shared;

	cq_lock(cq);
	/* The slot behind the head is the one that the ring keeps empty. */
	const nsec_t stamp =
		record->stamps ? *cq_stamp(cq->hca->fabric, record, record->ring.head - 1) : 0;

	cq_unlock(cq);
	return stamp;
}

void cq_list_blocks(const struct cq_record *cq, struct deferred_free *garbage)
{
	garbage->blocks[0] = cq->ring.slots;
	garbage->blocks[1] = cq->stamps;
	for (unsigned bounce = 0; bounce < CQ_BOUNCE_SIZES; bounce++)
		garbage->blocks[2 + bounce] = cq->bounce_buffers[bounce];
}

static void withdraw(struct cq *cq)
{
	struct cq_record *record = cq->shared;
	struct deferred_free garbage = { .pool = POOL_CQ, .record = &record->record };

	cq_list_blocks(record, &garbage);
	record->cookie = NULL;
	const uint32_t arm = atomic_exchange(&record->arm, UNARMED);

	if (cq->channel)
		channel_forget(cq, arm);
	process_cancel_timer(cq->hca->process, &cq->stream.timer);
	free_after_grace_period(&cq->hca->memory, &garbage);
}

int cq_destroy(struct cq *cq)
{
	struct process *process = cq->hca->process;

	process_lock(process);
	const bool busy = cq->users;

	if (!busy) {
		list_remove(&cq->link);
		if (!process->inherited) {
			observe(cq->hca, cq_closed, cq);
			withdraw(cq);
		}
		free(cq->xrc_latest);
		free(cq);
	}
	process_unlock(process);
	return busy ? -EBUSY : 0;
}

static void arm(struct cq *cq, bool solicited_only)
{
	uint32_t old = cq->shared->arm, new;

	do {
		const enum arming was = old & FIRING;
		const uint32_t count = (old >> ARMING_BITS) + (was == UNARMED || was == FIRING);

		new = count << ARMING_BITS |
		      (solicited_only && was != ARMED_FOR_ANY ? ARMED_FOR_SOLICITED
		                                              : ARMED_FOR_ANY);
	} while (!atomic_compare_exchange_weak(&cq->shared->arm, &old, new));
}

int cq_arm(struct cq *cq, bool solicited_only)
{
	if (cq->hca->process->inherited)
		return -EIO;
	if (unlikely(cq->hca->queued))
		queued_arm(cq, arm, solicited_only);
	else
		arm(cq, solicited_only);
	if (unlikely(cq->hca->process->loop.source))
		source_leave(cq->hca->process);
	return 0;
}

/* With more pollers than CPUs, the peer that would end the wait needs a turn. */
enum {
	POLLS_BEFORE_YIELD = 1024
};

static COLD void show_polling(struct cq *cq, bool begins)
{
	struct cq_activity *activity = &cq->shared->activity;
	const nsec_t now = process_now(cq->hca->process);

	if (begins)
		activity->polled_since = activity->polled_last = now;
	activity->polled_before = activity->polled_last;
	activity->polled_last = now;
	activity->polled_head = cq->shared->ring.head;
	activity->poller = gettid();
}

/* A program that polls has time to spare, and saves the helper thread a wake-up. */
static int use_idle_poll(struct cq *cq, int room, struct ibv_wc *completions)
{
	struct hca *hca = cq->hca;
	struct process *process = hca->process;

	if (unlikely(cq->shared->overrun))
		return -EOVERFLOW;
	if (unlikely(hca->rnr.any || inbox_has_news(process)) &&
	    pthread_mutex_trylock(&process->loop.lock) == 0) {
		requesters_retry_rnr(hca);
		if (inbox_has_news(process))
			process_service(process);
		process_unlock(process);
	}
	if (unlikely(process->loop.source))
		source_poll(process, (cq->shared->arm & FIRING) == UNARMED);
	const uint32_t polls = atomic_load_explicit(&cq->empty_polls, memory_order_relaxed) + 1;

	atomic_store_explicit(&cq->empty_polls, polls, memory_order_relaxed);
	if (likely(polls % POLLS_BEFORE_YIELD))
		return 0;
	show_polling(cq, polls == POLLS_BEFORE_YIELD);
	process_give_way(process);
	/* Told "empty" after so long, a program would see a disconnect before the last message. */
	return cq_take(cq, room, completions);
}

static ALWAYS_INLINE int poll_once(struct cq *cq, int room, struct ibv_wc *completions)
{
	const int count = cq_take(cq, room, completions);

	if (!count)
		return room > 0 ? use_idle_poll(cq, room, completions) : 0;
	atomic_store_explicit(&cq->empty_polls, 0, memory_order_relaxed);
	return count;
}

static NEVER_INLINE int poll_checked(struct cq *cq, int room, struct ibv_wc *completions)
{
	queued_before_poll(cq->hca);
	const int count = poll_once(cq, room, completions);

	queued_polled(cq, count);
	return count;
}

int cq_poll(struct cq *cq, int room, struct ibv_wc *completions)
{
	if (unlikely(cq->hca->process->inherited))
		return -EIO;
	return unlikely(cq->hca->queued) ? poll_checked(cq, room, completions)
	                                 : poll_once(cq, room, completions);
}

int channel_create(struct hca *hca, uint32_t node, struct channel **channel, int *fd)
{
	return verb_permitted(hca, node, "create_comp_channel") ?: channel_open(hca, channel, fd);
}
