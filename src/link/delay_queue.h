/* The packets that a fault rule is holding back. They wait in the process that sent them. */
#pragma once

#include "base/arena.h"
#include "loop/process.h"
#include "wire/packet.h"

struct route;

enum {
	DELAYED_BYTES_MAX = 32 << 20,
};

struct delayed_packet {
	struct list link;
	nsec_t due;
	uint32_t source, target;
	uint32_t corrupted_at;
	uint16_t dlid;
	bool yields; /* it is due as soon as another packet has overtaken it */
	bool corrupted, duplicated;
	size_t size;
	uint8_t bytes[];
};

struct delay_queue {
	struct process *process;
	/* Called under the process's lock, for each packet in its turn. */
	void (*release)(struct delay_queue *queue, const struct delayed_packet *packet);
	struct arena memory;
	pthread_mutex_t lock; /* of what follows; never held across `release` */
	struct list packets;  /* by due time */
	size_t bytes;
	_Atomic uint32_t yielding;
	struct timer timer;
};

void delay_queue_open(struct delay_queue *queue, struct process *process,
                      void (*release)(struct delay_queue *queue,
                                      const struct delayed_packet *packet));
/* Discards what still waits. */
void delay_queue_close(struct delay_queue *queue);

/* Holds a copy of a real packet on the given terms. False if there is no room. */
bool delay_queue_add(struct delay_queue *queue, const struct delayed_packet *terms,
                     const struct packet *packet);
/* Whether a packet on this route is waiting to be overtaken. */
bool delay_queue_is_yielding(struct delay_queue *queue, const struct route *route);
/* Call after delivering a packet on the route. */
void delay_queue_overtake(struct delay_queue *queue, const struct route *route);
/* Releases all that now wait. Call it under the process's lock. */
void delay_queue_flush(struct delay_queue *queue);
