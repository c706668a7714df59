/* Completion queues and their channels. */
#include "transport/cq/cq.h"
#include "attach/attach.h"
#include "attach/verbs/lifetime.h"
#include "attach/verbs/uverbs.h"
#include "attach/verbs/verbs.h"
#include "base/interpose.h"
#include "base/sys.h"
#include "base/verbs_library.h"
#include "check/check.h"
#include "verbs/memlock.h"

#include <rdma/ib_user_verbs.h>
#include <stdlib.h>

/* Each CQ on it holds a reference to the file. */
struct user_channel {
	struct file file;
	struct stack *stack;
	struct channel *channel;
	struct device_watch watch;
};

enum {
	STAMPED =
		IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK
};

static struct user_cq *cq_of_sink(struct event_sink *sink)
{
	return container_of(sink, struct user_cq, object.events.sink);
}

/* libibverbs takes acknowledgements without telling us, so we look when we have the CQ in hand. */
static void show_acknowledged(const struct user_cq *cq, struct cq *queue)
{
	atomic_store_explicit(&queue->shared->activity.events_acknowledged,
	                      RACY_READ(cq->verbs.comp_events_completed), memory_order_relaxed);
}

static void count_notification(struct event_sink *sink)
{
	struct user_cq *cq = cq_of_sink(sink);

	cq->notifications++;
	if (unlikely(cq->object.stack->checker))
		check_took_event(cq->cq);
	show_acknowledged(cq, cq->cq);
}

static ssize_t read_notification(struct file *file, int fd, void *bytes, size_t room)
{
	const struct user_channel *channel = container_of(file, struct user_channel, file);
	struct ib_uverbs_comp_event_desc event;
	struct event_sink *sink = NULL;

	if (room < sizeof(event))
		return -EINVAL;
	if (unlikely(channel->stack->checker))
		check_awaits_event(channel->stack->checker);
	if (channel->stack->process.inherited)
		return -EIO;
	struct thread_record *thread = blocked_begin(
		&channel->stack->process, BLOCKED_IN_CALL,
		&(struct blocked){ "ibv_get_cq_event", SOURCE_CQ_EVENT, .channel_count = 1,
	                           .channels = { file->channel } });
	const int result = channel_take(channel->channel, fd, count_notification, &sink);

	blocked_end(thread, false);
	if (result < 0)
		return result;
	event.cq_handle = (uintptr_t)&cq_of_sink(sink)->verbs;
	memcpy(bytes, &event, sizeof(event));
	return sizeof(event);
}

static void release_channel(struct file *file)
{
	struct user_channel *channel = container_of(file, struct user_channel, file);

	if (!channel->stack->process.inherited) {
		hca_unwatch_device(channel->stack->hca, &channel->watch);
		channel_destroy(channel->channel);
	}
	free(channel);
}

static const struct file_ops channel_ops = {
	.read = read_notification,
	.release = release_channel,
	.wait_source = SOURCE_CQ_EVENT,
};

/* The fabric's end is fatal too, but there the flushed completions' events come first. */
static void end_with_device(struct event_sink *sink, enum ibv_event_type type, uint8_t port UNUSED)
{
	const struct user_channel *channel = container_of(sink, struct user_channel, watch.sink);

	if (type == IBV_EVENT_DEVICE_FATAL &&
	    adapter_left_since(&channel->stack->fabric, channel->watch.node,
	                       channel->watch.unplugs_before))
		channel_end(channel->channel);
}

int verbs_open_channel(const struct context *context)
{
	struct stack *stack = attach_stack();

	if (stack && context_check_adapter(context, stack, "create_comp_channel"))
		return -EIO;
	struct user_channel *channel = stack ? malloc(sizeof(*channel)) : NULL;
	int fd = -1;

	if (!channel)
		return stack ? -ENOMEM : -EIO;
	*channel = (struct user_channel){ .file.ops = &channel_ops, .stack = stack };
	int result = channel_create(stack->hca, context->node, &channel->channel, &fd);

	if (result < 0) {
		free(channel);
		return result;
	}
	channel->watch = (struct device_watch){ .sink.raise = end_with_device,
		                                .node = context->node,
		                                .unplugs_before = context->unplugs_before };
	hca_watch_device(stack->hca, &channel->watch);
	channel->file.channel = channel_handle(channel->channel);
	result = file_install(&channel->file, fd);
	if (result < 0) {
		release_channel(&channel->file);
		sys_close(fd);
	}
	return result;
}

