/*
 * Completion channels. Each event is a token in a FIFO, naming the CQ and the arming that it
 * answers, so that the reader can tell a token that is stale or was written twice.
 */
#include "base/sys.h"
#include "fabric/bell.h"
#include "hca/cq.h"
#include "hca/resident.h"

#include <sched.h>
#include <stdlib.h>

/* Yields to wait for another writer's token before we take that writer to be stopped. */
enum {
	FIRING_PATIENCE = 200
};

struct channel_record {
	struct record record;
	_Atomic uint32_t tokens_written;
};

struct channel {
	struct condition has_token;
	struct hca *hca;
	struct channel_record *shared;
	handle_t handle;
	int fd;
	_Atomic uint32_t tokens_read;
};

static bool has_token(struct condition *condition)
{
	const struct channel *channel = container_of(condition, struct channel, has_token);

	return (int32_t)(channel->shared->tokens_written - channel->tokens_read) > 0;
}

int channel_create(struct hca *hca, struct channel **result, int *fd)
{
	const int refusal = verb_permitted(hca, "create_comp_channel");

	if (refusal)
		return refusal;
	struct channel *channel = malloc(sizeof(*channel));
	struct channel_record *record = channel ? pool_claim(hca->fabric, POOL_CHANNEL,
	                                                     sizeof(*record), hca->member->handle)
	                                        : NULL;

	if (!record) {
		free(channel);
		return -ENOMEM;
	}
	record->tokens_written = 0;
	*channel = (struct channel){
		.has_token = { has_token },
		.hca = hca,
		.shared = record,
		.handle = record_handle(&record->record),
		.fd = bell_open(hca->fabric, POOL_CHANNEL, record_handle(&record->record), 0),
	};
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
	if (!channel->hca->member->forsaken)
		pool_release(channel->hca->fabric, POOL_CHANNEL, &channel->shared->record);
	free(channel);
}

handle_t channel_handle(const struct channel *channel)
{
	return channel->handle;
}

static void write_token(struct hca *hca, const struct cq_record *cq, uint32_t arming)
{
	struct channel_record *channel = pool_find(hca->fabric, POOL_CHANNEL, cq->channel);
	const uint64_t token = (uint64_t)record_handle(&cq->record) << 32 | arming;
	const bool ours = record_owner(&cq->record) == hca->member->handle;

	if (!channel)
		return;
	/* When the fabric has ended, the FIFO has no name any more. */
	if (hca->member->defunct && ours && cq->cookie)
		sys(write, cq->cookie->channel->fd, &token, sizeof(token));
	else if (!bell_ring(hca->member->bells, POOL_CHANNEL, cq->channel, token))
		return;
	channel->tokens_written++;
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
			for (unsigned yields = 0; yields < FIRING_PATIENCE && cq->arm == arm;
			     yields++)
				sched_yield();
			if (cq->arm != arm)
				return;
			break;
		}
		if (atomic_compare_exchange_strong(&cq->arm, &arm, arm | FIRING))
			break;
	}
	arm |= FIRING;
	write_token(hca, cq, arm >> ARMING_BITS);
	atomic_compare_exchange_strong(&cq->arm, &arm, arm & ~(uint32_t)FIRING);
}

static struct cq *cq_of_token(const struct channel *channel, uint64_t token)
{
	const struct hca *hca = channel->hca;
	const struct cq_record *record = pool_find(hca->fabric, POOL_CQ, (handle_t)(token >> 32));

	if (!record || record_owner(&record->record) != hca->member->handle || !record->cookie ||
	    record->cookie->channel != channel || record->cookie->last_event == (uint32_t)token)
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

		while (cq->channel == channel && arm & FIRING &&
		       arm >> ARMING_BITS != cq->last_event)
			if (atomic_compare_exchange_strong(&cq->shared->arm, &arm,
			                                   arm & ~(uint32_t)FIRING)) {
				cq->last_event = arm >> ARMING_BITS;
				return cq;
			}
	}
	return NULL;
}

int channel_take(struct channel *channel, int fd, void (*taken)(struct event_sink *sink),
                 struct event_sink **sink)
{
	struct member *member = channel->hca->member;
	struct cq *cq = NULL;

	while (!cq) {
		uint64_t token = 0;

		if (member->forsaken)
			return -EIO;
		if (!has_token(&channel->has_token) && !(sys(fcntl, fd, F_GETFL) & O_NONBLOCK))
			member_spin(member, &channel->has_token);
		const long size = sys_cancellable(read, fd, &token, sizeof(token));

		if (size != sizeof(token))
			return size < 0 ? (int)size : -EIO;
		channel->tokens_read++;
		member_lock(member);
		cq = cq_of_token(channel, token);
		if (cq)
			cq->last_event = (uint32_t)token;
		else
			cq = fire_early(channel);
		if (cq) {
			*sink = cq->sink;
			if (taken)
				taken(cq->sink);
		}
		member_unlock(member);
	}
	return 0;
}

/* So that the descriptor is not left readable for a CQ that is gone. Under the member's lock. */
void channel_purge(struct channel *channel)
{
	enum {
		PIPE_TOKENS = 65536 / sizeof(uint64_t)
	};
	struct bells *bells = channel->hca->member->bells;
	uint64_t *tokens = malloc(PIPE_TOKENS * sizeof(*tokens));
	const size_t count =
		tokens && !channel->hca->member->defunct
			? bell_take(bells, POOL_CHANNEL, channel->handle, tokens, PIPE_TOKENS)
			: 0;

	for (size_t i = 0; i < count; i++)
		if (!cq_of_token(channel, tokens[i]) ||
		    !bell_ring(bells, POOL_CHANNEL, channel->handle, tokens[i]))
			channel->tokens_read++;
	free(tokens);
}
