#include "sm/multicast_tree.h"

#include "subnet/forwarding.h"

#include <errno.h>
#include <stdlib.h>

/* A switch's place in the tree. */
struct branch {
	bool found;
	uint32_t uplink; /* its own port towards the root; NO_INDEX at the root */
	uint16_t exits[PORT_SET_WORDS];
};

struct tree {
	const struct fabric *fabric;
	struct branch *branches; /* by node */
	uint32_t *queue;
};

static bool leads_to_switch(const struct fabric *fabric, const struct port *port)
{
	return port->peer != NO_INDEX && port->state == PORT_ACTIVE &&
	       port_node(fabric, port->peer)->type == NODE_SWITCH;
}

static void explore(const struct tree *tree, uint32_t root)
{
	const struct fabric *fabric = tree->fabric;
	uint32_t count = 0;

	tree->branches[root] = (struct branch){ .found = true, .uplink = NO_INDEX };
	tree->queue[count++] = root;
	for (uint32_t next = 0; next < count; next++) {
		const struct node *node = &fabric->nodes[tree->queue[next]];

		for (uint32_t number = 1; number <= node->port_count; number++) {
			const struct port *port = &fabric->ports[node->first_port + number];

			if (!leads_to_switch(fabric, port))
				continue;
			const uint32_t far = fabric->ports[port->peer].node;

			if (tree->branches[far].found)
				continue;
			tree->branches[far] =
				(struct branch){ .found = true, .uplink = port->peer };
			tree->queue[count++] = far;
		}
	}
}

/* False if the exit was open already. */
static bool open_exit(const struct tree *tree, uint32_t index)
{
	const struct port *port = &tree->fabric->ports[index];
	uint16_t *word = &tree->branches[port->node].exits[port->number / 16];
	const uint16_t before = *word;

	*word |= (uint16_t)(1U << port->number % 16);
	return *word != before;
}

/* A leaf that the tree does not reach starts one of its own: the fabric is in pieces. */
static void add_leaf(const struct tree *tree, const struct tree_leaf *leaf)
{
	const struct fabric *fabric = tree->fabric;
	const struct port *port = &fabric->ports[leaf->port];
	const bool on_switch = port_node(fabric, leaf->port)->type == NODE_SWITCH;

	if (!on_switch && !leads_to_switch(fabric, port))
		return;
	const uint32_t exit = on_switch ? leaf->port : port->peer;
	uint32_t node = fabric->ports[exit].node;

	if (!tree->branches[node].found)
		explore(tree, node);
	if (leaf->receives)
		open_exit(tree, exit);
	for (uint32_t up; (up = tree->branches[node].uplink) != NO_INDEX && open_exit(tree, up);) {
		open_exit(tree, fabric->ports[up].peer);
		node = fabric->ports[fabric->ports[up].peer].node;
	}
}

static int write_tables(const struct tree *tree, uint32_t subnet, uint16_t mlid)
{
	static const uint16_t none[PORT_SET_WORDS];
	const struct fabric *fabric = tree->fabric;

	for (uint32_t index = 0; index < fabric->root->node_count; index++) {
		struct node *node = &fabric->nodes[index];
		const uint16_t *exits = tree->branches[index].exits;

		if (node->type != NODE_SWITCH || port_subnet(fabric, node->first_port) != subnet ||
		    (!node->multicast && memcmp(exits, none, sizeof(none)) == 0))
			continue;
		struct port_set *table = switch_multicast_table(fabric, node);

		if (!table)
			return -ENOMEM;
		node->tuning.multicast_top = MAX(node->tuning.multicast_top, mlid);
		for (size_t word = 0; word < PORT_SET_WORDS; word++)
			table[mlid - MULTICAST_LID_FIRST].words[word] = exits[word];
	}
	return 0;
}

int multicast_route(const struct fabric *fabric, uint32_t subnet, uint16_t mlid,
                    const struct list *leaves)
{
	const struct tree tree = {
		.fabric = fabric,
		.branches = calloc(fabric->root->node_room, sizeof(*tree.branches)),
		.queue = calloc(fabric->root->node_room, sizeof(*tree.queue)),
	};
	int result = -ENOMEM;

	if (tree.branches && tree.queue) {
		list_for_each(const struct tree_leaf, leaf, leaves, link)
			add_leaf(&tree, leaf);
		result = write_tables(&tree, subnet, mlid);
	}
	free(tree.branches);
	free(tree.queue);
	return result;
}
