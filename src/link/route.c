#include "link/route.h"

#include "link/fault.h"
#include "loop/points/points.h"
#include "subnet/forwarding.h"
#include "subnet/gid_table.h"
#include "subnet/traffic.h"
#include "wire/rate.h"

enum {
	DETH_SIZE = 8,
	SUBNET_PACKET_SIZE = LRH_SIZE + BTH_SIZE + DETH_SIZE + MAD_SIZE + ICRC_SIZE,
};

/* A packet's progress, one cable at a time. */
struct walk {
	const struct fabric *fabric;
	uint16_t dlid;
	uint32_t from, at; /* the ports at the two ends of the last cable */
	uint32_t cables;
	bool managing;    /* a subnet management packet, which needs no more than INIT */
	struct drop drop; /* once it has ended: why, or DROP_NONE if it arrived */
};

static bool walk_fails(struct walk *walk, enum drop_cause cause, uint32_t port)
{
	walk->drop = (struct drop){ .cause = cause, .port = port, .dlid = walk->dlid };
	return false;
}

static bool walk_ends_at(struct walk *walk, uint32_t port)
{
	if (!port_has_lid(&walk->fabric->ports[port], walk->dlid))
		return walk_fails(walk, DROP_NO_ROUTE, walk->at);
	walk->at = port;
	return false;
}

static bool walk_may_use(struct walk *walk, uint32_t port, enum port_state least)
{
	if (port_is_unpowered(walk->fabric, port))
		return walk_fails(walk, DROP_POWERED_OFF, port);
	if (walk->managing)
		least = PORT_INIT;
	return walk->fabric->ports[port].state >= least || walk_fails(walk, DROP_PORT_DOWN, port);
}

static bool walk_crosses(struct walk *walk, uint32_t from)
{
	const uint32_t to = walk->fabric->ports[from].peer;

	if (to == NO_INDEX)
		return walk_fails(walk, DROP_PORT_DOWN, from);
	/* An armed port receives, but does not send yet. */
	if (!walk_may_use(walk, from, PORT_ACTIVE) || !walk_may_use(walk, to, PORT_ARMED))
		return false;
	if (walk->cables > walk->fabric->root->node_count)
		return walk_fails(walk, DROP_LOOP, from);
	walk->from = from;
	walk->at = to;
	walk->cables++;
	return true;
}

static bool walk_through_switch(struct walk *walk, const struct node *node)
{
	const uint8_t exit = switch_exit(walk->fabric, node, walk->dlid);

	if (exit == NO_ROUTE || exit > node->port_count)
		return walk_fails(walk, DROP_NO_ROUTE, walk->at);
	if (exit == 0)
		return walk_ends_at(walk, node->first_port);
	return walk_crosses(walk, node->first_port + exit);
}

/* Crosses the next cable, or returns false. */
static bool walk_on(struct walk *walk)
{
	const struct node *node = port_node(walk->fabric, walk->at);

	if (node->type == NODE_SWITCH)
		return walk_through_switch(walk, node);
	if (walk->cables > 0)
		return walk_ends_at(walk, walk->at);
	if (!walk_may_use(walk, walk->at, PORT_ACTIVE))
		return false;
	/* An adapter turns a packet for its own LID round. */
	return !port_has_lid(&walk->fabric->ports[walk->at], walk->dlid) &&
	       walk_crosses(walk, walk->at);
}

uint16_t cable_capacity(const struct fabric *fabric, uint32_t index)
{
	const struct port *port = &fabric->ports[index];
	const uint32_t peer = port->peer;
	const uint16_t near = port->mtu, far = peer == NO_INDEX ? near : fabric->ports[peer].mtu;

	return MIN(near, far);
}

uint16_t cable_mtu(const struct fabric *fabric, uint32_t from)
{
	const uint16_t capacity = cable_capacity(fabric, from);
	const uint16_t limit = fabric->ports[from].sends_at_most;

	return limit ? MIN(limit, capacity) : capacity;
}

static void narrow(struct way *way, const struct port *port, uint16_t mtu)
{
	const uint32_t mbps = link_mbps(port->width, port->speed);

	if (mtu && mtu < way->mtu)
		way->mtu = mtu;
	if (mbps && (!way->mbps || mbps < way->mbps))
		way->mbps = mbps;
}

