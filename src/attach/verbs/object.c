#include "attach/verbs/object.h"

#include "attach/attach.h"
#include "attach/verbs/lifetime.h"
#include "attach/verbs/uverbs.h"
#include "check/check.h"
#include "loop/findings.h"
#include "verbs/driver.h"
#include "verbs/memlock.h"

#include <stdio.h>
#include <stdlib.h>

CAUSE(UNKNOWN_HANDLE,
      "the object from ibv_{verb} has handle {shown:x} in its structure, but was given {handle:x}",
      " Look for a stray write, or a use after the object was destroyed.");

void object_show_in(struct object *object, uint32_t *handle, struct ibv_context **context)
{
	static _Atomic uint32_t handles;

	object->handle = *handle = handles++;
	object->verbs_context = *context = object->context->verbs;
	object->shown_handle = handle;
	object->shown_context = context;
}

const struct adapter_model *object_model(const struct object *object)
{
	return adapter_of(&object->stack->fabric, object->node);
}

/* A forked child has no place in the fabric under its parent's name. */
int object_fail(const struct object *object, int code, const char *verb, struct failure reason)
{
	return object->stack->process.inherited
	               ? -code
	               : verb_fail(object->stack->hca, object->node, code, verb, reason);
}

int object_refuse(const struct object *object, int code, const char *verb, const char *reason)
{
	return object_fail(object, code, verb, failure(PLAIN_TEXT, reason));
}

int object_refuse_creation(const struct object *object, int code, const char *reason)
{
	return object_refuse(object, code, object->kind->create_verb, reason);
}

int context_refuse(const struct ibv_context *verbs, int code, const char *verb,
                   struct failure reason)
{
	struct context *context = context_of(verbs);
	const struct stack *stack = context ? attach_stack() : NULL;

	if (stack)
		verb_fail(stack->hca, context->node, code, verb, reason);
	if (context)
		context_put(context);
	return verb_result(-code);
}

static int check_handle(const struct object *object, const char *verb)
{
	if (object->closed)
		return object_refuse(object, EBADF, verb, "the object's device has been closed");
	if (!object->shown_handle)
		return 0;
	if (*object->shown_handle != object->handle)
		return object_fail(object, ENOENT, verb,
		                   failure(UNKNOWN_HANDLE, object->kind->create_verb,
		                           *object->shown_handle, object->handle));
	if (*object->shown_context != object->verbs_context)
		return object_refuse(object, ENOENT, verb,
		                     "the object's `context` is not the one that it was made in");
	return 0;
}

bool object_has_lost_adapter(const struct object *object)
{
	return adapter_left_since(&object->stack->fabric, object->node, object->unplugs_before);
}

int object_check(const struct object *object, const char *verb)
{
	const int refusal = lifetime_check(object, verb) ?: check_handle(object, verb);

	return !refusal && object_has_lost_adapter(object)
	               ? object_refuse(object, EIO, verb, ADAPTER_HAS_LEFT)
	               : refusal;
}

int object_check_part(const struct object *object, const struct object *other)
{
	const int misuse = lifetime_check(other, object->kind->create_verb);

	if (misuse)
		return misuse;
	if (other->context != object->context)
		return object_refuse_creation(
			object, EINVAL, "its parts come from different calls of ibv_open_device");
	if (other->stack != object->stack && !other->kind->serves_children)
		return object_refuse_creation(object, EINVAL,
		                              "one of its parts was inherited through fork");
	return check_handle(other, object->kind->create_verb);
}

static int charge_for_queues(struct object *object)
{
	const int result = memlock_charge(object->stack->hca, object->kind->create_verb,
	                                  object->queue_bytes, 0);

	if (result == 0)
		return 0;
	object->kind->destroy(object);
	if (object->kind->finish)
		object->kind->finish(object);
	return result;
}

static int enter_fabric(struct object *object, struct context *context, void *request)
{
	const struct object_kind *kind = object->kind;
	struct hca *hca = object->stack->hca;
	int result = context_check_adapter(context, object->stack, kind->create_verb) ?: async_attach(context->async, object->stack)
	                     ?: quota_take(hca, object->node, kind->quota, kind->create_verb);

	if (result < 0)
		return result;
	result = kind->create(object, context, request) ?: charge_for_queues(object);
	if (result < 0)
		quota_return(hca, object->node, kind->quota);
	return result;
}

