#include "subnet/subnets.h"

#include <errno.h>
#include <stdlib.h>

/* Disjoint sets of ports. The root of each is the best place for a manager. */
struct forest {
	const struct fabric *fabric;
	uint32_t port_count;
	struct entry {
		uint32_t parent;
		uint32_t size;   /* of a root: how many ends it has */
		uint32_t subnet; /* of a root: its place in the result */
		uint8_t rank;
	} * entries;
};

/* The manager appears to run on the first switch with power, or else on an adapter. */
enum rank {
	RANK_NO_END,
	RANK_END_NODE,
	RANK_SWITCH_OFF,
	RANK_SWITCH,
};

static uint32_t root_of(const struct forest *forest, uint32_t port)
{
	struct entry *entries = forest->entries;

	while (entries[port].parent != port)
		port = entries[port].parent = entries[entries[port].parent].parent;
	return port;
}

static void join(const struct forest *forest, uint32_t one, uint32_t other)
{
	const uint32_t a = root_of(forest, one), b = root_of(forest, other);
	struct entry *entries = forest->entries;

	if (a == b)
		return;
	const bool a_leads =
		entries[a].rank == entries[b].rank ? a < b : entries[a].rank > entries[b].rank;
	const uint32_t root = a_leads ? a : b, child = a_leads ? b : a;

	entries[child].parent = root;
	entries[root].size += entries[child].size;
}

static void plant(const struct forest *forest, uint32_t index)
{
	const struct port *port = &forest->fabric->ports[index];
	const struct node *node = &forest->fabric->nodes[port->node];
	const bool on_switch = node->type == NODE_SWITCH, is_end = on_switch == (port->number == 0);

	forest->entries[index] = (struct entry){
		.parent = on_switch ? node->first_port : index,
		.size = is_end,
		.rank = !is_end             ? RANK_NO_END
		        : !on_switch        ? RANK_END_NODE
		        : node->powered_off ? RANK_SWITCH_OFF
		                            : RANK_SWITCH,
	};
}

static void grow(const struct forest *forest)
{
	for (uint32_t port = 0; port < forest->port_count; port++)
		plant(forest, port);
	for (uint32_t port = 0; port < forest->port_count; port++) {
		const uint32_t peer = forest->fabric->ports[port].peer;

		if (peer < port)
			join(forest, port, peer);
	}
}

static void list_subnets(const struct forest *forest, struct subnets *subnets)
{
	uint32_t *ends = subnets->ends;

	for (uint32_t port = 0; port < forest->port_count; port++) {
		struct entry *entry = &forest->entries[port];

		if (entry->parent != port || entry->rank == RANK_NO_END)
			continue;
		entry->subnet = subnets->count++;
		subnets->each[entry->subnet] = (struct subnet){ .manager = port, .ends = ends };
		ends += entry->size;
	}
}

static void list_ends(const struct forest *forest, const struct subnets *subnets)
{
	for (uint32_t index = 0; index < forest->port_count; index++) {
		if (forest->entries[index].rank == RANK_NO_END)
			continue;
		struct subnet *subnet =
			&subnets->each[forest->entries[root_of(forest, index)].subnet];
		struct port *port = &forest->fabric->ports[index];

		subnet->ends[subnet->end_count++] = index;
		if (port->subnet != subnet->manager) {
			port->unregistered = true;
			port->subnet = subnet->manager;
		}
	}
}

int subnets_find(const struct fabric *fabric, struct subnets *subnets)
{
	const uint32_t count = fabric->root->port_count;
	const struct forest forest = { fabric, count, calloc(count, sizeof(struct entry)) };

	*subnets = (struct subnets){ .each = calloc(count, sizeof(*subnets->each)),
		                     .ends = calloc(count, sizeof(*subnets->ends)) };
	const bool allocated = forest.entries && subnets->each && subnets->ends;

	if (allocated) {
		grow(&forest);
		list_subnets(&forest, subnets);
		list_ends(&forest, subnets);
	} else {
		subnets_free(subnets);
	}
	free(forest.entries);
	return allocated ? 0 : -ENOMEM;
}

void subnets_free(struct subnets *subnets)
{
	free(subnets->each);
	free(subnets->ends);
	*subnets = (struct subnets){ 0 };
}
