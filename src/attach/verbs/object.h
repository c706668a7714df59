/* What all verbs objects share: a place in their context, and one way to be made and destroyed. */
#pragma once

#include "attach/verbs/async.h"
#include "loop/blocked.h"
#include "verbs/quota.h"

#include <errno.h>

struct call_stack;
struct context;
struct object;

#define ADAPTER_HAS_LEFT "the adapter has been unplugged since ibv_open_device"

struct object_kind {
	size_t size; /* of the container, which starts with its struct object */
	/* `create` and `destroy` return zero or a negative errno. */
	int (*create)(struct object *object, struct context *context, void *request);
	int (*destroy)(struct object *object);
	/* Optional: waits until the program has acknowledged the events that it has read. */
	void (*await_acks)(struct object *object);
	/* Optional: frees what the program may use until it destroys the object. */
	void (*finish)(struct object *object);
	/* For `why`: its verbs without "ibv_", and the reason for an EBUSY from the second. */
	const char *create_verb, *destroy_verb, *busy;
	enum quota_kind quota;
	bool serves_children; /* a forked child may make objects of its own on it */
};

struct object {
	const struct object_kind *kind;
	struct stack *stack; /* that made it */
	const struct context *context;
	uint32_t node, unplugs_before; /* as in its context */
	uint32_t number; /* as `softband queues` shows it, for the kinds that have events */
	struct list link;
	struct async_source events; /* for the kinds that have any */
	uint64_t queue_bytes;       /* `create` sets it, and it then counts against memlock */
	bool closed;                /* with its context */
	/* On a checked fabric. `abandoned` is set if it was left in its context at the close. */
	const struct call_stack *created, *destroyed;
	bool abandoned;
	/* Linux finds an object by the handle and the context in the program's structure. */
	uint32_t handle;
	const struct ibv_context *verbs_context;
	const uint32_t *shown_handle; /* NULL if the structure has none */
	struct ibv_context *const *shown_context;
};

/* Returns the container, zeroed but for what `create` has set, or NULL with errno set. */
void *object_create(const struct object_kind *kind, const struct ibv_context *verbs, void *request);
/* Makes a `type` with these operations. Yields its public part, `verbs`, or NULL. */
#define OBJECT_CREATE(type, context, request, ...)                                                 \
	({                                                                                         \
		static const struct object_kind kind_ = { .size = sizeof(type), __VA_ARGS__ };     \
		type *made_ = object_create(&kind_, context, request);                             \
		made_ ? &made_->verbs : NULL;                                                      \
	})
/* Frees the container too. Returns as a verb does. */
int object_destroy(struct object *object);
/*
 * Takes what is left in a closed context off the fabric. The containers stay, as a provider's
 * would, since the program may still point at them.
 */
void objects_abandon(struct list *objects);

/* For `create`: gives the public structure its handle and context, once nothing overwrites them. */
#define object_show(object, verbs) object_show_in(object, &(verbs)->handle, &(verbs)->context)
void object_show_in(struct object *object, uint32_t *handle, struct ibv_context **context);

const struct adapter_model *object_model(const struct object *object);

bool object_has_lost_adapter(const struct object *object);

/* A check returns zero or a negative errno, and reports a refusal. */

/* What a control verb checks first. Hardware's data path looks at no handle. */
int object_check(const struct object *object, const char *verb);
/* For `create`: whether `object` may be made from `other`. */
int object_check_part(const struct object *object, const struct object *other);
COLD int object_fail(const struct object *object, int code, const char *verb,
                     struct failure reason);
COLD int object_refuse(const struct object *object, int code, const char *verb, const char *reason);
/* For `create`. */
COLD int object_refuse_creation(const struct object *object, int code, const char *reason);

/* Reports a refusal that concerns no object of ours, if the context is one. Returns as a verb does.
 */
COLD int context_refuse(const struct ibv_context *verbs, int code, const char *verb,
                        struct failure reason);

/* For `await_acks`: `acknowledged` is libibverbs' count, guarded by the object's mutex. */
void await_count(const struct object *object, enum wait_source source, pthread_mutex_t *mutex,
                 pthread_cond_t *cond, const uint32_t *acknowledged, uint32_t delivered);

/*
 * Verbs that return a number give a positive errno, and callers also look in `errno`. Some drivers'
 * posts give a negative number instead.
 */
static inline int verb_result(int result)
{
	if (unlikely(result < 0))
		errno = -result;
	return -result;
}