/* libibverbs refuses this without asking a provider, so only here can `why` learn of it. */
EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	if (lifetime_channel_has_gone(channel, "destroy_comp_channel"))
		return verb_result(-EINVAL);
	typeof(&ibv_destroy_comp_channel) destroy =
		verbs_library_function(channel->context, "ibv_destroy_comp_channel");

	lifetime_channel_closes(channel);
	const int result = destroy ? destroy(channel) : ENOSYS;

	lifetime_channel_closed(channel);
	if (result != EBUSY)
		return result;
	return context_refuse(channel->context, EBUSY, "destroy_comp_channel",
	                      failure(PLAIN_TEXT, "a CQ still uses the channel"));
}

static int get_channel(struct user_cq *cq, int fd, struct channel **held)
{
	cq->channel = file_get_kind(fd, &channel_ops);
	if (!cq->channel)
		return object_refuse_creation(&cq->object, EBADF,
		                              "the channel's descriptor has been closed");
	const struct user_channel *channel = container_of(cq->channel, struct user_channel, file);

	*held = channel->channel;
	return channel->stack == cq->object.stack
	               ? 0
	               : object_refuse_creation(&cq->object, EINVAL,
	                                        "the channel was inherited through fork");
}

static int check_request(const struct object *object, const struct ibv_cq_init_attr_ex *attr,
                         uint32_t flags)
{
	if (attr->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | STAMPED) ||
	    flags & ~(uint32_t)(IBV_CREATE_CQ_ATTR_SINGLE_THREADED |
	                        IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN))
		return object_refuse_creation(
			object, EOPNOTSUPP,
			"wc_flags or flags has a bit that softband does not support");
	if (attr->comp_vector >= COMPLETION_VECTORS)
		return object_refuse_creation(
			object, EINVAL, "comp_vector must be below the context's num_comp_vectors");
	if (attr->comp_mask & ~(uint32_t)(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return object_refuse_creation(object, EINVAL, UNKNOWN_MASK_BIT);
	if (!(attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD))
		return 0;
	if (!attr->parent_domain || !user_pd(attr->parent_domain)->base)
		return object_refuse_creation(
			object, EINVAL, "parent_domain must come from ibv_alloc_parent_domain");
	return object_check_part(object, &user_pd(attr->parent_domain)->object);
}

static int make_cq(struct object *object, struct context *context, void *argument)
{
	struct user_cq *cq = container_of(object, struct user_cq, object);
	const struct ibv_cq_init_attr_ex *attr = argument;
	const uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	struct channel *channel = NULL;
	uint32_t entries = attr->cqe;
	int result = check_request(object, attr, flags);

	async_source_init(&object->events, context->async, &cq->verbs);
	if (result == 0 && attr->channel && lifetime_channel_has_gone(attr->channel, "create_cq"))
		result = -EINVAL;
	if (result == 0 && attr->channel)
		result = get_channel(cq, attr->channel->fd, &channel);
	if (result == 0)
		result = cq_create(object->stack->hca, context->node, &entries, channel,
		                   &object->events.sink, &cq->cq);
	if (result == 0 && attr->wc_flags & STAMPED && (result = cq_keep_stamps(cq->cq)) < 0)
		cq_destroy(cq->cq);
	cq->verbs.cqe = (int)entries;
	if (result < 0) {
		if (cq->channel)
			file_put(cq->channel);
		return result;
	}
	object_show(object, &cq->verbs);
	if (object->stack->checker)
		check_cq_created(cq->cq, attr->channel ? attr->channel->fd : -1);
	object->number = handle_index(record_handle(&cq->cq->shared->record));
	cq->cq->shared->activity.acknowledged_at = (uintptr_t)&cq->verbs.comp_events_completed;
	object->queue_bytes = cq_locked_bytes(object->stack->hca, context->node, attr->cqe);
	if (flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)
		cq_ignore_overrun(cq->cq);
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
		cq->parent_domain = pd_of(attr->parent_domain);
		cq->parent_domain->users++;
	}
	return 0;
}

