/* The way from a port to a LID, as the cables and the switches' forwarding tables have it now. */
#pragma once

#include "link/link.h"

struct way {
	uint32_t target; /* the port that has the LID, or NO_INDEX if the way is broken */
	uint16_t mtu;
	uint32_t mbps;      /* of the slowest cable */
	uint32_t cables;    /* zero from a port to itself */
	struct drop broken; /* why, if it is */
};

/* `source` is an adapter's port, or port 0 of a switch. True if the way is whole. */
bool route_probe(const struct fabric *fabric, uint32_t source, uint16_t dlid, struct way *way);

/* The first port on the way that cannot carry a payload of `size` bytes, or NO_INDEX. */
uint32_t route_bottleneck(const struct fabric *fabric, uint32_t source, uint16_t dlid,
                          uint32_t size);

/* Whether the port answers to this LID, given its LMC. */
static inline bool port_has_lid(const struct port *port, uint16_t lid)
{
	const uint16_t base = port->lid;

	return base && lid >> port->lmc == base >> port->lmc;
}

/* The smaller of the MTUs at the two ends of the port's cable. */
uint16_t cable_capacity(const struct fabric *fabric, uint32_t port);
/* The most that may leave by this port, its NeighborMTU: that, unless it has been set lower. */
uint16_t cable_mtu(const struct fabric *fabric, uint32_t from);

/* Counts traffic on each cable of the route, as far as port `last`. */
void route_count(const struct fabric *fabric, const struct route *route, uint32_t last,
                 uint64_t packets, uint64_t payload_bytes);

/*
 * A subnet management packet crosses any link that is up, and is counted at once. The first takes
 * it over one cable. The second takes it to a LID, and moves `at` to the port by which it comes in.
 */
bool cable_carry_subnet_packet(const struct fabric *fabric, uint32_t from);
bool route_subnet_packet(const struct fabric *fabric, uint32_t *at, uint16_t dlid,
                         struct drop *drop);

/* A damaged packet has reached this port. The noise is seen at the cable's other end too. */
void cable_count_error(const struct fabric *fabric, uint32_t port);
/* Whether `softband fault errors` takes a packet that crosses here. If so, the error is counted. */
bool cable_loses_packet(const struct fabric *fabric, uint32_t from, uint32_t to);
/* The same for each cable on the way. Returns the port that dropped the packet, or NO_INDEX. */
uint32_t route_loses_packet(const struct fabric *fabric, uint32_t source, uint16_t dlid);
/*
 * The port at the far end of the first cable between two ports that leaves one of `from` and enters
 * one of `to`; or failing that, `target`.
 */
uint32_t route_find_cable(const struct fabric *fabric, uint32_t source, uint32_t target,
                          const struct selection *from, const struct selection *to);

/* Takes a multicast packet over one cable, if that is active, and counts it. */
bool cable_carry_multicast(const struct fabric *fabric, uint32_t from, uint32_t payload_bytes);

/* NO_INDEX for a switch's port, and for NO_INDEX. */
static inline uint32_t port_host_index(const struct fabric *fabric, uint32_t port)
{
	if (port == NO_INDEX || port_node(fabric, port)->type != NODE_ADAPTER)
		return NO_INDEX;
	return port_node(fabric, port)->host;
}

static inline bool port_is_unpowered(const struct fabric *fabric, uint32_t port)
{
	const uint32_t host = port_host_index(fabric, port);
	const struct node *node = port_node(fabric, port);

	return host == NO_INDEX ? node->powered_off
	                        : fabric->hosts[host].powered_off || node->unplugged;
}

/* The name of the port's host or switch. */
static inline const char *port_owner(const struct fabric *fabric, uint32_t port)
{
	const uint32_t host = port_host_index(fabric, port);

	return host == NO_INDEX ? port_node(fabric, port)->description : fabric->hosts[host].name;
}
