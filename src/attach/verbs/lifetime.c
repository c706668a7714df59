#include "attach/verbs/lifetime.h"

#include "attach/attach.h"
#include "attach/verbs/provider.h"
#include "attach/verbs/uverbs.h"
#include "attach/verbs/verbs.h"
#include "base/memcheck.h"
#include "base/sys.h"
#include "check/check.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

enum {
	KEPT_OBJECTS = 4096,
	KEPT_BLOCKS = 256,
};

/* A context or a channel, which libibverbs has allocated. */
struct kept_block {
	void *handle, *block;
	void *operations; /* a context's, in place of those that were freed */
	struct checker *checker;
	struct lifetime lifetime;
};

/* All under attach_lock. */
static struct object *objects[KEPT_OBJECTS];
static struct kept_block blocks[KEPT_BLOCKS];
static uint32_t next_object, next_block;
static struct list contexts = { &contexts, &contexts };

/* What this thread is about to free. */
static _Thread_local struct kept_block *closing;

static struct lifetime lifetime_of(const struct object *object)
{
	return (struct lifetime){ object->kind->create_verb,
		                  object->abandoned ? "close_device" : object->kind->destroy_verb,
		                  object->created, object->destroyed };
}

int lifetime_check(const struct object *object, const char *verb)
{
	struct checker *checker = object->stack->checker;

	if (object->destroyed) {
		check_used_after_destroy(checker, verb, lifetime_of(object));
		return -EINVAL;
	}
	if (checker && object->stack->process.inherited)
		check_used_after_fork(checker, verb, lifetime_of(object));
	return 0;
}

int lifetime_check_destroy(const struct object *object)
{
	if (object->destroyed)
		return lifetime_check(object, object->kind->destroy_verb);
	if (object->stack->checker && object->stack->process.inherited && !object->abandoned)
		check_destroyed_after_fork(object->stack->checker, lifetime_of(object));
	return 0;
}

struct object *lifetime_keep(struct object *object)
{
	if (!object->stack->checker)
		return object;
	object->destroyed = call_stack_here();
	attach_lock();
	struct object **place = &objects[next_object++ % KEPT_OBJECTS], *oldest = *place;

	*place = object;
	attach_unlock();
	return oldest;
}

static struct ibv_context_ops plain;

static bool is_suspect(const struct object *object)
{
	return unlikely(object->destroyed || object->stack->process.inherited);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *requests, struct ibv_send_wr **bad)
{
	if (is_suspect(&user_qp(qp)->object))
		lifetime_check(&user_qp(qp)->object, "post_send");
	return plain.post_send(qp, requests, bad);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *requests, struct ibv_recv_wr **bad)
{
	if (is_suspect(&user_qp(qp)->object))
		lifetime_check(&user_qp(qp)->object, "post_recv");
	return plain.post_recv(qp, requests, bad);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *requests,
                         struct ibv_recv_wr **bad)
{
	if (is_suspect(&user_srq(srq)->object))
		lifetime_check(&user_srq(srq)->object, "post_srq_recv");
	return plain.post_srq_recv(srq, requests, bad);
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions)
{
	if (is_suspect(&user_cq(cq)->object))
		lifetime_check(&user_cq(cq)->object, "poll_cq");
	return plain.poll_cq(cq, room, completions);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	if (is_suspect(&user_cq(cq)->object))
		lifetime_check(&user_cq(cq)->object, "req_notify_cq");
	return plain.req_notify_cq(cq, solicited_only);
}

static struct checker *current_checker(void)
{
	const struct stack *stack = attach_stack();

	return stack ? stack->checker : NULL;
}

void verbs_offer_checks(struct verbs_context *context)
{
	struct ibv_context_ops *ops = &context->context.ops;

	if (!current_checker())
		return;
	attach_lock();
	if (!plain.post_send)
		plain = *ops;
	attach_unlock();
	ops->post_send = post_send;
	ops->post_recv = post_recv;
	ops->post_srq_recv = post_srq_recv;
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
}

static bool has_gone(const void *handle, bool is_context, const char *verb)
{
	struct kept_block found = { 0 };

	attach_lock();
	for (uint32_t i = 0; i < MIN(next_block, KEPT_BLOCKS); i++)
		if (blocks[i].handle == handle &&
		    (is_context ? blocks[i].operations : blocks[i].block))
			found = blocks[i];
	attach_unlock();
	if (found.handle)
		check_used_after_destroy(found.checker, verb, found.lifetime);
	return found.handle;
}

bool lifetime_channel_has_gone(const struct ibv_comp_channel *channel, const char *verb)
{
	return has_gone(channel, false, verb);
}

void lifetime_context_has_gone(const struct ibv_context *context, const char *verb)
{
	has_gone(context, true, verb);
}

