/* The ports that a word of partitions.conf stands for, found without a walk through the fabric. */
#pragma once

#include "subnet/fabric.h"

struct port_list {
	const uint32_t *ports;
	uint32_t count;
};

struct port_names {
	const struct fabric *fabric;
	uint32_t host_count, port_count; /* when it was opened */
	uint32_t *end_ports; /* every port of an adapter, port 0 of each switch, then routers' ports
	                      */
	struct port_list all, adapters, switches, routers;
	const struct host **hosts; /* by name */
	struct guid_entry *guids;  /* of adapters, and of other nodes' end ports */
};

/* Returns 0 or -ENOMEM. Close it either way. */
int port_names_open(struct port_names *names, const struct fabric *fabric);
void port_names_close(struct port_names *names);

/* Ignores letter case. NULL if there is none. */
const struct host *port_names_host(const struct port_names *names, const char *name);
/* NO_INDEX if no port has the GUID; then `*of_adapter` tells whether an adapter does. */
uint32_t port_names_port(const struct port_names *names, uint64_t guid, bool *of_adapter);
