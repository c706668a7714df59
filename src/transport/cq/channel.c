/*
 * Completion channels. Each event is a token in a FIFO, naming its CQ. The reader counts a CQ's
 * events against its armings, and so can tell a token that is stale or was written twice. An event
 * that finds the FIFO full is counted in its CQ, and the owner writes it later.
 */
#include "base/sys.h"
#include "loop/doorbell.h"
#include "transport/cq/cq.h"
#include "transport/notice.h"
#include "transport/queued/queued.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/ioctl.h>

/* Yields to wait for another writer's token before we take that writer to be stopped. */
enum {
	FIRING_YIELDS = 200
};

enum {
	TOKEN_OF_END = 0, /* no handle is this small */
	TOKEN_OF_NO_CQ = 1,
	TOP_UP_BELOW = 64, /* tokens left, so that the descriptor stays readable */
	TOP_UP_TO = 256,   /* half of the smallest FIFO */
};

struct channel {
	struct condition has_token;
	struct hca *hca;
	struct channel_record *shared;
	handle_t handle;
	int fd;
	_Atomic uint32_t tokens_read;
	/* Under the process's lock */
	bool owes_end;
	struct list link;
};

static bool has_token(struct condition *condition)
{
	const struct channel *channel = container_of(condition, struct channel, has_token);

	return (int32_t)(channel->shared->tokens_written - channel->tokens_read) > 0;
}

int channel_open(struct hca *hca, struct channel **result, int *fd)
{
	struct channel *channel = malloc(sizeof(*channel));
	struct channel_record *record =
		channel ? hca_claim(hca, POOL_CHANNEL, sizeof(*record)) : NULL;

	if (!record) {
		free(channel);
		return -ENOMEM;
	}
	record->tokens_written = 0;
	record->overflowed = false;
	record->epoll = 0;
	*channel = (struct channel){
		.has_token = { has_token },
		.hca = hca,
		.shared = record,
		.handle = record_handle(&record->record),
		.fd = doorbell_open(hca->fabric, POOL_CHANNEL, record_handle(&record->record), 0),
	};
	process_lock(hca->process);
	list_append(&hca->channels, &channel->link);
	process_unlock(hca->process);
	*fd = channel->fd;
	if (*fd < 0) {
		channel_destroy(channel);
		return *fd;
	}
	*result = channel;
	return 0;
}

void channel_destroy(struct channel *channel)
{
	process_lock(channel->hca->process);
	list_remove(&channel->link);
	process_unlock(channel->hca->process);
	hca_release(channel->hca, POOL_CHANNEL, &channel->shared->record);
	free(channel);
}

handle_t channel_handle(const struct channel *channel)
{
	return channel->handle;
}

static void add_event(struct hca *hca, struct cq_record *cq)
{
	struct channel_record *channel = hca_find(hca, POOL_CHANNEL, cq->channel);

	if (!channel)
		return;
	if (likely(!channel->overflowed && !hca->process->defunct &&
	           doorbell_ring(hca->process->loop.doorbells, POOL_CHANNEL, cq->channel,
	                         record_handle(&cq->record)))) {
		channel->tokens_written++;
		return;
	}
	cq->unwritten++;
	/* The reader may have emptied the FIFO before it could see the flag. */
	if (!atomic_exchange(&channel->overflowed, true))
		notice_send(hca, POOL_CHANNEL, &channel->record, NOTICE_CHANNEL_FULL, NO_EVENT);
}

static size_t tokens_waiting(const struct channel *channel)
{
	int bytes = INT_MAX;

	sys(ioctl, channel->fd, FIONREAD, &bytes);
	return (size_t)bytes / sizeof(uint64_t);
}

/* By the program's descriptor, since we may be unable to open one. The caller saw room. */
static void write_own_token(struct channel *channel, uint64_t token)
{
	if (sys(write, channel->fd, &token, sizeof(token)) > 0)
		channel->shared->tokens_written++;
}

void channel_interrupt(struct channel *channel)
{
	write_own_token(channel, TOKEN_OF_NO_CQ);
}

void channel_top_up(struct channel *channel)
{
	/* Before the look at the FIFO, so that a sender who finds it full after that tells us. */
	channel->shared->overflowed = false;
	size_t waiting = tokens_waiting(channel);

	list_for_each(struct cq, cq, &channel->hca->cqs, link) {
		for (; cq->channel == channel && cq->shared->unwritten; cq->shared->unwritten--) {
			if (waiting++ >= TOP_UP_TO) {
				channel->shared->overflowed = true;
				return;
			}
			write_own_token(channel, record_handle(&cq->shared->record));
		}
	}
	if (channel->owes_end && waiting < TOP_UP_TO) {
		write_own_token(channel, TOKEN_OF_END);
		channel->owes_end = false;
	}
}

void channels_top_up(struct hca *hca)
{
	list_for_each(struct channel, channel, &hca->channels, link)
		if (channel->shared->overflowed || channel->owes_end)
			channel_top_up(channel);
}

void channel_end(struct channel *channel)
{
	channel->owes_end = true;
	channel_top_up(channel);
}

