#include "cli/status/status.h"
#include "cm/cm.h"
#include "link/route.h"
#include "stack/settings.h"
#include "subnet/address.h"
#include "subnet/directory.h"
#include "subnet/ethernet.h"
#include "subnet/managers.h"
#include "wire/rate.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdlib.h>

static const char *const STATE_NAMES[] = {
	[PORT_DOWN] = "DOWN",
	[PORT_INIT] = "INIT",
	[PORT_ARMED] = "ARMED",
	[PORT_ACTIVE] = "ACTIVE",
};

static const char *const PHYSICAL_NAMES[] = {
	[PHYSICAL_POLLING] = "Polling",
	[PHYSICAL_DISABLED] = "Disabled",
	[PHYSICAL_LINK_UP] = "LinkUp",
};

static const char *const COUNTER_NAMES[COUNTER_COUNT] = {
	[COUNTER_XMIT_PACKETS] = "xmit_packets",
	[COUNTER_XMIT_BYTES] = "xmit_bytes",
	[COUNTER_RCV_PACKETS] = "rcv_packets",
	[COUNTER_RCV_BYTES] = "rcv_bytes",
	[COUNTER_XMIT_MULTICAST] = "xmit_multicast",
	[COUNTER_RCV_MULTICAST] = "rcv_multicast",
	[COUNTER_XMIT_DISCARDS] = "xmit_discards",
	[COUNTER_INACTIVE_DISCARDS] = "inactive_discards",
	[COUNTER_MTU_DISCARDS] = "mtu_discards",
	[COUNTER_RCV_ERRORS] = "rcv_errors",
	[COUNTER_RELAY_ERRORS] = "relay_errors",
	[COUNTER_LINK_DOWNED] = "link_downed",
	[COUNTER_PKEY_VIOLATIONS] = "pkey_violations",
	[COUNTER_QKEY_VIOLATIONS] = "qkey_violations",
	[COUNTER_SYMBOL_ERRORS] = "symbol_errors",
};

static const struct {
	const char *name;
	enum pool_id pool;
} OBJECT_KINDS[] = {
	{ "regions", POOL_REGION },
	{ "channels", POOL_CHANNEL },
	{ "cqs", POOL_CQ },
	{ "srqs", POOL_SRQ },
	{ "qps", POOL_QP },
	{ "cm_connections", POOL_CM_CONN },
	{ "cm_listeners", POOL_CM_LISTENER },
	{ "cm_ports", POOL_CM_PORT },
};

/* As text, since many readers of JSON keep only 53 bits of a number. */
static void put_guid(struct json_object *object, uint64_t guid)
{
	json_put_format(object, "guid", "0x%016" PRIx64, guid);
}

static void put_ipv6(struct json_object *object, const char *key, const void *address)
{
	char text[INET6_ADDRSTRLEN];

	json_put_text(object, key, inet_ntop(AF_INET6, address, text, sizeof(text)));
}

static void put_addresses(struct json_object *object, const struct port *port)
{
	const struct in_addr ipv4 = port_ipv4(port);
	const struct in6_addr ipv6 = port_ipv6(port);
	char text[INET_ADDRSTRLEN];

	json_put_text(object, "address",
	              gid_is_zero(&port->ip) ? inet_ntop(AF_INET, &ipv4, text, sizeof(text))
	                                     : gid_text(&port->ip).text);
	put_ipv6(object, "address6", &ipv6);
}

static struct json_object *describe_peer(const struct fabric *fabric, uint32_t port)
{
	if (port == NO_INDEX)
		return NULL;
	struct json_object *peer = json_object_new_object();

	json_put_text(peer, "description", port_node(fabric, port)->description);
	put_guid(peer, port_node(fabric, port)->guid);
	json_put_number(peer, "port", fabric->ports[port].number);
	return peer;
}

static void put_identity(struct json_object *object, const struct fabric *fabric,
                         const struct port *port)
{
	json_put_text(object, "link_layer", fabric_is_ethernet(fabric) ? "Ethernet" : "InfiniBand");
	json_put_number(object, "lid", shown_lid(fabric, port->lid));
	json_put_number(object, "lmc", port->lmc);
	put_guid(object, port->guid);
	put_ipv6(object, "gid", port_gid(port).raw);
	if (!port->address)
		return;
	if (fabric_is_networked(fabric))
		json_put_text(object, "interface", fabric->root->network.name);
	else
		json_put_format(object, "interface", "ib%u", port->interface);
	put_addresses(object, port);
}

static struct json_object *describe_port(const struct fabric *fabric, const struct port *port)
{
	struct json_object *object = json_object_new_object();

