#include "subnet/topology/read/listing.h"

#include "base/text.h"
#include "subnet/forwarding.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	ADAPTER_PORTS_USUAL = 4,
	CONNECT_IB_GUID_STRIDE = 8, /* from one port's GUID to the next; on others it is 1 */
};

int listing_add(struct listing *listing, const struct listed_link *link)
{
	if (listing->count == TOPOLOGY_PORTS_MAX)
		return reject(listing->reader, "too many ports in all: the limit is %d",
		              TOPOLOGY_PORTS_MAX);
	struct listed_link *links = with_room(listing->links, listing->count, sizeof(*links));

	if (!links)
		return -ENOMEM;
	struct listed_link *added = &links[listing->count++];

	listing->links = links;
	*added = *link;
	added->near.line = added->far.line = listing->reader->line;
	if (link->far.number && !(link->width && link->speed))
		reader_assume_rate(listing->reader, link->width, link->speed);
	return 0;
}

int listing_pass_over(const struct listing *listing, struct scanner line, const char *expected)
{
	return !listing->count || line_is_aside(line)
	               ? 0
	               : reader_expected(listing->reader, line, expected);
}

/* Some or all of the mentions. */
struct mentions {
	struct listed_port **at, **end;
};

#define for_each_mention(port, mentions)                                                           \
	for (struct listed_port **next_ = (mentions).at, *port;                                    \
	     next_ < (mentions).end && (port = *next_); next_++)

/* The caller frees `at`, which is NULL on failure. */
static struct mentions sort_mentions(const struct listing *listing,
                                     int (*compare)(const void *, const void *))
{
	struct listed_port **all =
		calloc(2 * (size_t)listing->count + 1, sizeof(struct listed_port *));
	size_t count = 0;

	if (!all)
		return (struct mentions){ 0 };
	for (struct listed_link *link = listing->links; link < listing->links + listing->count;
	     link++) {
		all[count++] = &link->near;
		if (link->far.number)
			all[count++] = &link->far;
	}
	qsort(all, count, sizeof(struct listed_port *), compare);
	return (struct mentions){ all, all + count };
}

static int compare_guids(const void *left, const void *right)
{
	const struct listed_port *a = *(struct listed_port *const *)left;
	const struct listed_port *b = *(struct listed_port *const *)right;

	return ORDER(a->guid, b->guid) ?: ORDER(a->number, b->number) ?: ORDER(a, b);
}

static int compare_owners(const void *left, const void *right)
{
	const struct listed_port *a = *(struct listed_port *const *)left;
	const struct listed_port *b = *(struct listed_port *const *)right;

	return ORDER(a->owner, b->owner) ?: ORDER(a, b);
}

/* An adapter's ports share a description, and their GUIDs rise with their numbers. */
static bool is_next_port(const struct listed_port *before, const struct listed_port *port)
{
	const uint64_t step = port->guid - before->guid,
		       ports = (uint64_t)(port->number - before->number);

	return port->type != NODE_SWITCH && port->type == before->type &&
	       port->number > before->number &&
	       (step == ports || step == ports * CONNECT_IB_GUID_STRIDE) &&
	       strcmp(port->description, before->description) == 0;
}

int listing_find_owners(const struct listing *listing)
{
	const struct mentions sorted = sort_mentions(listing, compare_guids);
	const struct listed_port *before = NULL;

	if (!sorted.at)
		return -ENOMEM;
	for_each_mention(port, sorted)
	{
		const bool same =
			before && (before->guid == port->guid || is_next_port(before, port));

		port->owner = same ? before->owner : port->guid;
		before = port;
	}
	free(sorted.at);
	return 0;
}

/* Only a switch has one GUID and LID on several ports. Managed ones are called "MF0;...". */
static enum node_type guess_type(struct mentions mentions)
{
	const struct listed_port *first = *mentions.at;

