#include "sm/builtin.h"

#include "sm/manager.h"
#include "sm/minhop.h"
#include "sm/partition/plan.h"
#include "subnet/forwarding.h"
#include "verbs/verbs.h"

#include <errno.h>
#include <stdlib.h>

enum {
	LMC_LIMIT = 8,
};

static bool is_switch_port_zero(const struct fabric *fabric, uint32_t port)
{
	return port_node(fabric, port)->type == NODE_SWITCH && fabric->ports[port].number == 0;
}

static bool needs_lid(const struct fabric *fabric, uint32_t port, enum node_type type)
{
	if (port_node(fabric, port)->type != type || fabric->ports[port].lid)
		return false;
	return type == NODE_SWITCH ? fabric->ports[port].number == 0
	                           : fabric->ports[port].peer != NO_INDEX;
}

struct lid_space {
	bool used[UNICAST_LID_MAX + 1];
	uint32_t searched[LMC_LIMIT]; /* for each LMC, the last range that was tried */
};

static void mark_used(struct lid_space *space, const struct port *port)
{
	if (port->lid)
		memset(&space->used[port->lid], true, 1U << port->lmc);
}

/* A user can give a port another's LID, or an LMC that its LID does not suit. */
static void keep_if_sound(struct lid_space *space, struct port *port)
{
	const uint32_t count = 1U << port->lmc;

	if (port->lid && (port->lid % count || memchr(&space->used[port->lid], true, count)))
		port->lid = 0;
	mark_used(space, port);
}

static int give_lid(struct lid_space *space, struct port *port)
{
	const uint32_t count = 1U << port->lmc;
	uint32_t *lid = &space->searched[port->lmc];

	do {
		*lid += count;
		if (*lid > UNICAST_LID_MAX)
			return -ENOSPC;
	} while (memchr(&space->used[*lid], true, count));
	port->lid = (uint16_t)*lid;
	mark_used(space, port);
	return 0;
}

/* Adapters go first, so that in the default fabric n2 has LID 2. */
static int give_lids(const struct fabric *fabric, struct lid_space *space)
{
	int result = 0;

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		keep_if_sound(space, &fabric->ports[port]);
	for (enum node_type type = NODE_ADAPTER; type <= NODE_ROUTER; type++)
		for (uint32_t port = 0; result == 0 && port < fabric->root->port_count; port++)
			if (needs_lid(fabric, port, type))
				result = give_lid(space, &fabric->ports[port]);
	return result;
}

static uint32_t lid_limit(const struct fabric *fabric)
{
	uint32_t limit = 0;

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		limit = MAX(limit, fabric->ports[port].lid + (1U << fabric->ports[port].lmc));
	return limit;
}

/* A LID that a port has given up would otherwise still lead to it. */
static void forget_unused(uint8_t *table, const struct lid_space *space, uint32_t limit)
{
	const bool *end = space->used + limit;

	for (const bool *at = space->used; (at = memchr(at, false, (size_t)(end - at))); at++)
		table[at - space->used] = NO_ROUTE;
}

static int make_tables(const struct fabric *fabric, const struct lid_space *space)
{
	const uint32_t limit = lid_limit(fabric);

	for (uint32_t index = 0; index < fabric->root->node_count; index++) {
		struct node *node = &fabric->nodes[index];

		if (node->type != NODE_SWITCH)
			continue;
		uint8_t *table = switch_linear_table(fabric, node, limit);

		if (!table)
			return -ENOMEM;
		forget_unused(table, space, limit);
		node->linear_top = (uint16_t)(limit - 1);
		node->port_state_changed = false;
	}
	return 0;
}

/* It appears to run on the first switch, as on a managed one, or else on the first adapter. */
static uint16_t choose_sm_port(const struct fabric *fabric)
{
	struct port *sm_port = NULL;

	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		if (is_switch_port_zero(fabric, port)) {
			sm_port = &fabric->ports[port];
			break;
		}
		if (!sm_port && fabric->ports[port].lid)
			sm_port = &fabric->ports[port];
	}
	if (!sm_port)
		return 0;
	sm_port->is_builtin_sm_port = true;
	return sm_port->lid;
}

static bool has_link(const struct fabric *fabric, uint32_t index)
{
	const struct port *port = &fabric->ports[index];

	if (port->physical != PHYSICAL_LINK_UP)
		return false;
	return port->peer == NO_INDEX ? is_switch_port_zero(fabric, index)
	                              : fabric->ports[port->peer].physical == PHYSICAL_LINK_UP;
}

static void set_port_states(const struct fabric *fabric)
{
	const uint16_t sm_lid = choose_sm_port(fabric);

	for (uint32_t index = 0; index < fabric->root->port_count; index++) {
		struct port *port = &fabric->ports[index];

		if (port->lid)
			port->sm_lid = sm_lid;
		port->state = has_link(fabric, index) ? PORT_ACTIVE : PORT_DOWN;
	}
}

static uint64_t digest_links(const struct fabric *fabric)
{
	uint64_t digest = 0;

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		digest = mix64(digest + has_link(fabric, port));
	return digest;
}

/* Sweeps take no lock. One that a change has overtaken goes round again, so the last is right. */
static int follow_links(const struct fabric *fabric)
{
	uint64_t links;
	int result;

	do {
		links = digest_links(fabric);
		set_port_states(fabric);
		result = minhop_route(fabric);
	} while (result == 0 && links != digest_links(fabric));
	return result;
}

static int configure(const struct fabric *fabric)
{
	struct lid_space *space = calloc(1, sizeof(*space));
	int result = space ? give_lids(fabric, space) : -ENOMEM;

	hca_settle_counters(fabric);
	result = result ?: make_tables(fabric, space);
	free(space);
	return result ?: follow_links(fabric);
}

int sm_sweep(const struct fabric *fabric)
{
	const int result = sm_builtin_rules(fabric) ? configure(fabric) : 0;

	fabric_changed(fabric);
	return result;
}

void sm_take_over(const struct fabric *fabric)
{
	if (sm_builtin_rules(fabric)) {
		plan_restore(fabric);
		configure(fabric);
		for (uint32_t port = 0; port < fabric->root->port_count; port++) {
			fabric->ports[port].key = (struct management_key){ 0 };
			fabric->ports[port].reregistrations++;
		}
	}
	fabric_changed(fabric);
}

void sm_do_without(const struct fabric *fabric)
{
	fabric->root->unmanaged = true;
	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		fabric->ports[port].lid = 0;
		fabric->ports[port].lmc = 0;
	}
}
