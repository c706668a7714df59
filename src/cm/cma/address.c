#include "cm/cma/address.h"

#include "base/sys.h"
#include "subnet/partition_address.h"

#include <arpa/inet.h>

#define SERVICE_NUMBER_MASK UINT64_C(0xffff)

size_t cma_address_size(const union cma_address *address)
{
	return address->family == AF_INET    ? sizeof(address->in)
	       : address->family == AF_INET6 ? sizeof(address->in6)
	       : address->family == AF_IB    ? sizeof(address->ib)
	                                     : 0;
}

uint16_t cma_address_number(const union cma_address *address)
{
	if (address->family == AF_IB)
		return (uint16_t)be64toh(address->ib.sib_sid & address->ib.sib_sid_mask);
	return be16toh(address->family == AF_INET ? address->in.sin_port : address->in6.sin6_port);
}

void cma_address_set_number(union cma_address *address, uint16_t number)
{
	if (address->family == AF_INET) {
		address->in.sin_port = htobe16(number);
	} else if (address->family == AF_INET6) {
		address->in6.sin6_port = htobe16(number);
	} else {
		const uint64_t space = be64toh(address->ib.sib_sid) & ~SERVICE_NUMBER_MASK;

		address->ib.sib_sid = htobe64(space | number);
		address->ib.sib_sid_mask = UINT64_MAX;
	}
}

uint64_t cma_address_service(const union cma_address *address, enum cma_space space)
{
	if (address->family == AF_IB)
		return be64toh(address->ib.sib_sid);
	return cma_service_id(space, cma_address_number(address));
}

bool cma_address_is_multicast(const union cma_address *address)
{
	if (address->family == AF_INET)
		return IN_MULTICAST(be32toh(address->in.sin_addr.s_addr));
	if (address->family == AF_INET6)
		return IN6_IS_ADDR_MULTICAST(&address->in6.sin6_addr);
	return address->ib.sib_addr.sib_addr8[0] == 0xff;
}

void cma_address_set_port(union cma_address *address, const struct port *port)
{
	if (address->family == AF_INET) {
		address->in.sin_addr = port_ipv4(port);
	} else if (address->family == AF_INET6) {
		address->in6.sin6_addr = port_ipv6(port);
	} else {
		const struct gid gid = port_gid(port);

		memcpy(&address->ib.sib_addr, gid.raw, sizeof(gid.raw));
	}
}

uint16_t cma_address_partition(const struct fabric *fabric, const union cma_address *address)
{
	const struct gid gid = cma_address_gid(address);
	const struct in6_addr ip = gid_to_ipv6(&gid);
	struct address_change added;

	if (address->family != AF_INET && address->family != AF_INET6)
		return 0;
	return address_find_added(fabric, &gid, &added) ? added.address.pkey
	                                                : place_of_address(fabric, &ip).pkey;
}

struct gid cma_address_added(const struct fabric *fabric, const union cma_address *address)
{
	const struct gid gid = cma_address_gid(address);

	return address_find_added(fabric, &gid, &(struct address_change){ 0 }) ? gid
	                                                                       : (struct gid){ 0 };
}

void cma_address_set_source(union cma_address *address, const struct fabric *fabric, uint32_t port,
                            const union cma_address *peer)
{
	const struct gid to = cma_address_gid(peer);
	struct gid from;

	if (address->family == AF_IB ||
	    !port_source_address(fabric, port, cma_address_partition(fabric, peer), &to, &from))
		cma_address_set_port(address, &fabric->ports[port]);
	else if (address->family == AF_INET)
		memcpy(&address->in.sin_addr, gid_ipv4_bytes(&from), sizeof(address->in.sin_addr));
	else
		address->in6.sin6_addr = gid_to_ipv6(&from);
}

void cma_address_set_loopback(union cma_address *address)
{
	if (address->family == AF_INET)
		address->in.sin_addr.s_addr = htobe32(INADDR_LOOPBACK);
	else if (address->family == AF_INET6)
		address->in6.sin6_addr = in6addr_loopback;
	else
		ib_addr_set(&address->ib.sib_addr, 0, 0, 0, htobe32(1));
}

