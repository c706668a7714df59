#include "subnet/topology/generate.h"

#include "subnet/topology/naming.h"
#include "wire/rate.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum level {
	LEAF,
	SPINE,
	CORE,
	LEVELS
};

enum {
	CABLE_WIDTH = 4,
	GUID_PLACE_SHIFT = 8, /* leaves room for a node's ports */
	GUID_RAIL_SHIFT = 32,
	GUID_KIND_SHIFT = 40,
};

/* One rail. A leaf, and a spine below cores, has `half` cables down and as many up. */
struct shape {
	uint32_t half;
	uint32_t switches[LEVELS];
};

struct rail {
	const struct cluster *cluster;
	const struct shape *shape;
	struct topology *topology;
	uint32_t number;
	uint32_t first_adapter, first_switch[LEVELS]; /* nodes */
};

static uint32_t divide_up(uint32_t dividend, uint32_t divisor)
{
	return (dividend + divisor - 1) / divisor;
}

/* How many switches share evenly the `each` cables from every one of `count` below. */
static uint32_t switches_above(uint32_t count, uint32_t each, uint32_t radix)
{
	uint32_t switches = MIN(2, each); /* so that one may fail */

	while (each % switches || count * (each / switches) > radix)
		switches++;
	return switches;
}

static uint32_t hosts_at_most(uint32_t radix)
{
	return radix * (radix / 2) * (radix / 2);
}

/* In three levels, `half` leaves and as many spines make a pod. */
static struct shape shape_of(const struct cluster *cluster)
{
	const uint32_t radix = cluster->radix, half = radix / 2;
	const uint32_t leaves = divide_up(cluster->hosts, half), pods = divide_up(leaves, half);

	if (cluster->hosts <= radix)
		return (struct shape){ radix, { 1 } };
	if (leaves <= radix)
		return (struct shape){ half, { leaves, switches_above(leaves, half, radix) } };
	return (struct shape){ half,
		               { leaves, pods * half, half * switches_above(pods, half, radix) } };
}

static uint32_t switch_count(const struct shape *shape)
{
	return shape->switches[LEAF] + shape->switches[SPINE] + shape->switches[CORE];
}

/* GUIDs follow from a node's place, so they are the same however many hosts there are. */
static struct topology_node *add_node(const struct rail *rail, enum node_type type, uint32_t kind,
                                      uint32_t place)
{
	struct topology_node *node = &rail->topology->nodes[rail->topology->node_count];
	const uint8_t port_count = type == NODE_SWITCH ? (uint8_t)rail->cluster->radix : 1;

	node->ports = calloc(port_count + 1U, sizeof(*node->ports));
	if (!node->ports)
		return NULL;
	rail->topology->node_count++;
	node->type = type;
	node->port_count = port_count;
	node->guid = node->system_guid = INVENTED_GUIDS | (uint64_t)kind << GUID_KIND_SHIFT |
	                                 (uint64_t)rail->number << GUID_RAIL_SHIFT |
	                                 (uint64_t)place << GUID_PLACE_SHIFT;
	for (unsigned number = 0; number <= port_count; number++) {
		node->ports[number].peer_node = NO_INDEX;
		if (type == NODE_SWITCH || number)
			node->ports[number].guid = node->guid + (type == NODE_SWITCH ? 0 : number);
	}
	return node;
}

static int add_adapters(struct rail *rail)
{
	const struct device_name device = naming_nth_device(DEFAULT_DEVICE, rail->number);

	rail->first_adapter = rail->topology->node_count;
	for (uint32_t host = 1; host <= rail->cluster->hosts; host++) {
		struct topology_node *node = add_node(rail, NODE_ADAPTER, 0, host);

		if (!node)
			return -ENOMEM;
		snprintf(node->host, sizeof(node->host), "n%u", host);
		memcpy(node->device, device.text, sizeof(node->device));
		snprintf(node->description, sizeof(node->description), "n%u %.32s", host,
		         device.text);
	}
	return 0;
}

static int add_switches(struct rail *rail, enum level level)
{
	static const char *const NAMES[LEVELS] = { "leaf", "spine", "core" };

	rail->first_switch[level] = rail->topology->node_count;
	for (uint32_t place = 1; place <= rail->shape->switches[level]; place++) {
		struct topology_node *node = add_node(rail, NODE_SWITCH, 1 + level, place);

		if (!node)
			return -ENOMEM;
		if (!rail->shape->switches[SPINE])
			snprintf(node->description, NAME_SIZE, "sw%u", rail->number + 1);
		else if (rail->cluster->rails == 1)
			snprintf(node->description, NAME_SIZE, "%s%u", NAMES[level], place);
		else
			snprintf(node->description, NAME_SIZE, "rail%u-%s%u", rail->number,
			         NAMES[level], place);
	}
	return 0;
}