bool route_probe(const struct fabric *fabric, uint32_t source, uint16_t dlid, struct way *way)
{
	struct walk walk = { fabric, dlid, .at = source };

	*way = (struct way){ .mtu = MTU_MAX };
	narrow(way, &fabric->ports[source], fabric->ports[source].mtu);
	while (walk_on(&walk)) {
		narrow(way, &fabric->ports[walk.from], cable_mtu(fabric, walk.from));
		narrow(way, &fabric->ports[walk.at], fabric->ports[walk.at].mtu);
	}
	way->cables = walk.cables;
	way->broken = walk.drop;
	way->target = walk.drop.cause ? NO_INDEX : walk.at;
	return !walk.drop.cause;
}

uint32_t route_bottleneck(const struct fabric *fabric, uint32_t source, uint16_t dlid,
                          uint32_t size)
{
	struct walk walk = { fabric, dlid, .at = source };

	while (walk_on(&walk))
		if (cable_mtu(fabric, walk.from) < size)
			return walk.from;
	return walk.cables == 0 && fabric->ports[source].mtu < size ? source : NO_INDEX;
}

static void count_on_cable(const struct walk *walk, uint64_t packets, uint64_t bytes)
{
	_Atomic uint64_t *sender = walk->fabric->ports[walk->from].counters;
	_Atomic uint64_t *receiver = walk->fabric->ports[walk->at].counters;

	sender[COUNTER_XMIT_PACKETS] += packets;
	sender[COUNTER_XMIT_BYTES] += bytes;
	receiver[COUNTER_RCV_PACKETS] += packets;
	receiver[COUNTER_RCV_BYTES] += bytes;
}

void cable_count_error(const struct fabric *fabric, uint32_t port)
{
	const uint32_t peer = fabric->ports[port].peer;

	fabric->ports[port].counters[COUNTER_RCV_ERRORS]++;
	fabric->ports[port].counters[COUNTER_SYMBOL_ERRORS]++;
	if (peer != NO_INDEX)
		fabric->ports[peer].counters[COUNTER_SYMBOL_ERRORS]++;
}

bool cable_loses_packet(const struct fabric *fabric, uint32_t from, uint32_t to)
{
	const struct fault_event event = { .first = FAULT_BAD_CABLE,
		                           .last = FAULT_BAD_CABLE,
		                           .passage = { from, to, 0 } };

	if (likely(!segment_find_area(&fabric->segment, AREA_FAULTS)) ||
	    !faults_judge(fabric, &event).struck[FAULT_BAD_CABLE])
		return false;
	cable_count_error(fabric, to);
	return true;
}

/* The port at the far end of the first cable on the way that `test` picks, or NO_INDEX. */
static uint32_t first_cable(const struct fabric *fabric, uint32_t source, uint16_t dlid,
                            bool (*test)(const struct fabric *fabric, uint32_t from, uint32_t to))
{
	struct walk walk = { fabric, dlid, .at = source };

	while (walk_on(&walk))
		if (test(fabric, walk.from, walk.at))
			return walk.at;
	return NO_INDEX;
}

uint32_t route_loses_packet(const struct fabric *fabric, uint32_t source, uint16_t dlid)
{
	return first_cable(fabric, source, dlid, cable_loses_packet);
}

static bool crosses_bad_cable(const struct fabric *fabric, uint32_t source, uint16_t dlid)
{
	return source != NO_INDEX &&
	       first_cable(fabric, source, dlid, faults_spoil_cable) != NO_INDEX;
}

uint32_t route_find_cable(const struct fabric *fabric, uint32_t source, uint32_t target,
                          const struct selection *from, const struct selection *to)
{
	struct walk walk = { fabric, fabric->ports[target].lid, .at = source };

	while (walk_on(&walk))
		if (selection_has(fabric, from, walk.from) && selection_has(fabric, to, walk.at))
			return walk.at;
	return target;
}

bool cable_carry_subnet_packet(const struct fabric *fabric, uint32_t from)
{
	struct walk walk = { .fabric = fabric, .managing = true };

	if (!walk_crosses(&walk, from))
		return false;
	count_on_cable(&walk, 1, SUBNET_PACKET_SIZE);
	return !cable_loses_packet(fabric, walk.from, walk.at);
}