uint32_t cma_address_port(const struct fabric *fabric, const union cma_address *address)
{
	if (address->family == AF_INET)
		return port_by_ipv4(fabric, address->in.sin_addr);
	if (address->family == AF_INET6)
		return port_by_ipv6(fabric, &address->in6.sin6_addr);
	const struct gid gid = cma_address_gid(address);

	return port_by_gid(fabric, &gid);
}

/* Binding asks the kernel whether an address is the machine's own, and sends nothing. */
static enum cma_place ask_machine(union cma_address address)
{
	const int fd = (int)sys(socket, address.family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	cma_address_set_number(&address, 0);
	const bool own = fd >= 0 && sys(bind, fd, &address, cma_address_size(&address)) == 0;

	sys_close(fd);
	return own ? CMA_PLACE_MACHINE : CMA_PLACE_UNKNOWN;
}

static enum cma_place ipv4_place(const struct fabric *fabric, const union cma_address *address)
{
	const uint32_t ip = be32toh(address->in.sin_addr.s_addr);

	if (ip == INADDR_ANY)
		return CMA_PLACE_ANY;
	if (fabric_uses_network(fabric, network_of_ipv4(address->in.sin_addr)) ||
	    IN_MULTICAST(ip) || ip == INADDR_BROADCAST)
		return CMA_PLACE_UNKNOWN;
	return ip >> 24 == IN_LOOPBACKNET ? CMA_PLACE_LOOPBACK : ask_machine(*address);
}

static enum cma_place ipv6_place(const struct fabric *fabric, const union cma_address *address)
{
	const struct in6_addr *ip = &address->in6.sin6_addr;

	if (IN6_IS_ADDR_V4MAPPED(ip))
		return ipv4_place(
			fabric, &(union cma_address){ .in = { .sin_family = AF_INET,
		                                              .sin_addr = { ip->s6_addr32[3] } } });
	if (IN6_IS_ADDR_UNSPECIFIED(ip))
		return CMA_PLACE_ANY;
	if (IN6_IS_ADDR_MULTICAST(ip))
		return CMA_PLACE_UNKNOWN;
	return IN6_IS_ADDR_LOOPBACK(ip) ? CMA_PLACE_LOOPBACK : ask_machine(*address);
}

static enum cma_place ib_place(const struct ib_addr *gid)
{
	if (ib_addr_any(gid))
		return CMA_PLACE_ANY;
	return ib_addr_loopback(gid) ? CMA_PLACE_LOOPBACK : CMA_PLACE_UNKNOWN;
}

enum cma_place cma_address_place(const struct fabric *fabric, const union cma_address *address,
                                 uint32_t *port)
{
	*port = cma_address_port(fabric, address);
	if (*port != NO_INDEX)
		return CMA_PLACE_PORT;
	if (address->family == AF_IB)
		return ib_place(&address->ib.sib_addr);
	return address->family == AF_INET ? ipv4_place(fabric, address)
	                                  : ipv6_place(fabric, address);
}

struct gid cma_address_gid(const union cma_address *address)
{
	struct gid gid;

	if (address->family == AF_INET)
		return gid_from_ipv4(&address->in.sin_addr);
	if (address->family == AF_INET6)
		memcpy(gid.raw, &address->in6.sin6_addr, sizeof(gid.raw));
	else
		memcpy(gid.raw, &address->ib.sib_addr, sizeof(gid.raw));
	return gid;
}

struct cma_address_text cma_address_text(const union cma_address *address)
{
	const struct gid gid = cma_address_gid(address);
	struct cma_address_text out;

	if (address->family == AF_INET)
		inet_ntop(AF_INET, &address->in.sin_addr, out.text, sizeof(out.text));
	else
		inet_ntop(AF_INET6, gid.raw, out.text, sizeof(out.text));
	return out;
}

bool cma_address_routes_by(const struct fabric *fabric, const union cma_address *address,
                           uint32_t source)
{
	const struct gid gid = cma_address_gid(address);
	const struct in6_addr ip = gid_to_ipv6(&gid);
	const uint32_t network = place_of_address(fabric, &ip).network;
	const uint32_t usual = host_port_in_network(fabric, port_host(fabric, source), network);

	return address_network(fabric->ports[usual].address) != network ||
	       address_network(fabric->ports[source].address) == network;
}
