#include "daemon/ipoib/netlink.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <net/if.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/if.h>
#include <linux/if_addr.h>
#include <linux/ip.h>
#include <linux/rtnetlink.h>

enum {
	LOOPBACK_INDEX = 1,
	MAPPED_PREFIX = 96,
	LOOPBACK_PREFIX = 13, /* up to 127.7.255.255 */
};

struct request {
	_Alignas(struct nlmsghdr) char bytes[512];
};

struct mnl_socket *netlink_open(bool monitor)
{
	struct mnl_socket *netlink =
		mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | (monitor ? SOCK_NONBLOCK : 0));
	const unsigned groups = monitor ? RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR : 0;

	if (netlink && mnl_socket_bind(netlink, groups, MNL_SOCKET_AUTOPID) < 0) {
		mnl_socket_close(netlink);
		return NULL;
	}
	return netlink;
}

int netlink_next_down(struct mnl_socket *monitor)
{
	struct {
		struct nlmsghdr header;
		struct ifinfomsg link;
	} start = { 0 };

	while (read(mnl_socket_get_fd(monitor), &start, sizeof(start)) >= 0)
		if (start.header.nlmsg_type == RTM_NEWLINK && !(start.link.ifi_flags & IFF_UP))
			return start.link.ifi_index;
	return -errno;
}

static struct nlmsghdr *begin(struct request *request, uint16_t type, uint16_t flags,
                              const void *header, size_t size)
{
	*request = (struct request){ 0 };
	struct nlmsghdr *message = mnl_nlmsg_put_header(request->bytes);

	message->nlmsg_type = type;
	message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
	memcpy(mnl_nlmsg_put_extra_header(message, size), header, size);
	return message;
}

static int transact(struct mnl_socket *netlink, const struct nlmsghdr *message)
{
	_Alignas(struct nlmsghdr) char answer[2 * sizeof(struct request)];

	if (mnl_socket_sendto(netlink, message, message->nlmsg_len) < 0)
		return -errno;
	const ssize_t size = mnl_socket_recvfrom(netlink, answer, sizeof(answer));

	return size < 0 || mnl_cb_run(answer, (size_t)size, 0, 0, NULL, NULL) < 0 ? -errno : 0;
}

static uint8_t family_of(const struct ipoib_local *local)
{
	return ip_is_v4(&local->address) ? AF_INET : AF_INET6;
}

static uint8_t prefix_of(const struct ipoib_local *local)
{
	return (uint8_t)(local->prefix - (ip_is_v4(&local->address) ? MAPPED_PREFIX : 0));
}

static void put_address(struct nlmsghdr *message, uint16_t type, const struct in6_addr *address)
{
	if (ip_is_v4(address))
		mnl_attr_put_u32(message, type, ip_v4(address).s_addr);
	else
		mnl_attr_put(message, type, sizeof(*address), address);
}

static int change_address(struct mnl_socket *netlink, uint16_t type, unsigned interface,
                          const struct ipoib_local *address)
{
	const bool loopback = interface == LOOPBACK_INDEX;
	const struct ifaddrmsg header = { .ifa_family = family_of(address),
		                          .ifa_prefixlen = prefix_of(address),
		                          .ifa_scope = loopback ? RT_SCOPE_HOST : RT_SCOPE_UNIVERSE,
		                          .ifa_index = interface };
	struct request request;
	struct nlmsghdr *message =
		begin(&request, type, type == RTM_NEWADDR ? NLM_F_CREATE | NLM_F_REPLACE : 0,
	              &header, sizeof(header));

	put_address(message, IFA_LOCAL, &address->address);
	put_address(message, IFA_ADDRESS, &address->address);
	if (!loopback)
		mnl_attr_put_u32(message, IFA_FLAGS,
		                 IFA_F_NOPREFIXROUTE |
		                         (header.ifa_family == AF_INET ? 0 : IFA_F_NODAD));
	return transact(netlink, message);
}

int netlink_add_address(struct mnl_socket *netlink, unsigned interface,
                        const struct ipoib_local *address)
{
	return change_address(netlink, RTM_NEWADDR, interface, address);
}

static struct nlmsghdr *begin_link(struct request *request, unsigned interface, unsigned flags)
{
	const struct ifinfomsg header = { .ifi_index = (int)interface,
		                          .ifi_flags = flags,
		                          .ifi_change = flags };

	return begin(request, RTM_NEWLINK, 0, &header, sizeof(header));
}

int netlink_set_mtu(struct mnl_socket *netlink, unsigned interface, uint32_t mtu)
{
	struct request request;
	struct nlmsghdr *message = begin_link(&request, interface, 0);

	mnl_attr_put_u32(message, IFLA_MTU, mtu);
	return transact(netlink, message);
}

int netlink_set_dormant(struct mnl_socket *netlink, unsigned interface, bool dormant)
{
	struct request request;
	struct nlmsghdr *message = begin_link(&request, interface, 0);

	mnl_attr_put_u8(message, IFLA_LINKMODE,
	                dormant ? IF_LINK_MODE_DORMANT : IF_LINK_MODE_DEFAULT);
	mnl_attr_put_u8(message, IFLA_OPERSTATE, dormant ? IF_OPER_DORMANT : IF_OPER_UP);
	return transact(netlink, message);
}

