/* The three kinds of address that CMA takes, and what each means on the fabric. */
#pragma once

#include "subnet/address.h"

#include <infiniband/ib.h>

/* A service ID is a port space and then a 16-bit port number (IBA annex A11). */
enum cma_space {
	CMA_SPACE_SDP = 0x0001,
	CMA_SPACE_IPOIB = 0x0002,
	CMA_SPACE_TCP = 0x0106,
	CMA_SPACE_UDP = 0x0111,
	CMA_SPACE_IB = 0x013f,
};

static inline uint64_t cma_service_id(enum cma_space space, uint16_t number)
{
	return (uint64_t)space << 16 | number;
}

/* The largest comes first, so that an initialiser zeroes it all. */
union cma_address {
	struct sockaddr_ib ib;
	struct sockaddr_in6 in6;
	struct sockaddr_in in;
	sa_family_t family;
};

/* Zero for a family that we do not know. */
size_t cma_address_size(const union cma_address *address);
uint16_t cma_address_number(const union cma_address *address);
void cma_address_set_number(union cma_address *address, uint16_t number);
/* The service that a destination names: an AF_IB address says it all by itself. */
uint64_t cma_address_service(const union cma_address *address, enum cma_space space);

bool cma_address_is_multicast(const union cma_address *address);

/* Setting an address changes only the part that names a host. */
void cma_address_set_port(union cma_address *address, const struct port *port);
void cma_address_set_loopback(union cma_address *address);
/* The key of the partition in which this is a child interface's address, or zero. */
uint16_t cma_address_partition(const struct fabric *fabric, const union cma_address *address);
/* Like cma_address_set_port, with the port's address for that peer: in its partition and network.
 */
void cma_address_set_source(union cma_address *address, const struct fabric *fabric, uint32_t port,
                            const union cma_address *peer);
/* The address, if it has been added to a port; otherwise zero. */
struct gid cma_address_added(const struct fabric *fabric, const union cma_address *address);

enum cma_place {
	CMA_PLACE_ANY,
	CMA_PLACE_LOOPBACK, /* the caller's own host */
	CMA_PLACE_MACHINE,  /* another of the real machine's: also the caller's host */
	CMA_PLACE_PORT,
	CMA_PLACE_UNKNOWN,
};

/* `*port` is NO_INDEX unless the place is CMA_PLACE_PORT. */
enum cma_place cma_address_place(const struct fabric *fabric, const union cma_address *address,
                                 uint32_t *port);
/* The port that has the address, without asking the real machine. */
uint32_t cma_address_port(const struct fabric *fabric, const union cma_address *address);

/* On Ethernet an IP address is a GID. */
struct gid cma_address_gid(const union cma_address *address);

struct cma_address_text {
	char text[INET6_ADDRSTRLEN];
};

/* Without the port number. */
struct cma_address_text cma_address_text(const union cma_address *address);
/* A host that is in the address's IP network sends by no port outside it, whatever the cables. */
bool cma_address_routes_by(const struct fabric *fabric, const union cma_address *address,
                           uint32_t source);
