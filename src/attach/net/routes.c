#include "attach/net/routes.h"

#include "attach/net/interface.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <string.h>

struct query {
	struct rtmsg header;
	uint32_t way_out; /* an interface's index, or zero for any */
	bool has_source;
	uint8_t source[sizeof(struct in6_addr)], destination[sizeof(struct in6_addr)];
};

/* One address of one interface. */
struct network {
	unsigned index;
	uint8_t family, size, prefix;
	uint8_t own[sizeof(struct in6_addr)], netmask[sizeof(struct in6_addr)];
};

struct cursor {
	uint32_t port, address;
	struct interface interface;
};

static struct query query_of(const struct netlink_request *request)
{
	const size_t fixed = sizeof(struct rtmsg);
	struct query query = { 0 };

	memcpy(&query.header, request->body, fixed);
	request_attribute(request, fixed, RTA_OIF, &query.way_out, sizeof(query.way_out));
	request_attribute(request, fixed, RTA_DST, query.destination, sizeof(query.destination));
	query.has_source =
		request_attribute(request, fixed, RTA_SRC, query.source, sizeof(query.source));
	return query;
}

static const void *bytes_of(const union interface_ip *ip)
{
	return ip->any.sa_family == AF_INET ? (const void *)&ip->in.sin_addr : &ip->in6.sin6_addr;
}

/* Steps through those that the query's family and interface allow. Start with `port` NO_INDEX. */
static bool next_network(const struct query *query, struct cursor *cursor, struct network *network)
{
	const uint8_t family = query->header.rtm_family;
	struct interface_address address;

	do {
		while (cursor->port == NO_INDEX ||
		       !interface_next_address(&cursor->interface, &cursor->address, &address)) {
			if (!interface_next(&cursor->port, &cursor->interface))
				return false;
			cursor->address = 0;
		}
	} while ((family != AF_UNSPEC && family != address.own.any.sa_family) ||
	         (query->way_out && query->way_out != cursor->interface.index));
	*network = (struct network){ .index = cursor->interface.index,
		                     .family = (uint8_t)address.own.any.sa_family,
		                     .prefix = address.prefix };
	network->size =
		network->family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	memcpy(network->own, bytes_of(&address.own), network->size);
	memcpy(network->netmask, bytes_of(&address.netmask), network->size);
	return true;
}

static bool reaches(const struct network *network, const struct query *query)
{
	for (size_t i = 0; i < network->size; i++)
		if ((network->own[i] ^ query->destination[i]) & network->netmask[i])
			return false;
	if (query->way_out)
		return true;
	/* As on Linux, the host's own address is reached by loopback. */
	return memcmp(network->own, query->destination, network->size) != 0 &&
	       (!query->has_source || memcmp(network->own, query->source, network->size) == 0);
}

static bool find_network(const struct query *query, struct network *network)
{
	for (struct cursor cursor = { .port = NO_INDEX }; next_network(query, &cursor, network);)
		if (reaches(network, query))
			return true;
	return false;
}

bool routes_concern(const struct netlink_request *request)
{
	const struct query query = query_of(request);
	struct interface interface;
	struct network network;

	if (query.way_out)
		return interface_by_index(query.way_out, &interface);
	return request_is_dump(request) || find_network(&query, &network);
}

static void add_route(struct netlink_reply *reply, const struct network *network,
                      struct rtmsg route, const uint8_t *destination)
{
	route.rtm_family = network->family;
	route.rtm_table = RT_TABLE_MAIN;
	route.rtm_type = RTN_UNICAST;
	reply_begin(reply, RTM_NEWROUTE, &route, sizeof(route));
	REPLY_NUMBER(reply, RTA_TABLE, 32, RT_TABLE_MAIN);
	reply_attribute(reply, RTA_DST, destination, network->size);
	reply_attribute(reply, RTA_PREFSRC, network->own, network->size);
	REPLY_NUMBER(reply, RTA_OIF, 32, network->index);
}

static void add_all(struct netlink_reply *reply, const struct query *query)
{
	struct network network;

	for (struct cursor cursor = { .port = NO_INDEX }; next_network(query, &cursor, &network);) {
		const struct rtmsg route = { .rtm_dst_len = network.prefix,
			                     .rtm_protocol = RTPROT_KERNEL,
			                     .rtm_scope = RT_SCOPE_LINK };
		uint8_t destination[sizeof(network.own)];

		for (size_t i = 0; i < sizeof(destination); i++)
			destination[i] = network.own[i] & network.netmask[i];
		add_route(reply, &network, route, destination);
	}
}

int routes_answer(const struct netlink_request *request, struct netlink_reply *reply)
{
	const struct query query = query_of(request);
	struct network network;

	if (request_is_dump(request)) {
		add_all(reply, &query);
		return 0;
	}
	if (!find_network(&query, &network))
		return -ENETUNREACH;
	add_route(reply, &network,
	          (struct rtmsg){ .rtm_dst_len = (uint8_t)(8 * network.size),
	                          .rtm_flags = RTM_F_CLONED },
	          query.destination);
	return 0;
}