static int use_closed_context(struct ibv_context *context)
{
	lifetime_context_has_gone(context, "query_port or ibv_close_device");
	return verb_result(-EBADF);
}

/* libibverbs frees its private table first. The copy does not close the context again. */
static void *copy_operations(struct ibv_context *verbs)
{
	void *table = container_of(verbs, struct verbs_context, context)->priv;
	const size_t size = malloc_usable_size(table);
	uintptr_t *copy = malloc(size);

	if (!copy)
		return NULL;
	memcpy(copy, table, size);
	memcheck_ignore_errors(true);
	for (size_t i = 0; i < size / sizeof(*copy); i++)
		if (copy[i] == (uintptr_t)provider_query_port ||
		    copy[i] == (uintptr_t)provider_free_context)
			copy[i] = (uintptr_t)use_closed_context;
	memcheck_ignore_errors(false);
	return copy;
}

void lifetime_context_opened(struct context *context)
{
	if (!(context->checker = current_checker()))
		return;
	context->created = call_stack_here();
	context->operations = copy_operations(context->verbs);
	attach_lock();
	list_append(&contexts, &context->link);
	attach_unlock();
}

static void expect_free(struct kept_block wanted)
{
	attach_lock();
	struct kept_block *place = &blocks[next_block++ % KEPT_BLOCKS];
	const struct kept_block oldest = *place;

	*place = wanted;
	attach_unlock();
	free(oldest.block);
	free(oldest.operations);
	closing = place;
}

static void report_leaks(const struct context *context, const char *occasion)
{
	list_for_each(const struct object, object, &context->objects, link)
		if (!object->stack->process.inherited)
			check_leaked(object->stack->checker, occasion, lifetime_of(object));
}

void lifetime_context_closes(struct context *context)
{
	if (!context->checker)
		return;
	const struct call_stack *stack = call_stack_here();

	attach_lock();
	list_remove(&context->link);
	attach_unlock();
	report_leaks(context, "ibv_close_device");
	list_for_each(struct object, object, &context->objects, link) {
		object->destroyed = object->stack->process.inherited ? NULL : stack;
		object->abandoned = true;
	}
	expect_free((struct kept_block){
		.handle = context->verbs,
		.operations = context->operations,
		.checker = context->checker,
		.lifetime = { "open_device", "close_device", context->created, stack } });
}

void lifetime_at_exit(void)
{
	attach_lock();
	list_for_each(const struct context, context, &contexts, link)
		report_leaks(context, "exit");
	attach_unlock();
}

void lifetime_channel_closes(struct ibv_comp_channel *channel)
{
	struct context *context = context_of(channel->context);
	struct checker *checker = context ? context->checker : NULL;

	if (context)
		context_put(context);
	else
		lifetime_context_has_gone(channel->context, "destroy_comp_channel");
	if (checker && !channel->refcnt)
		expect_free((struct kept_block){ .handle = channel,
		                                 .checker = checker,
		                                 .lifetime = { "create_comp_channel",
		                                               "destroy_comp_channel", NULL,
		                                               call_stack_here() } });
}

/* All destroyed channels share a descriptor, whose reader is told of the latest. */
static const void *_Atomic latest_channel;

static ssize_t read_destroyed(struct file *file UNUSED, int fd UNUSED, void *bytes UNUSED,
                              size_t room UNUSED)
{
	lifetime_channel_has_gone(latest_channel, "get_cq_event");
	return -EBADF;
}

static void keep_file(struct file *file UNUSED)
{
}

static int destroyed_channels_descriptor(void)
{
	static const struct file_ops ops = { .read = read_destroyed, .release = keep_file };
	static struct file file = { .ops = &ops };
	static int fd = -1;

	attach_lock();
	if (fd < 0 && (fd = fd_keep(sys_open(AT_FDCWD, "/dev/null", O_RDONLY))) >= 0)
		file_install(&file, fd);
	attach_unlock();
	return fd;
}

void lifetime_channel_closed(struct ibv_comp_channel *channel)
{
	if (closing && closing->handle == channel && closing->block) {
		latest_channel = channel;
		channel->fd = destroyed_channels_descriptor();
	}
	closing = NULL;
}

bool lifetime_takes_block(void *block, size_t size)
{
	struct kept_block *kept = closing;

	if (likely(!kept) || kept->block || (uintptr_t)kept->handle - (uintptr_t)block >= size)
		return false;
	kept->block = block;
	if (!kept->operations)
		return true;
	struct ibv_context *context = kept->handle;

	container_of(context, struct verbs_context, context)->priv = kept->operations;
	context->cmd_fd = context->async_fd = -1;
	closing = NULL;
	return true;
}
