/* The built-in manager's multicast routing. */
#pragma once

#include "base/list.h"
#include "subnet/subnets.h"

/* Embedded in a group's member. */
struct tree_leaf {
	uint32_t port;
	bool receives;
	struct list link;
};

/*
 * Writes the MLID's entry in a subnet's switches: a tree of shortest ways from the first leaf's
 * switch, over the links that are active. Returns 0 or -ENOMEM.
 */
int multicast_route(const struct fabric *fabric, uint32_t subnet, uint16_t mlid,
                    const struct list *leaves);
