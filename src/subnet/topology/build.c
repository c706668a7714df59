#include "subnet/topology/build.h"

#include "base/text.h"
#include "subnet/address.h"
#include "subnet/port.h"
#include "subnet/subnets.h"
#include "subnet/topology/naming.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
	OPENIB_VENDOR = 0x001405, /* the OpenIB Alliance's OUI */
};

static void build_port(struct port *port, const struct topology_port *from, bool has_link)
{
	port_init(port, (struct cable_rate){ MAX(from->rated_width, from->width),
	                                     MAX(from->rated_speed, from->speed) });
	port->guid = from->guid;
	port->lid = from->lid;
	port->lmc = from->lmc;
	port->width = from->width ?: port->width;
	port->speed = from->speed ?: port->speed;
	port->state = has_link ? PORT_INIT : PORT_DOWN;
	port->physical = has_link         ? PHYSICAL_LINK_UP
	                 : from->disabled ? PHYSICAL_DISABLED
	                                  : PHYSICAL_POLLING;
}

static void build_node(struct node *node, const struct topology_node *from, uint32_t first_port)
{
	node->guid = from->guid;
	node->system_guid = from->system_guid;
	node->vendor_id = from->vendor_id ?: OPENIB_VENDOR;
	node->device_id = from->device_id;
	node->revision = from->revision;
	node->base_port_zero = from->base_port_zero;
	node->first_port = first_port;
	node->type = (uint8_t)from->type;
	node->port_count = from->port_count;
	node->host = node->next_adapter = NO_INDEX;
	text_copy(node->description, sizeof(node->description), from->description);
	text_copy(node->device, sizeof(node->device), from->device);
}

static void build_ports(const struct fabric *fabric, const struct topology_node *from,
                        uint32_t node)
{
	for (unsigned number = 0; number <= from->port_count; number++) {
		const struct topology_port *given = &from->ports[number];
		struct port *port = &fabric->ports[fabric->nodes[node].first_port + number];
		const bool cabled = given->peer_node != NO_INDEX;

		port->node = node;
		port->number = (uint8_t)number;
		port->peer = cabled ? fabric->nodes[given->peer_node].first_port + given->peer_port
		                    : NO_INDEX;
		build_port(port, given, cabled || (from->type == NODE_SWITCH && number == 0));
	}
}

/* The adapters, sorted by host and device. */
struct adapter_list {
	struct topology_node **adapters;
	uint32_t count;
};

static bool starts_host(const struct adapter_list *sorted, uint32_t i)
{
	return i == 0 || strcasecmp(sorted->adapters[i - 1]->host, sorted->adapters[i]->host) != 0;
}

/* Chains each host's adapters, and for now makes their `host` the first adapter of the chain. */
static void chain_adapters(const struct fabric *fabric, const struct topology *topology,
                           const struct adapter_list *sorted)
{
	uint32_t first = 0, previous = 0;

	for (uint32_t i = 0; i < sorted->count; i++) {
		const uint32_t node = (uint32_t)(sorted->adapters[i] - topology->nodes);

		if (starts_host(sorted, i))
			first = node;
		else
			fabric->nodes[previous].next_adapter = node;
		fabric->nodes[node].host = first;
		previous = node;
	}
}

/* Hosts are numbered as their first adapters appear in the file. */
static void build_hosts(const struct fabric *fabric, const struct topology *topology)
{
	struct host *host = fabric->hosts;

	for (uint32_t node = 0; node < topology->node_count; node++) {
		if (fabric->nodes[node].host != node)
			continue;
		text_copy(host->name, sizeof(host->name), topology->nodes[node].host);
		host->first_adapter = node;
		host++;
	}
	for (uint32_t index = 0; index < fabric->root->host_count; index++)
		for (uint32_t node = fabric->hosts[index].first_adapter; node != NO_INDEX;
		     node = fabric->nodes[node].next_adapter)
			fabric->nodes[node].host = index;
}

static uint32_t choose_main_port(const struct fabric *fabric, const struct host *host)
{
	host_for_each_port(port, fabric, host)
		if (fabric->ports[port].peer != NO_INDEX)
			return port;
	return host_next_port(fabric, host, NO_INDEX);
}

static int give_addresses(const struct fabric *fabric, struct error *err)
{
	struct subnets subnets;

	if (addresses_index(fabric) < 0)
		return fail(err, ENOMEM, "no shared memory is left for the fabric's addresses");
	if (subnets_find(fabric, &subnets) < 0)
		return fail(err, ENOMEM, "out of memory");
	subnets_free(&subnets);
	/* No other manager has been here. */
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		fabric->ports[port].unregistered = false;
	for (uint32_t host = 0; host < fabric->root->host_count; host++)
		fabric->hosts[host].main_port = choose_main_port(fabric, &fabric->hosts[host]);
	return ports_give_addresses(fabric, err);
}

static int make_room(struct fabric *fabric, const struct topology *topology,
                     const struct adapter_list *sorted, struct error *err)
{
	uint32_t ports = 0, hosts = 0;

	for (uint32_t i = 0; i < topology->node_count; i++)
		ports += topology->nodes[i].port_count + 1U;
	for (uint32_t i = 0; i < sorted->count; i++)
		hosts += starts_host(sorted, i);
	return fabric_size(fabric, topology->node_count, ports, hosts, err);
}

static void lay_out(const struct fabric *fabric, const struct topology *topology,
                    const struct adapter_list *sorted)
{
	for (uint32_t i = 0, first_port = 0; i < topology->node_count; i++) {
		build_node(&fabric->nodes[i], &topology->nodes[i], first_port);
		first_port += topology->nodes[i].port_count + 1U;
	}
	for (uint32_t i = 0; i < topology->node_count; i++)
		build_ports(fabric, &topology->nodes[i], i);
	chain_adapters(fabric, topology, sorted);
	build_hosts(fabric, topology);
}

int fabric_build(struct fabric *fabric, const struct topology *topology, struct error *err)
{
	struct adapter_list sorted;

	sorted.adapters = naming_sorted_adapters(topology, &sorted.count);
	if (!sorted.adapters)
		return fail(err, ENOMEM, "out of memory");
	const int result = make_room(fabric, topology, &sorted, err);

	if (result == 0)
		lay_out(fabric, topology, &sorted);
	free(sorted.adapters);
	return result ?: give_addresses(fabric, err);
}
