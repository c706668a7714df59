/*
 * The IP networks: one for each subnet, numbered as the hosts' ports first meet them. A port's
 * address is its network and its number there, and it keeps both whatever becomes of its cable.
 *
 *	Network 0	127.11.0.0/16		fd73:6f66:7462::/64
 *	Network K	127.(20 + K).0.0/16	fd73:6f66:(7462 + K)::/64
 */
#pragma once

#include "subnet/fabric.h"

#include <netinet/in.h>

enum {
	NETWORK_COUNT = 80, /* further subnets share the last */
	ADDRESS_NUMBER_BITS = 16,
};

/* These three are about `address` in struct port. */
static inline uint32_t address_make(uint32_t network, uint16_t number)
{
	return network << ADDRESS_NUMBER_BITS | number;
}

static inline uint32_t address_network(uint32_t address)
{
	return address >> ADDRESS_NUMBER_BITS;
}

static inline uint16_t address_number(uint32_t address)
{
	return (uint16_t)address;
}

struct in_addr address_ipv4(uint32_t address);
struct in6_addr address_ipv6(uint32_t address);

/* The network that holds it, or NO_INDEX. */
uint32_t network_of_ipv4(struct in_addr ip);
/* The same, by the first 48 bits. The next 16 are for partitions. */
uint32_t network_of_ipv6(const struct in6_addr *ip);

/* The addresses of the others are the machine's, like the rest of 127/8. */
static inline bool fabric_uses_network(const struct fabric *fabric, uint32_t network)
{
	return network <= fabric->root->last_network;
}

/* The host's first port in that network, or else its main one. */
uint32_t host_port_in_network(const struct fabric *fabric, const struct host *host,
                              uint32_t network);

/*
 * Gives an adapter's port its address and its interface, unless it has them. The subnets must be up
 * to date, and there is one caller at a time. False if its network has no number left.
 */
bool port_give_address(const struct fabric *fabric, uint32_t port);
/* Does so for each host's main port and cabled ports, in a new fabric. */
int ports_give_addresses(const struct fabric *fabric, struct error *err);
