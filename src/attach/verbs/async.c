#include "attach/verbs/async.h"

#include "attach/attach.h"
#include "attach/real.h"
#include "base/sys.h"
#include "loop/blocked.h"
#include "loop/control.h"

#include <rdma/ib_user_verbs.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#define COUNTER_FLAGS (EFD_CLOEXEC | EFD_SEMAPHORE)

struct async_queue {
	struct file file;
	int fd;      /* the number that the program was given */
	int counter; /* our own copy, which the program cannot close */
	struct device_watch watch;
	/* Under attach_lock */
	struct stack *_Atomic stack;
	struct list events;
	_Atomic unsigned readers; /* threads that may be reading the counter */
	_Atomic bool ended;       /* the device has gone: once the events are read, reading fails */
};

struct event {
	struct list link;
	struct async_source *source; /* NULL for the device and its ports */
	struct ib_uverbs_async_event_desc description;
};

static void push(struct async_queue *queue, struct async_source *source, uint64_t element,
                 enum ibv_event_type type)
{
	struct event *event = malloc(sizeof(*event));

	if (!event)
		return;
	*event = (struct event){
		.source = source,
		.description = { .element = element, .event_type = type },
	};
	attach_lock();
	list_append(&queue->events, &event->link);
	sys(write, queue->counter, &(uint64_t){ 1 }, sizeof(uint64_t));
	attach_unlock();
}

static void raise_for_device(struct event_sink *sink, enum ibv_event_type type, uint8_t port)
{
	struct async_queue *queue = container_of(sink, struct async_queue, watch.sink);

	push(queue, NULL, port, type);
	if (type != IBV_EVENT_DEVICE_FATAL)
		return;
	queue->ended = true;
	/* The descriptor stays readable for good, and every blocked reader wakes. */
	sys(write, queue->counter, &(uint64_t){ INT64_MAX }, sizeof(uint64_t));
}

static void raise_for_source(struct event_sink *sink, enum ibv_event_type type, uint8_t port UNUSED)
{
	struct async_source *source = container_of(sink, struct async_source, sink);

	push(source->queue, source, (uintptr_t)source->element, type);
}

static struct event *pop(struct async_queue *queue)
{
	attach_lock();
	struct event *event = list_first(&queue->events, struct event, link);

	if (event) {
		list_remove(&event->link);
		if (event->source)
			event->source->delivered++;
	}
	attach_unlock();
	return event;
}

static void drop_all(struct async_queue *queue)
{
	list_for_each(struct event, event, &queue->events, link)
		free(event);
	list_init(&queue->events);
}

static ssize_t read_event(struct file *file, int fd, void *bytes, size_t room)
{
	struct async_queue *queue = container_of(file, struct async_queue, file);
	struct event *event;
	uint64_t count;

	if (room < sizeof(event->description))
		return -EINVAL;
	if (queue->stack->process.inherited) {
		struct stack *stack = attach_stack();

		/* Any other copy of the descriptor still counts the parent's events. */
		if (!stack || fd != queue->fd || async_attach(queue, stack) < 0)
			return -EIO;
	}
	do {
		struct thread_record *thread = blocked_begin(
			&queue->stack->process, BLOCKED_IN_CALL,
			&(struct blocked){ "ibv_get_async_event", .sources = SOURCE_ASYNC_EVENT });

		attach_lock();
		queue->readers++;
		attach_unlock();
		const ssize_t size = real()->read(fd, &count, sizeof(count));

		queue->readers--;
		blocked_end(thread, false);
		if (size < 0)
			return -errno;
	} while (!(event = pop(queue)) && !queue->ended);
	if (!event)
		return -EIO;
	memcpy(bytes, &event->description, sizeof(event->description));
	free(event);
	return sizeof(struct ib_uverbs_async_event_desc);
}

