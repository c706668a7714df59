#include "cli/target.h"

#include "cli/cli.h"
#include "subnet/address.h"

#include <stdlib.h>

#define refuse(...) (cli_fail(__VA_ARGS__), false)

bool target_ports(const struct fabric *fabric, const char *text, struct selection *target)
{
	struct error err;

	return selection_lookup(fabric, text, target, &err) == 0 || refuse("%s", err.text);
}

bool target_host_ports(const struct fabric *fabric, const char *text, struct selection *target)
{
	struct error err;

	return host_ports_lookup(fabric, text, target, &err) == 0 || refuse("%s", err.text);
}

bool target_has(const struct fabric *fabric, const struct selection *target, uint32_t port)
{
	return fabric->ports[port].peer != NO_INDEX && selection_has(fabric, target, port);
}

/* Counts the ports that have a cable, or those that have none. */
static unsigned count_ports(const struct fabric *fabric, const struct selection *target,
                            bool cabled, uint32_t *first)
{
	unsigned count = 0;

	for (uint32_t index = 0; index < fabric->root->port_count; index++) {
		const struct port *port = &fabric->ports[index];

		if (port->number && (port->peer != NO_INDEX) == cabled &&
		    selection_has(fabric, target, index) && count++ == 0)
			*first = index;
	}
	return count;
}

int target_find(const struct fabric *fabric, const char *text, struct selection *target)
{
	uint32_t first;

	if (!target_ports(fabric, text, target))
		return EXIT_FAILURE;
	if (count_ports(fabric, target, true, &first))
		return EXIT_SUCCESS;
	return cli_fail("%s is not a port with a cable; `softband status` shows them", text);
}

static bool is_one_port(const struct fabric *fabric, const char *text,
                        const struct selection *target, bool cabled, uint32_t *port)
{
	const unsigned count = count_ports(fabric, target, cabled, port);

	if (count > 1)
		return refuse("%s means %u ports; name one, such as %s", text, count,
		              port_name(fabric, *port).text);
	if (selection_is_switch(target) && !target->number)
		return refuse("%s is a switch; name one of its ports, such as %s", text,
		              port_name(fabric, *port).text);
	return true;
}

bool target_cabled_port(const struct fabric *fabric, const char *text, uint32_t *port)
{
	struct selection target;

	return target_find(fabric, text, &target) == EXIT_SUCCESS &&
	       is_one_port(fabric, text, &target, true, port);
}

bool target_free_port(const struct fabric *fabric, const char *text, uint32_t *port)
{
	struct selection target;

	if (!target_ports(fabric, text, &target))
		return false;
	if (count_ports(fabric, &target, false, port))
		return is_one_port(fabric, text, &target, false, port);
	if (count_ports(fabric, &target, true, port) != 1)
		return refuse("every port of %s has a cable already", text);
	const uint32_t peer = fabric->ports[*port].peer;

	return refuse("%s has a cable already, to %s", text,
	              peer == NO_INDEX ? "another" : port_name(fabric, peer).text);
}

bool target_adapter(const struct fabric *fabric, const char *text, uint32_t *node)
{
	struct selection target;

	if (!target_ports(fabric, text, &target))
		return false;
	if (selection_is_switch(&target))
		return refuse("%s is a switch, and only an adapter is accepted here", text);
	const uint32_t addressed = port_by_address_text(fabric, text);
	const bool is_whole_host = target.node == NO_INDEX;

	if (addressed != NO_INDEX) {
		*node = fabric->ports[addressed].node;
		return true;
	}
	*node = is_whole_host ? fabric->hosts[target.host].first_adapter : target.node;
	const struct selection adapter = ports_of_node(fabric, *node);

	if (is_whole_host && fabric->nodes[*node].next_adapter != NO_INDEX)
		return refuse("%s has several adapters; name one, such as %s",
		              fabric->hosts[target.host].name,
		              selection_name(fabric, &adapter).text);
	if (target.number)
		return refuse("%s is a port; name its adapter, %s", text,
		              selection_name(fabric, &adapter).text);
	return true;
}

bool target_host_or_switch(const struct fabric *fabric, const char *text, struct selection *target)
{
	if (!target_ports(fabric, text, target))
		return false;
	const struct selection whole = selection_is_switch(target)
	                                       ? ports_of_node(fabric, target->node)
	                                       : ports_of_host(target->host);

	if ((target->number || target->node != whole.node) &&
	    port_by_address_text(fabric, text) == NO_INDEX)
		return refuse(
			"%s is %s, and only a whole host or switch is accepted here, such as %s",
			text, target->number ? "a port" : "an adapter",
			selection_name(fabric, &whole).text);
	*target = whole;
	return true;
}

bool target_switch(const struct fabric *fabric, const char *text, uint32_t *node)
{
	struct selection target;

	if (!target_ports(fabric, text, &target))
		return false;
	*node = target.node;
	if (!selection_is_switch(&target))
		return refuse("%s names a host, and only a switch is accepted here", text);
	return !target.number ||
	       refuse("%s is a port, and only a whole switch is accepted here", text);
}
