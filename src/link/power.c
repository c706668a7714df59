#include "link/power.h"

#include "link/route.h"
#include "loop/trace.h"
#include "subnet/forwarding.h"
#include "subnet/managers.h"
#include "subnet/port.h"
#include "subnet/training.h"

static bool can_train(const struct fabric *fabric, uint32_t port)
{
	return port != NO_INDEX && fabric->ports[port].physical != PHYSICAL_DISABLED &&
	       !port_is_unpowered(fabric, port);
}

static bool can_link(const struct fabric *fabric, uint32_t port, uint32_t peer)
{
	return can_train(fabric, port) && can_train(fabric, peer) &&
	       fabric->ports[port].peer == peer && fabric->ports[peer].peer == port;
}

static void set_link(const struct fabric *fabric, uint32_t index, bool up)
{
	if (index == NO_INDEX)
		return;
	struct port *port = &fabric->ports[index];
	uint8_t before = up ? PHYSICAL_POLLING : PHYSICAL_LINK_UP;

	atomic_compare_exchange_strong(&port->physical, &before,
	                               up ? PHYSICAL_LINK_UP : PHYSICAL_POLLING);
	if (up == (port->state != PORT_DOWN))
		return;
	port->state = up ? PORT_INIT : PORT_DOWN;
	port->counters[COUNTER_LINK_DOWNED] += !up;
	trace_note_fabric(fabric, .kind = TRACE_LINK, .change = { index, up });
	port_report_change(fabric, index);
}

/* It takes no lock. One that another change has overtaken goes again, so the last is right. */
/* NOLINTNEXTLINE(misc-no-recursion) */
void port_retrain(const struct fabric *fabric, uint32_t port)
{
	const uint32_t peer = fabric->ports[port].peer;
	const bool able = can_link(fabric, port, peer);
	const bool up = able && cable_train(&fabric->ports[port], &fabric->ports[peer]);

	set_link(fabric, port, up);
	set_link(fabric, peer, up);
	if (peer == fabric->ports[port].peer && able == can_link(fabric, port, peer))
		return;
	port_retrain(fabric, port);
	if (peer != NO_INDEX)
		port_retrain(fabric, peer);
}

void links_repair(const struct fabric *fabric)
{
	for (uint32_t index = 0; index < fabric->root->port_count; index++) {
		const struct port *port = &fabric->ports[index];
		const bool able = can_link(fabric, index, port->peer);

		if (port->number && (able != (port->physical == PHYSICAL_LINK_UP) ||
		                     able != (port->state != PORT_DOWN)))
			port_retrain(fabric, index);
	}
}

static void restart_link(const struct fabric *fabric, uint32_t port)
{
	set_link(fabric, port, false);
	set_link(fabric, fabric->ports[port].peer, false);
	port_retrain(fabric, port);
}

static void restart_links(const struct fabric *fabric, const struct node *node)
{
	for (uint32_t number = 1; number <= node->port_count; number++)
		restart_link(fabric, node->first_port + number);
}

bool port_disable(const struct fabric *fabric, uint32_t port)
{
	if (atomic_exchange(&fabric->ports[port].physical, PHYSICAL_DISABLED) == PHYSICAL_DISABLED)
		return false;
	port_retrain(fabric, port);
	return true;
}

bool port_enable(const struct fabric *fabric, uint32_t port)
{
	uint8_t disabled = PHYSICAL_DISABLED;

	if (!atomic_compare_exchange_strong(&fabric->ports[port].physical, &disabled,
	                                    PHYSICAL_POLLING))
		return false;
	port_retrain(fabric, port);
	return true;
}

bool port_degrade(const struct fabric *fabric, uint32_t port, struct cable_rate rate)
{
	const uint32_t peer = fabric->ports[port].peer;

	if (peer == NO_INDEX || (cable_rate_equal(fabric->ports[port].degraded, rate) &&
	                         !fabric->ports[peer].degraded.width))
		return false;
	fabric->ports[port].degraded = rate;
	fabric->ports[peer].degraded = (struct cable_rate){ 0 };
	restart_link(fabric, port);
	return true;
}