	for_each_mention(port, mentions) if (port->number != first->number &&
	                                     port->guid == first->guid &&
	                                     port->lid == first->lid) return NODE_SWITCH;
	if (fnmatch("MF0;*/RT", first->description, 0) == 0)
		return NODE_ROUTER;
	if (first->number > ADAPTER_PORTS_USUAL || fnmatch("MF0;*", first->description, 0) == 0)
		return NODE_SWITCH;
	return NODE_ADAPTER;
}

/* What all of a node's mentions say together. `number` is its highest, and `guid` its lowest's. */
static int summarise(const struct draft *draft, struct mentions mentions, struct listed_port *sum)
{
	uint8_t lowest = UINT8_MAX;

	*sum = **mentions.at;
	for_each_mention(port, mentions)
	{
		if (port->type && sum->type && port->type != sum->type)
			return draft_fail(draft, port->line,
			                  "\"%s\" is another type of node than on line %u",
			                  port->description, sum->line);
		sum->type = sum->type ?: port->type;
		sum->number = MAX(sum->number, port->number);
		sum->port_count = MAX(sum->port_count, port->port_count);
		if (port->guid && port->number < lowest) {
			sum->guid = port->guid;
			lowest = port->number;
		}
	}
	sum->type = sum->type ?: (uint8_t)guess_type(mentions);
	return 0;
}

static void name_node(struct topology_node *node, const struct listed_port *sum)
{
	static const char LETTERS[] = {
		[NODE_ADAPTER] = 'H', [NODE_SWITCH] = 'S', [NODE_ROUTER] = 'R'
	};

	if (node->guid)
		snprintf(node->id, sizeof(node->id), "%c-%016" PRIx64, LETTERS[node->type],
		         node->guid);
	else
		snprintf(node->id, sizeof(node->id), "%s %u", sum->lid ? "lid" : "line",
		         sum->lid ?: sum->line);
	text_copy(node->description, sizeof(node->description), sum->description);
}

static int note_port(const struct draft *draft, struct topology_node *node,
                     const struct listed_port *listed)
{
	if (listed->number > node->port_count)
		return draft_fail(draft, listed->line,
		                  "there is no port %u: \"%s\" has %u (line %u)", listed->number,
		                  node->id, node->port_count, node->line);
	struct topology_port *port = &node->ports[node->type == NODE_SWITCH ? 0 : listed->number];

	port->line = port->line ?: listed->line;
	port->lid = port->lid ?: listed->lid;
	port->guid = port->guid ?: listed->guid;
	if (listed->lid && listed->lid != port->lid)
		return draft_fail(draft, listed->line, "\"%s\" has LID %u here, but %u on line %u",
		                  listed->description, listed->lid, port->lid, port->line);
	return 0;
}

static int make_node(struct draft *draft, struct mentions mentions)
{
	struct topology_node *node;
	struct listed_port sum;
	int result = summarise(draft, mentions, &sum);

	result = result
	                 ?: draft_add_node(draft, sum.line, sum.type, sum.port_count ?: sum.number,
	                                   &node);
	if (result)
		return result;
	node->guid = sum.node_guid ?: sum.guid;
	node->system_guid = sum.system_guid;
	node->vendor_id = sum.vendor_id;
	node->device_id = sum.device_id;
	node->revision = sum.revision;
	name_node(node, &sum);
	for_each_mention(port, mentions)
	{
		port->node = draft->topology->node_count - 1;
		result = result ?: note_port(draft, node, port);
	}
	return result;
}

static int compare_first_mentions(const void *left, const void *right)
{
	return ORDER(*((const struct mentions *)left)->at, *((const struct mentions *)right)->at);
}

