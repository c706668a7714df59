/* The fabric as a Graphviz graph: a node for each host and switch, and an edge for each cable. */
#include "cli/status/status.h"
#include "link/route.h"
#include "subnet/directory.h"
#include "subnet/ethernet.h"
#include "subnet/managers.h"
#include "wire/mtu.h"
#include "wire/rate.h"

#include <stdio.h>

/* Inside quotes. Graphviz reads escapes and entities there, and wants UTF-8. */
static void print_text(const char *text)
{
	struct json_object *clean = cli_json_text(text);

	for (const char *at = clean ? json_object_get_string(clean) : ""; *at; at++) {
		if (*at == '"' || *at == '\\')
			putchar('\\');
		if (*at == '&')
			fputs("&amp;", stdout);
		else
			putchar((uint8_t)*at < ' ' ? ' ' : *at);
	}
	json_object_put(clean);
}

/* Descriptions need not be unique, so nodes go by number. */
static void print_id(const struct fabric *fabric, uint32_t port)
{
	const uint32_t host = port_host_index(fabric, port);

	if (host == NO_INDEX)
		printf("switch%u", fabric->ports[port].node);
	else
		printf("host%u", host);
}

static bool hosts_manager(const struct fabric *fabric, uint32_t index)
{
	host_for_each_port(port, fabric, &fabric->hosts[index])
		if (port_is_manager(fabric, port))
			return true;
	return false;
}

/* Of an adapter's port, or port 0 of a switch or router. */
static void print_node(const struct fabric *fabric, uint32_t port)
{
	const uint32_t host = port_host_index(fabric, port);

	putchar('\t');
	print_id(fabric, port);
	fputs(" [label=\"", stdout);
	print_text(port_owner(fabric, port));
	if (port_node(fabric, port)->type == NODE_ROUTER)
		fputs("\\nrouter", stdout);
	else if (!fabric_is_ethernet(fabric))
		printf("\\nLID %u", fabric->ports[port].lid);
	if (host == NO_INDEX ? port_is_manager(fabric, port) : hosts_manager(fabric, host))
		fputs("\\nsubnet manager", stdout);
	if (host == NO_INDEX ? port_is_unpowered(fabric, port) : fabric->hosts[host].powered_off)
		fputs("\\npowered off\", color=red, style=dashed];\n", stdout);
	else
		fputs(host == NO_INDEX ? "\", shape=box];\n" : "\"];\n", stdout);
}

static void print_cable(const struct fabric *fabric, uint32_t index, uint32_t far)
{
	const struct port *port = &fabric->ports[index], *peer = &fabric->ports[far];
	const uint8_t state = MIN(port->state, peer->state);

	putchar('\t');
	print_id(fabric, index);
	fputs(" -- ", stdout);
	print_id(fabric, far);
	printf(" [taillabel=\"%u\", headlabel=\"%u\", tooltip=\"%ux%s\"", port->number,
	       peer->number, port->width, speed_name(port->speed));
	if (state == PORT_DOWN)
		fputs(", label=\"down\", color=red, fontcolor=red, style=dashed, penwidth=2",
		      stdout);
	else if (state != PORT_ACTIVE)
		fputs(", label=\"init\", color=orange, style=dotted", stdout);
	else if (cable_mtu(fabric, index) < MTU_MAX)
		printf(", label=\"MTU %u\"", cable_mtu(fabric, index));
	fputs("];\n", stdout);
}

/* Each cable is drawn from one end: the switch's if there is one, which puts switches on top. */
static bool leads_cable(const struct fabric *fabric, uint32_t port, uint32_t peer)
{
	if (peer == NO_INDEX)
		return false;
	const uint8_t near = port_node(fabric, port)->type, far = port_node(fabric, peer)->type;

	return (near == NODE_SWITCH) == (far == NODE_SWITCH) ? port < peer : near == NODE_SWITCH;
}

void status_print_dot(const struct fabric *fabric)
{
	fputs("graph fabric {\n\tlabel=\"", stdout);
	print_text(directory_fabric_name());
	fputs("\";\n\toverlap=false;\n\tedge [fontsize=9];\n", stdout);
	for (uint32_t node = 0; node < fabric->root->node_count; node++)
		if (fabric->nodes[node].type != NODE_ADAPTER)
			print_node(fabric, fabric->nodes[node].first_port);
	fabric_for_each_host(host, fabric)
		print_node(fabric, fabric->hosts[host].main_port);
	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		const uint32_t peer = fabric->ports[port].peer;

		if (leads_cable(fabric, port, peer))
			print_cable(fabric, port, peer);
	}
	puts("}");
}
