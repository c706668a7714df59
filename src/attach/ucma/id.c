/* The program's IDs: their handles, and CMA's events on their way into the queue. */
#include "attach/ucma/channel.h"
#include "attach/ucma/convert.h"

#include <stdlib.h>

enum {
	FIRST_CAPACITY = 64
};

struct slot {
	struct ucma_id *id;
	uint32_t next_free;
};

/* Handles are for the whole process, since an ID keeps its own when it changes channel. */
struct ucma_table {
	const struct stack *stack;
	struct slot *slots;
	uint32_t capacity, first_free;
};

/* A forked child leaves its parent's table as it found it, perhaps in the middle of a change. */
struct ucma_table *ucma_table_of(const struct stack *stack)
{
	static struct ucma_table *current;

	if (!current || current->stack != stack) {
		current = calloc(1, sizeof(*current));
		if (current)
			current->stack = stack;
	}
	return current;
}

static bool grow(struct ucma_table *table)
{
	const uint32_t capacity = MAX(2 * table->capacity, FIRST_CAPACITY);
	struct slot *slots = reallocarray(table->slots, capacity, sizeof(*slots));

	if (!slots)
		return false;
	for (uint32_t i = table->capacity; i < capacity; i++)
		slots[i] = (struct slot){ .next_free = i + 1 };
	table->slots = slots;
	table->capacity = capacity;
	return true;
}

struct ucma_id *ucma_id_find(const struct ucma_channel *channel, uint32_t handle)
{
	const struct ucma_table *table = channel->table;
	struct ucma_id *id = handle < table->capacity ? table->slots[handle].id : NULL;

	return id && id->announced ? id : NULL;
}

/* As on Linux, nothing is reported on a request before it is accepted: that call then fails. */
static void queue_event(struct cma_client *client, const struct cma_event *news)
{
	struct ucma_id *id = container_of(client, struct ucma_id, client);
	struct rdma_ucm_event_resp *response = NULL;
	struct ucma_event *event;

	if (!id->uid)
		return;
	/* An acknowledgement is on the wire before a DREQ, and is overtaken only if it is lost. */
	if (news->kind == CMA_DISCONNECTED && !id->channel->stack->fabric.root->check.pedantic)
		hca_land_answers(id->channel->stack->hca);
	if (id->established_delay && news->kind == CMA_ESTABLISHED)
		response = ucma_late_event_add(id, id->established_delay);
	else if ((event = ucma_event_add(id)))
		response = &event->response;
	if (response)
		ucma_write_event(id->cma, news, response);
}

static bool queue_request(struct cma_client *client, struct cma_id *cma,
                          const struct cma_event *news)
{
	struct ucma_id *listener = container_of(client, struct ucma_id, client);
	struct ucma_id *id = listener->backlog ? ucma_id_new(listener->channel, 0) : NULL;

	if (!id)
		return false;
	struct ucma_event *event = ucma_event_add(listener);

	if (!event) {
		ucma_id_destroy(id);
		return false;
	}
	id->cma = cma;
	id->announced = false;
	cma_set_client(cma, &id->client);
	ucma_id_show(id);
	listener->backlog--;
	event->request = id;
	event->response.id = id->handle;
	ucma_write_event(cma, news, &event->response);
	return true;
}

struct ucma_id *ucma_id_new(struct ucma_channel *channel, uint64_t uid)
{
	struct ucma_table *table = channel->table;

	if (table->first_free == table->capacity && !grow(table))
		return NULL;
	struct ucma_id *id = malloc(sizeof(*id));

	if (!id)
		return NULL;
	*id = (struct ucma_id){ .client = { queue_event, queue_request },
		                .channel = channel,
		                .handle = table->first_free,
		                .announced = true,
		                .uid = uid };
	id->summary = pool_claim(&channel->stack->fabric.segment, POOL_CM_ID, sizeof(*id->summary),
	                         channel->stack->process.handle);
	list_init(&id->events);
	list_init(&id->groups);
	list_append(&channel->ids, &id->link);
	table->slots[id->handle].id = id;
	table->first_free = table->slots[id->handle].next_free;
	return id;
}

void ucma_id_show(const struct ucma_id *id)
{
	struct cma_summary *summary = id->summary;

	if (!summary || !id->cma)
		return;
	atomic_store_explicit(&summary->valid, 0, memory_order_relaxed);
	atomic_thread_fence(memory_order_release);
	summary->number = id->handle;
	summary->events_waiting = id->waiting;
	summary->events_read = id->reported;
	cma_summarise(id->cma, summary);
	atomic_store_explicit(&summary->valid, record_handle(&summary->record),
	                      memory_order_release);
}

void ucma_id_destroy(struct ucma_id *id)
{
	struct ucma_table *table = id->channel->table;

	if (id->summary)
		pool_release(&id->channel->stack->fabric.segment, POOL_CM_ID, &id->summary->record);
	id->summary = NULL;
	ucma_leave_all(id);
	if (id->cma)
		cma_destroy(id->cma);
	ucma_late_event_release(id->channel);
	ucma_events_drop(id);
	table->slots[id->handle] = (struct slot){ .next_free = table->first_free };
	table->first_free = id->handle;
	list_remove(&id->link);
	free(id);
}