	json_put_number(object, "number", port->number);
	json_put_text(object, "state", STATE_NAMES[port->state]);
	json_put_text(object, "physical_state", PHYSICAL_NAMES[port->physical]);
	if (fabric->nodes[port->node].type != NODE_SWITCH)
		put_identity(object, fabric, port);
	json_put_number(object, "mtu", port->mtu);
	json_put_number(object, "width", port->width);
	json_put_text(object, "speed", speed_name(port->speed));
	json_put(object, "peer", describe_peer(fabric, port->peer));
	struct json_object *counters = json_put(object, "counters", json_object_new_object());

	for (enum port_counter counter = 0; counter < COUNTER_COUNT; counter++)
		json_put_number(counters, COUNTER_NAMES[counter], port->counters[counter]);
	return object;
}

/* An adapter with all its ports, or a switch or router with those that have a cable. */
static struct json_object *describe_node(const struct fabric *fabric, const struct node *node)
{
	const struct port *ports = &fabric->ports[node->first_port];
	struct json_object *object = json_object_new_object();

	if (node->type == NODE_ADAPTER) {
		json_put_text(object, "name", node->device);
		json_put_text(object, "adapter", fabric->root->models[node->model].name);
		json_put(object, "plugged", json_object_new_boolean(!node->unplugged));
	}
	json_put_text(object, "description", node->description);
	put_guid(object, node->guid);
	json_put_format(object, "system_guid", "0x%016" PRIx64, node->system_guid);
	json_put_number(object, "vendor_id", node_identity(fabric, node).vendor_id);
	json_put_number(object, "device_id", node_identity(fabric, node).device_id);
	if (node->type == NODE_SWITCH) {
		json_put(object, "powered", json_object_new_boolean(!node->powered_off));
		json_put_number(object, "lid", shown_lid(fabric, ports[0].lid));
		json_put_number(object, "lmc", ports[0].lmc);
	}
	json_put_number(object, "port_count", node->port_count);
	struct json_object *list = json_put(object, "ports", json_object_new_array());

	for (unsigned number = 1; number <= node->port_count; number++)
		if (node->type == NODE_ADAPTER || ports[number].peer != NO_INDEX)
			json_object_array_add(list, describe_port(fabric, &ports[number]));
	return object;
}

static struct json_object *describe_settings(const struct fabric *fabric, const struct host *host)
{
	struct json_object *settings = json_object_new_object();
	const struct setting_definition *setting;

	for (size_t i = 0; (setting = setting_at(i)); i++) {
		const struct setting_text shown = setting_show(fabric, host, setting);

		json_put(settings, setting->key,
		         shown.is_number
		                 ? json_object_new_double_s(strtod(shown.text, NULL), shown.text)
		                 : cli_json_text(shown.text));
	}
	return settings;
}

/* A `host` of NO_INDEX stands for every host, in this whole file. */
static struct json_object *describe_cm_counters(const struct fabric *fabric, uint32_t host)
{
	const uint32_t first = host == NO_INDEX ? 0 : host;
	const uint32_t end = host == NO_INDEX ? fabric->root->host_count : host + 1;
	struct json_object *counters = json_object_new_object();

	for (enum cm_counter counter = 0; counter < CM_COUNTERS; counter++) {
		uint64_t sum = 0;

		for (uint32_t index = first; index < end; index++)
			sum += cm_counter(fabric, index, counter);
		json_put_number(counters, cm_counter_name(counter), sum);
	}
	return counters;
}

static struct json_object *describe_host(const struct fabric *fabric, uint32_t index)
{
	const struct host *host = &fabric->hosts[index];
	struct json_object *object = json_object_new_object();

	json_put_text(object, "name", host->name);
	put_addresses(object, &fabric->ports[host->main_port]);
	json_put(object, "powered", json_object_new_boolean(!host->powered_off));
	json_put(object, "settings", describe_settings(fabric, host));
	struct json_object *devices = json_put(object, "devices", json_object_new_array());

	for (uint32_t node = host->first_adapter; node != NO_INDEX;
	     node = fabric->nodes[node].next_adapter)
		json_object_array_add(devices, describe_node(fabric, &fabric->nodes[node]));
	json_put(object, "cm", describe_cm_counters(fabric, index));
	return object;
}

static struct json_object *describe_programs(const struct fabric *fabric, uint32_t host)
{
	struct json_object *programs = json_object_new_array();

