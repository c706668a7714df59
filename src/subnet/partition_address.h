/*
 * The addresses of IPoIB's child interfaces. A port has the same number in each partition's network
 * as in its own: 127.X.0.0/16, and its own IPv6 prefix with the P_Key as fourth group. X is 100
 * plus the partition's number plus 16 for each earlier subnet, modulo the 150 that there are, or
 * the next that is not taken.
 */
#pragma once

#include "subnet/fabric.h"

#include <netinet/in.h>

enum {
	PARTITION_NETWORKS_FIRST = 100
};

/* With zero for `pkey`, these are the port's own addresses. INADDR_ANY if no network is left. */
struct in_addr partition_ipv4(const struct fabric *fabric, const struct port *port, uint16_t pkey);
struct in6_addr partition_ipv6(const struct port *port, uint16_t pkey);

struct address_place {
	uint32_t network; /* of subnet/networks.h, or NO_INDEX */
	uint16_t pkey;    /* the full key of a child interface, or zero */
};

/* Whose network holds the address, which may be mapped. */
struct address_place place_of_address(const struct fabric *fabric, const struct in6_addr *address);
