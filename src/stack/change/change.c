#include "link/power.h"
#include "link/route.h"
#include "sm/builtin.h"
#include "stack/change/private.h"
#include "subnet/ethernet.h"
#include "subnet/managers.h"
#include "subnet/networks.h"
#include "subnet/subnets.h"
#include "subnet/training.h"
#include "verbs/verbs.h"

FAILURE(PORT_TAKEN_DOWN, "port_down",
        "{port} was taken down by `softband fault port-down`. `softband fault port-up` brings it "
        "back.");
FAILURE(HOST_CRASHED, "crash",
        "{host} lost power by `softband fault crash`. The next program to run there powers it on.");
FAILURE(SWITCH_CRASHED, "crash",
        "{switch} lost power by `softband fault crash`. `softband fault port-up` powers it on.");

void changes_start(const struct fabric *fabric)
{
	struct fabric_root *root = fabric->root;

	root->first_host_count = root->host_count;
	if (root->host_count)
		root->usual_adapter = fabric->nodes[fabric->hosts[0].first_adapter];
	for (uint32_t index = 0; index < root->port_count; index++) {
		struct port *port = &fabric->ports[index];

		port->first_peer = port->last_peer = port->peer;
		port->first_rate = port_rating(port);
	}
}

static int change_nothing(const struct fabric *fabric UNUSED, const struct change *change UNUSED,
                          struct error *err UNUSED)
{
	return 0;
}

static int take_down(const struct fabric *fabric, const struct change *change,
                     struct error *err UNUSED)
{
	bool changed = false;

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (fabric->ports[port].peer != NO_INDEX &&
		    selection_has(fabric, &change->subject, port))
			changed |= port_disable(fabric, port);
	if (changed)
		journal_add(fabric, change->subject.host, PORT_TAKEN_DOWN,
		            selection_name(fabric, &change->subject).text);
	return changed;
}

static int bring_up(const struct fabric *fabric, const struct change *change,
                    struct error *err UNUSED)
{
	const struct selection *subject = &change->subject;
	bool changed = selection_is_switch(subject) ? switch_power_on(fabric, subject->node)
	                                            : host_power_on(fabric, subject->host);

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (selection_has(fabric, subject, port))
			changed |= port_enable(fabric, port);
	return changed;
}

static int crash(const struct fabric *fabric, const struct change *change, struct error *err)
{
	const struct selection *subject = &change->subject;

	if (!selection_is_switch(subject)) {
		if (!host_power_off(fabric, subject->host))
			return 0;
		journal_add(fabric, subject->host, HOST_CRASHED);
		return 1;
	}
	if (fabric_is_networked(fabric))
		return fail(err, EINVAL, "the network of a --roce fabric is the machine's own");
	if (!switch_power_off(fabric, subject->node))
		return 0;
	journal_add(fabric, NO_INDEX, SWITCH_CRASHED, selection_name(fabric, subject).text);
	return 1;
}

static const struct {
	change_step *make;
	bool recables;
} KINDS[] = {
	[CHANGE_BY_CALLER] = { change_nothing },
	[CHANGE_HOST_ADD] = { change_add_host, true },
	[CHANGE_HOST_REMOVE] = { change_remove_host, true },
	[CHANGE_CABLE_ADD] = { change_add_cable, true },
	[CHANGE_CABLE_REMOVE] = { change_remove_cables, true },
	[CHANGE_CABLE_RESTORE] = { change_restore_cables, true },
	[CHANGE_PORTS_DOWN] = { take_down },
	[CHANGE_PORTS_UP] = { bring_up },
	[CHANGE_CRASH] = { crash },
	[CHANGE_DEGRADE] = { change_degrade },
	[CHANGE_GUID] = { change_guid },
	[CHANGE_LID] = { change_lid },
};

/* Another command may have removed it since this one looked its name up. */
static int check_present(const struct fabric *fabric, const struct selection *set,
                         struct error *err)
{
	if (set->host == NO_INDEX || !fabric->hosts[set->host].removed)
		return 0;
	return fail(err, ENOENT, "%s has been removed", fabric->hosts[set->host].name);
}

static bool lacks_address(const struct fabric *fabric, uint32_t port)
{
	return !fabric->ports[port].address && fabric->ports[port].peer != NO_INDEX &&
	       port_node(fabric, port)->type == NODE_ADAPTER;
}

/* To the ports that have just got their first cables. No network has as many ports as numbers. */
static int give_addresses(const struct fabric *fabric)
{
	struct subnets subnets = { 0 };

	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		if (!lacks_address(fabric, port))
			continue;
		if (!subnets.count && subnets_find(fabric, &subnets) < 0)
			return -ENOMEM;
		port_give_address(fabric, port);
		if (fabric_is_ethernet(fabric))
			ethernet_adopt_port(&fabric->ports[port]);
	}
	subnets_free(&subnets);
	return 0;
}

int change_make(const struct fabric *fabric, const struct change *change, struct error *err)
{
	if (!change_is_well_formed(fabric, change))
		return fail(err, EPROTO, "the supervisor was asked for a malformed change");
	int result = check_present(fabric, &change->subject, err);

	for (uint32_t i = 0; result == 0 && i < change->far_count; i++)
		result = check_present(fabric, &change->far[i], err);
	if (result < 0)
		return result;
	if (KINDS[change->kind].recables && fabric_is_networked(fabric))
		return fail(err, EINVAL,
		            "a fabric of --roce has its one host and cable; `up --link ethernet` "
		            "can have more");
	hca_settle_counters(fabric); /* while the ways that the traffic took still stand */
	managers_note_subnets(fabric);
	result = KINDS[change->kind].make(fabric, change, err);
	if (result <= 0)
		return result;
	result = (KINDS[change->kind].recables ? give_addresses(fabric) : 0) ?: sm_sweep(fabric);
	return result < 0
	               ? fail(err, -result, "cannot route the fabric again: %s", strerror(-result))
	               : 0;
}