int netlink_set_up(struct mnl_socket *netlink, unsigned interface)
{
	struct request request;
	struct nlmsghdr *message = begin_link(&request, interface, IFF_UP);

	mnl_attr_put_u32(message, IFLA_GSO_MAX_SEGS, IPOIB_BATCH_SEGMENTS);
	return transact(netlink, message);
}

int netlink_start_loopback(struct mnl_socket *netlink)
{
	const struct in6_addr address = ipv4_mapped((struct in_addr){ htobe32(INADDR_LOOPBACK) });
	struct request request;
	const int result = transact(netlink, begin_link(&request, LOOPBACK_INDEX, IFF_UP));

	/* An earlier driver may have done this. */
	change_address(netlink, RTM_DELADDR, LOOPBACK_INDEX,
	               &(struct ipoib_local){ address, MAPPED_PREFIX + 8 });
	return result
	               ?: netlink_add_address(netlink, LOOPBACK_INDEX,
	                                      &(struct ipoib_local){
						      address, MAPPED_PREFIX + LOOPBACK_PREFIX });
}

/* Not through /proc/sys, which containers mount read-only. */
static int prepare_family(struct mnl_socket *netlink, unsigned interface, uint16_t family)
{
	struct request request;
	struct nlmsghdr *message = begin_link(&request, interface, 0);
	struct nlattr *families = mnl_attr_nest_start(message, IFLA_AF_SPEC);
	struct nlattr *ours = mnl_attr_nest_start(message, family);

	if (family == AF_INET) {
		struct nlattr *settings = mnl_attr_nest_start(message, IFLA_INET_CONF);

		mnl_attr_put_u32(message, IPV4_DEVCONF_ROUTE_LOCALNET, true);
		/* The driver's ICMP errors come from our own address. */
		mnl_attr_put_u32(message, IPV4_DEVCONF_ACCEPT_LOCAL, true);
		mnl_attr_put_u32(message, IPV4_DEVCONF_RP_FILTER, false);
		mnl_attr_nest_end(message, settings);
	} else {
		mnl_attr_put_u8(message, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
	}
	mnl_attr_nest_end(message, ours);
	mnl_attr_nest_end(message, families);
	return transact(netlink, message);
}

int netlink_prepare(struct mnl_socket *netlink, unsigned interface)
{
	/* The kernel may have no IPv6. */
	prepare_family(netlink, interface, AF_INET6);
	return prepare_family(netlink, interface, AF_INET);
}

int netlink_route_change(struct mnl_socket *netlink, const struct ip_route *route, bool adding)
{
	const struct rtmsg header = { .rtm_family = family_of(&route->destination),
		                      .rtm_dst_len = prefix_of(&route->destination),
		                      .rtm_table = RT_TABLE_MAIN,
		                      .rtm_protocol = RTPROT_STATIC,
		                      .rtm_scope = RT_SCOPE_LINK,
		                      .rtm_type = RTN_UNICAST };
	struct request request;
	struct nlmsghdr *message =
		begin(&request, adding ? RTM_NEWROUTE : RTM_DELROUTE,
	              adding ? NLM_F_CREATE | NLM_F_REPLACE : 0, &header, sizeof(header));

	put_address(message, RTA_DST, &route->destination.address);
	mnl_attr_put_u32(message, RTA_OIF, route->interface);
	mnl_attr_put_u32(message, RTA_PRIORITY, route->metric);
	if (adding && route->source)
		put_address(message, RTA_PREFSRC, route->source);
	if (adding) {
		struct nlattr *metrics = mnl_attr_nest_start(message, RTA_METRICS);

		if (route->mtu || header.rtm_family == AF_INET)
			mnl_attr_put_u32(message, RTAX_LOCK, 1 << RTAX_MTU);
		if (route->mtu)
			mnl_attr_put_u32(message, RTAX_MTU, route->mtu);
		mnl_attr_nest_end(message, metrics);
	}
	return transact(netlink, message);
}

static int take_gateway(const struct nlattr *attribute, void *hop)
{
	if (mnl_attr_get_type(attribute) != RTA_GATEWAY)
		return MNL_CB_OK;
	if (mnl_attr_get_payload_len(attribute) == sizeof(struct in6_addr))
		memcpy(hop, mnl_attr_get_payload(attribute), sizeof(struct in6_addr));
	else
		*(struct in6_addr *)hop =
			ipv4_mapped((struct in_addr){ mnl_attr_get_u32(attribute) });
	return MNL_CB_STOP;
}

struct in6_addr netlink_next_hop(struct mnl_socket *netlink, unsigned interface,
                                 const struct in6_addr *destination)
{
	const struct ipoib_local host = { *destination, 8 * sizeof(*destination) };
	const struct rtmsg header = { .rtm_family = family_of(&host),
		                      .rtm_dst_len = prefix_of(&host) };
	struct in6_addr hop = *destination;
	struct request request;
	struct nlmsghdr *message = begin(&request, RTM_GETROUTE, 0, &header, sizeof(header));

	/* The route, or an error, is then the only answer. It takes the request's place. */
	message->nlmsg_flags = NLM_F_REQUEST;
	put_address(message, RTA_DST, destination);
	mnl_attr_put_u32(message, RTA_OIF, interface);
	if (mnl_socket_sendto(netlink, message, message->nlmsg_len) > 0 &&
	    mnl_socket_recvfrom(netlink, message, sizeof(request)) > 0 &&
	    message->nlmsg_type == RTM_NEWROUTE)
		mnl_attr_parse(message, sizeof(header), take_gateway, &hop);
	return hop;
}
