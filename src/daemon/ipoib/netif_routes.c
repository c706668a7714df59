/*
 * IP learns each destination's MTU from a route to it. Until the first packet has settled the MTU,
 * the route holds a forecast from the two hosts' settings: IPv6 has no way to deliver a packet that
 * was sized for a larger one, and a program that asks first should get the right figure too.
 */
#include "daemon/ipoib/netif.h"
#include "subnet/address.h"
#include "subnet/partition_address.h"

enum {
	HOST_PREFIX = 128,
	IPV4_PREFIX = 96 + 16,
	IPV6_PREFIX = 64,
	MULTICAST_PREFIX = 96 + 4,
	PORT_ADDRESSES = 3,
};

struct port_addresses {
	struct ipoib_local each[PORT_ADDRESSES];
};

static struct port_addresses addresses_of(const struct netif *netif, uint32_t index)
{
	const struct fabric *fabric = netif->host->fabric;
	const struct port *port = &fabric->ports[index];
	const uint16_t pkey = netif->child ? netif->pkey : 0;

	return (struct port_addresses){ {
		{ ipv4_mapped(partition_ipv4(fabric, port, pkey)), IPV4_PREFIX },
		{ partition_ipv6(port, pkey), IPV6_PREFIX },
		{ ipoib_link_local(port->guid), IPV6_PREFIX },
	} };
}

uint32_t netif_port_at(const struct netif *netif, const struct in6_addr *address)
{
	const struct fabric *fabric = netif->host->fabric;
	struct gid gid;

	if (!IN6_IS_ADDR_LINKLOCAL(address))
		return port_by_default_address(fabric, address);
	memcpy(gid.raw, address, sizeof(gid.raw));
	const uint32_t port = port_by_guid(fabric, gid_guid(&gid));

	return port != NO_INDEX ? port : port_by_guid(fabric, gid_guid(&gid) ^ IPOIB_UNIVERSAL_BIT);
}

/* Earlier interfaces are preferred. IPv6 would take a metric of zero for its default. */
static struct ip_route route_to(const struct netif *netif, struct ipoib_local destination,
                                uint32_t mtu)
{
	return (struct ip_route){ destination, netif->index, netif->index, MIN(mtu, netif->mtu),
		                  NULL };
}

/* Zero if the interface's own MTU is right. */
static uint16_t forecast_for(const struct netif *netif, uint32_t port)
{
	const struct fabric *fabric = netif->host->fabric;
	const struct host *ours = port_host(fabric, netif->port), *theirs = port_host(fabric, port);
	const uint32_t mtu = ipoib_expected_mtu(ours, theirs, netif->state.datagram_mtu);

	return ours != theirs && mtu < netif->state.mtu ? (uint16_t)mtu : 0;
}

static void set_route(const struct netif *netif, const struct in6_addr *destination, uint32_t mtu)
{
	const struct ipoib_local *network =
		ip_is_v4(destination) && netif->interface ? ipoib_network_of(netif->interface,
	                                                                     destination)
							  : NULL;
	struct ip_route route =
		route_to(netif, (struct ipoib_local){ *destination, HOST_PREFIX }, mtu);

	route.source = network ? &network->address : NULL;
	netlink_route_change(netif->host->netlink, &route, mtu);
}

void netif_route(struct netif *netif, const struct in6_addr *destination, uint32_t mtu)
{
	const uint32_t port = mtu ? NO_INDEX : netif_port_at(netif, destination);

	set_route(netif, destination, port == NO_INDEX ? mtu : forecast_for(netif, port));
}

/* A route to another network's port would draw its traffic onto the wrong rail. */
static bool is_neighbour(const struct netif *netif, uint32_t port)
{
	const struct port *ports = netif->host->fabric->ports;

	return ports[port].address &&
	       address_network(ports[port].address) == address_network(ports[netif->port].address);
}

/* With `afresh`, also those that stand. True if any route was touched. */
static bool route_forecasts(struct netif *netif, bool afresh)
{
	const struct fabric *fabric = netif->host->fabric;
	bool touched = false;

	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		const uint16_t mtu = is_neighbour(netif, port) ? forecast_for(netif, port) : 0;

		if (mtu == netif->forecasts[port] && !(mtu && afresh))
			continue;
		const struct port_addresses addresses = addresses_of(netif, port);

		netif->forecasts[port] = mtu;
		for (size_t i = 0; i < PORT_ADDRESSES; i++)
			set_route(netif, &addresses.each[i].address, mtu);
		touched = true;
	}
	return touched;
}

void netif_forecast(struct netif *netif)
{
	if (route_forecasts(netif, false))
		ipoib_repeat_mtus(netif->interface);
}

static int add_network(const struct netif *netif, struct ipoib_local address)
{
	const int result = netlink_add_address(netif->host->netlink, netif->index, &address);

	address.address = ip_network(&address.address, address.prefix);
	const struct ip_route route = route_to(netif, address, 0);

	return result ?: netlink_route_change(netif->host->netlink, &route, true);
}

void netif_adopt_network(const struct netif *netif, const struct ipoib_local *address)
{
	const struct ip_route route = {
		.destination = { ip_network(&address->address, address->prefix), address->prefix },
		.interface = netif->index,
		.source = &address->address,
	};

	if (ip_is_v4(&address->address) && address->prefix < HOST_PREFIX &&
	    netif_port_at(netif, &address->address) != netif->port)
		netlink_route_change(netif->host->netlink, &route, true);
}

static void add_ipv4_route(const struct netif *netif, in_addr_t address, uint8_t prefix)
{
	const struct ip_route route = route_to(
		netif,
		(struct ipoib_local){ ipv4_mapped((struct in_addr){ htobe32(address) }), prefix },
		netif->state.datagram_mtu);

	netlink_route_change(netif->host->netlink, &route, true);
}

int netif_configure(struct netif *netif)
{
	const struct port_addresses own = addresses_of(netif, netif->port);
	int result = netlink_set_up(netif->host->netlink, netif->index);

	if (!result && !ip_is_unspecified(&own.each[0].address))
		result = add_network(netif, own.each[0]);
	/* The kernel may have no IPv6, or have turned it off for a small MTU. */
	for (size_t i = 1; i < PORT_ADDRESSES; i++)
		add_network(netif, own.each[i]);
	add_ipv4_route(netif, INADDR_UNSPEC_GROUP, MULTICAST_PREFIX);
	add_ipv4_route(netif, INADDR_BROADCAST, HOST_PREFIX);
	netif->up = true;
	route_forecasts(netif, true);
	ipoib_repeat_mtus(netif->interface);
	return result;
}
