/* A member's end of the real network: RoCEv2 through the two sockets of its lane. */
#pragma once

#include "link/lanes.h"
#include "link/link.h"
#include "link/users.h"

struct network;

/*
 * Takes over the lane's descriptors, and becomes the member's source. Sound packets go through the
 * link's faults and capture to `receiver`, under the member's lock.
 */
int network_open(struct link *link, struct member *member, const struct lane *lane,
                 struct receiver *receiver, struct network **network, struct error *err);
void network_close(struct network *network);
/* In a forked child, which must not keep the port bound. */
void network_forsake(struct network *network);

/* A real packet, from any thread. It may wait until network_push. */
void network_send(struct network *network, const struct packet *packet, bool corrupted);
void network_push(struct network *network);

/* Under the member's lock: takes one batch from another lane's socket. True if anything came. */
bool network_take_from(struct network *network, int socket, struct receiver *receiver);

struct users *network_users(const struct network *network);
/* How many bytes of socket buffer a receiver like us has, as the kernel counts them. */
uint32_t network_room(const struct network *network);
