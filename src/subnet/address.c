#include "subnet/address.h"

#include "base/text.h"
#include "subnet/ethernet.h"
#include "subnet/partition_address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>

DECLARE_ID(AREA_PORTS_BY_GUID);
DECLARE_ID(AREA_PORTS_BY_ADDRESS);

enum {
	DEFAULT_ADDRESSES = 2,
	DEFAULT_IPV4_PREFIX = IPV4_MAPPED_PREFIX + 16,
	DEFAULT_IPV6_PREFIX = 64,
};

struct in_addr port_ipv4(const struct port *port)
{
	struct in_addr address = address_ipv4(port->address);

	if (gid_is_ipv4(&port->ip))
		memcpy(&address, gid_ipv4_bytes(&port->ip), sizeof(address));
	return address;
}

struct in6_addr port_ipv6(const struct port *port)
{
	return gid_is_zero(&port->ip) || gid_is_ipv4(&port->ip) ? address_ipv6(port->address)
	                                                        : gid_to_ipv6(&port->ip);
}

/* Both tables hold indices of ports, and zero for none: that port is some node's port 0. */
static uint32_t table_size(const struct fabric *fabric)
{
	return UINT32_C(2) << log2_ceil(fabric->root->port_room);
}

static uint32_t *table(const struct fabric *fabric, enum area_id area)
{
	return segment_area(&fabric->segment, area, table_size(fabric) * sizeof(uint32_t));
}

/* The slot that has the GUID, or the empty one where it belongs. */
static uint32_t *guid_slot(const struct fabric *fabric, uint64_t guid)
{
	uint32_t *slots = table(fabric, AREA_PORTS_BY_GUID);
	const uint32_t mask = table_size(fabric) - 1;
	uint32_t slot = (uint32_t)mix64(guid) & mask;

	while (slots[slot] && port_own_guid(&fabric->ports[slots[slot]]) != guid)
		slot = (slot + 1) & mask;
	return &slots[slot];
}

static uint32_t *address_slot(const struct fabric *fabric, uint32_t address)
{
	uint32_t *slots = table(fabric, AREA_PORTS_BY_ADDRESS);
	const uint32_t mask = table_size(fabric) - 1;
	uint32_t slot = (uint32_t)mix64(address) & mask;

	while (slots[slot] && fabric->ports[slots[slot]].address != address)
		slot = (slot + 1) & mask;
	return &slots[slot];
}

void addresses_index_port(const struct fabric *fabric, uint32_t index)
{
	const struct port *port = &fabric->ports[index];

	*guid_slot(fabric, port_own_guid(port)) = index;
	if (port->address)
		*address_slot(fabric, port->address) = index;
}

int addresses_index(const struct fabric *fabric)
{
	if (!table(fabric, AREA_PORTS_BY_ADDRESS) || !table(fabric, AREA_PORTS_BY_GUID) ||
	    address_changes_create(fabric))
		return -ENOMEM;
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (fabric->ports[port].number && port_node(fabric, port)->type != NODE_SWITCH)
			addresses_index_port(fabric, port);
	return 0;
}

uint32_t port_by_address(const struct fabric *fabric, uint32_t address)
{
	return *address_slot(fabric, address) ?: NO_INDEX;
}

static uint32_t unless_removed(const struct fabric *fabric, uint32_t port)
{
	return port == NO_INDEX || node_is_removed(fabric, fabric->ports[port].node) ? NO_INDEX
	                                                                             : port;
}

/* The index has only the ports' own GUIDs, so that it never fills up. */
uint32_t port_by_guid(const struct fabric *fabric, uint64_t guid)
{
	const uint32_t owner = unless_removed(fabric, *guid_slot(fabric, guid) ?: NO_INDEX);

	if (owner != NO_INDEX && fabric->ports[owner].guid == guid)
		return owner;
	for (uint32_t port = 0; fabric->root->guids_replaced && port < fabric->root->port_count;
	     port++)
		if (fabric->ports[port].own_guid && fabric->ports[port].guid == guid &&
		    port_node(fabric, port)->type != NODE_SWITCH)
			return port;
	return NO_INDEX;
}

static bool has_prefix(const struct gid *gid, uint64_t prefix)
{
	const struct gid wanted = gid_make(prefix, gid_guid(gid));

	return gid_equal(gid, &wanted);
}

static uint32_t port_by_link_local(const struct fabric *fabric, const struct gid *gid)
{
	const uint32_t port = port_by_guid(fabric, gid_guid(gid));

	/* The link-local form holds whatever prefix the subnet manager has chosen. */
	if (port == NO_INDEX || has_prefix(gid, GID_DEFAULT_PREFIX))
		return port;
	return has_prefix(gid, fabric->ports[port].gid_prefix) ? port : NO_INDEX;
}

uint32_t port_by_gid(const struct fabric *fabric, const struct gid *gid)
{
	struct in6_addr address;

	if (!fabric_is_ethernet(fabric))
		return port_by_link_local(fabric, gid);
	memcpy(&address, gid->raw, sizeof(address));
	return port_by_ipv6(fabric, &address);
}

static bool is_network_address(const struct fabric *fabric, const struct gid *gid)
{
	return fabric_is_networked(fabric) && gid_equal(gid, &fabric->ports[NETWORK_HOST_PORT].ip);
}