	pool_for_each(const struct process_record, process, &fabric->segment, POOL_PROCESS) {
		const uint32_t home = process->host;

		if (!process->joined || home == NO_INDEX || (host != NO_INDEX && home != host))
			continue;
		struct json_object *program = json_append(programs);

		json_put_number(program, "pid", (uint64_t)process->pid);
		json_put_format(program, "name", "%.*s", (int)sizeof(process->program),
		                process->program);
		json_put_text(program, "host", fabric->hosts[home].name);
	}
	return programs;
}

static uint32_t count_objects(const struct fabric *fabric, enum pool_id pool, uint32_t host)
{
	uint32_t count = 0;

	pool_for_each(const struct record, record, &fabric->segment, pool) {
		const struct process_record *owner =
			pool_find(&fabric->segment, POOL_PROCESS, record_owner(record));

		count += host == NO_INDEX || (owner && owner->host == host);
	}
	return count;
}

static void put_activity(struct json_object *report, const struct fabric *fabric, uint32_t host)
{
	const struct cm_totals totals = cm_totals(fabric, host);

	json_put(report, "programs", describe_programs(fabric, host));
	json_put(report, "sdp", status_of_sdp(fabric, host));
	struct json_object *objects = json_put(report, "objects", json_object_new_object());

	for (size_t i = 0; i < ARRAY_SIZE(OBJECT_KINDS); i++)
		json_put_number(objects, OBJECT_KINDS[i].name,
		                count_objects(fabric, OBJECT_KINDS[i].pool, host));
	struct json_object *connections = json_put(report, "connections", json_object_new_object());

	json_put_number(connections, "connecting", totals.connecting);
	json_put_number(connections, "established", totals.established);
	json_put_number(connections, "closing", totals.closing);
}

struct json_object *status_of_host(const struct fabric *fabric, uint32_t host)
{
	struct json_object *report = describe_host(fabric, host);

	json_put(report, "ipoib", ipoib_status(fabric, host));
	put_activity(report, fabric, host);
	return report;
}

struct json_object *status_of_switch(const struct fabric *fabric, uint32_t node)
{
	return describe_node(fabric, &fabric->nodes[node]);
}

static void add_manager(struct json_object *list, const struct fabric *fabric, uint32_t port,
                        const char *name)
{
	struct json_object *manager = json_append(list);

	json_put_text(manager, "name", name);
	json_put_text(manager, "on", port_owner(fabric, port));
	json_put_number(manager, "lid", fabric->ports[port].lid);
}

static struct json_object *describe_managers(const struct fabric *fabric)
{
	struct json_object *list = json_object_new_array();

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (sm_builtin_is_at(fabric, port))
			add_manager(list, fabric, port, "builtin");
	pool_for_each(const struct manager_record, manager, &fabric->segment, POOL_MANAGER) {
		const struct process_record *process =
			pool_find(&fabric->segment, POOL_PROCESS, record_owner(&manager->record));
		const uint32_t port = manager_port(manager);
		char name[sizeof(process->program) + 1] = "";

		if (process && port != NO_INDEX)
			add_manager(list, fabric, port,
			            memcpy(name, process->program, sizeof(process->program)));
	}
	return list;
}

struct json_object *status_of_fabric(const struct fabric *fabric)
{
	const struct process_record *process =
		pool_find(&fabric->segment, POOL_PROCESS, fabric->root->supervisor);
	struct json_object *report = json_object_new_object();

	json_put_text(report, "fabric", directory_fabric_name());
	json_put(report, "automatic", json_object_new_boolean(fabric->root->automatic));
	json_put(report, "capturing", json_object_new_boolean(fabric->root->capturing));
	json_put_number(report, "supervisor_pid", process ? (uint64_t)process->pid : 0);
	json_put_number(report, "shared_bytes", segment_bytes_used(&fabric->segment));
	put_activity(report, fabric, NO_INDEX);
	json_put(report, "cm", describe_cm_counters(fabric, NO_INDEX));
	json_put(report, "subnet_managers", describe_managers(fabric));

	struct json_object *hosts = json_put(report, "hosts", json_object_new_array());
	struct json_object *switches = json_put(report, "switches", json_object_new_array());
	struct json_object *routers = json_put(report, "routers", json_object_new_array());

	fabric_for_each_host(host, fabric)
		json_object_array_add(hosts, describe_host(fabric, host));
	for (uint32_t node = 0; node < fabric->root->node_count; node++)
		if (fabric->nodes[node].type != NODE_ADAPTER)
			json_object_array_add(fabric->nodes[node].type == NODE_SWITCH ? switches
			                                                              : routers,
			                      describe_node(fabric, &fabric->nodes[node]));
	return report;
}
