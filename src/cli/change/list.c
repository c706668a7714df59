/* How the hosts and cables differ from those of `up`, in the words of the commands. */
#include "base/text.h"
#include "cli/change/change.h"
#include "link/route.h"
#include "subnet/address.h"
#include "subnet/training.h"

static struct json_object *add_change(struct json_object *changes, const char *action)
{
	struct json_object *object = json_append(changes);

	json_put_text(object, "action", action);
	return object;
}

static struct shell_word typed_port(const struct fabric *fabric, uint32_t port)
{
	return text_for_shell(port_name(fabric, port).text);
}

static bool is_on_removed_host(const struct fabric *fabric, uint32_t port)
{
	return node_is_removed(fabric, fabric->ports[port].node);
}

static bool is_as_at_first(const struct port *port)
{
	return port->peer == port->first_peer &&
	       cable_rate_equal(port_rating(port), port->first_rate);
}

static void list_removals(const struct fabric *fabric, struct json_object *changes)
{
	for (uint32_t host = 0; host < fabric->root->first_host_count; host++)
		if (fabric->hosts[host].removed)
			json_put_format(add_change(changes, "host remove"), "text",
			                "host remove %s", fabric->hosts[host].name);
	for (uint32_t index = 0; index < fabric->root->port_count; index++) {
		const struct port *port = &fabric->ports[index];

		if (port->first_peer < index && !is_as_at_first(port) &&
		    !is_on_removed_host(fabric, index) &&
		    !is_on_removed_host(fabric, port->first_peer))
			json_put_format(add_change(changes, "cable remove"), "text",
			                "cable remove %s", typed_port(fabric, index).text);
	}
}

/* Whether `host add` alone makes it as it is: each adapter is cabled to a switch, at one rate. */
static bool came_with_cables(const struct fabric *fabric, uint32_t host)
{
	if (host == NO_INDEX || host < fabric->root->first_host_count)
		return false;
	const struct cable_rate rate = port_rating(&fabric->ports[fabric->hosts[host].main_port]);

	host_for_each_port(port, fabric, &fabric->hosts[host]) {
		const uint32_t peer = fabric->ports[port].peer;

		if (peer == NO_INDEX || port_node(fabric, peer)->type != NODE_SWITCH ||
		    !cable_rate_equal(rate, port_rating(&fabric->ports[port])))
			return false;
	}
	return true;
}

static void list_added_host(const struct fabric *fabric, uint32_t index,
                            struct json_object *changes)
{
	const struct host *host = &fabric->hosts[index];
	char ends[HOST_ADAPTERS_MAX * (sizeof(struct shell_word) + 1)] = "";

	if (came_with_cables(fabric, index)) {
		host_for_each_port(port, fabric, host)
			text_append(ends, sizeof(ends), " %s",
			            typed_port(fabric, fabric->ports[port].last_peer).text);
		text_append(ends, sizeof(ends), " --rate %s",
		            cable_rate_text(port_rating(&fabric->ports[host->main_port])).text);
	}
	json_put_format(add_change(changes, "host add"), "text", "host add %s%s", host->name, ends);
}

void changes_list(const struct fabric *fabric, struct json_object *changes)
{
	list_removals(fabric, changes);
	for (uint32_t host = fabric->root->first_host_count; host < fabric->root->host_count;
	     host++)
		if (!fabric->hosts[host].removed)
			list_added_host(fabric, host, changes);
	for (uint32_t index = 0; index < fabric->root->port_count; index++) {
		const struct port *port = &fabric->ports[index];
		const uint32_t peer = port->peer;

		if (peer < index && !is_as_at_first(port) &&
		    !came_with_cables(fabric, port_host_index(fabric, index)))
			json_put_format(add_change(changes, "cable add"), "text",
			                "cable add %s %s --rate %s", typed_port(fabric, index).text,
			                typed_port(fabric, peer).text,
			                cable_rate_text(port_rating(port)).text);
	}
}
