/*
 * A subnet is what cables and switches join, whether or not its links are up. A fabric may have
 * several, such as one for each rail, and a LID means something only within one.
 */
#pragma once

#include "subnet/fabric.h"

struct subnet {
	uint32_t manager; /* the port where its built-in manager sits, which also names it */
	uint32_t *ends;   /* the ports that can have a LID, in the fabric's order */
	uint32_t end_count;
};

/* An adapter's port without a cable is a subnet of its own. */
struct subnets {
	struct subnet *each;
	uint32_t count;
	uint32_t *ends;
};

/* Declares `port`, an index. */
#define subnet_for_each_end(port, subnet)                                                          \
	for (uint32_t at_ = 0, port; at_ < (subnet)->end_count && (port = (subnet)->ends[at_], 1); \
	     at_++)

/*
 * Follows the cables, and records each port's subnet in it. A port whose manager has changed is
 * marked `unregistered`. Returns 0 or -ENOMEM; after success, call subnets_free.
 */
int subnets_find(const struct fabric *fabric, struct subnets *subnets);
void subnets_free(struct subnets *subnets);

/* The manager's port of this port's subnet, as of the last sweep. */
static inline uint32_t port_subnet(const struct fabric *fabric, uint32_t port)
{
	return fabric->ports[port_addressed(fabric, port)].subnet;
}

static inline bool ports_share_subnet(const struct fabric *fabric, uint32_t one, uint32_t other)
{
	return port_subnet(fabric, one) == port_subnet(fabric, other);
}

/* Whether this is the manager's port of a subnet that has a switch or a cable. */
static inline bool port_heads_subnet(const struct fabric *fabric, uint32_t port)
{
	return port_addressed(fabric, port) == port && fabric->ports[port].subnet == port &&
	       (port_node(fabric, port)->type == NODE_SWITCH ||
	        fabric->ports[port].peer != NO_INDEX);
}
