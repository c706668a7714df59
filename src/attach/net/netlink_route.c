/* The host's interfaces among the kernel's links, addresses and routes, as `ip` shows them. */
#include "attach/net/interface.h"
#include "attach/net/netlink.h"
#include "attach/net/routes.h"

#include <errno.h>
#include <linux/if.h>
#include <linux/rtnetlink.h>

static void add_link_addresses(struct netlink_reply *reply, const struct interface *interface)
{
	reply_attribute(reply, IFLA_ADDRESS, interface->link_address, interface->link_size);
	reply_attribute(reply, IFLA_BROADCAST, interface->link_broadcast, interface->link_size);
}

static void add_link(struct netlink_reply *reply, const struct interface *interface)
{
	const bool running = interface->flags & IFF_RUNNING;
	const struct ifinfomsg link = { .ifi_type = interface->type,
		                        .ifi_index = (int)interface->index,
		                        .ifi_flags =
		                                interface->flags | (running ? IFF_LOWER_UP : 0) };

	reply_begin(reply, RTM_NEWLINK, &link, sizeof(link));
	reply_text(reply, IFLA_IFNAME, interface->name);
	REPLY_NUMBER(reply, IFLA_TXQLEN, 32, INTERFACE_QUEUE_LENGTH);
	REPLY_NUMBER(reply, IFLA_OPERSTATE, 8, running ? IF_OPER_UP : IF_OPER_DOWN);
	REPLY_NUMBER(reply, IFLA_LINKMODE, 8, IF_LINK_MODE_DEFAULT);
	REPLY_NUMBER(reply, IFLA_MTU, 32, interface->mtu);
	REPLY_NUMBER(reply, IFLA_GROUP, 32, 0);
	REPLY_NUMBER(reply, IFLA_CARRIER, 8, running);
	reply_text(reply, IFLA_QDISC, "noqueue");
	add_link_addresses(reply, interface);
}

static void add_address(struct netlink_reply *reply, const struct interface *interface,
                        const struct interface_address *address)
{
	const struct ifaddrmsg subject = { (uint8_t)address->own.any.sa_family, address->prefix,
		                           IFA_F_PERMANENT, RT_SCOPE_UNIVERSE, interface->index };
	const struct ifa_cacheinfo for_ever = { .ifa_prefered = UINT32_MAX,
		                                .ifa_valid = UINT32_MAX };

	reply_begin(reply, RTM_NEWADDR, &subject, sizeof(subject));
	if (subject.ifa_family == AF_INET) {
		REPLY_NUMBER(reply, IFA_ADDRESS, 32, address->own.in.sin_addr.s_addr);
		REPLY_NUMBER(reply, IFA_LOCAL, 32, address->own.in.sin_addr.s_addr);
		REPLY_NUMBER(reply, IFA_BROADCAST, 32, address->broadcast.in.sin_addr.s_addr);
		reply_text(reply, IFA_LABEL, interface->name);
	} else {
		reply_attribute(reply, IFA_ADDRESS, &address->own.in6.sin6_addr,
		                sizeof(struct in6_addr));
	}
	reply_attribute(reply, IFA_CACHEINFO, &for_ever, sizeof(for_ever));
}

static void add_addresses(struct netlink_reply *reply, const struct interface *interface,
                          sa_family_t family)
{
	struct interface_address address;

	for (uint32_t cursor = 0; interface_next_address(interface, &cursor, &address);)
		if (family == AF_UNSPEC || family == address.own.any.sa_family)
			add_address(reply, interface, &address);
}

/* A link's request and an address's have the family and the index in the same places. */
static struct ifaddrmsg subject_of(const struct netlink_request *request)
{
	struct ifaddrmsg subject;

	memcpy(&subject, request->body, sizeof(subject));
	return subject;
}

static bool find_link(const struct netlink_request *request, struct interface *interface)
{
	const unsigned index = subject_of(request).ifa_index;
	char name[IF_NAMESIZE] = "";

	if (index)
		return interface_by_index(index, interface);
	return request_attribute(request, sizeof(struct ifinfomsg), IFLA_IFNAME, name,
	                         sizeof(name) - 1) &&
	       interface_by_name(name, interface);
}

/* Ours are of no kind, such as veth, and have no master. */
static bool is_filtered(const struct netlink_request *request)
{
	uint32_t value;

	return subject_of(request).ifa_family == AF_BRIDGE ||
	       request_attribute(request, sizeof(struct ifinfomsg), IFLA_LINKINFO, &value, 0) ||
	       request_attribute(request, sizeof(struct ifinfomsg), IFLA_MASTER, &value, 0);
}

static bool concerns_us(const struct netlink_request *request)
{
	const struct ifaddrmsg subject = subject_of(request);
	struct interface interface;

	if (request->header.nlmsg_type == RTM_GETROUTE)
		return routes_concern(request);
	if (request->header.nlmsg_type == RTM_GETLINK)
		return request_is_dump(request) ? !is_filtered(request)
		                                : find_link(request, &interface);
	return request->header.nlmsg_type == RTM_GETADDR && request_is_dump(request) &&
	       (!subject.ifa_index || interface_by_index(subject.ifa_index, &interface));
}

static int answer(const struct netlink_request *request, struct netlink_reply *reply)
{
	const struct ifaddrmsg subject = subject_of(request);
	struct interface interface;

	if (request->header.nlmsg_type == RTM_GETROUTE)
		return routes_answer(request, reply);
	if (!request_is_dump(request)) {
		if (!find_link(request, &interface))
			return -ENODEV;
		add_link(reply, &interface);
		return 0;
	}
	for (uint32_t port = NO_INDEX; interface_next(&port, &interface);) {
		if (request->header.nlmsg_type == RTM_GETLINK)
			add_link(reply, &interface);
		else if (!subject.ifa_index || subject.ifa_index == interface.index)
			add_addresses(reply, &interface, subject.ifa_family);
	}
	return 0;
}

static bool amend(const struct nlmsghdr *message, struct netlink_reply *reply)
{
	struct netlink_request link = { 0 };
	char name[IF_NAMESIZE] = "";
	struct interface interface;

	if (message->nlmsg_type != RTM_NEWLINK)
		return false;
	memcpy(&link, message, MIN(message->nlmsg_len, sizeof(link)));
	if (!request_attribute(&link, sizeof(struct ifinfomsg), IFLA_IFNAME, name,
	                       sizeof(name) - 1) ||
	    !interface_of_kernel(name, &interface))
		return false;
	add_link_addresses(reply, &interface);
	return true;
}

const struct netlink_family netlink_route = { .concerns_us = concerns_us,
	                                      .answer = answer,
	                                      .amend = amend };