static int unmake_cq(struct object *object)
{
	struct user_cq *cq = container_of(object, struct user_cq, object);
	const int result = cq_destroy(cq->cq);

	if (result < 0)
		return result;
	cq->cq = NULL;
	if (cq->parent_domain)
		cq->parent_domain->users--;
	if (cq->channel)
		file_put(cq->channel);
	return 0;
}

static void await_cq_acks(struct object *object)
{
	struct user_cq *cq = container_of(object, struct user_cq, object);
	struct ibv_cq *verbs = &cq->verbs;

	await_count(object, SOURCE_CQ_EVENT, &verbs->mutex, &verbs->cond,
	            &verbs->comp_events_completed, cq->notifications);
	await_count(object, SOURCE_ASYNC_EVENT, &verbs->mutex, &verbs->cond,
	            &verbs->async_events_completed, object->events.delivered);
}

static const struct object_kind cq_kind = {
	.size = sizeof(struct user_cq),
	.quota = QUOTA_CQ,
	.create_verb = "create_cq",
	.destroy_verb = "destroy_cq",
	.busy = "a QP or an XRC SRQ still uses the CQ",
	.create = make_cq,
	.destroy = unmake_cq,
	.await_acks = await_cq_acks,
};

static struct ibv_cq *create_cq(struct ibv_context *context, int entries,
                                struct ibv_comp_channel *channel, int vector)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = (uint32_t)entries,
		                            .channel = channel,
		                            .comp_vector = (uint32_t)vector };
	struct user_cq *cq = object_create(&cq_kind, context, &attr);

	return cq ? &cq->verbs : NULL;
}

struct ibv_cq_ex *verbs_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct user_cq *cq = object_create(&cq_kind, context, attr);

	if (!cq)
		return NULL;
	cq_offer_polling(&cq->extended);
	return &cq->extended;
}

/* As on hardware, the old ring stays locked until a larger one has replaced it. */
static int resize_queue(struct user_cq *cq, uint32_t entries)
{
	struct object *object = &cq->object;
	struct hca *hca = object->stack->hca;
	const uint64_t wanted =
		entries <= HCA_MAX_CQE ? cq_locked_bytes(hca, object->node, entries) : 0;
	const uint64_t bytes = wanted > object->queue_bytes ? wanted : 0;
	int result = memlock_charge(hca, "resize_cq", bytes, 0);

	if (result < 0)
		return result;
	result = cq_resize(cq->cq, &entries);
	if (result < 0) {
		memlock_refund(hca, bytes);
		return result;
	}
	if (bytes) {
		memlock_refund(hca, object->queue_bytes);
		object->queue_bytes = bytes;
	}
	cq->verbs.cqe = (int)entries;
	return 0;
}

static int resize_cq(struct ibv_cq *verbs, int entries)
{
	struct user_cq *cq = user_cq(verbs);

	return verb_result(object_check(&cq->object, "resize_cq")
	                           ?: resize_queue(cq, (uint32_t)entries));
}

static int destroy_cq(struct ibv_cq *verbs)
{
	return object_destroy(&user_cq(verbs)->object);
}

static HOT_PATH int poll_cq(struct ibv_cq *verbs, int room, struct ibv_wc *completions)
{
	struct cq *cq = user_cq(verbs)->cq;

	return likely(cq) ? cq_poll(cq, room, completions) : -EBADF;
}

static int req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
	struct cq *cq = user_cq(verbs)->cq;

	if (unlikely(!cq))
		return verb_result(-EBADF);
	const int result = cq_arm(cq, solicited_only);

	if (likely(result == 0))
		show_acknowledged(user_cq(verbs), cq);
	return verb_result(result);
}

void verbs_offer_cq(struct verbs_context *context)
{
	struct ibv_context_ops *ops = &context->context.ops;

	SET_MIRROR(ops, create_cq, create_cq);
	SET_MIRROR(ops, resize_cq, resize_cq);
	SET_MIRROR(ops, destroy_cq, destroy_cq);
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
}
