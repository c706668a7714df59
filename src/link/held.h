/* The packets that a fault rule is holding back. They wait in the process that sent them. */
#pragma once

#include "base/arena.h"
#include "link/link.h"

enum {
	HELD_BYTES_MAX = 32 << 20,
};

struct held_packet {
	struct list link;
	nsec_t due;
	uint32_t source, target;
	uint16_t dlid;
	bool yields; /* it is due as soon as another packet has overtaken it */
	bool corrupted, duplicated;
	size_t size;
	uint8_t bytes[];
};

struct held_queue {
	struct member *member;
	/* Called under the member's lock, for each packet in its turn. */
	void (*release)(struct held_queue *queue, const struct held_packet *packet);
	struct arena memory;
	pthread_mutex_t lock; /* of what follows; never held across `release` */
	struct list packets;  /* by due time */
	size_t bytes;
	_Atomic uint32_t yielding;
	struct timer timer;
};

void held_open(struct held_queue *queue, struct member *member,
               void (*release)(struct held_queue *queue, const struct held_packet *packet));
/* Discards what still waits. */
void held_close(struct held_queue *queue);

/* Holds a copy of a real packet on the given terms. False if there is no room. */
bool held_add(struct held_queue *queue, const struct held_packet *terms,
              const struct packet *packet);
/* Whether a packet on this route is waiting to be overtaken. */
bool held_is_yielding(struct held_queue *queue, const struct route *route);
/* Call after delivering a packet on the route. */
void held_overtake(struct held_queue *queue, const struct route *route);
/* Releases all that now wait. Call it under the member's lock. */
void held_flush(struct held_queue *queue);
