#include "subnet/selection.h"

#include "base/text.h"
#include "subnet/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

struct selection ports_of_node(const struct fabric *fabric, uint32_t index)
{
	const struct node *node = &fabric->nodes[index];

	return (struct selection){ node->type == NODE_ADAPTER ? node->host : NO_INDEX, index, 0 };
}

struct selection port_alone(const struct fabric *fabric, uint32_t port)
{
	struct selection set = ports_of_node(fabric, fabric->ports[port].node);

	set.number = fabric->ports[port].number;
	return set;
}

bool selection_meets(const struct fabric *fabric, const struct selection *set, uint32_t node)
{
	if (set->number > fabric->nodes[node].port_count)
		return false;
	if (set->node != NO_INDEX)
		return set->node == node;
	return set->host == NO_INDEX || set->host == ports_of_node(fabric, node).host;
}

bool selection_has(const struct fabric *fabric, const struct selection *set, uint32_t port)
{
	return selection_is_all(set) ||
	       (port != NO_INDEX && selection_meets(fabric, set, fabric->ports[port].node) &&
	        (!set->number || set->number == fabric->ports[port].number));
}

/* An address means its port, and so its host if that has no other with a cable. */
static struct selection addressed(const struct fabric *fabric, uint32_t port)
{
	host_for_each_port(other, fabric, port_host(fabric, port))
		if (other != port && fabric->ports[other].peer != NO_INDEX)
			return port_alone(fabric, port);
	return fabric->ports[port].peer == NO_INDEX ? port_alone(fabric, port)
	                                            : ports_of_host(port_node(fabric, port)->host);
}

static bool find_adapter(const struct fabric *fabric, const char *name, struct selection *set)
{
	const char *slash = strchr(name, '/');
	char owner[NAME_SIZE];

	if (!slash || slash - name >= NAME_SIZE)
		return false;
	text_copy(owner, (size_t)(slash - name) + 1, name);
	const uint32_t host = fabric_find_host(fabric, owner);

	if (host == NO_INDEX)
		return false;
	host_for_each_adapter(node, fabric, host)
		if (strcasecmp(fabric->nodes[node].device, slash + 1) == 0) {
			*set = ports_of_node(fabric, node);
			return true;
		}
	return false;
}

/* Returns how many hosts, adapters or switches have the name. */
static unsigned find_owner(const struct fabric *fabric, const char *name, struct selection *set)
{
	unsigned found = 0;
	uint64_t guid;

	*set = ports_of_host(fabric_find_host(fabric, name));
	if (set->host != NO_INDEX || find_adapter(fabric, name, set))
		return 1;
	const bool is_guid = text_to_number(name, UINT64_MAX, &guid);

	for (uint32_t index = 0; index < fabric->root->node_count; index++) {
		const struct node *node = &fabric->nodes[index];

		if ((is_guid && guid == node->guid && !node_is_removed(fabric, index)) ||
		    (node->type != NODE_ADAPTER && strcasecmp(node->description, name) == 0)) {
			*set = ports_of_node(fabric, index);
			found++;
		}
	}
	return found;
}

static int unknown_device(const struct fabric *fabric, uint32_t host, const char *device,
                          struct error *err)
{
	char devices[256] = "";

	host_for_each_adapter(node, fabric, host)
		text_append(devices, sizeof(devices), "%s%s", devices[0] ? ", " : "",
		            fabric->nodes[node].device);
	return fail(err, ENOENT, "%s has no device '%.80s'; it has %s", fabric->hosts[host].name,
	            device, devices);
}

static int unknown_owner(const struct fabric *fabric, char *name, bool switches, struct error *err)
{
	struct nearest nearest = { .word = name };
	char *slash = strchr(name, '/');
	struct in6_addr ip;

	if (slash) {
		*slash = '\0';
		const uint32_t host = fabric_find_host(fabric, name);

		if (host != NO_INDEX)
			return unknown_device(fabric, host, slash + 1, err);
		*slash = '/';
	}
	if (inet_pton(AF_INET, name, &ip) == 1 || inet_pton(AF_INET6, name, &ip) == 1)
		return fail(
			err, ENOENT,
			"unknown host '%s': no port has that address; `softband status` shows them",
			name);
	for (uint32_t host = 0; host < fabric->root->host_count; host++)
		if (strcasecmp(fabric->hosts[host].name, name) == 0)
			return fail(err, ENOENT,
			            "unknown host '%s': it has been removed, and `softband host "
			            "add` brings it back",
			            name);
	fabric_for_each_host(host, fabric)
		nearest_offer(&nearest, fabric->hosts[host].name);
	for (uint32_t node = 0; switches && node < fabric->root->node_count; node++)
		if (fabric->nodes[node].type != NODE_ADAPTER)
			nearest_offer(&nearest, fabric->nodes[node].description);
	return fail(err, ENOENT, "%s '%.80s'; did you mean %s?",
	            switches ? "no host or switch is called" : "unknown host", name,
	            nearest_names(&nearest));
}

