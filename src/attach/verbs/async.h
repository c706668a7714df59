/* A context's asynchronous events: a private queue, and an eventfd that counts its entries. */
#pragma once

#include "attach/file.h"
#include "stack/stack.h"
#include "verbs/verbs.h"

struct async_queue;

/* A CQ, SRQ or QP, as a source of events. */
struct async_source {
	struct event_sink sink;
	struct async_queue *queue;
	const void *element;        /* the program's handle */
	_Atomic uint32_t delivered; /* events that the program has read, and must acknowledge */
};

/* Returns the program's descriptor or a negative errno. The caller also gets a reference. */
int async_open(uint32_t node, uint32_t unplugs_before, struct async_queue **queue);
void async_put(struct async_queue *queue);

/* Makes `stack` the one whose events are queued: in a forked child, it parts from the parent. */
int async_attach(struct async_queue *queue, struct stack *stack);

void async_source_init(struct async_source *source, struct async_queue *queue, const void *element);
/* Drops the unread events of a source that raises no more. */
void async_source_purge(struct async_source *source);
