/* Joins the two ends of each cable. A file may list it at either end, or at both if they agree. */
#include "base/text.h"
#include "subnet/topology/draft.h"

#include <stdlib.h>
#include <string.h>

struct named_node {
	const char *id;
	uint32_t index;
};

static int compare_ids(const void *a, const void *b)
{
	return strcasecmp(((const struct named_node *)a)->id, ((const struct named_node *)b)->id);
}

static int sort_ids(const struct draft *draft, struct named_node *sorted)
{
	const struct topology *topology = draft->topology;

	for (uint32_t i = 0; i < topology->node_count; i++)
		sorted[i] = (struct named_node){ topology->nodes[i].id, i };
	qsort(sorted, topology->node_count, sizeof(*sorted), compare_ids);
	for (uint32_t i = 1; i < topology->node_count; i++) {
		const uint32_t a = topology->nodes[sorted[i - 1].index].line;
		const uint32_t b = topology->nodes[sorted[i].index].line;

		if (compare_ids(&sorted[i - 1], &sorted[i]) == 0)
			return draft_fail(draft, MAX(a, b), "\"%s\" is already defined on line %u",
			                  sorted[i].id, MIN(a, b));
	}
	return 0;
}

static int reject_unknown_peer(const struct draft *draft, uint32_t line, const char *id)
{
	struct nearest nearest = { .word = id };

	if (guid_in_id(id))
		return draft_fail(draft, line, "\"%s\" is never defined; is the file cut short?",
		                  id);
	for (uint32_t i = 0; i < draft->topology->node_count; i++)
		nearest_offer(&nearest, draft->topology->nodes[i].id);
	return draft_fail(draft, line, "\"%s\" is never defined; did you mean %s?", id,
	                  nearest_names(&nearest));
}

static struct topology_port *socket_of(const struct draft *draft, struct plug plug)
{
	return &draft->topology->nodes[plug.node].ports[plug.port];
}

static int plug_in(const struct draft *draft, uint32_t line, struct plug here, struct plug there)
{
	const struct topology_node *nodes = draft->topology->nodes;
	struct topology_port *port = socket_of(draft, here);

	if (port->peer_node != NO_INDEX &&
	    (port->peer_node != there.node || port->peer_port != there.port)) {
		const struct plug other = { port->peer_node, port->peer_port };

		return draft_fail(
			draft, line,
			"\"%s\"[%u] is cabled to \"%s\"[%u] here, but to \"%s\"[%u] on line %u",
			nodes[here.node].id, here.port, nodes[there.node].id, there.port,
			nodes[other.node].id, other.port,
			MIN(port->line, socket_of(draft, other)->line));
	}
	port->peer_node = there.node;
	port->peer_port = there.port;
	if (!port->line)
		port->line = line;
	return 0;
}

/* A link trains to what its weaker end can do. Zero means that an end does not say. */
static uint16_t agree(uint16_t a, uint16_t b, uint16_t fallback)
{
	return a && b ? MIN(a, b) : a || b ? MAX(a, b) : fallback;
}

int draft_join(const struct draft *draft, uint32_t line, struct plug here, struct plug there)
{
	const struct topology_node *peer = &draft->topology->nodes[there.node];
	struct topology_port *near = socket_of(draft, here);

	if (there.port > peer->port_count)
		return draft_fail(draft, line, "there is no port %u: \"%s\" has %u (line %u)",
		                  there.port, peer->id, peer->port_count, peer->line);
	struct topology_port *far = socket_of(draft, there);

	if (near == far)
		return draft_fail(draft, line, "port %u is cabled to itself", here.port);
	if (plug_in(draft, line, here, there) < 0 || plug_in(draft, line, there, here) < 0)
		return -EINVAL;
	near->width = far->width = (uint8_t)agree(near->width, far->width, DEFAULT_WIDTH);
	near->speed = far->speed = agree(near->speed, far->speed, DEFAULT_SPEED);
	return 0;
}

static int join_to(const struct draft *draft, const struct draft_cable *cable, uint32_t peer)
{
	const struct plug there = { peer, cable->peer_port };

	if (draft_join(draft, socket_of(draft, cable->here)->line, cable->here, there) < 0)
		return -EINVAL;
	struct topology_port *far = socket_of(draft, there);

	if (draft->topology->nodes[peer].type != NODE_SWITCH) {
		far->guid = far->guid ?: cable->peer_guid;
		far->lid = far->lid ?: cable->peer_lid;
	}
	return 0;
}

int draft_join_by_ids(const struct draft *draft, const struct draft_cable *cables, uint32_t count)
{
	const struct topology *topology = draft->topology;
	struct named_node *sorted = calloc(topology->node_count, sizeof(*sorted));
	int result = sorted ? sort_ids(draft, sorted) : -ENOMEM;

	for (uint32_t i = 0; result == 0 && i < count; i++) {
		const struct draft_cable *cable = &cables[i];
		const struct named_node wanted = { .id = cable->peer_id };
		const struct named_node *peer = bsearch(&wanted, sorted, topology->node_count,
		                                        sizeof(*sorted), compare_ids);

		result = peer ? join_to(draft, cable, peer->index)
		              : reject_unknown_peer(draft, socket_of(draft, cable->here)->line,
		                                    cable->peer_id);
	}
	free(sorted);
	return result;
}