void *object_create(const struct object_kind *kind, const struct ibv_context *verbs, void *request)
{
	struct context *context = context_of(verbs);

	if (!context) {
		lifetime_context_has_gone(verbs, kind->create_verb);
		errno = EBADF;
		return NULL;
	}
	struct object *object = calloc(1, kind->size);
	int result = -ENOMEM;

	if (object) {
		*object = (struct object){ .kind = kind,
			                   .stack = attach_stack(),
			                   .context = context,
			                   .node = context->node,
			                   .unplugs_before = context->unplugs_before };
		result = object->stack ? enter_fabric(object, context, request) : -EIO;
	}
	if (result == 0) {
		object->created = object->stack->checker ? call_stack_here() : NULL;
		attach_lock();
		list_append(&context->objects, &object->link);
		attach_unlock();
	}
	context_put(context);
	if (result == 0)
		return object;
	free(object);
	errno = -result;
	return NULL;
}

static int leave_fabric(struct object *object)
{
	const int result = object->kind->destroy(object);

	if (result < 0)
		return result;
	if (object->events.queue)
		async_source_purge(&object->events);
	memlock_refund(object->stack->hca, object->queue_bytes);
	quota_return(object->stack->hca, object->node, object->kind->quota);
	object->closed = true;
	return 0;
}

static int destroy_for_program(struct object *object)
{
	const struct object_kind *kind = object->kind;
	const int result = check_handle(object, kind->destroy_verb) ?: leave_fabric(object);

	return result == -EBUSY ? object_refuse(object, EBUSY, kind->destroy_verb, kind->busy)
	                        : result;
}

static void object_free(struct object *object)
{
	if (object && object->kind->finish)
		object->kind->finish(object);
	free(object);
}

int object_destroy(struct object *object)
{
	const int misuse = lifetime_check_destroy(object);

	if (misuse)
		return verb_result(misuse);
	attach_lock();
	const bool abandoned = list_empty(&object->link);

	attach_unlock();
	const int result = abandoned ? 0 : destroy_for_program(object);

	if (result < 0)
		return verb_result(result);
	attach_lock();
	list_remove(&object->link);
	attach_unlock();
	/* A forked child has none of the threads that would acknowledge. */
	if (object->kind->await_acks && !object->stack->process.inherited)
		object->kind->await_acks(object);
	object_free(lifetime_keep(object));
	return 0;
}

void objects_abandon(struct list *objects)
{
	struct list busy;

	list_init(&busy);
	/* QPs go before the regions that their requests use, as on Linux. */
	list_for_each(struct object, object, objects, link)
		if (object->kind->quota == QUOTA_QP)
			list_move(&busy, &object->link);
	list_move_all(objects, &busy);
	/* Newest first: an object depends on older ones, but for a window or a re-registration. */
	while (!list_empty(objects)) {
		struct object *object = container_of(objects->previous, struct object, link);

		list_remove(&object->link);
		/* A child that closes everything before exec has no business with the parent's. */
		if (!object->stack->process.inherited && leave_fabric(object) == -EBUSY)
			list_append(&busy, &object->link);
	}
	list_for_each(struct object, object, &busy, link) {
		leave_fabric(object);
		list_remove(&object->link);
	}
}

void await_count(const struct object *object, enum wait_source source, pthread_mutex_t *mutex,
                 pthread_cond_t *cond, const uint32_t *acknowledged, uint32_t delivered)
{
	const char *ack_verb = source == SOURCE_CQ_EVENT ? "ack_cq_events" : "ack_async_event";
	struct blocked blocked = { .sources = (uint8_t)source,
		                   .object = object->number,
		                   .events_read = delivered };
	struct checker *checker = object->stack->checker;
	uint64_t suspicion = 0;

	pthread_mutex_lock(mutex);
	if (checker && (int32_t)(delivered - *acknowledged) > 0)
		suspicion = check_awaits_acks(checker, object->kind->destroy_verb, ack_verb,
		                              delivered, *acknowledged, object->created);
	while ((int32_t)(delivered - *acknowledged) > 0) {
		snprintf(blocked.call, sizeof(blocked.call), "ibv_%s", object->kind->destroy_verb);
		blocked.events_acknowledged = *acknowledged;
		struct thread_record *thread =
			blocked_begin(&object->stack->process, BLOCKED_ON_ACKS, &blocked);

		pthread_cond_wait(cond, mutex);
		blocked_end(thread, false);
	}
	pthread_mutex_unlock(mutex);
	findings_withdraw(&object->stack->process, suspicion);
}
