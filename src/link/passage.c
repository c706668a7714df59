#include "link/passage.h"

#include "link/multicast.h"
#include "link/route.h"
#include "subnet/ethernet.h"

enum {
	HOPS_MAX = 64
};

struct search {
	const struct fabric *fabric;
	const struct passage *passage;
	const struct selection *ports;
	enum port_direction direction;
	uint16_t dlid;
	uint32_t cables_left; /* a table with a loop would use any number */
};

static bool forwards(const struct search *search, const struct node *node, uint8_t number)
{
	if (!lid_is_multicast(search->dlid))
		return switch_exit(search->fabric, node, search->dlid) == number;
	const struct port_set *exits = switch_multicast_exits(search->fabric, node, search->dlid);

	return exits && port_set_has(exits, number);
}

/* NOLINTNEXTLINE(misc-no-recursion): HOPS_MAX bounds it */
static bool follow(struct search *search, uint32_t exit, unsigned hops, bool used)
{
	const struct fabric *fabric = search->fabric;
	const uint32_t entry = fabric->ports[exit].peer;

	if (entry == NO_INDEX || hops > HOPS_MAX || !search->cables_left ||
	    fabric->ports[exit].state == PORT_DOWN)
		return false;
	search->cables_left--;
	used |= selection_has(fabric, search->ports,
	                      search->direction == PORT_SENDS ? exit : entry);
	if (used && (search->passage->target == NO_INDEX ||
	             search->passage->target == port_addressed(fabric, entry)))
		return true;
	const struct node *node = port_node(fabric, entry);

	for (unsigned number = 1; node->type == NODE_SWITCH && number <= node->port_count; number++)
		if (node->first_port + number != entry && forwards(search, node, (uint8_t)number) &&
		    follow(search, node->first_port + number, hops + 1, used))
			return true;
	return false;
}

bool passage_uses(const struct fabric *fabric, const struct passage *passage,
                  const struct selection *ports, enum port_direction direction)
{
	struct search search = { fabric,    passage,       ports,
		                 direction, passage->dlid, fabric->root->port_count };
	const bool is_multicast = lid_is_multicast(passage->dlid);
	const bool to_all_members = is_multicast && passage->target == NO_INDEX;
	uint32_t exit = passage->source;

	if (selection_has(fabric, ports, direction == PORT_SENDS ? exit : passage->target))
		return true;
	if (!passage->dlid || exit == passage->target ||
	    (!selection_is_switch(ports) && !to_all_members))
		return false;
	/* An Ethernet switch gives every host a copy, each by its unicast way. */
	if (is_multicast && fabric_is_ethernet(fabric)) {
		if (to_all_members)
			return direction == PORT_RECEIVES;
		search.dlid = fabric->ports[passage->target].lid;
	}
	const struct node *node = port_node(fabric, exit);

	if (node->type == NODE_SWITCH) {
		const uint8_t number = switch_exit(fabric, node, search.dlid);

		if (!number || number > node->port_count)
			return false;
		exit = node->first_port + number;
	}
	return follow(&search, exit, 0, false);
}
