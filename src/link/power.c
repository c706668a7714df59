#include "link/power.h"

#include "link/route.h"
#include "loop/trace.h"
#include "subnet/managers.h"
#include "subnet/training.h"

static bool can_train(const struct fabric *fabric, uint32_t port)
{
	return port != NO_INDEX && fabric->ports[port].physical != PHYSICAL_DISABLED &&
	       !port_is_unpowered(fabric, port);
}

static void set_link(const struct fabric *fabric, uint32_t index, bool up)
{
	struct port *port = &fabric->ports[index];

	if (port->physical != PHYSICAL_DISABLED)
		port->physical = up ? PHYSICAL_LINK_UP : PHYSICAL_POLLING;
	if (up == (port->state != PORT_DOWN))
		return;
	port->state = up ? PORT_INIT : PORT_DOWN;
	port->counters[COUNTER_LINK_DOWNED] += !up;
	trace_note_fabric(fabric, .kind = TRACE_LINK, .change = { index, up });
	port_report_change(fabric, index);
}

static void retrain(const struct fabric *fabric, uint32_t port)
{
	const uint32_t peer = fabric->ports[port].peer;
	const bool up = can_train(fabric, port) && can_train(fabric, peer) &&
	                cable_train(&fabric->ports[port], &fabric->ports[peer]);

	set_link(fabric, port, up);
	if (peer != NO_INDEX)
		set_link(fabric, peer, up);
}

bool port_disable(const struct fabric *fabric, uint32_t port)
{
	if (atomic_exchange(&fabric->ports[port].physical, PHYSICAL_DISABLED) == PHYSICAL_DISABLED)
		return false;
	retrain(fabric, port);
	return true;
}

bool port_enable(const struct fabric *fabric, uint32_t port)
{
	uint8_t disabled = PHYSICAL_DISABLED;

	if (!atomic_compare_exchange_strong(&fabric->ports[port].physical, &disabled,
	                                    PHYSICAL_POLLING))
		return false;
	retrain(fabric, port);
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
			retrain(fabric, adapter->first_port + number);
	}
	return true;
}

bool host_power_off(const struct fabric *fabric, uint32_t host)
{
	return set_power(fabric, host, true);
}

bool host_power_on(const struct fabric *fabric, uint32_t host)
{
	return set_power(fabric, host, false);
}

static void retrain_adapter(const struct fabric *fabric, const struct node *adapter)
{
	for (uint32_t number = 1; number <= adapter->port_count; number++)
		retrain(fabric, adapter->first_port + number);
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