uint32_t port_by_default_address(const struct fabric *fabric, const struct in6_addr *address)
{
	const struct gid gid = gid_from_ipv6(address);
	const bool ipv4 = gid_is_ipv4(&gid);

	if (is_network_address(fabric, &gid))
		return NETWORK_HOST_PORT;
	const uint32_t network = place_of_address(fabric, address).network;

	if (network != NO_INDEX && (ipv4 || gid_guid(&gid) <= UINT16_MAX))
		return unless_removed(
			fabric,
			port_by_address(fabric, address_make(network, (uint16_t)gid_guid(&gid))));
	return ipv4 ? NO_INDEX : port_by_link_local(fabric, &gid);
}

uint32_t port_by_ipv6(const struct fabric *fabric, const struct in6_addr *address)
{
	const struct gid ip = gid_from_ipv6(address);
	uint32_t port = port_by_default_address(fabric, address);

	address_for_each_change(change, cursor, fabric)
	{
		if (!gid_equal(&change.address.ip, &ip))
			continue;
		if (!change.removed)
			return change.port;
		port = NO_INDEX;
	}
	return port;
}

uint32_t port_by_ipv4(const struct fabric *fabric, struct in_addr address)
{
	const struct in6_addr mapped = ipv4_mapped(address);

	return port_by_ipv6(fabric, &mapped);
}

bool address_find_added(const struct fabric *fabric, const struct gid *ip,
                        struct address_change *found)
{
	for (uint32_t cursor = 0; address_change_next(fabric, &cursor, found);)
		if (!found->removed && gid_equal(&found->address.ip, ip))
			return true;
	return false;
}

static bool is_removed(const struct fabric *fabric, const struct gid *ip)
{
	address_for_each_change(change, cursor,
	                        fabric) if (change.removed &&
	                                    gid_equal(&change.address.ip, ip)) return true;
	return false;
}

bool port_next_address(const struct fabric *fabric, uint32_t index, uint16_t pkey, uint32_t *cursor,
                       struct port_address *address)
{
	const struct port *port = &fabric->ports[index];
	struct address_change change;

	while (*cursor < DEFAULT_ADDRESSES) {
		const bool ipv4 = (*cursor)++ == 0;
		const struct in6_addr ip = ipv4 ? ipv4_mapped(partition_ipv4(fabric, port, pkey))
		                                : partition_ipv6(port, pkey);

		*address = (struct port_address){ gid_from_ipv6(&ip),
			                          ipv4 ? DEFAULT_IPV4_PREFIX : DEFAULT_IPV6_PREFIX,
			                          pkey };
		if (port->address && !is_removed(fabric, &address->ip))
			return true;
	}
	for (uint32_t at = *cursor - DEFAULT_ADDRESSES;
	     address_change_next(fabric, &at, &change);) {
		if (change.port == index && change.address.pkey == pkey && !change.removed) {
			*address = change.address;
			*cursor = DEFAULT_ADDRESSES + at;
			return true;
		}
	}
	return false;
}

bool port_address_parse(const char *text, struct port_address *address)
{
	const char *slash = strchr(text, '/');
	char *bare = strndup(text, strcspn(text, "/"));
	struct in_addr ipv4;
	const bool is_ipv4 = bare && inet_pton(AF_INET, bare, &ipv4) == 1;
	const bool valid = is_ipv4 || (bare && inet_pton(AF_INET6, bare, address->ip.raw) == 1);
	const unsigned skipped = is_ipv4 ? IPV4_MAPPED_PREFIX : 0;
	uint64_t prefix = WHOLE_ADDRESS_PREFIX - skipped;

	free(bare);
	if (!valid || (slash && !text_to_number(slash + 1, prefix, &prefix)))
		return false;
	if (is_ipv4)
		address->ip = gid_from_ipv4(&ipv4);
	address->prefix = (uint8_t)(skipped + prefix);
	return !gid_is_ipv4(&address->ip) || address->prefix >= IPV4_MAPPED_PREFIX;
}

bool address_has_neighbour(const struct port_address *address, const struct gid *ip)
{
	for (unsigned bit = 0; bit < address->prefix; bit++)
		if ((address->ip.raw[bit / 8] ^ ip->raw[bit / 8]) & 0x80 >> bit % 8)
			return false;
	return true;
}

bool port_source_address(const struct fabric *fabric, uint32_t port, uint16_t pkey,
                         const struct gid *peer, struct gid *source)
{
	struct port_address address;
	int best = -1;

	for (uint32_t cursor = 0; port_next_address(fabric, port, pkey, &cursor, &address);) {
		const int fit = gid_equal(&address.ip, peer)            ? WHOLE_ADDRESS_PREFIX
		                : address_has_neighbour(&address, peer) ? address.prefix
		                                                        : 0;

		if (gid_is_ipv4(&address.ip) == gid_is_ipv4(peer) && fit > best) {
			*source = address.ip;
			best = fit;
		}
	}
	return best >= 0;
}

uint32_t host_next_port(const struct fabric *fabric, const struct host *host, uint32_t port)
{
	if (port == NO_INDEX)
		return fabric->nodes[host->first_adapter].first_port + 1;
	const struct node *node = port_node(fabric, port);

	if (fabric->ports[port].number < node->port_count)
		return port + 1;
	return node->next_adapter == NO_INDEX ? NO_INDEX
	                                      : fabric->nodes[node->next_adapter].first_port + 1;
}

uint32_t port_by_address_text(const struct fabric *fabric, const char *text)
{
	struct in_addr ipv4;
	struct in6_addr ipv6;

	if (inet_pton(AF_INET, text, &ipv4) == 1)
		return port_by_ipv4(fabric, ipv4);
	return inet_pton(AF_INET6, text, &ipv6) == 1 ? port_by_ipv6(fabric, &ipv6) : NO_INDEX;
}
