#include "subnet/managers.h"

#include "shm/owner.h"
#include "subnet/ethernet.h"

uint32_t manager_port(const struct manager_record *manager)
{
	const uint64_t seat = manager->seat;

	return seat >> 32 == record_handle(&manager->record) ? (uint32_t)seat : NO_INDEX;
}

uint32_t port_managing_programs(const struct fabric *fabric, uint32_t port)
{
	uint32_t count = 0;

	pool_for_each(const struct manager_record, manager, &fabric->segment, POOL_MANAGER)
		count += manager_port(manager) == port &&
		         process_alive(&fabric->segment, record_owner(&manager->record));
	return count;
}

static bool any_program_manages(const struct fabric *fabric, uint32_t port)
{
	pool_for_each(const struct manager_record, manager, &fabric->segment, POOL_MANAGER) {
		const uint32_t seat = manager_port(manager);

		if (seat != NO_INDEX && ports_share_subnet(fabric, seat, port))
			return true;
	}
	return false;
}

bool sm_builtin_rules(const struct fabric *fabric, uint32_t port)
{
	const handle_t cut_off = fabric->ports[port_subnet(fabric, port)].last_manager;

	return !fabric->root->unmanaged && !any_program_manages(fabric, port) &&
	       !(cut_off && pool_find(&fabric->segment, POOL_MANAGER, cut_off));
}

void managers_note_subnets(const struct fabric *fabric)
{
	pool_for_each(const struct manager_record, manager, &fabric->segment, POOL_MANAGER) {
		const uint32_t seat = manager_port(manager);

		for (uint32_t port = 0; seat != NO_INDEX && port < fabric->root->port_count;
		     port++) {
			if (!ports_share_subnet(fabric, port, seat))
				continue;
			fabric->ports[port].last_manager = record_handle(&manager->record);
			fabric->ports[port].unregistered = true;
		}
	}
}

void managers_unseat(const struct fabric *fabric, uint32_t node)
{
	pool_for_each(struct manager_record, manager, &fabric->segment, POOL_MANAGER) {
		uint64_t seat = manager->seat;

		if (seat && fabric->ports[(uint32_t)seat].node == node)
			atomic_compare_exchange_strong(&manager->seat, &seat, 0);
	}
}

bool sm_builtin_is_at(const struct fabric *fabric, uint32_t port)
{
	/* On Ethernet it only routes, unseen. */
	return port_heads_subnet(fabric, port) && sm_builtin_rules(fabric, port) &&
	       !fabric_is_ethernet(fabric) && !port_node(fabric, port)->powered_off;
}

bool sm_is_absent(const struct fabric *fabric, uint32_t port)
{
	return fabric->root->unmanaged && !any_program_manages(fabric, port);
}

bool port_is_manager(const struct fabric *fabric, uint32_t port)
{
	return port_managing_programs(fabric, port) || sm_builtin_is_at(fabric, port);
}

uint32_t port_capabilities(const struct fabric *fabric, uint32_t port)
{
	uint32_t mask = CAPABILITY_TRAPS | CAPABILITY_SL_MAPPING | CAPABILITY_SYSTEM_GUID |
	                CAPABILITY_EXTENDED_SPEEDS | CAPABILITY_SECOND_MASK |
	                CAPABILITY_MASK_NOTICE;

	if (port_node(fabric, port)->type == NODE_ADAPTER)
		mask |= CAPABILITY_MIGRATION | CAPABILITY_CM | CAPABILITY_REREGISTRATION;
	if (port_node(fabric, port)->type == NODE_ADAPTER &&
	    port_host(fabric, port)->has_io_controllers)
		mask |= CAPABILITY_DEVICE_MANAGEMENT;
	return port_is_manager(fabric, port) ? mask | CAPABILITY_MANAGER : mask;
}

void port_raise_trap(const struct fabric *fabric, uint32_t port, enum port_trap trap)
{
	fabric->ports[port].traps |= (uint8_t)trap;
	fabric->root->traps_raised = true;
}

void port_report_change(const struct fabric *fabric, uint32_t port)
{
	struct node *node = port_node(fabric, port);

	if (node->type != NODE_SWITCH)
		return;
	node->port_state_changed = true;
	port_raise_trap(fabric, node->first_port, PORT_TRAP_LINK_STATE);
}

void port_set_mtu(const struct fabric *fabric, uint32_t index, uint16_t mtu)
{
	struct port *port = &fabric->ports[index];
	const uint32_t peer = port->peer;

	port->sends_at_most = 0;
	if (atomic_exchange(&port->mtu, mtu) == mtu || peer == NO_INDEX)
		return;
	/* A manager that is a program reads ports only when it sweeps. */
	if (!any_program_manages(fabric, index))
		return;
	port_report_change(fabric, index);
	port_report_change(fabric, peer);
	if (port_node(fabric, index)->type != NODE_SWITCH)
		port_raise_trap(fabric, index, PORT_TRAP_CAPABILITIES);
}