static int make_nodes(struct draft *draft, struct mentions sorted)
{
	struct mentions *nodes = calloc((size_t)(sorted.end - sorted.at) + 1, sizeof(*nodes));
	size_t count = 0;
	int result = 0;

	if (!nodes)
		return -ENOMEM;
	for (struct listed_port **at = sorted.at; at < sorted.end; at++) {
		if (at == sorted.at || at[0]->owner != at[-1]->owner)
			nodes[count++].at = at;
		nodes[count - 1].end = at + 1;
	}
	qsort(nodes, count, sizeof(*nodes), compare_first_mentions);
	for (size_t i = 0; result == 0 && i < count; i++)
		result = make_node(draft, nodes[i]);
	free(nodes);
	return result;
}

static struct topology_port *port_of(const struct draft *draft, const struct listed_port *listed)
{
	return &draft->topology->nodes[listed->node].ports[listed->number];
}

static void give_rate(struct topology_port *port, const struct listed_link *link)
{
	port->width = link->width;
	port->speed = link->speed;
	port->disabled = link->disabled;
}

static int join(const struct draft *draft, const struct listed_link *link)
{
	struct topology_port *near = port_of(draft, &link->near), *far = port_of(draft, &link->far);

	near->rated_width = far->rated_width = MAX(near->rated_width, link->rated_width);
	near->rated_speed = far->rated_speed = MAX(near->rated_speed, link->rated_speed);
	return draft_join(draft, link->near.line,
	                  (struct plug){ link->near.node, link->near.number },
	                  (struct plug){ link->far.node, link->far.number });
}

/* Both ends' rates are set before they are compared. Only a cable's line has a true one. */
static int join_all(const struct draft *draft, const struct listed_link *links,
                    const struct listed_link *end)
{
	for (const struct listed_link *link = links; link < end; link++)
		if (link->far.number)
			give_rate(port_of(draft, &link->near), link);
	for (const struct listed_link *link = links; link < end; link++)
		if (link->far.number && join(draft, link) < 0)
			return -EINVAL;
	for (const struct listed_link *link = links; link < end; link++)
		if (port_of(draft, &link->near)->peer_node == NO_INDEX)
			give_rate(port_of(draft, &link->near), link);
	return 0;
}

/* Old versions of iblinkinfo list only switches, and ibdiagnet lists a cable at either end. */
static int warn_if_partial(const struct listing *listing)
{
	struct draft *draft = listing->reader->draft;
	const struct listed_link *links = listing->links, *end = links + listing->count;
	struct port_set *listed = calloc(draft->topology->node_count + 1, sizeof(*listed));
	const struct listed_link *first = NULL;
	bool lists_end_nodes = false, lists_twice = false;

	if (!listed)
		return -ENOMEM;
	for (const struct listed_link *link = links; link < end; link++) {
		listed[link->near.node].words[link->near.number / 16] |=
			(uint16_t)(1U << link->near.number % 16);
		lists_end_nodes |= draft->topology->nodes[link->near.node].type != NODE_SWITCH;
	}
	for (const struct listed_link *link = links; link < end; link++) {
		if (!link->far.number)
			continue;
		if (port_set_has(&listed[link->far.node], link->far.number))
			lists_twice = true;
		else if (lists_end_nodes ||
		         draft->topology->nodes[link->far.node].type == NODE_SWITCH)
			first = first ?: link;
	}
	free(listed);
	if (first && (lists_twice || !listing->may_list_once))
		draft_warn(
			draft, WARNING_PARTIAL, first->far.line,
			"port %u of \"%s\" has no line of its own, so the file may be cut short or "
			"filtered; the fabric has only what it mentions",
			first->far.number, first->far.description);
	return 0;
}

int listing_build(const struct listing *listing)
{
	struct draft *draft = listing->reader->draft;

	if (!listing->count)
		return 0;
	const struct mentions sorted = sort_mentions(listing, compare_owners);
	int result = sorted.at ? make_nodes(draft, sorted) : -ENOMEM;

	free(sorted.at);
	result = result ?: join_all(draft, listing->links, listing->links + listing->count);
	return result ?: warn_if_partial(listing);
}