/* Without blocking. Before Linux 5.8 that is sure only while nobody else reads. */
static void count_down(const struct async_queue *queue)
{
	uint64_t count;
	const struct iovec into = { .iov_base = &count, .iov_len = sizeof(count) };

	if (sys(preadv2, queue->counter, &into, 1, -1L, 0L, RWF_NOWAIT) == -EOPNOTSUPP &&
	    !queue->readers && control_await(queue->counter, POLLIN, 0) == 0)
		sys(read, queue->counter, &count, sizeof(count));
}

static void release(struct file *file)
{
	struct async_queue *queue = container_of(file, struct async_queue, file);

	if (!queue->stack->process.inherited)
		hca_unwatch_device(queue->stack->hca, &queue->watch);
	drop_all(queue);
	fd_release(queue->counter);
	free(queue);
}

static const struct file_ops async_ops = {
	.read = read_event,
	.release = release,
	.wait_source = SOURCE_ASYNC_EVENT,
};

int async_open(uint32_t node, uint32_t unplugs_before, struct async_queue **opened)
{
	struct stack *stack = attach_stack();
	struct async_queue *queue = stack ? malloc(sizeof(*queue)) : NULL;

	if (!queue)
		return stack ? -ENOMEM : -EIO;
	const int fd = (int)sys(eventfd2, 0, COUNTER_FLAGS);

	*queue = (struct async_queue){
		.file = { .ops = &async_ops, .references = 1 },
		.fd = fd,
		.counter = fd < 0 ? fd : fd_keep((int)sys(fcntl, fd, F_DUPFD_CLOEXEC, 0)),
		.watch = { .sink.raise = raise_for_device,
		           .node = node,
		           .unplugs_before = unplugs_before },
		.stack = stack,
	};
	list_init(&queue->events);
	const int result = queue->counter < 0 ? queue->counter : file_install(&queue->file, fd);

	if (result < 0) {
		fd_release(queue->counter);
		sys_close(fd);
		free(queue);
		return result;
	}
	hca_watch_device(stack->hca, &queue->watch);
	*opened = queue;
	return fd;
}

void async_put(struct async_queue *queue)
{
	file_put(&queue->file);
}

/* Puts a new eventfd behind the numbers that the inherited one has. */
static int renew_counter(struct async_queue *queue)
{
	const int flags = (int)sys(fcntl, queue->counter, F_GETFL) & O_NONBLOCK;
	const int fresh = (int)sys(eventfd2, 0, COUNTER_FLAGS | flags);

	if (fresh < 0)
		return fresh;
	struct file *file = file_get(queue->fd);

	if (file == &queue->file)
		sys(dup3, fresh, queue->fd, O_CLOEXEC);
	if (file)
		file_put(file);
	sys(dup3, fresh, queue->counter, O_CLOEXEC);
	sys_close(fresh);
	return 0;
}

int async_attach(struct async_queue *queue, struct stack *stack)
{
	if (likely(queue->stack == stack))
		return 0;
	attach_lock();
	const bool first = queue->stack != stack;
	const int result = first ? renew_counter(queue) : 0;

	if (first && result == 0) {
		drop_all(queue);
		queue->ended = false;
		queue->stack = stack;
	}
	attach_unlock();
	if (first && result == 0)
		hca_watch_device(stack->hca, &queue->watch);
	return result;
}

void async_source_init(struct async_source *source, struct async_queue *queue, const void *element)
{
	*source = (struct async_source){
		.sink.raise = raise_for_source,
		.queue = queue,
		.element = element,
	};
}

void async_source_purge(struct async_source *source)
{
	struct async_queue *queue = source->queue;

	attach_lock();
	list_for_each(struct event, event, &queue->events, link) {
		if (event->source != source)
			continue;
		list_remove(&event->link);
		free(event);
		/* A reader may have got there first: it then finds no event, and reads again. */
		if (!queue->stack->process.inherited)
			count_down(queue);
	}
	attach_unlock();
}
