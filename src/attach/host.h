/* This host's adapters and interfaces, under the numbers and names that programs see. */
#pragma once

#include "attach/attach.h"
#include "subnet/ethernet.h"

#include <net/if.h>
#include <stdio.h>

enum {
	/* Far above the machine's own, but within the 15 bits that Open MPI keeps of it. */
	FIRST_INTERFACE_INDEX = 30000,
	MANAGED_PORTS_MAX = 64, /* that have umad and issm devices, on one host */
	INTERFACE_FLAGS = IFF_UP | IFF_BROADCAST | IFF_MULTICAST,
};

static inline const struct host *view_host(const struct view *view)
{
	return &view->fabric.hosts[view->host];
}

/* The node behind uverbs<index>, or NO_INDEX. */
static inline uint32_t host_adapter(const struct view *view, unsigned index)
{
	uint32_t node = view_host(view)->first_adapter;

	while (index-- > 0 && node != NO_INDEX)
		node = view->fabric.nodes[node].next_adapter;
	return node;
}

/*
 * Linux gives an adapter that returns a new index, by which libibverbs and librdmacm know that the
 * device that they had is dead.
 */
static inline uint32_t adapter_device_index(const struct fabric *fabric, uint32_t node)
{
	uint32_t place = 0, adapters = 0;

	host_for_each_adapter(each, fabric, fabric->nodes[node].host) {
		place = each == node ? adapters : place;
		adapters++;
	}
	return place + adapters * fabric->nodes[node].last_unplug;
}

/* The port behind umad<index> and issm<index>, or NO_INDEX. */
static inline uint32_t host_port(const struct view *view, unsigned index)
{
	if (index < MANAGED_PORTS_MAX)
		host_for_each_port(port, &view->fabric, view_host(view))
			if (index-- == 0)
				return port;
	return NO_INDEX;
}

/* A networked fabric uses a real one instead. */
static inline bool port_has_interface(const struct fabric *fabric, const struct port *port)
{
	return port->address && !fabric_is_networked(fabric) &&
	       !fabric->nodes[port->node].unplugged;
}

/* Declares `port`, the index of each port that has an interface. */
#define host_for_each_interface(port, view)                                                        \
	host_for_each_port(port, &(view)->fabric, view_host(view))                                 \
		if (port_has_interface(&(view)->fabric, &(view)->fabric.ports[port]))

static inline char *interface_name(const struct port *port, char name[IF_NAMESIZE])
{
	snprintf(name, IF_NAMESIZE, "ib%u", port->interface);
	return name;
}

static inline unsigned interface_index(const struct port *port)
{
	return FIRST_INTERFACE_INDEX + port->interface;
}
