/*
 * Ports' P_Key tables, and what they allow. Few sites have many partitions, so a port holds only
 * the first PKEYS_IN_PORT entries, and the others get memory when one of them is first needed.
 */
#pragma once

#include "subnet/fabric.h"
#include "wire/pkey.h"

/* How many entries have memory. The others read as zero. */
static inline size_t port_pkey_room(const struct port *port)
{
	return port->further_pkeys ? PKEY_TABLE_SIZE : PKEYS_IN_PORT;
}

/* `index` is below port_pkey_room. */
static inline _Atomic uint16_t *port_pkey_entry(const struct port *port, size_t index)
{
	if (index < PKEYS_IN_PORT)
		return (_Atomic uint16_t *)&port->pkeys[index];
	return (_Atomic uint16_t *)((uintptr_t)port + (uintptr_t)port->further_pkeys) +
	       (index - PKEYS_IN_PORT);
}

static inline uint16_t port_pkey_at(const struct port *port, size_t index)
{
	return index < PKEYS_IN_PORT || index < port_pkey_room(port) ? *port_pkey_entry(port, index)
	                                                             : 0;
}

/* Gives the whole table memory. Returns 0 or -ENOMEM. */
int port_make_pkey_room(const struct fabric *fabric, uint32_t port);
/* True if the entry changed. One without memory stays zero. */
bool port_set_pkey(struct port *port, size_t index, uint16_t pkey);

/* The port's own key for that key's partition, the full one if it has both; zero if it has none. */
uint16_t port_pkey(const struct port *port, uint16_t pkey);
/* Where that key is in the table; zero if it is not. */
uint16_t port_pkey_index(const struct port *port, uint16_t pkey);
/* The first of `from`'s keys with which it can talk to `to`, or zero. */
uint16_t ports_common_pkey(const struct port *from, const struct port *to);

/* As node_pkey_count, for a port of a switch or router too. */
static inline uint32_t port_pkey_count(const struct fabric *fabric, uint32_t port)
{
	return port_node(fabric, port)->type == NODE_ADAPTER
	               ? node_pkey_count(fabric, fabric->ports[port].node)
	               : PKEY_TABLE_SIZE;
}
