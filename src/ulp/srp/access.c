#include "ulp/srp/access.h"
#include "subnet/selection.h"

#include "base/text.h"
#include "subnet/ip.h"
#include "ulp/srp/address.h"

#include <arpa/inet.h>
#include <errno.h>

#define SEPARATORS ", \t\r\n"

enum {
	ADDRESS_BITS = 128,
	IPV4_BITS = 32,
};

struct srp_origin srp_origin_of(const struct fabric *fabric, const struct cma_route *route)
{
	struct srp_origin origin = { .port = EVERY_PORT };

	memcpy(&origin.address, route->peer.raw, sizeof(origin.address));
	/* Another machine may have an address that also names one of our ports. */
	const uint32_t port =
		gid_is_beyond(fabric, &route->peer) ? NO_INDEX : port_by_gid(fabric, &route->peer);

	if (port != NO_INDEX) {
		origin.port = port_alone(fabric, port);
		if (!fabric_is_networked(fabric))
			origin.address = ipv4_mapped(port_ipv4(&fabric->ports[port]));
		text_copy(origin.name, sizeof(origin.name), port_host(fabric, port)->name);
	} else {
		text_copy(origin.name, sizeof(origin.name), gid_text(&route->peer).text);
	}
	return origin;
}

bool srp_is_exposed(const struct fabric *fabric)
{
	return fabric_is_networked(fabric) && !ip_is_loopback(fabric);
}

static bool read_network(const char *word, struct srp_access_rule *rule)
{
	const size_t length = strcspn(word, "/");
	char text[INET6_ADDRSTRLEN + 1];
	struct in_addr four;

	text_copy(text, MIN(sizeof(text), length + 1), word);
	const bool is_four = inet_pton(AF_INET, text, &four) == 1;
	const uint64_t most = is_four ? IPV4_BITS : ADDRESS_BITS;
	uint64_t bits = most;

	if (is_four)
		rule->network = ipv4_mapped(four);
	else if (inet_pton(AF_INET6, text, &rule->network) != 1)
		return false;
	if (word[length] && !text_to_number(word + length + 1, most, &bits))
		return false;
	rule->prefix = (unsigned)(ADDRESS_BITS - most + bits);
	return true;
}

static int read_rule(const struct fabric *fabric, const char *word, struct srp_access_rule *rule,
                     struct error *err)
{
	uint64_t halves[2];
	struct error unknown;
	const bool is_host = host_ports_lookup(fabric, word, &rule->ports, &unknown) == 0;

	/* An IPv6 address in full has 32 digits too, but must not admit whoever claims that ID. */
	if ((!is_host || fabric_is_networked(fabric)) && read_network(word, rule)) {
		rule->kind = ALLOW_NETWORK;
	} else if (is_host) {
		rule->kind = ALLOW_HOST;
	} else if (srp_read_id(word, 2, halves)) {
		rule->kind = ALLOW_PORT_ID;
		rule->id = (struct srp_port_id){ halves[0], halves[1] };
	} else if (srp_read_id(word, 1, &rule->id.guid)) {
		rule->kind = ALLOW_GUID;
	} else {
		return fail(err, EINVAL,
		            "cannot allow '%s', which is no IP address, network, port GUID (16 hex "
		            "digits) or initiator port ID (32), and %s",
		            word, unknown.text);
	}
	return 0;
}

int srp_access_add(struct srp_access *access, const struct fabric *fabric, const char *list,
                   struct error *err)
{
	if (!list[strspn(list, SEPARATORS)])
		return fail(err, EINVAL, "--allow names no initiator");
	while (*(list += strspn(list, SEPARATORS))) {
		const size_t length = strcspn(list, SEPARATORS);
		char word[2 * NAME_SIZE];

		if (access->count == SRP_ACCESS_MAX)
			return fail(err, E2BIG, "at most %d initiators can be allowed by name",
			            SRP_ACCESS_MAX);
		if (length >= sizeof(word))
			return fail(err, EINVAL, "cannot allow '%.40s...', which is too long",
			            list);
		text_copy(word, length + 1, list);
		const int result = read_rule(fabric, word, &access->rules[access->count], err);

		if (result)
			return result;
		access->count++;
		list += length;
	}
	return 0;
}

static bool is_within(const struct in6_addr *address, const struct srp_access_rule *rule)
{
	for (unsigned bit = 0; bit < rule->prefix; bit++)
		if ((address->s6_addr[bit / 8] ^ rule->network.s6_addr[bit / 8]) & 0x80 >> bit % 8)
			return false;
	return true;
}

static bool is_among(const struct selection *port, const struct selection *ports)
{
	return port->host == ports->host &&
	       (ports->node == NO_INDEX || port->node == ports->node) &&
	       (!ports->number || port->number == ports->number);
}

bool srp_access_allows(const struct srp_access *access, const struct srp_origin *origin,
                       struct srp_port_id initiator)
{
	for (const struct srp_access_rule *rule = access->rules;
	     rule < access->rules + access->count; rule++)
		if ((rule->kind == ALLOW_HOST && is_among(&origin->port, &rule->ports)) ||
		    (rule->kind == ALLOW_NETWORK && is_within(&origin->address, rule)) ||
		    (rule->kind == ALLOW_GUID && initiator.guid == rule->id.guid) ||
		    (rule->kind == ALLOW_PORT_ID && srp_port_id_equal(initiator, rule->id)))
			return true;
	return false;
}
