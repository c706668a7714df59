/*
 * /dev/infiniband/uverbsN. Our provider opens a context on it; from then on nearly
 * every verb is a direct call to this directory, and only a few commands come through the device.
 */
#pragma once

#include "attach/verbs/async.h"

struct call_stack;

struct context {
	struct file file;
	uint32_t node;
	uint32_t unplugs_before;   /* the root's `unplugs` when it was opened */
	struct ibv_context *verbs; /* once the provider has opened it */
	struct async_queue *async;
	struct list objects; /* oldest first, under attach_lock */
	/* On a checked fabric; see lifetime.h. */
	struct checker *checker;
	const struct call_stack *created;
	void *operations;
	struct list link;
};

/* Opens the host's adapter number `index`. Returns a descriptor or a negative errno. */
int uverbs_open(unsigned index, int flags);

/* NULL if `fd` is no uverbs device. Pair with context_put. */
struct context *context_get(int fd);
/* As context_get, for one that our provider has opened. NULL if its descriptor has been closed. */
struct context *context_of(const struct ibv_context *verbs);

/* -EIO, with a report, if its adapter has left the host since it was opened; otherwise zero. */
int context_check_adapter(const struct context *context, struct stack *stack, const char *verb);

static inline void context_put(struct context *context)
{
	file_put(&context->file);
}
