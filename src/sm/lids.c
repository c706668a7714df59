#include "sm/lids.h"

#include <errno.h>
#include <stdlib.h>

static uint32_t lid_count(const struct port *port)
{
	return 1U << port->lmc;
}

static bool is_aligned(const struct port *port)
{
	return port->lid && port->lid % lid_count(port) == 0;
}

static bool is_free(const struct lid_set *set, uint32_t lid, uint32_t count)
{
	return !memchr(&set->used[lid], true, count);
}

static void take(struct lid_space *space, uint32_t lid, uint32_t count)
{
	memset(&space->fabric.used[lid], true, count);
	memset(&space->subnet.used[lid], true, count);
	space->limit = MAX(space->limit, lid + count);
}

struct lid_space *lids_survey(const struct fabric *fabric, const struct subnets *subnets)
{
	struct lid_space *space = calloc(1, sizeof(*space));

	for (uint32_t i = 0; space && i < subnets->count; i++)
		subnet_for_each_end(index, &subnets->each[i]) {
			const struct port *port = &fabric->ports[index];

			if (is_aligned(port))
				take(space, port->lid, lid_count(port));
		}
	return space;
}

/* A user can give a port another's LID, or an LMC that its LID does not suit. */
static void keep_if_sound(struct lid_space *space, struct port *port)
{
	if (is_aligned(port) && is_free(&space->subnet, port->lid, lid_count(port)))
		take(space, port->lid, lid_count(port));
	else if (port->lid)
		port->lid = 0;
}

/* Zero if there is none. */
static uint32_t next_free(struct lid_set *set, const struct port *port)
{
	uint32_t *lid = &set->searched[port->lmc];

	do
		*lid += lid_count(port);
	while (*lid <= UNICAST_LID_MAX && !is_free(set, *lid, lid_count(port)));
	return *lid <= UNICAST_LID_MAX ? *lid : 0;
}

static int give_lids(const struct fabric *fabric, const struct subnet *subnet,
                     struct lid_space *space, bool to_switches)
{
	subnet_for_each_end(index, subnet) {
		struct port *port = &fabric->ports[index];

		if (port->lid || (port_node(fabric, index)->type == NODE_SWITCH) != to_switches ||
		    (!to_switches && port->peer == NO_INDEX))
			continue;
		const uint32_t lid =
			next_free(&space->fabric, port) ?: next_free(&space->subnet, port);

		if (!lid)
			return -ENOSPC;
		take(space, lid, lid_count(port));
		port->lid = (uint16_t)lid;
	}
	return 0;
}

int lids_assign(const struct fabric *fabric, const struct subnet *subnet, struct lid_space *space)
{
	memset(space->subnet.used, false, space->limit);
	memset(space->subnet.searched, 0, sizeof(space->subnet.searched));
	space->limit = 0;
	/* Where a cable has joined two subnets, the manager's own ports keep their LIDs. */
	for (int newcomers = false; newcomers <= true; newcomers++)
		subnet_for_each_end(port, subnet)
			if (fabric->ports[port].unregistered == newcomers)
				keep_if_sound(space, &fabric->ports[port]);
	/* Adapters go first, so that in the default fabric n2 has LID 2. */
	return give_lids(fabric, subnet, space, false) ?: give_lids(fabric, subnet, space, true);
}
