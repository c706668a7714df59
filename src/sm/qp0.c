/*
 * QP0. The sender walks a subnet management packet to its end, by LID or along its directed route
 * (IBA vol. 1, 14.2.2), runs that node's agent there, and walks the response back. These packets
 * cross any link that is physically up. Captures, counters and bad cables see them, but of the
 * other fault rules only those for `smp`.
 */
#include "link/fault.h"
#include "link/route.h"
#include "sm/agent/sma.h"
#include "sm/mads.h"
#include "sm/manager.h"
#include "subnet/ethernet.h"
#include "subnet/name.h"

#include <errno.h>

FAILURE(SMP_IGNORED, "fault_drop",
        "{node} ignored a subnet management packet, because of a fault rule. " FAULT_RULE_CURE);

struct walk {
	struct mads *mads;
	const struct fabric *fabric;
	uint32_t at; /* the port by which it came into the node where it is */
	uint16_t slid, dlid;
	struct drop drop;
	uint8_t mad[MAD_SIZE];
};

static bool go_by_lid(struct walk *walk)
{
	return route_subnet_packet(walk->fabric, &walk->at, walk->dlid, &walk->drop);
}

/* An adapter can only begin a route, and only through the port that it was given the packet on. */
static bool may_leave_by(const struct walk *walk, uint8_t number, bool begins)
{
	const struct node *node = port_node(walk->fabric, walk->at);

	if (node->type == NODE_SWITCH)
		return number >= 1 && number <= node->port_count;
	return begins && number == walk->fabric->ports[walk->at].number;
}

static bool hop(struct walk *walk, uint8_t number, bool begins)
{
	const uint32_t exit = port_node(walk->fabric, walk->at)->first_port + number;

	if (!may_leave_by(walk, number, begins) || !cable_carry_subnet_packet(walk->fabric, exit))
		return false;
	const uint32_t entry = walk->fabric->ports[exit].peer;

	if (entry != NO_INDEX)
		walk->at = entry;
	return entry != NO_INDEX;
}

static bool go_directed(struct walk *walk, struct smp_route *route)
{
	for (uint8_t done = 0; done < route->count; done++) {
		const uint8_t index = (uint8_t)(route->returning ? route->count - done : done + 1);
		const uint8_t *path = route->returning ? route->return_path : route->initial_path;

		if (!hop(walk, path[index], done == 0))
			return false;
		if (!route->returning)
			route->return_path[index] = walk->fabric->ports[walk->at].number;
	}
	route->pointer = route->returning ? 0 : route->count + 1;
	smp_route_encode(route, walk->mad);
	return true;
}

/* A directed route is shown to the capture if any of its cables, or the part by LID, is watched. */
static struct passage watched_part(const struct walk *walk, const struct smp_route *route)
{
	const struct fabric *fabric = walk->fabric;
	struct passage part = { walk->at, NO_INDEX, walk->dlid };
	uint32_t at = walk->at;
	struct way way;

	if (walk->dlid != LID_PERMISSIVE) {
		route_probe(fabric, at, walk->dlid, &way);
		at = part.target = way.target;
		if (tap_wants(fabric, part))
			return part;
	}
	for (uint8_t done = 0; route && at != NO_INDEX && done < route->count; done++) {
		const struct node *node = port_node(fabric, at);
		const uint8_t number = route->returning ? route->return_path[route->count - done]
		                                        : route->initial_path[done + 1];

		if (number > node->port_count)
			break;
		at = fabric->ports[node->first_port + number].peer;
		part = (struct passage){ node->first_port + number, at, 0 };
		if (tap_wants(fabric, part))
			break;
	}
	return part;
}

/* `route` is NULL unless it is directed. */
static void capture(const struct walk *walk, const struct smp_route *route)
{
	const struct iovec mad = { (void *)walk->mad, MAD_SIZE };
	const struct packet packet = {
		.address = { .slid = walk->slid, .dlid = walk->dlid },
		.opcode = IBV_OPCODE_UD_SEND_ONLY,
		.pkey = SMP_PKEY,
		.payload = { &mad, 1, MAD_SIZE, NULL },
	};

	if (walk->fabric->root->capturing)
		link_capture(hca_link(walk->mads->hca), &packet, watched_part(walk, route));
}