void channels_end(struct hca *hca)
{
	list_for_each(struct channel, channel, &hca->channels, link)
		channel_end(channel);
}

NEVER_INLINE void channel_fire(struct hca *hca, struct cq_record *cq, bool solicited)
{
	uint32_t arm = cq->arm;

	if (cq->hook_context) {
		hca->completion_hook->added(hca->completion_hook, cq->hook_context, solicited);
		return;
	}
	for (;;) {
		const enum arming arming = arm & FIRING;

		if (arming == UNARMED || (arming == ARMED_FOR_SOLICITED && !solicited))
			return;
		if (arming == FIRING) {
			for (struct backoff wait = { .yields = FIRING_YIELDS };
			     cq->arm == arm && backoff_pause(&wait);)
				continue;
			if (cq->arm != arm)
				return;
			break;
		}
		if (atomic_compare_exchange_strong(&cq->arm, &arm, arm | FIRING))
			break;
	}
	arm |= FIRING;
	add_event(hca, cq);
	atomic_compare_exchange_strong(&cq->arm, &arm, arm & ~(uint32_t)FIRING);
}

/* Whether fewer events have been taken than the CQ has fired, with that state of its arming. */
static bool owes_event(const struct cq *cq, uint32_t arm)
{
	const bool waits = (arm & FIRING) == ARMED_FOR_ANY || (arm & FIRING) == ARMED_FOR_SOLICITED;

	return (int32_t)(((arm >> ARMING_BITS) - waits - cq->events_taken) << ARMING_BITS) > 0;
}

static struct cq *cq_of_token(const struct channel *channel, uint64_t token)
{
	const struct hca *hca = channel->hca;
	const struct cq_record *record = hca_find(hca, POOL_CQ, (handle_t)token);

	if (!record || record_owner(&record->record) != hca->process->handle || !record->cookie ||
	    record->cookie->channel != channel || !owes_event(record->cookie, record->arm))
		return NULL;
	return record->cookie;
}

/*
 * A bad token has made the descriptor readable, and a program that saw that must not block in its
 * read. So an armed CQ fires early: verbs allow an event without a completion.
 */
static COLD struct cq *fire_early(const struct channel *channel)
{
	list_for_each(struct cq, cq, &channel->hca->cqs, link) {
		uint32_t arm = cq->shared->arm;

		while (cq->channel == channel && arm & FIRING && owes_event(cq, arm | FIRING))
			if (atomic_compare_exchange_strong(&cq->shared->arm, &arm,
			                                   arm & ~(uint32_t)FIRING))
				return cq;
	}
	return NULL;
}

int channel_take(struct channel *channel, int fd, void (*taken)(struct event_sink *sink),
                 struct event_sink **sink)
{
	struct process *process = channel->hca->process;

	for (;;) {
		uint64_t token = 0;
		struct cq *cq = NULL;

		if (process->inherited)
			return -EIO;
		if (unlikely(channel->hca->queued) && !has_token(&channel->has_token))
			queued_before_sleep(channel->hca);
		const bool sleeps = !has_token(&channel->has_token) &&
		                    !(sys(fcntl, fd, F_GETFL) & O_NONBLOCK) &&
		                    !process_spin(process, &channel->has_token);
		const nsec_t start = sleeps ? clock_now() : 0;
		const long size = sys_cancellable(read, fd, &token, sizeof(token));

		if (sleeps)
			process_note_sleep(process, start, 0);
		if (size != sizeof(token))
			return size < 0 ? (int)size : -EIO;
		channel->tokens_read++;
		process_lock(process);
		if (unlikely(token == TOKEN_OF_END))
			channel->owes_end = true; /* for the next reader */
		else
			cq = cq_of_token(channel, token) ?: fire_early(channel);
		if (cq) {
			cq->shared->activity.events_read = ++cq->events_taken;
			*sink = cq->sink;
			if (taken)
				taken(cq->sink);
		}
		if (unlikely(channel->shared->overflowed || channel->owes_end) &&
		    tokens_waiting(channel) < TOP_UP_BELOW)
			channel_top_up(channel);
		process_unlock(process);
		if (cq || token == TOKEN_OF_END)
			return cq ? 0 : -EIO;
	}
}

void channel_forget(struct cq *cq, uint32_t last_arm)
{
	enum {
		PIPE_TOKENS = 65536 / sizeof(uint64_t)
	};
	struct channel *channel = cq->channel;
	struct process *process = cq->hca->process;
	uint64_t *tokens = owes_event(cq, last_arm) && !process->defunct
	                           ? malloc(PIPE_TOKENS * sizeof(*tokens))
	                           : NULL;

	if (!tokens)
		return;
	const size_t count = doorbell_take(process->loop.doorbells, POOL_CHANNEL, channel->handle,
	                                   tokens, PIPE_TOKENS);

	for (size_t i = 0; i < count; i++) {
		struct cq *other = cq_of_token(channel, tokens[i]);

		if (other)
			add_event(cq->hca, other->shared);
		channel->owes_end |= tokens[i] == TOKEN_OF_END;
	}
	channel->tokens_read += (uint32_t)count;
	free(tokens);
	if (channel->shared->overflowed || channel->owes_end)
		channel_top_up(channel);
}