static bool set_power(const struct fabric *fabric, uint32_t index, bool off)
{
	struct host *host = &fabric->hosts[index];

	if (atomic_exchange(&host->powered_off, off) == off)
		return false;
	trace_note_fabric(fabric, .kind = TRACE_POWER, .change = { index, !off });
	for (uint32_t at = host->first_adapter; at != NO_INDEX;
	     at = fabric->nodes[at].next_adapter) {
		struct node *adapter = &fabric->nodes[at];

		if (!off)
			adapter->next_qpn = 0;
		for (uint32_t number = 1; number <= adapter->port_count; number++)
			port_retrain(fabric, adapter->first_port + number);
	}
	return true;
}

bool host_power_off(const struct fabric *fabric, uint32_t host)
{
	return set_power(fabric, host, true);
}

bool host_power_on(const struct fabric *fabric, uint32_t host)
{
	return !fabric->hosts[host].removed && set_power(fabric, host, false);
}

bool switch_power_off(const struct fabric *fabric, uint32_t index)
{
	struct node *node = &fabric->nodes[index];
	struct port *own = &fabric->ports[node->first_port];
	const uint16_t lid = own->lid;

	if (atomic_exchange(&node->powered_off, true))
		return false;
	restart_links(fabric, node);
	own->state = PORT_DOWN;
	switch_forget_tables(fabric, node);
	port_reset(own);
	/* The built-in manager has no other record of it. */
	if (sm_builtin_rules(fabric, node->first_port))
		own->lid = lid;
	return true;
}

bool switch_power_on(const struct fabric *fabric, uint32_t index)
{
	struct node *node = &fabric->nodes[index];

	if (!node->powered_off)
		return false;
	fabric->ports[node->first_port].state = PORT_INIT;
	node->powered_off = false;
	restart_links(fabric, node);
	return true;
}

/* False if it has that one already. */
static bool replace_guid(uint64_t *guid, uint64_t *own, uint64_t wanted)
{
	if (*guid == wanted)
		return false;
	*own = *own ?: *guid;
	*guid = wanted;
	if (*own == wanted)
		*own = 0;
	return true;
}

bool node_set_guid(const struct fabric *fabric, uint32_t index, uint64_t guid)
{
	struct node *node = &fabric->nodes[index];

	if (!replace_guid(&node->guid, &node->own_guid, guid))
		return false;
	for (uint32_t number = 0; node->type == NODE_SWITCH && number <= node->port_count;
	     number++) {
		struct port *port = &fabric->ports[node->first_port + number];

		replace_guid(&port->guid, &port->own_guid,
		             node->own_guid ? guid : port_own_guid(port));
	}
	restart_links(fabric, node);
	return true;
}

bool port_set_guid(const struct fabric *fabric, uint32_t index, uint64_t guid)
{
	struct port *port = &fabric->ports[index];

	if (!replace_guid(&port->guid, &port->own_guid, guid))
		return false;
	fabric->root->guids_replaced = true;
	restart_link(fabric, index);
	return true;
}

static void retrain_adapter(const struct fabric *fabric, const struct node *adapter)
{
	for (uint32_t number = 1; number <= adapter->port_count; number++)
		port_retrain(fabric, adapter->first_port + number);
}

bool adapter_unplug(const struct fabric *fabric, uint32_t node)
{
	struct node *adapter = &fabric->nodes[node];
	const bool was_there = !atomic_exchange(&adapter->unplugged, true);

	/* Also the second time, which finishes the work of a command that was killed. */
	adapter->last_unplug = ++fabric->root->unplugs;
	retrain_adapter(fabric, adapter);
	return was_there;
}

void adapter_plug(const struct fabric *fabric, uint32_t node)
{
	fabric->nodes[node].unplugged = false;
	retrain_adapter(fabric, &fabric->nodes[node]);
}