/* A directed route may begin and end with a part that goes by LID. */
static bool travel_directed(struct walk *walk, struct smp_route *route)
{
	const uint16_t near = route->returning ? route->dlid : route->slid;
	const uint16_t far = route->returning ? route->slid : route->dlid;

	if (near == LID_PERMISSIVE)
		walk->slid = walk->dlid = LID_PERMISSIVE;
	capture(walk, route);
	if ((near != LID_PERMISSIVE && !go_by_lid(walk)) || !go_directed(walk, route))
		return false;
	walk->dlid = far;
	if (far == LID_PERMISSIVE) {
		walk->slid = LID_PERMISSIVE;
		return true;
	}
	walk->slid = walk->fabric->ports[port_addressed(walk->fabric, walk->at)].lid;
	return go_by_lid(walk);
}

static bool travel(struct walk *walk)
{
	struct smp_route route;

	if (mad_header_of(walk->mad).management_class == MAD_CLASS_DIRECTED) {
		smp_route_decode(walk->mad, &route);
		return travel_directed(walk, &route);
	}
	capture(walk, NULL);
	return go_by_lid(walk);
}

/* As `travel`, and false too if the node at its end ignores it. */
static bool reach_node(struct walk *walk)
{
	const struct fabric *fabric = walk->fabric;
	const uint32_t source = walk->at;

	if (!travel(walk))
		return false;
	const struct fault_event event = {
		.first = FAULT_DROP,
		.last = FAULT_DROP,
		.passage = { source, walk->at, 0 },
		.kind = KIND_SMP,
		.attribute = { MAD_CLASS_SUBNET, mad_header_of(walk->mad).attribute },
	};

	if (!faults_judge(fabric, &event).ignored)
		return true;
	walk->drop = (struct drop){ .cause = DROP_IGNORED, .port = walk->at };
	journal_add(fabric, port_host_index(fabric, walk->at), SMP_IGNORED,
	            name_port_node(fabric, walk->at));
	return false;
}

static bool hand_to_agent(const struct walk *walk)
{
	const struct mad_message message = {
		.port = port_addressed(walk->fabric, walk->at),
		.address = { .slid = walk->slid, .dlid = walk->dlid },
		.pkey = SMP_PKEY,
		.bytes = walk->mad,
		.size = MAD_SIZE,
	};
	const struct agent_record *record = agent_record_for(walk->fabric, message.port, walk->mad);

	if (record)
		dispatch_subnet_packet(walk->mads, record, &message);
	return record;
}

/* The built-in manager has swept before it hears of a change, so it only stops the trap. */
static bool take_trap(struct walk *walk, struct mad_header *header)
{
	hand_to_agent(walk);
	if (!sm_builtin_is_at(walk->fabric, port_addressed(walk->fabric, walk->at)))
		return false;
	header->method = MAD_METHOD_TRAP_REPRESS;
	mad_encode_header(header, walk->mad);
	return true;
}

/* True if the packet has become an answer, which is to travel back. */
static bool arrive(struct walk *walk)
{
	struct mad_header header;

	if (mad_decode(walk->mad, MAD_SIZE, &header))
		return false;
	if (header.method == MAD_METHOD_TRAP)
		return take_trap(walk, &header);
	if (header.method == MAD_METHOD_TRAP_REPRESS) {
		trap_repress(walk->fabric, port_addressed(walk->fabric, walk->at), walk->mad);
		return false;
	}
	if (mad_is_response(&header)) {
		hand_to_agent(walk);
		return false;
	}
	if (header.attribute == SMP_SM_INFO && hand_to_agent(walk))
		return false;
	return sma_answer(walk->fabric, walk->at, process_now(walk->mads->process), walk->mad);
}

/* What Linux checks before it sends. */
static bool route_is_valid(const struct walk *walk)
{
	struct smp_route route;

	if (mad_header_of(walk->mad).management_class != MAD_CLASS_DIRECTED)
		return true;
	smp_route_decode(walk->mad, &route);
	if (route.count > SMP_HOPS_MAX)
		return false;
	if (route.returning)
		return true;
	return route.pointer == 0 && (route.count == 0 || route.slid != LID_PERMISSIVE ||
	                              may_leave_by(walk, route.initial_path[1], true));
}

int qp0_send(struct mads *mads, const struct mad_message *message, struct drop *drop)
{
	struct walk walk = {
		.mads = mads,
		.fabric = mads->fabric,
		.at = message->port,
		.slid = message->address.slid,
		.dlid = message->address.dlid,
	};

	memcpy(walk.mad, message->bytes, MAD_SIZE);
	if (fabric_is_ethernet(walk.fabric) || !route_is_valid(&walk))
		return -EINVAL;
	while (reach_node(&walk) && arrive(&walk)) {
		const uint16_t sender = walk.slid;

		walk.slid = walk.dlid;
		walk.dlid = sender;
	}
	if (drop && walk.drop.cause)
		*drop = walk.drop;
	return 0;
}