bool cable_carry_multicast(const struct fabric *fabric, uint32_t from, uint32_t payload_bytes)
{
	struct walk walk = { .fabric = fabric };

	if (!walk_crosses(&walk, from))
		return false;
	count_on_cable(&walk, 1,
	               LRH_SIZE + GRH_SIZE + BTH_SIZE + DETH_SIZE + payload_bytes + ICRC_SIZE);
	fabric->ports[from].counters[COUNTER_XMIT_MULTICAST]++;
	fabric->ports[walk.at].counters[COUNTER_RCV_MULTICAST]++;
	return true;
}

bool route_subnet_packet(const struct fabric *fabric, uint32_t *at, uint16_t dlid,
                         struct drop *drop)
{
	struct walk walk = { fabric, dlid, .at = *at, .managing = true };

	while (walk_on(&walk)) {
		count_on_cable(&walk, 1, SUBNET_PACKET_SIZE);
		*at = walk.at;
		if (cable_loses_packet(fabric, walk.from, walk.at)) {
			walk_fails(&walk, DROP_BAD_CABLE, walk.at);
			break;
		}
	}
	*drop = walk.drop;
	return !walk.drop.cause;
}

void route_count(const struct fabric *fabric, const struct route *route, uint32_t last,
                 uint64_t packets, uint64_t payload_bytes)
{
	const uint64_t bytes = payload_bytes + packets * (LRH_SIZE + BTH_SIZE + ICRC_SIZE);
	struct walk walk = { fabric, route->dlid, .at = route->source };

	traffic_note(route->source == route->target ? TRAFFIC_LOOPED : TRAFFIC_CROSSED);
	if (route->source == route->target)
		fabric->root->looped_packets += packets;
	while ((!walk.cables || walk.at != last) && walk_on(&walk) && walk.from != last)
		count_on_cable(&walk, packets, bytes);
}

/* What has been tallied since the last call. Of several callers, one gets each part. */
static uint64_t take_unsettled(const _Atomic uint64_t *tally, _Atomic uint64_t *settled)
{
	uint64_t before = *settled;
	const uint64_t now = *tally;

	return now > before && atomic_compare_exchange_strong(settled, &before, now) ? now - before
	                                                                             : 0;
}

static void settle_requests(const struct fabric *fabric, struct route *route)
{
	for (unsigned kind = 0; kind < HW_REQUEST_KINDS; kind++) {
		uint32_t before = route->settled_requests[kind];
		const uint32_t now = route->requests[kind];

		if (now != before &&
		    atomic_compare_exchange_strong(&route->settled_requests[kind], &before, now))
			fabric->ports[route->source].hw_counters[kind] += now - before;
	}
}

void route_settle(const struct fabric *fabric, struct route *route)
{
	const uint64_t packets = take_unsettled(&route->packets, &route->settled_packets);
	const uint64_t bytes = take_unsettled(&route->bytes, &route->settled_bytes);

	if (packets || bytes)
		route_count(fabric, route, NO_INDEX, packets, bytes);
	settle_requests(fabric, route);
}

COLD void route_trace(const struct fabric *fabric, struct route *route, uint32_t source,
                      uint16_t dlid)
{
	/* Read first, so that a change made meanwhile brings another trace. */
	const uint32_t epoch = fabric->root->link_epoch;
	struct way way;

	route_settle(fabric, route);
	const bool whole = route_probe(fabric, source, dlid, &way);
	const struct fault_reach reach = faults_reach(fabric, source, way.target);

	route->source = source;
	route->dlid = dlid;
	route->target = way.target;
	route->mtu = way.mtu;
	route->broken = way.broken;
	route->external = fabric->root->gateway && dlid == fabric->ports[fabric->root->gateway].lid;
	route->lossy = reach.cables && crosses_bad_cable(fabric, source, dlid);
	route->watched = route->external || reach.data || route->lossy ||
	                 (reach.cables &&
	                  crosses_bad_cable(fabric, way.target, fabric->ports[source].lid)) ||
	                 tap_may_want(fabric, source, way.target);
	route->watches_cm = reach.management;
	route->delays = route->external || reach.delays;
	route->fails_requests = reach.requests || points_of(fabric);
	route->checks_gids = whole && (gid_table_changes(fabric, &fabric->ports[source]) ||
	                               gid_table_changes(fabric, &fabric->ports[way.target]));
	route->clear_below = whole && !route->watched && !route->checks_gids ? way.mtu + 1U : 0;
	route->epoch = epoch;
}
