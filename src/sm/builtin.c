#include "sm/builtin.h"

#include "sm/lids.h"
#include "sm/manager.h"
#include "sm/minhop.h"
#include "sm/partition/plan.h"
#include "sm/silence.h"
#include "subnet/forwarding.h"
#include "verbs/verbs.h"

#include <errno.h>
#include <stdlib.h>

static bool is_switch_port_zero(const struct fabric *fabric, uint32_t port)
{
	return port_node(fabric, port)->type == NODE_SWITCH && fabric->ports[port].number == 0;
}

/* A LID that a port has given up would otherwise still lead to it. */
static void forget_unused(uint8_t *table, const struct lid_space *space)
{
	const bool *used = space->subnet.used, *end = used + space->limit;

	for (const bool *at = used; (at = memchr(at, false, (size_t)(end - at)));) {
		const bool *next = memchr(at, true, (size_t)(end - at)) ?: end;

		memset(table + (at - used), NO_ROUTE, (size_t)(next - at));
		at = next;
	}
}

static int make_tables(const struct fabric *fabric, const struct subnet *subnet,
                       const struct lid_space *space)
{
	subnet_for_each_end(port, subnet) {
		struct node *node = port_node(fabric, port);

		if (node->type != NODE_SWITCH)
			continue;
		uint8_t *table = switch_linear_table(fabric, node, space->limit);

		if (!table)
			return -ENOMEM;
		forget_unused(table, space);
		node->linear_top = (uint16_t)(space->limit - 1);
		node->port_state_changed = false;
	}
	return 0;
}

static bool has_link(const struct fabric *fabric, uint32_t index)
{
	const struct port *port = &fabric->ports[index];
	const uint32_t peer = port->peer;

	if (port->physical != PHYSICAL_LINK_UP || port_node(fabric, index)->powered_off)
		return false;
	return peer == NO_INDEX ? is_switch_port_zero(fabric, index)
	                        : fabric->ports[peer].physical == PHYSICAL_LINK_UP;
}

/* The last of the ports that share this one's LID. */
static uint32_t last_port_behind(const struct fabric *fabric, uint32_t end)
{
	return is_switch_port_zero(fabric, end) ? end + port_node(fabric, end)->port_count : end;
}

/* Clears what another manager has left, and asks the port's clients to register again. */
static void take_over(const struct fabric *fabric, uint32_t end)
{
	struct port *port = &fabric->ports[end];

	for (uint32_t index = end; index <= last_port_behind(fabric, end); index++)
		plan_restore_port(fabric, index);
	switch_forget_groups(fabric, port_node(fabric, end));
	port->key = (struct management_key){ 0 };
	port->reregistrations++;
	port->unregistered = false;
}

/* It stores only what differs, since each first store to a page of the segment is a page fault. */
static void set_port_states(const struct fabric *fabric, const struct subnet *subnet)
{
	const uint16_t sm_lid = fabric->ports[subnet->manager].lid;

	subnet_for_each_end(end, subnet) {
		if (fabric->ports[end].sm_lid != sm_lid)
			fabric->ports[end].sm_lid = sm_lid;
		for (uint32_t index = end; index <= last_port_behind(fabric, end); index++) {
			const uint8_t state = has_link(fabric, index) ? PORT_ACTIVE : PORT_DOWN;

			if (fabric->ports[index].state != state && !link_is_silent(fabric, index))
				fabric->ports[index].state = state;
		}
	}
}

static int configure(const struct fabric *fabric, const struct subnet *subnet,
                     struct lid_space *space)
{
	int result = lids_assign(fabric, subnet, space) ?: make_tables(fabric, subnet, space);

	if (result)
		return result;
	set_port_states(fabric, subnet);
	if (is_switch_port_zero(fabric, subnet->manager))
		result = minhop_route(fabric, subnet);
	subnet_for_each_end(port, subnet)
		if (fabric->ports[port].unregistered)
			take_over(fabric, port);
	return result;
}

static int configure_subnets(const struct fabric *fabric)
{
	struct subnets subnets;

	if (subnets_find(fabric, &subnets))
		return -ENOMEM;
	struct lid_space *space = lids_survey(fabric, &subnets);
	int result = space ? 0 : -ENOMEM;

	/* No manager reaches a port without a cable, so it keeps what it has. */
	for (uint32_t i = 0; result == 0 && i < subnets.count; i++)
		if (port_heads_subnet(fabric, subnets.each[i].manager) &&
		    sm_builtin_rules(fabric, subnets.each[i].manager))
			result = configure(fabric, &subnets.each[i], space);
	free(space);
	subnets_free(&subnets);
	return result;
}

static uint64_t digest_links(const struct fabric *fabric)
{
	uint64_t digest = 0;

	for (const struct port *port = fabric->ports;
	     port < fabric->ports + fabric->root->port_count; port++)
		digest = mix64(digest + ((uint64_t)port->peer << 8 | port->physical));
	return digest;
}

/* Sweeps take no lock. One that a change has overtaken goes round again, so the last is right. */
int sm_sweep(const struct fabric *fabric)
{
	uint64_t links;
	int result;

	hca_settle_counters(fabric);
	silence_survey(fabric);
	do {
		links = digest_links(fabric);
		result = configure_subnets(fabric);
	} while (result == 0 && links != digest_links(fabric));
	fabric_changed(fabric);
	return result;
}

void sm_do_without(const struct fabric *fabric)
{
	fabric->root->unmanaged = true;
	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		fabric->ports[port].lid = 0;
		fabric->ports[port].lmc = 0;
	}
}
