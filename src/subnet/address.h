/* Finding an adapter's port by GID or IP address, and the addresses that a port has. */
#pragma once

#include "subnet/address_change.h"
#include "subnet/networks.h"

#include <netinet/in.h>

enum {
	IPV4_MAPPED_PREFIX = 96,
	WHOLE_ADDRESS_PREFIX = 128,
};

/* The defaults, of a port whose `address` is not zero. */
struct in_addr port_ipv4(const struct port *port);
struct in6_addr port_ipv6(const struct port *port);

/* Steps through what an interface has now, its defaults first. Start with `*cursor` zero. */
bool port_next_address(const struct fabric *fabric, uint32_t port, uint16_t pkey, uint32_t *cursor,
                       struct port_address *address);
/* ADDRESS or ADDRESS/PREFIX, of either family. */
bool port_address_parse(const char *text, struct port_address *address);
bool address_has_neighbour(const struct port_address *address, const struct gid *ip);
/* The address in the peer's network, or else the first of its family. False if there is none. */
bool port_source_address(const struct fabric *fabric, uint32_t port, uint16_t pkey,
                         const struct gid *peer, struct gid *source);
/* False for a default address, and for nobody's. */
bool address_find_added(const struct fabric *fabric, const struct gid *ip,
                        struct address_change *found);

/* Each returns a port's index, or NO_INDEX. */
uint32_t port_by_guid(const struct fabric *fabric, uint64_t guid);
uint32_t port_by_address(const struct fabric *fabric, uint32_t address);
uint32_t port_by_gid(const struct fabric *fabric, const struct gid *gid);
uint32_t port_by_ipv4(const struct fabric *fabric, struct in_addr address);
/* Also takes a mapped IPv4 address, and the link-local address that is the port's GID. */
uint32_t port_by_ipv6(const struct fabric *fabric, const struct in6_addr *address);
/* As port_by_ipv6, whatever has been added or removed since the fabric began. */
uint32_t port_by_default_address(const struct fabric *fabric, const struct in6_addr *address);
uint32_t port_by_address_text(const struct fabric *fabric, const char *text);

/* Makes the tables behind those lookups, once the ports are laid out. Returns 0 or -ENOMEM. */
int addresses_index(const struct fabric *fabric);
/* Enters an adapter's port in them, again after it has got its address. */
void addresses_index_port(const struct fabric *fabric, uint32_t port);

/* Steps through the ports of a host's adapters. Start with NO_INDEX, which also ends it. */
uint32_t host_next_port(const struct fabric *fabric, const struct host *host, uint32_t port);

/* Declares `port`, an index. */
#define host_for_each_port(port, fabric, host)                                                     \
	for (uint32_t port = NO_INDEX; (port = host_next_port(fabric, host, port)) != NO_INDEX;)
