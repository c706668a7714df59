#include "link/held.h"

static struct held_packet *first_packet(struct held_queue *queue)
{
	return list_first(&queue->packets, struct held_packet, link);
}

/* Packets that are due together keep their order. */
static void enqueue(struct held_queue *queue, struct held_packet *packet)
{
	struct list *behind = &queue->packets;

	while (behind->previous != &queue->packets &&
	       container_of(behind->previous, struct held_packet, link)->due > packet->due)
		behind = behind->previous;
	list_append(behind, &packet->link);
	queue->bytes += sizeof(*packet) + packet->size;
	queue->yielding += packet->yields;
	if (first_packet(queue) == packet)
		member_set_timer(queue->member, &queue->timer, packet->due);
}

static void dequeue(struct held_queue *queue, struct held_packet *packet)
{
	list_remove(&packet->link);
	queue->bytes -= sizeof(*packet) + packet->size;
	queue->yielding -= packet->yields;
}

static struct held_packet *take_due(struct held_queue *queue, nsec_t limit)
{
	pthread_mutex_lock(&queue->lock);
	struct held_packet *packet = first_packet(queue);

	if (packet && packet->due <= limit) {
		dequeue(queue, packet);
	} else if (packet) {
		member_set_timer(queue->member, &queue->timer, packet->due);
		packet = NULL;
	}
	pthread_mutex_unlock(&queue->lock);
	return packet;
}

static void release_due(struct held_queue *queue, nsec_t limit)
{
	struct held_packet *packet;

	while ((packet = take_due(queue, limit))) {
		queue->release(queue, packet);
		arena_free(&queue->memory, packet);
	}
}

static void timer_expired(struct timer *timer)
{
	struct held_queue *queue = container_of(timer, struct held_queue, timer);

	release_due(queue, member_now(queue->member));
}

void held_open(struct held_queue *queue, struct member *member,
               void (*release)(struct held_queue *queue, const struct held_packet *packet))
{
	*queue = (struct held_queue){
		.member = member,
		.release = release,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.timer.expired = timer_expired,
	};
	list_init(&queue->packets);
}

void held_close(struct held_queue *queue)
{
	member_cancel_timer(queue->member, &queue->timer);
	list_for_each(struct held_packet, packet, &queue->packets, link)
		arena_free(&queue->memory, packet);
	arena_close(&queue->memory);
}

bool held_add(struct held_queue *queue, const struct held_packet *terms,
              const struct packet *packet)
{
	struct held_packet *held =
		arena_allocate(&queue->memory,
	                       sizeof(*held) + LRH_SIZE + GRH_SIZE + packet_transport_size(packet));

	if (!held)
		return false;
	*held = *terms;
	held->size = packet_encode(packet, held->bytes);

	pthread_mutex_lock(&queue->lock);
	const bool fits = queue->bytes + held->size <= HELD_BYTES_MAX;

	if (fits)
		enqueue(queue, held);
	pthread_mutex_unlock(&queue->lock);
	if (!fits)
		arena_free(&queue->memory, held);
	return fits;
}

static struct held_packet *find_yielding(struct held_queue *queue, const struct route *route)
{
	list_for_each(struct held_packet, packet, &queue->packets, link)
		if (packet->yields && packet->source == route->source &&
		    packet->target == route->target && packet->dlid == route->dlid)
			return packet;
	return NULL;
}

bool held_is_yielding(struct held_queue *queue, const struct route *route)
{
	pthread_mutex_lock(&queue->lock);
	const bool found = queue->yielding && find_yielding(queue, route);

	pthread_mutex_unlock(&queue->lock);
	return found;
}

void held_overtake(struct held_queue *queue, const struct route *route)
{
	if (!queue->yielding)
		return;
	pthread_mutex_lock(&queue->lock);
	struct held_packet *packet = find_yielding(queue, route);

	if (packet) {
		dequeue(queue, packet);
		packet->yields = false;
		packet->due = member_now(queue->member);
		enqueue(queue, packet);
	}
	pthread_mutex_unlock(&queue->lock);
}

void held_flush(struct held_queue *queue)
{
	struct list waiting;

	/* Answers to these may be held in turn. They stay, so that this ends. */
	list_init(&waiting);
	for (struct held_packet *packet; (packet = take_due(queue, NEVER));)
		list_append(&waiting, &packet->link);
	list_for_each(struct held_packet, packet, &waiting, link) {
		queue->release(queue, packet);
		arena_free(&queue->memory, packet);
	}
}
