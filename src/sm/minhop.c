/*
 * One breadth-first search from each switch serves all the LIDs behind it, so a table entry costs
 * constant time. The LID of an adapter whose cable is down stays routed as far as that cable:
 * the drop is then counted, and explained, at the port that is really to blame.
 */
#include "sm/minhop.h"

#include "sm/silence.h"

#include <errno.h>
#include <stdlib.h>

#define UNREACHED UINT32_MAX

/* An active link to another switch. */
struct trunk {
	uint32_t to;
	uint8_t port;
};

struct vertex {
	const struct trunk *trunks;
	uint32_t trunk_count;
	uint32_t distance; /* from the switch that is being routed to */
	uint32_t turn;
};

struct graph {
	const struct fabric *fabric;
	struct vertex *vertices; /* by node */
	struct trunk *trunks;
	uint32_t *switches, *queue;
	uint32_t switch_count;
};

/* The LIDs that leave a switch by one of its ports. */
struct destination {
	uint16_t lid, count;
	uint8_t port;
};

static uint32_t list_trunks(const struct fabric *fabric, const struct node *node,
                            struct trunk *trunks)
{
	uint32_t count = 0;

	for (unsigned number = 1; number <= node->port_count; number++) {
		const struct port *port = &fabric->ports[node->first_port + number];
		const uint32_t peer = port->peer;

		if (port->state == PORT_ACTIVE && peer != NO_INDEX &&
		    !link_is_silent(fabric, node->first_port + number) &&
		    port_node(fabric, peer)->type == NODE_SWITCH)
			trunks[count++] =
				(struct trunk){ fabric->ports[peer].node, (uint8_t)number };
	}
	return count;
}

static void build_graph(struct graph *graph, const struct subnet *subnet)
{
	const struct fabric *fabric = graph->fabric;
	struct trunk *trunks = graph->trunks;

	subnet_for_each_end(port, subnet) {
		const uint32_t node = fabric->ports[port].node;

		if (fabric->nodes[node].type != NODE_SWITCH)
			continue;
		/* Switches start at different turns, or all would pick the same way for a LID. */
		graph->vertices[node] = (struct vertex){
			.trunks = trunks,
			.trunk_count = list_trunks(fabric, &fabric->nodes[node], trunks),
			.turn = graph->switch_count,
		};
		trunks += graph->vertices[node].trunk_count;
		graph->switches[graph->switch_count++] = node;
	}
}

static void measure_distances(const struct graph *graph, uint32_t origin)
{
	uint32_t queued = 1;

	for (uint32_t i = 0; i < graph->switch_count; i++)
		graph->vertices[graph->switches[i]].distance = UNREACHED;
	graph->vertices[origin].distance = 0;
	graph->queue[0] = origin;
	for (uint32_t i = 0; i < queued; i++) {
		const struct vertex *vertex = &graph->vertices[graph->queue[i]];

		for (uint32_t t = 0; t < vertex->trunk_count; t++) {
			const uint32_t next = vertex->trunks[t].to;

			if (graph->vertices[next].distance == UNREACHED) {
				graph->vertices[next].distance = vertex->distance + 1;
				graph->queue[queued++] = next;
			}
		}
	}
}

static uint32_t list_destinations(const struct fabric *fabric, const struct node *node,
                                  struct destination *destinations)
{
	uint32_t count = 0;

	for (unsigned number = 0; number <= node->port_count; number++) {
		const uint32_t own = node->first_port + number;
		const uint32_t end = number ? fabric->ports[own].peer : own;

		if (end != NO_INDEX && fabric->ports[end].lid)
			destinations[count++] = (struct destination){
				.lid = fabric->ports[end].lid,
				.count = (uint16_t)(1U << fabric->ports[end].lmc),
				.port = fabric->ports[end].silent ? NO_ROUTE : (uint8_t)number,
			};
	}
	return count;
}

/* The ports that lead one hop nearer. If there is none, the only way is NO_ROUTE. */
static uint32_t list_ways(const struct graph *graph, const struct vertex *vertex, uint8_t *ways)
{
	uint32_t count = 0;

	ways[0] = NO_ROUTE;
	for (uint32_t t = 0; t < vertex->trunk_count; t++)
		if (graph->vertices[vertex->trunks[t].to].distance < vertex->distance)
			ways[count++] = vertex->trunks[t].port;
	return MAX(count, 1);
}

static void fill_table(const struct graph *graph, uint32_t node,
                       const struct destination *destinations, uint32_t count)
{
	uint8_t *table = segment_at(&graph->fabric->segment, graph->fabric->nodes[node].forwarding);
	struct vertex *vertex = &graph->vertices[node];
	uint8_t ways[UINT8_MAX];
	const uint32_t way_count = list_ways(graph, vertex, ways);

	for (const struct destination *to = destinations; to < destinations + count; to++)
		for (unsigned lid = to->lid; lid < to->lid + to->count; lid++) {
			/* A switch's own LID carries no data, so it does not use up a turn. */
			vertex->turn += to->port && way_count > 1;
			table[lid] = vertex->distance ? ways[vertex->turn % way_count] : to->port;
		}
}

static void route_to(const struct graph *graph, uint32_t target)
{
	struct destination destinations[UINT8_MAX + 1];
	const uint32_t count =
		list_destinations(graph->fabric, &graph->fabric->nodes[target], destinations);

	measure_distances(graph, target);
	for (uint32_t i = 0; i < graph->switch_count; i++)
		fill_table(graph, graph->switches[i], destinations, count);
}

int minhop_route(const struct fabric *fabric, const struct subnet *subnet)
{
	const uint32_t nodes = fabric->root->node_room;
	struct graph graph = {
		.fabric = fabric,
		.vertices = calloc(nodes, sizeof(struct vertex)),
		.trunks = calloc(fabric->root->port_count, sizeof(struct trunk)),
		.switches = calloc(nodes, sizeof(uint32_t)),
		.queue = calloc(nodes, sizeof(uint32_t)),
	};
	const bool allocated = graph.vertices && graph.trunks && graph.switches && graph.queue;

	if (allocated)
		build_graph(&graph, subnet);
	for (uint32_t i = 0; i < graph.switch_count; i++)
		route_to(&graph, graph.switches[i]);
	free(graph.vertices);
	free(graph.trunks);
	free(graph.switches);
	free(graph.queue);
	return allocated ? 0 : -ENOMEM;
}
