#include "subnet/ethernet.h"

#include "subnet/forwarding.h"
#include "subnet/key_cipher.h"

#include <errno.h>

void ethernet_adopt_port(struct port *port)
{
	const struct in_addr ipv4 = port_ipv4(port);

	/* Here a LID stands for an address, so it must not repeat in another subnet. */
	port->lid = 0;
	port->lmc = 0;
	if (port->address)
		port->ip = gid_from_ipv4(&ipv4);
}

void ethernet_adopt(const struct fabric *fabric)
{
	fabric->root->link_layer = LINK_ETHERNET;
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		ethernet_adopt_port(&fabric->ports[port]);
}

int ethernet_adopt_network(const struct fabric *fabric, const struct gid *address,
                           const struct network_interface *interface, struct error *err)
{
	struct port *port = &fabric->ports[NETWORK_HOST_PORT];
	struct node *node = port_node(fabric, NETWORK_HOST_PORT);
	uint64_t halves[2];

	fabric->root->link_layer = LINK_NETWORK;
	fabric->root->network = *interface;
	fabric->root->gateway = NETWORK_SWITCH_PORT;
	port->ip = *address;
	port->mtu = interface->mtu;
	/* A peer's CM tells adapters apart by their GUIDs. This one is locally administered. */
	memcpy(halves, address->raw, sizeof(halves));
	node->guid = UINT64_C(0x02) << 56 | mix64(mix64(halves[0]) ^ halves[1]) >> 8;
	node->system_guid = port->guid = node->guid;
	if (key_cipher_init(fabric) < 0)
		return fail(err, EIO, "cannot get random numbers for the keys");
	return addresses_index(fabric) < 0 ? fail(err, ENOMEM, "no shared memory is left") : 0;
}

struct gid port_main_gid(const struct fabric *fabric, uint32_t port)
{
	struct port_address first;

	if (fabric->root->link_layer != LINK_ETHERNET)
		return port_gid(&fabric->ports[port]);
	return port_next_address(fabric, port, 0, &(uint32_t){ 0 }, &first)
	               ? first.ip
	               : gid_make(GID_DEFAULT_PREFIX, fabric->ports[port].guid);
}

struct gid ethernet_source(const struct fabric *fabric, uint32_t port, const struct gid *peer)
{
	struct gid source = port_main_gid(fabric, port);

	if (!fabric_is_networked(fabric))
		port_source_address(fabric, port, 0, peer, &source);
	return source;
}

bool gid_is_beyond(const struct fabric *fabric, const struct gid *gid)
{
	struct in6_addr ip;

	if (!fabric_is_networked(fabric))
		return false;
	const struct gid *own = &fabric->ports[NETWORK_HOST_PORT].ip;

	if (gid_is_ipv4(gid) != gid_is_ipv4(own) || gid_equal(gid, own))
		return false;
	memcpy(&ip, gid->raw, sizeof(ip));
	if (!gid_is_ipv4(gid))
		return !IN6_IS_ADDR_UNSPECIFIED(&ip) && !IN6_IS_ADDR_MULTICAST(&ip);
	const uint32_t ipv4 = be32toh(ip.s6_addr32[3]);

	return ipv4 != INADDR_ANY && ipv4 != INADDR_BROADCAST && !IN_MULTICAST(ipv4);
}

bool gid_is_group(const struct gid *gid)
{
	return gid_is_ipv4(gid) ? IN_MULTICAST((uint32_t)*gid_ipv4_bytes(gid) << 24)
	                        : gid_is_multicast(gid);
}

uint32_t ethernet_port_for(const struct fabric *fabric, const struct gid *gid)
{
	return gid_is_beyond(fabric, gid) ? NETWORK_SWITCH_PORT : port_by_gid(fabric, gid);
}

void ethernet_resolve(const struct fabric *fabric, const struct port *port,
                      struct packet_address *address)
{
	const uint32_t target = ethernet_port_for(fabric, &address->dgid);

	address->slid = port->lid;
	if (target != NO_INDEX)
		address->dlid = fabric->ports[target].lid;
	else
		address->dlid = gid_is_group(&address->dgid) ? MULTICAST_LID_FIRST : 0;
}
