#include "subnet/partition_address.h"

#include "subnet/address.h"
#include "wire/pkey.h"

DECLARE_ID(AREA_PARTITION_NETWORKS);

enum {
	NETWORKS = 150,
	SUBNET_STEP = 16,
	PKEY_WORD = 3, /* of an IPv6 address */
};

/* Who has taken each: a network of subnet/networks.h, with a P_Key in place of a number. */
static _Atomic uint32_t *networks(const struct fabric *fabric)
{
	return segment_area(&fabric->segment, AREA_PARTITION_NETWORKS, NETWORKS * sizeof(uint32_t));
}

struct in_addr partition_ipv4(const struct fabric *fabric, const struct port *port, uint16_t pkey)
{
	if (!pkey)
		return port_ipv4(port);
	_Atomic uint32_t *holders = networks(fabric);
	const uint32_t network = address_network(port->address);
	const uint32_t own = address_make(network, pkey | PKEY_FULL);

	for (unsigned tries = 0; holders && tries < NETWORKS; tries++) {
		const unsigned slot =
			(pkey_partition(pkey) + network * SUBNET_STEP + tries) % NETWORKS;
		uint32_t holder = 0;

		if (atomic_compare_exchange_strong(&holders[slot], &holder, own) || holder == own)
			return (struct in_addr){ htobe32(IN_LOOPBACKNET << 24 |
				                         (PARTITION_NETWORKS_FIRST + slot) << 16 |
				                         address_number(port->address)) };
	}
	return (struct in_addr){ INADDR_ANY };
}

struct in6_addr partition_ipv6(const struct port *port, uint16_t pkey)
{
	struct in6_addr address = port_ipv6(port);

	if (pkey)
		address.s6_addr16[PKEY_WORD] = htobe16(pkey | PKEY_FULL);
	return address;
}

static struct address_place place_of_ipv4(const struct fabric *fabric, struct in_addr address)
{
	const unsigned slot =
		(be32toh(address.s_addr) >> 16) - (IN_LOOPBACKNET << 8 | PARTITION_NETWORKS_FIRST);
	const uint32_t holder = slot < NETWORKS && networks(fabric) ? networks(fabric)[slot] : 0;

	return holder ? (struct address_place){ address_network(holder), address_number(holder) }
	              : (struct address_place){ network_of_ipv4(address), 0 };
}

struct address_place place_of_address(const struct fabric *fabric, const struct in6_addr *address)
{
	if (IN6_IS_ADDR_V4MAPPED(address))
		return place_of_ipv4(fabric, (struct in_addr){ address->s6_addr32[3] });
	const uint32_t network = network_of_ipv6(address);
	const uint16_t pkey = be16toh(address->s6_addr16[PKEY_WORD]);

	return network != NO_INDEX && (!pkey || pkey & PKEY_FULL)
	               ? (struct address_place){ network, pkey }
	               : (struct address_place){ NO_INDEX, 0 };
}