static int take_number(const struct fabric *fabric, const char *text, struct selection *set,
                       struct error *err)
{
	uint8_t most = set->node == NO_INDEX ? 0 : fabric->nodes[set->node].port_count;
	uint64_t number;

	if (!text_to_number(text, UINT64_MAX, &number))
		return set->node == NO_INDEX
		               ? unknown_device(fabric, set->host, text, err)
		               : fail(err, ENOENT, "'%.80s' is not a port number", text);
	if (set->node == NO_INDEX)
		host_for_each_adapter(node, fabric, set->host)
			most = MAX(most, fabric->nodes[node].port_count);
	if (number < 1 || number > most)
		return fail(err, ENOENT, "%s has no port %" PRIu64 "; its ports are 1 to %u",
		            selection_name(fabric, set).text, number, most);
	set->number = (uint8_t)number;
	return 0;
}

/* `switches` only chooses the words for an unknown name. */
static int lookup(const struct fabric *fabric, const char *text, bool switches,
                  struct selection *set, struct error *err)
{
	const uint32_t port = port_by_address_text(fabric, text);
	/* A switch's description may itself hold a slash. */
	unsigned found = find_owner(fabric, text, set);
	const char *slash = found ? NULL : strrchr(text, '/');
	char name[sizeof(struct port_name)];

	if (!found && port != NO_INDEX) {
		*set = addressed(fabric, port);
		return 0;
	}
	text_copy(name, MIN(sizeof(name), (slash ? (size_t)(slash - text) : strlen(text)) + 1),
	          text);
	if (slash && port_by_address_text(fabric, name) != NO_INDEX)
		return fail(err, ENOENT, "%s names one port already; leave out '%.80s'", name,
		            slash);
	if (slash)
		found = find_owner(fabric, name, set);
	if (found == 0)
		return unknown_owner(fabric, name, switches, err);
	if (found > 1 && strcasecmp(fabric->nodes[set->node].description, name) != 0)
		return fail(err, ENOENT, "%u nodes have the GUID %s; give a name instead", found,
		            name);
	if (found > 1)
		return fail(
			err, ENOENT,
			"%u switches are called '%s'; name one by its GUID, such as 0x%016" PRIx64,
			found, name, fabric->nodes[set->node].guid);
	return slash ? take_number(fabric, slash + 1, set, err) : 0;
}

int selection_lookup(const struct fabric *fabric, const char *text, struct selection *set,
                     struct error *err)
{
	return lookup(fabric, text, true, set, err);
}

int host_ports_lookup(const struct fabric *fabric, const char *text, struct selection *set,
                      struct error *err)
{
	const int result = lookup(fabric, text, false, set, err);

	if (!selection_is_switch(set))
		return result;
	return fail(err, ENOENT, "'%.80s' is a switch%s, and only a host is accepted here", text,
	            set->number ? "'s port" : "");
}

int host_lookup(const struct fabric *fabric, const char *name, uint32_t *host, struct error *err)
{
	struct selection set;
	const int result = host_ports_lookup(fabric, name, &set, err);

	*host = NO_INDEX;
	if (result < 0)
		return result;
	if ((set.node != NO_INDEX || set.number) && port_by_address_text(fabric, name) == NO_INDEX)
		return fail(err, ENOENT,
		            "'%.80s' is %s, and only a whole host is accepted here, such as %s",
		            name, set.number ? "a port" : "an adapter",
		            fabric->hosts[set.host].name);
	*host = set.host;
	return 0;
}

struct port_name selection_name(const struct fabric *fabric, const struct selection *set)
{
	const struct node *node = set->node == NO_INDEX ? NULL : &fabric->nodes[set->node];
	struct port_name name = { "" };
	struct selection found;

	if (set->host != NO_INDEX)
		snprintf(name.text, sizeof(name.text), "%s%s%s", fabric->hosts[set->host].name,
		         node ? "/" : "", node ? node->device : "");
	else if (node && node->description[0] &&
	         find_owner(fabric, node->description, &found) == 1 && found.node == set->node)
		text_copy(name.text, sizeof(name.text), node->description);
	else if (node)
		snprintf(name.text, sizeof(name.text), "0x%016" PRIx64, node->guid);
	if (set->number)
		text_append(name.text, sizeof(name.text), "/%u", set->number);
	return name;
}

struct port_name port_name(const struct fabric *fabric, uint32_t port)
{
	const struct selection set = port_alone(fabric, port);

	return selection_name(fabric, &set);
}
