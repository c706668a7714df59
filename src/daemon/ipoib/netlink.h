/* Configuring the interfaces of our network namespace. Calls return zero or a negative errno. */
#pragma once

#include "ulp/ipoib/ipoib.h"

struct mnl_socket;

/* With `monitor`, it only gets changes to links and addresses. NULL, with errno, on failure. */
struct mnl_socket *netlink_open(bool monitor);
/* Reads on to a device that was down, and returns its index. -ENOBUFS if some were lost. */
int netlink_next_down(struct mnl_socket *monitor);

/* Brings up `lo`, with only the start of 127/8: the fabric's addresses are further on. */
int netlink_start_loopback(struct mnl_socket *netlink);
/* Lets a new interface carry those addresses, and stops the kernel from adding its own. */
int netlink_prepare(struct mnl_socket *netlink, unsigned interface);
int netlink_set_up(struct mnl_socket *netlink, unsigned interface);
int netlink_set_mtu(struct mnl_socket *netlink, unsigned interface, uint32_t mtu);
/* Shows as NO-CARRIER, for a kernel that cannot take a tun's carrier away: before Linux 5.0. */
int netlink_set_dormant(struct mnl_socket *netlink, unsigned interface, bool dormant);
/* Adds no route to the prefix. */
int netlink_add_address(struct mnl_socket *netlink, unsigned interface,
                        const struct ipoib_local *address);

/*
 * Its MTU is locked: the driver alone says what it is, and IPv4 sets Don't Fragment only for those
 * who ask, so that a packet which meets a smaller MTU after all can still be delivered.
 */
struct ip_route {
	struct ipoib_local destination;
	unsigned interface;
	uint32_t metric;
	uint32_t mtu;                  /* zero for the interface's */
	const struct in6_addr *source; /* or NULL */
};

/* Adds or replaces the route, or else deletes it. */
int netlink_route_change(struct mnl_socket *netlink, const struct ip_route *route, bool adding);
/* The gateway on the way to a destination through that interface, or else the destination. */
struct in6_addr netlink_next_hop(struct mnl_socket *netlink, unsigned interface,
                                 const struct in6_addr *destination);
