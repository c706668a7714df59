/* The LIDs in a file: each may be used once in a subnet. */
#include "subnet/topology/draft.h"

#include <stdlib.h>

struct survey {
	const struct draft *draft;
	uint32_t subnet; /* counts from 1 */
	struct holder {
		uint32_t subnet, line;
	} * holders;     /* by LID */
	bool *found;     /* by node */
	uint32_t *queue; /* of switches */
};

static int claim(const struct survey *survey, const struct topology_port *port)
{
	const unsigned count = 1U << port->lmc;

	if (port->lid % count)
		return draft_fail(survey->draft, port->line,
		                  "with LMC %u a LID is a multiple of %u, and %u is not", port->lmc,
		                  count, port->lid);
	for (unsigned lid = port->lid; port->lid && lid < port->lid + count; lid++) {
		struct holder *holder = &survey->holders[lid];

		if (holder->subnet == survey->subnet)
			return draft_fail(survey->draft, MAX(port->line, holder->line),
			                  "LID %u is already used on line %u", lid,
			                  MIN(port->line, holder->line));
		*holder = (struct holder){ survey->subnet, port->line };
	}
	return 0;
}

static int claim_around_switch(struct survey *survey, uint32_t first)
{
	const struct topology_node *nodes = survey->draft->topology->nodes;
	uint32_t queued = 1;
	int result = 0;

	survey->subnet++;
	survey->found[first] = true;
	survey->queue[0] = first;
	for (uint32_t i = 0; result == 0 && i < queued; i++) {
		const struct topology_node *node = &nodes[survey->queue[i]];

		result = claim(survey, &node->ports[0]);
		for (unsigned number = 1; result == 0 && number <= node->port_count; number++) {
			const struct topology_port *port = &node->ports[number];
			const uint32_t peer = port->peer_node;

			if (peer == NO_INDEX || survey->found[peer])
				continue;
			if (nodes[peer].type == NODE_SWITCH) {
				survey->found[peer] = true;
				survey->queue[queued++] = peer;
			} else {
				result = claim(survey, &nodes[peer].ports[port->peer_port]);
			}
		}
	}
	return result;
}

static int claim_back_to_back(struct survey *survey, const struct topology_node *node)
{
	const struct topology_node *nodes = survey->draft->topology->nodes;
	int result = 0;

	for (unsigned number = 1; result == 0 && number <= node->port_count; number++) {
		const struct topology_port *port = &node->ports[number];

		if (port->peer_node == NO_INDEX || nodes[port->peer_node].type == NODE_SWITCH)
			continue;
		survey->subnet++;
		result = claim(survey, port)
		                 ?: claim(survey, &nodes[port->peer_node].ports[port->peer_port]);
	}
	return result;
}

/* All subnets count together, since cables may join them. */
static int check_count(const struct draft *draft)
{
	uint32_t needed = 0;

	for (uint32_t i = 0; i < draft->topology->node_count; i++) {
		const struct topology_node *node = &draft->topology->nodes[i];

		for (unsigned number = 0; number <= node->port_count; number++) {
			if (topology_port_needs_lid(node, number))
				needed += 1U << node->ports[number].lmc;
			if (needed > UNICAST_LID_MAX)
				return draft_fail(draft, node->ports[number].line,
				                  "too many ports for the %d LIDs of a subnet",
				                  UNICAST_LID_MAX);
		}
	}
	return 0;
}

int draft_check_lids(const struct draft *draft)
{
	const struct topology *topology = draft->topology;
	struct survey survey = {
		.draft = draft,
		.holders = calloc(UNICAST_LID_MAX + 1, sizeof(*survey.holders)),
		.found = calloc(topology->node_count, sizeof(*survey.found)),
		.queue = calloc(topology->node_count, sizeof(*survey.queue)),
	};
	int result = survey.holders && survey.found && survey.queue ? check_count(draft) : -ENOMEM;

	for (uint32_t i = 0; result == 0 && i < topology->node_count; i++)
		if (topology->nodes[i].type != NODE_SWITCH)
			result = claim_back_to_back(&survey, &topology->nodes[i]);
		else if (!survey.found[i])
			result = claim_around_switch(&survey, i);
	free(survey.holders);
	free(survey.found);
	free(survey.queue);
	return result;
}
