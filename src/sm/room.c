#include "sm/room.h"

#include "subnet/forwarding.h"

#include <errno.h>

int sm_make_room(const struct fabric *fabric, uint32_t ports, struct error *err)
{
	bool used[UNICAST_LID_MAX + 1] = { true };
	uint32_t limit = 0;

	if (!ports || fabric->root->unmanaged)
		return 0;
	for (uint32_t index = 0; index < fabric->root->port_count; index++) {
		const struct port *port = &fabric->ports[index];
		const uint32_t lid = port->lid, count = 1U << port->lmc;

		if (lid)
			memset(&used[lid], true, MIN(count, sizeof(used) - lid));
	}
	while (ports && limit < sizeof(used))
		ports -= !used[limit++];
	if (ports)
		return fail(err, ENOSPC, "all %d LIDs are in use", UNICAST_LID_MAX);
	for (uint32_t node = 0; node < fabric->root->node_count; node++)
		if (fabric->nodes[node].type == NODE_SWITCH &&
		    !switch_linear_table(fabric, &fabric->nodes[node], limit))
			return fail(err, ENOMEM,
			            "no room for the switches' tables in shared "
			            "memory; " NO_MEMORY_CURE);
	return 0;
}
