#include "subnet/networks.h"

#include "subnet/address.h"
#include "subnet/subnets.h"

#include <errno.h>
#include <stdlib.h>

#define IPV6_PREFIX UINT64_C(0xfd736f6674620000)

enum {
	/* The second byte of IPv4. The gap is for addresses that users add. */
	FIRST_NETWORK_BYTE = 11,
	OTHER_NETWORKS_BYTE = 20,
	IPV6_NETWORK_SHIFT = 16,

	/* Numbers for a host's further ports in one network: 128.N, 144.N and so on. */
	SECOND_PORTS = 0x8000,
	FURTHER_PORTS_STEP = 0x1000,
	/* Where to look if that one is taken. The step is prime to the count, and so tries all. */
	SPARE_FIRST = 0x4001,
	SPARE_COUNT = UINT16_MAX - SPARE_FIRST,
	SPARE_STEP = 7919,
};

struct in_addr address_ipv4(uint32_t address)
{
	const uint32_t network = address_network(address);
	const uint32_t byte = network ? OTHER_NETWORKS_BYTE + network : FIRST_NETWORK_BYTE;

	return (struct in_addr){ htobe32(IN_LOOPBACKNET << 24 | byte << 16 |
		                         address_number(address)) };
}

struct in6_addr address_ipv6(uint32_t address)
{
	const struct gid gid =
		gid_make(IPV6_PREFIX + ((uint64_t)address_network(address) << IPV6_NETWORK_SHIFT),
	                 address_number(address));

	return gid_to_ipv6(&gid);
}

uint32_t network_of_ipv4(struct in_addr ip)
{
	const uint32_t byte = (be32toh(ip.s_addr) >> 16) - (IN_LOOPBACKNET << 8);

	if (byte == FIRST_NETWORK_BYTE)
		return 0;
	return byte > OTHER_NETWORKS_BYTE && byte < OTHER_NETWORKS_BYTE + NETWORK_COUNT
	               ? byte - OTHER_NETWORKS_BYTE
	               : NO_INDEX;
}

uint32_t network_of_ipv6(const struct in6_addr *ip)
{
	uint64_t prefix;

	memcpy(&prefix, ip, sizeof(prefix));
	const uint64_t network = (be64toh(prefix) - IPV6_PREFIX) >> IPV6_NETWORK_SHIFT;

	return network < NETWORK_COUNT ? (uint32_t)network : NO_INDEX;
}

uint32_t host_port_in_network(const struct fabric *fabric, const struct host *host,
                              uint32_t network)
{
	uint32_t found = NO_INDEX;

	host_for_each_port(index, fabric, host) {
		const struct port *port = &fabric->ports[index];

		if (port->address && address_network(port->address) == network &&
		    (found == NO_INDEX || port->interface < fabric->ports[found].interface))
			found = index;
	}
	return found == NO_INDEX ? host->main_port : found;
}

/* It follows from the host's place and the port's, so other hosts have no part in it. */
static uint32_t usual_number(uint32_t host, uint32_t earlier_ports)
{
	return host + 1 +
	       (earlier_ports ? SECOND_PORTS + (earlier_ports - 1) * FURTHER_PORTS_STEP : 0);
}

/* A removed host keeps its own, and a user may have given it to any port. */
static bool is_taken(const struct fabric *fabric, uint32_t address)
{
	const struct in6_addr ipv6 = address_ipv6(address);

	return port_by_address(fabric, address) != NO_INDEX ||
	       port_by_ipv4(fabric, address_ipv4(address)) != NO_INDEX ||
	       port_by_ipv6(fabric, &ipv6) != NO_INDEX;
}

/* Zero if the network is full. */
static uint32_t free_address(const struct fabric *fabric, uint32_t network, uint32_t number)
{
	for (uint32_t tries = 0; tries <= SPARE_COUNT; tries++) {
		const uint32_t address = address_make(network, (uint16_t)number);

		if (number < UINT16_MAX && !is_taken(fabric, address))
			return address;
		number = SPARE_FIRST + (number - SPARE_FIRST + SPARE_STEP) % SPARE_COUNT;
	}
	return 0;
}

static bool give_address_in(const struct fabric *fabric, uint32_t index, uint32_t network)
{
	struct port *port = &fabric->ports[index];
	uint16_t interfaces = 0, neighbours = 0;

	host_for_each_port(other, fabric, port_host(fabric, index)) {
		const uint32_t address = fabric->ports[other].address;

		interfaces += address != 0;
		neighbours += address && address_network(address) == network;
	}
	fabric->root->last_network = MAX(fabric->root->last_network, network);
	port->interface = interfaces;
	port->address = free_address(fabric, network,
	                             usual_number(port_node(fabric, index)->host, neighbours));
	addresses_index_port(fabric, index);
	return port->address;
}

/* That of the subnet's first port that has one, or else a new one. */
static uint32_t network_for(const struct fabric *fabric, uint32_t port)
{
	if (fabric->ports[port].peer == NO_INDEX)
		return 0;
	for (uint32_t other = 0; other < fabric->root->port_count; other++)
		if (fabric->ports[other].address && ports_share_subnet(fabric, port, other))
			return address_network(fabric->ports[other].address);
	return MIN(fabric->root->last_network + 1, NETWORK_COUNT - 1);
}

bool port_give_address(const struct fabric *fabric, uint32_t port)
{
	return fabric->ports[port].address ||
	       give_address_in(fabric, port, network_for(fabric, port));
}

/* What network_for would find, without a search for each port. */
struct numbering {
	uint8_t *taken; /* by subnet: how many networks were, once it had its own; or zero */
	uint8_t count;
};

static uint32_t network_in(struct numbering *numbering, const struct fabric *fabric, uint32_t port)
{
	uint8_t *taken = &numbering->taken[port_subnet(fabric, port)];

	if (fabric->ports[port].peer == NO_INDEX)
		return 0;
	if (!*taken)
		*taken = numbering->count = MIN(numbering->count + 1, NETWORK_COUNT);
	return *taken - 1U;
}

int ports_give_addresses(const struct fabric *fabric, struct error *err)
{
	struct numbering numbering = { .taken = calloc(fabric->root->port_count, 1) };
	int result = numbering.taken ? 0 : fail(err, ENOMEM, "out of memory");

	for (uint32_t index = 0; result == 0 && index < fabric->root->host_count; index++) {
		const struct host *host = &fabric->hosts[index];

		host_for_each_port(port, fabric, host)
			if ((port == host->main_port || fabric->ports[port].peer != NO_INDEX) &&
			    !give_address_in(fabric, port, network_in(&numbering, fabric, port)))
				result = fail(err, ENOSPC, "no IP address is left for a port of %s",
				              host->name);
	}
	free(numbering.taken);
	return result;
}
