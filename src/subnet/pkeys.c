#include "subnet/pkeys.h"

#include <errno.h>

enum {
	FURTHER_PKEYS_SIZE = (PKEY_TABLE_SIZE - PKEYS_IN_PORT) * sizeof(uint16_t),
	PORTS_WITH_ROOM = 1 << 19, /* more than any fabric has; it costs only address space */
};

int port_make_pkey_room(const struct fabric *fabric, uint32_t index)
{
	struct port *port = &fabric->ports[index];

	if (port->further_pkeys)
		return 0;
	const offset_t all = segment_reserve_once(&fabric->segment, &fabric->root->further_pkeys,
	                                          (uint64_t)PORTS_WITH_ROOM * FURTHER_PKEYS_SIZE);
	const offset_t own = all + (uint64_t)index * FURTHER_PKEYS_SIZE;

	if (!all || index >= PORTS_WITH_ROOM ||
	    segment_commit(&fabric->segment, own, FURTHER_PKEYS_SIZE) < 0)
		return -ENOMEM;
	port->further_pkeys = (int64_t)(own - segment_offset(&fabric->segment, port));
	return 0;
}

bool port_set_pkey(struct port *port, size_t index, uint16_t pkey)
{
	return index < port_pkey_room(port) &&
	       atomic_exchange(port_pkey_entry(port, index), pkey) != pkey;
}

uint16_t port_pkey_index(const struct port *port, uint16_t pkey)
{
	uint16_t found = 0;

	for (size_t index = 0, room = port_pkey_room(port); index < room; index++) {
		const uint16_t own = *port_pkey_entry(port, index);

		if (own == (pkey | PKEY_FULL))
			return (uint16_t)index;
		if (own && own == pkey_partition(pkey))
			found = (uint16_t)index;
	}
	return found;
}

uint16_t port_pkey(const struct port *port, uint16_t pkey)
{
	const uint16_t own = port_pkey_at(port, port_pkey_index(port, pkey));

	return pkey_partition(own) && !pkey_partition(own ^ pkey) ? own : 0;
}

uint16_t ports_common_pkey(const struct port *from, const struct port *to)
{
	for (size_t index = 0, room = port_pkey_room(from); index < room; index++) {
		const uint16_t own = *port_pkey_entry(from, index);

		if (pkey_partition(own) && pkeys_match(own, port_pkey(to, own)))
			return own;
	}
	return 0;
}
