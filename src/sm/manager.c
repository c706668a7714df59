#include "sm/manager.h"

#include "link/route.h"
#include "loop/process.h"
#include "sm/builtin.h"
#include "subnet/name.h"

#include <errno.h>

FAILURE(PORT_UNMANAGED, "no_subnet_manager",
        "A program on {host} opened {device}, whose port {port} waits in INIT and carries no data, "
        "because no subnet manager is running. " NO_MANAGER_CURE);
FAILURE(QUERY_UNANSWERED, "no_subnet_manager",
        "A query went to the subnet administrator on {node}, but no subnet manager is "
        "running. " NO_MANAGER_CURE);

/* The built-in manager starts afresh with these ports, whenever it has them again. */
static void unregister_subnet(const struct fabric *fabric, uint32_t member)
{
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (port_addressed(fabric, port) == port &&
		    ports_share_subnet(fabric, port, member))
			fabric->ports[port].unregistered = true;
}

/* Of two that declare at once both may be refused, but never both accepted. */
int manager_declare(const struct fabric *fabric, uint32_t port, handle_t process, handle_t *claim)
{
	if (port_managing_programs(fabric, port))
		return -EAGAIN;
	struct manager_record *manager =
		pool_claim(&fabric->segment, POOL_MANAGER, sizeof(*manager), process);

	if (!manager)
		return -ENOMEM;
	*claim = record_handle(&manager->record);
	manager->seat = (uint64_t)*claim << 32 | port;
	if (port_managing_programs(fabric, port) > 1) {
		manager_resign(fabric, *claim);
		return -EAGAIN;
	}
	unregister_subnet(fabric, port);
	port_raise_trap(fabric, port, PORT_TRAP_CAPABILITIES);
	fabric_changed(fabric);
	return 0;
}

void manager_resign(const struct fabric *fabric, handle_t claim)
{
	struct manager_record *manager = pool_find(&fabric->segment, POOL_MANAGER, claim);

	if (!manager)
		return;
	const uint32_t port = manager_port(manager);

	if (port != NO_INDEX)
		unregister_subnet(fabric, port);
	manager->seat = 0;
	pool_release(&fabric->segment, POOL_MANAGER, &manager->record);
	if (port != NO_INDEX)
		port_raise_trap(fabric, port, PORT_TRAP_CAPABILITIES);
	sm_sweep(fabric);
}

void managers_reap(const struct fabric *fabric, handle_t dead)
{
	pool_for_each(const struct manager_record, manager, &fabric->segment, POOL_MANAGER)
		if (record_owner(&manager->record) == dead)
			manager_resign(fabric, record_handle(&manager->record));
}

void manager_explain_absence(const struct fabric *fabric, uint32_t adapter)
{
	const struct node *node = &fabric->nodes[adapter];

	for (uint32_t number = 1; number <= node->port_count; number++)
		if (fabric->ports[node->first_port + number].state == PORT_INIT &&
		    sm_is_absent(fabric, node->first_port + number))
			journal_add(fabric, node->host, PORT_UNMANAGED, node->device, number);
}

void manager_explain_silence(const struct fabric *fabric, uint32_t port)
{
	if (sm_is_absent(fabric, port))
		journal_add(fabric, port_host_index(fabric, port), QUERY_UNANSWERED,
		            name_port_node(fabric, port));
}
