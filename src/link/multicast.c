#include "link/multicast.h"

#include "link/route.h"
#include "subnet/ethernet.h"

enum {
	HOPS_MAX = 64
};

struct flood {
	const struct fabric *fabric;
	const struct packet *packet;
	struct spread *spread;
	uint32_t cables_left; /* a tree has fewer; a table with a loop would use any number */
	uint32_t reached;
};

static bool cross(struct flood *flood, uint32_t from, unsigned hops)
{
	const uint32_t size = flood->packet->payload.length;
	enum drop_cause cause = DROP_PORT_DOWN;

	if (hops > HOPS_MAX || !flood->cables_left)
		cause = DROP_LOOP;
	else if (size > cable_mtu(flood->fabric, from))
		cause = DROP_TOO_BIG;
	else if (cable_carry_multicast(flood->fabric, from, size))
		return flood->cables_left--;
	flood->spread->drop = port_drop(flood->fabric, from, cause, flood->packet);
	return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): HOPS_MAX bounds it */
static void leave_by(struct flood *flood, uint32_t from, unsigned hops)
{
	const struct fabric *fabric = flood->fabric;
	const uint32_t entry = fabric->ports[from].peer;

	if (!cross(flood, from, hops) || entry == NO_INDEX)
		return;
	if (cable_loses_packet(fabric, from, entry)) {
		flood->spread->drop = port_drop(fabric, entry, DROP_BAD_CABLE, flood->packet);
		return;
	}
	const struct node *node = port_node(fabric, entry);

	if (node->type == NODE_ADAPTER) {
		flood->reached++;
		flood->spread->reach(flood->spread, entry);
	}
	if (node->type != NODE_SWITCH)
		return;
	const struct port_set *exits =
		switch_multicast_exits(fabric, node, flood->packet->address.dlid);

	for (uint32_t number = 1; exits && number <= node->port_count; number++)
		if (port_set_has(exits, (uint8_t)number) && node->first_port + number != entry)
			leave_by(flood, node->first_port + number, hops + 1);
}

/* An Ethernet switch that knows nothing of groups gives every host a copy. */
static void reach_all(struct flood *flood, uint32_t source)
{
	const struct fabric *fabric = flood->fabric;
	struct way way;

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (port != source && fabric->ports[port].address &&
		    route_probe(fabric, source, fabric->ports[port].lid, &way) &&
		    flood->packet->payload.length <= way.mtu &&
		    route_loses_packet(fabric, source, fabric->ports[port].lid) == NO_INDEX)
			flood->spread->reach(flood->spread, port);
}

void multicast_spread(const struct fabric *fabric, uint32_t source, const struct packet *packet,
                      struct spread *spread)
{
	struct flood flood = { fabric, packet, spread, fabric->root->port_count, 0 };

	if (fabric->ports[source].state == PORT_ACTIVE)
		spread->reach(spread, source);
	if (fabric_is_ethernet(fabric)) {
		reach_all(&flood, source);
		return;
	}
	leave_by(&flood, source, 0);
	if (!flood.reached && !spread->drop.cause)
		spread->drop = (struct drop){ .cause = DROP_NO_ROUTE,
			                      .port = source,
			                      .dlid = packet->address.dlid };
}
