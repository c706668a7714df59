/* GUIDs: those in the file must be unique, and missing GUIDs are made up. */
#include "subnet/topology/draft.h"

#include <inttypes.h>
#include <stdlib.h>

/* The line that first gave each GUID, in an open hash table that is never full. */
struct claims {
	struct claim {
		uint64_t guid;
		uint32_t line;
	} * slots;
	uint64_t mask;
};

/* Returns zero, or the line that has the GUID already. */
static uint32_t claim(const struct claims *claims, uint64_t guid, uint32_t line)
{
	uint64_t slot = mix64(guid) & claims->mask;

	for (; claims->slots[slot].line; slot = (slot + 1) & claims->mask)
		if (claims->slots[slot].guid == guid)
			return claims->slots[slot].line;
	claims->slots[slot] = (struct claim){ guid, line };
	return 0;
}

static int claim_given(const struct draft *draft, const struct claims *claims, uint64_t guid,
                       uint32_t line)
{
	const uint32_t other = guid ? claim(claims, guid, line) : 0;

	if (other)
		return draft_fail(draft, line, "GUID %#018" PRIx64 " is already used on line %u",
		                  guid, other);
	return 0;
}

static uint64_t claim_near(const struct claims *claims, uint64_t guid, uint32_t line)
{
	while (!guid || claim(claims, guid, line))
		guid = INVENTED_GUIDS | mix64(guid + line) >> 16;
	return guid;
}

static int identify_nodes(const struct draft *draft, const struct claims *claims)
{
	const struct topology *topology = draft->topology;

	for (uint32_t i = 0; i < topology->node_count; i++) {
		struct topology_node *node = &topology->nodes[i];

		node->guid = node->guid ?: guid_in_id(node->id);
		if (claim_given(draft, claims, node->guid, node->line) < 0)
			return -EINVAL;
	}
	for (uint32_t i = 0; i < topology->node_count; i++) {
		struct topology_node *node = &topology->nodes[i];

		if (!node->guid)
			node->guid = claim_near(claims, INVENTED_GUIDS + (i + 1) * GUID_STRIDE,
			                        node->line);
		node->system_guid = node->system_guid ?: node->guid;
	}
	return 0;
}

/* All the ports of a switch go by the GUID of its port 0. */
static bool has_own_guid(const struct topology_node *node, unsigned port)
{
	return (node->type == NODE_SWITCH) == (port == 0);
}

static void invent_port_guids(const struct claims *claims, struct topology_node *node)
{
	for (unsigned number = 0; number <= node->port_count; number++) {
		struct topology_port *port = &node->ports[number];

		if (!has_own_guid(node, number))
			port->guid = node->ports[0].guid;
		else if (!port->guid)
			port->guid = claim_near(claims, node->guid + number, node->line);
	}
}

static int identify_ports(const struct draft *draft, const struct claims *claims)
{
	const struct topology *topology = draft->topology;

	for (uint32_t i = 0; i < topology->node_count; i++) {
		const struct topology_node *node = &topology->nodes[i];

		for (unsigned number = 0; number <= node->port_count; number++) {
			const struct topology_port *port = &node->ports[number];

			if (has_own_guid(node, number) &&
			    claim_given(draft, claims, port->guid, port->line) < 0)
				return -EINVAL;
		}
	}
	for (uint32_t i = 0; i < topology->node_count; i++)
		invent_port_guids(claims, &topology->nodes[i]);
	return 0;
}

/* A port may have the same GUID as a node, so each kind gets a table of its own. */
static int with_claims(const struct draft *draft,
                       int (*identify)(const struct draft *draft, const struct claims *claims))
{
	uint64_t count = 0;

	for (uint32_t i = 0; i < draft->topology->node_count; i++)
		count += draft->topology->nodes[i].port_count;
	const uint64_t size = UINT64_C(2) << log2_ceil(count);
	const struct claims claims = { calloc(size, sizeof(struct claim)), size - 1 };
	const int result = claims.slots ? identify(draft, &claims) : -ENOMEM;

	free(claims.slots);
	return result;
}

int draft_identify(const struct draft *draft)
{
	const int result = draft_check_lids(draft) ?: with_claims(draft, identify_nodes);

	return result < 0 ? result : with_claims(draft, identify_ports);
}