/* `place` counts a node's ports from zero. */
struct socket {
	uint32_t node, place;
};

static void plug(const struct rail *rail, struct socket near, struct socket far)
{
	struct topology_port *port = &rail->topology->nodes[near.node].ports[near.place + 1];

	port->peer_node = far.node;
	port->peer_port = (uint8_t)(far.place + 1);
	port->width = CABLE_WIDTH;
	port->speed = SPEED_EDR;
}

static void add_cable(const struct rail *rail, struct socket one, struct socket other)
{
	plug(rail, one, other);
	plug(rail, other, one);
}

/* Deals a switch's cables up over `count` switches from `first`, which see it as their nth. */
static void add_uplinks(const struct rail *rail, uint32_t node, uint32_t nth, uint32_t first,
                        uint32_t count)
{
	const uint32_t half = rail->shape->half, parallel = half / count;

	for (uint32_t up = 0; up < half; up++)
		add_cable(rail, (struct socket){ node, half + up },
		          (struct socket){ first + up / parallel, nth * parallel + up % parallel });
}

static void add_cables(const struct rail *rail)
{
	const uint32_t half = rail->shape->half, *count = rail->shape->switches,
		       *first = rail->first_switch;

	for (uint32_t host = 0; host < rail->cluster->hosts; host++)
		add_cable(rail, (struct socket){ rail->first_adapter + host, 0 },
		          (struct socket){ first[LEAF] + host / half, host % half });
	for (uint32_t leaf = 0; count[SPINE] && leaf < count[LEAF]; leaf++)
		if (count[CORE])
			add_uplinks(rail, first[LEAF] + leaf, leaf % half,
			            first[SPINE] + leaf / half * half, half);
		else
			add_uplinks(rail, first[LEAF] + leaf, leaf, first[SPINE], count[SPINE]);
	/* The nth spines of all pods share their cores. */
	for (uint32_t spine = 0, cores = count[CORE] / half; cores && spine < count[SPINE]; spine++)
		add_uplinks(rail, first[SPINE] + spine, spine / half,
		            first[CORE] + spine % half * cores, cores);
}

/* The top level comes first and so has the manager, which no single leaf can then cut off. */
static int add_rail(struct rail *rail)
{
	const int result = add_adapters(rail)      ?: add_switches(rail, CORE)
	                   ?: add_switches(rail, SPINE) ?: add_switches(rail, LEAF);

	if (result == 0)
		add_cables(rail);
	return result;
}

static int check_hosts(const struct cluster *cluster, struct error *err)
{
	const uint32_t adapters = cluster->hosts * cluster->rails;

	if (adapters > TOPOLOGY_ADAPTERS_MAX)
		return fail(err, E2BIG,
		            "%u hosts with %u rails have %u adapters, and the limit is %d",
		            cluster->hosts, cluster->rails, adapters, TOPOLOGY_ADAPTERS_MAX);
	if (cluster->hosts > hosts_at_most(cluster->radix))
		return fail(err, E2BIG,
		            "three levels of switches with %u ports hold %u hosts, not %u; "
		            "give a larger --radix",
		            cluster->radix, hosts_at_most(cluster->radix), cluster->hosts);
	return 0;
}

static int check_switches(const struct cluster *cluster, uint32_t switches, struct error *err)
{
	const uint32_t ports = cluster->hosts * cluster->rails + switches * cluster->radix;

	if (switches > TOPOLOGY_SWITCHES_MAX)
		return fail(err, E2BIG,
		            "that takes %u switches with %u ports, and the limit is %d; "
		            "give a larger --radix",
		            switches, cluster->radix, TOPOLOGY_SWITCHES_MAX);
	if (ports > TOPOLOGY_PORTS_MAX)
		return fail(err, E2BIG, "that takes %u ports, and the limit is %d", ports,
		            TOPOLOGY_PORTS_MAX);
	return 0;
}

int topology_generate(const struct cluster *cluster, struct topology *topology, struct error *err)
{
	if (check_hosts(cluster, err))
		return -E2BIG;
	const struct shape shape = shape_of(cluster);
	const uint32_t switches = switch_count(&shape) * cluster->rails;

	if (check_switches(cluster, switches, err))
		return -E2BIG;
	*topology = (struct topology){ .nodes = calloc(cluster->hosts * cluster->rails + switches,
		                                       sizeof(*topology->nodes)) };
	int result = topology->nodes ? 0 : -ENOMEM;

	for (uint32_t number = 0; result == 0 && number < cluster->rails; number++)
		result = add_rail(&(struct rail){ .cluster = cluster,
		                                  .shape = &shape,
		                                  .topology = topology,
		                                  .number = number });
	if (result == 0)
		return 0;
	topology_free(topology);
	return fail(err, ENOMEM, "out of memory");
}
