/*
 * Programs keep indexes of hosts, nodes and ports, so none ever moves. A removed host keeps its
 * place, and comes back to it with its adapters, GUIDs and addresses. Once the room is used up, a
 * new host takes the place of one that was added and removed.
 */
#include "base/text.h"
#include "link/fault.h"
#include "link/power.h"
#include "loop/process.h"
#include "sm/partition/plan.h"
#include "sm/room.h"
#include "stack/change/private.h"
#include "stack/settings.h"
#include "subnet/address.h"
#include "subnet/counters.h"
#include "subnet/gid_table.h"
#include "subnet/managers.h"
#include "subnet/port.h"
#include "subnet/settings.h"
#include "subnet/topology/naming.h"

#include <strings.h>

FAILURE(HOST_REMOVED, "host_removed",
        "{host} was taken away by `softband host remove`. `softband host add` brings it back.");

enum {
	ADAPTER_SLOTS = 2 /* in the fabric's ports: the unused port 0, and port 1 */
};

/* What has been decided, before anything is changed. */
struct arrival {
	uint32_t host;
	bool returns; /* under its old name */
	uint32_t new_adapters;
	uint32_t switch_ports[HOST_ADAPTERS_MAX];
};

static uint32_t count_adapters(const struct fabric *fabric, uint32_t host)
{
	uint32_t count = 0;

	host_for_each_adapter(node, fabric, host)
		count++;
	return count;
}

static bool has_room(const struct fabric *fabric, uint32_t hosts, uint32_t adapters)
{
	const struct fabric_root *root = fabric->root;

	return root->host_count + hosts <= root->host_room &&
	       root->node_count + adapters <= root->node_room;
}

static int check_name(const struct fabric *fabric, const char *name, struct error *err)
{
	struct selection taken;

	if (!naming_is_host_name(name))
		return fail(err, EINVAL,
		            "a host cannot be named '%s': a name begins with a letter or digit, "
		            "may also have _-. signs, "
		            "and is not a number, localhost, all, none or default",
		            name);
	for (uint32_t node = 0; node < fabric->root->node_count; node++)
		if (fabric->nodes[node].type != NODE_ADAPTER &&
		    strcasecmp(fabric->nodes[node].description, name) == 0)
			return fail(err, EEXIST, "'%s' is the name of a switch", name);
	return selection_lookup(fabric, name, &taken, NULL) == 0
	               ? fail(err, EEXIST, "'%s' is the GUID of a node", name)
	               : 0;
}

static int choose_place(const struct fabric *fabric, const struct change *change,
                        struct arrival *arrival, struct error *err)
{
	const struct fabric_root *root = fabric->root;
	const uint32_t wanted = change->far_count;
	uint32_t spare = NO_INDEX;

	for (arrival->host = 0; arrival->host < root->host_count; arrival->host++) {
		const struct host *host = &fabric->hosts[arrival->host];

		if ((arrival->returns = strcasecmp(host->name, change->name) == 0))
			break;
		if (host->removed && arrival->host >= root->first_host_count &&
		    count_adapters(fabric, arrival->host) == wanted &&
		    !host_has_processes(fabric, arrival->host))
			spare = arrival->host;
	}
	if (!arrival->returns && check_name(fabric, change->name, err) < 0)
		return -EINVAL;
	if (arrival->returns && !fabric->hosts[arrival->host].removed)
		return fail(err, EEXIST, "there is a host %s already", change->name);
	if (arrival->returns && host_has_processes(fabric, arrival->host))
		return fail(err, EBUSY, "the programs of %s have not all ended yet", change->name);
	const uint32_t had = arrival->returns ? count_adapters(fabric, arrival->host) : 0;

	arrival->new_adapters = wanted - MIN(wanted, had);
	if (has_room(fabric, !arrival->returns, arrival->new_adapters))
		return 0;
	if (arrival->returns || spare == NO_INDEX)
		return fail(err, ENOSPC,
		            "a fabric has room for %d added hosts, with %d adapters in all",
		            ADDED_HOSTS_MAX, ADDED_ADAPTERS_MAX);
	*arrival = (struct arrival){ .host = spare };
	return 0;
}

static bool is_chosen(const struct change *change, const struct arrival *arrival, uint32_t port)
{
	for (uint32_t i = 0; i < change->far_count; i++)
		if (arrival->switch_ports[i] == port)
			return true;
	return false;
}

/* The one that last led to this host, or else the lowest that is not disabled. */
static uint32_t free_port_of(const struct fabric *fabric, const struct change *change,
                             const struct arrival *arrival, const struct node *node)
{
	uint32_t lowest = NO_INDEX;

	for (uint32_t index = node->first_port + 1; index <= node->first_port + node->port_count;
	     index++) {
		const struct port *port = &fabric->ports[index];

		if (port->peer != NO_INDEX || port->physical == PHYSICAL_DISABLED ||
		    is_chosen(change, arrival, index))
			continue;
		if (port->last_peer != NO_INDEX &&
		    port_node(fabric, port->last_peer)->host == arrival->host)
			return index;
		lowest = MIN(lowest, index);
	}
	return lowest;
}

/* Ports that are named go first, so that none of them is chosen for another adapter. */
static int choose_switch_ports(const struct fabric *fabric, const struct change *change,
                               struct arrival *arrival, struct error *err)
{
	for (uint32_t i = 0; i < change->far_count; i++) {
		const uint32_t port = selected_port(fabric, &change->far[i]);

		if (!change->far[i].number)
			continue;
		if (is_chosen(change, arrival, port))
			return fail(err, EINVAL, "%s is named twice", port_name(fabric, port).text);
		if (cable_check_free(fabric, port, err) < 0)
			return -EBUSY;
		arrival->switch_ports[i] = port;
	}
	for (uint32_t i = 0; i < change->far_count; i++) {
		const struct node *node = &fabric->nodes[change->far[i].node];

		if (!change->far[i].number && (arrival->switch_ports[i] = free_port_of(
						       fabric, change, arrival, node)) == NO_INDEX)
			return fail(err, ENOSPC, "%s has no free port: all %u are taken",
			            selection_name(fabric, &change->far[i]).text, node->port_count);
	}
	return 0;
}

static bool is_guid_near(const struct fabric *fabric, uint64_t guid)
{
	for (uint32_t index = 0; index < fabric->root->port_count; index++) {
		const struct node *node = port_node(fabric, index);

		if (port_own_guid(&fabric->ports[index]) - guid < ADAPTER_SLOTS ||
		    node_own_guid(node) - guid < ADAPTER_SLOTS)
			return true;
	}
	return false;
}

static uint64_t invent_guid(const struct fabric *fabric, uint32_t node)
{
	uint64_t guid = INVENTED_GUIDS + (node + UINT64_C(1)) * GUID_STRIDE;

	while (is_guid_near(fabric, guid))
		guid += GUID_STRIDE;
	return guid;
}

static void add_adapter(const struct fabric *fabric, uint32_t host)
{
	struct fabric_root *root = fabric->root;
	const uint32_t index = root->node_count, first = root->port_count;
	const uint64_t guid = invent_guid(fabric, index);
	uint32_t *link = &fabric->hosts[host].first_adapter;

	fabric->nodes[index] = (struct node){
		.guid = guid,
		.system_guid = guid,
		.vendor_id = root->usual_adapter.vendor_id,
		.device_id = root->usual_adapter.device_id,
		.revision = root->usual_adapter.revision,
		.first_port = first,
		.type = NODE_ADAPTER,
		.port_count = 1,
		.host = host,
		.next_adapter = NO_INDEX,
	};
	for (unsigned number = 0; number < ADAPTER_SLOTS; number++) {
		struct port *port = &fabric->ports[first + number];

		port->node = index;
		port->subnet = first + number;
		port->number = (uint8_t)number;
		port->peer = port->first_peer = port->last_peer = NO_INDEX;
		port->guid = number ? guid + 1 : 0;
		port_init(port, (struct cable_rate){ 0 });
	}
	root->port_count += ADAPTER_SLOTS;
	root->node_count++;
	while (*link != NO_INDEX)
		link = &fabric->nodes[*link].next_adapter;
	*link = index;
}

static bool has_device(const struct fabric *fabric, uint32_t host, const char *name)
{
	host_for_each_adapter(node, fabric, host)
		if (strcasecmp(fabric->nodes[node].device, name) == 0)
			return true;
	return false;
}

/* A host's adapters are all of one model, and their names count on from the first. */
static void name_adapter(const struct fabric *fabric, uint32_t index, const struct node *like)
{
	struct node *node = &fabric->nodes[index];
	struct device_name device = naming_nth_device(like->device, 0);

	for (unsigned place = 1; has_device(fabric, node->host, device.text); place++)
		device = naming_nth_device(like->device, place);
	node->model = like->model;
	text_copy(node->device, sizeof(node->device), device.text);
	text_copy(node->description, sizeof(node->description), fabric->hosts[node->host].name);
	text_append(node->description, sizeof(node->description), " %s", node->device);
	port_reset(&fabric->ports[node->first_port + 1]);
	plan_admit(fabric, node->first_port + 1);
}

static void prepare_host(const struct fabric *fabric, const struct change *change,
                         const struct arrival *arrival)
{
	struct host *host = &fabric->hosts[arrival->host];
	const bool is_new = arrival->host == fabric->root->host_count;
	const struct node *like = arrival->returns ? &fabric->nodes[host->first_adapter]
	                                           : &fabric->root->usual_adapter;

	if (is_new)
		*host = (struct host){ .first_adapter = NO_INDEX,
			               .removed = true,
			               .powered_off = true };
	if (!arrival->returns)
		text_copy(host->name, sizeof(host->name), change->name);
	for (uint32_t i = 0; i < arrival->new_adapters; i++)
		add_adapter(fabric, arrival->host);
	if (!arrival->returns) {
		host->main_port = fabric->nodes[host->first_adapter].first_port + 1;
		settings_reset_host(fabric, host, like->model);
		host_for_each_adapter(node, fabric, arrival->host)
			fabric->nodes[node].device[0] = '\0';
	}
	host_for_each_adapter(node, fabric, arrival->host) {
		if (fabric->nodes[node].device[0])
			continue;
		name_adapter(fabric, node, like);
		port_set_mtu(fabric, fabric->nodes[node].first_port + 1,
		             host_port_mtu(fabric, host));
	}
	fabric->root->host_count += is_new;
}

/* The first that has had a cable, or else port 1. */
static uint32_t port_to_cable(const struct fabric *fabric, const struct node *node)
{
	for (uint32_t port = node->first_port + 1; port <= node->first_port + node->port_count;
	     port++)
		if (fabric->ports[port].last_peer != NO_INDEX)
			return port;
	return node->first_port + 1;
}

int change_add_host(const struct fabric *fabric, const struct change *change, struct error *err)
{
	const struct fabric_root *root = fabric->root;
	struct arrival arrival = { 0 };
	uint32_t place = 0;
	int result = choose_place(fabric, change, &arrival, err);

	result = result ?: choose_switch_ports(fabric, change, &arrival, err);
	result = result ?: sm_make_room(fabric, change->far_count, err);
	result = result
	                 ?: fabric_commit(fabric, root->node_count + arrival.new_adapters,
	                                  root->port_count + ADAPTER_SLOTS * arrival.new_adapters,
	                                  MAX(root->host_count, arrival.host + 1), err);
	if (result < 0)
		return result;
	prepare_host(fabric, change, &arrival);
	host_for_each_adapter(node, fabric, arrival.host)
		if (place < change->far_count)
			cable_connect(fabric, port_to_cable(fabric, &fabric->nodes[node]),
			              arrival.switch_ports[place++], change->rate);
	fabric->hosts[arrival.host].removed = false;
	host_power_on(fabric, arrival.host);
	return 1;
}

static void forget_addresses(const struct fabric *fabric, uint32_t port)
{
	address_for_each_change(change, cursor, fabric) if (change.port == port)
		address_change_undo(fabric, cursor);
	gid_table_rebuild(fabric, &fabric->ports[port]);
}

static void forget_rules(const struct fabric *fabric, uint32_t host)
{
	struct fault_report reports[FAULT_RULES_MAX];

	for (size_t i = faults_list(fabric, reports); i-- > 0;)
		if (reports[i].rule.from.host == host || reports[i].rule.to.host == host)
			faults_remove(fabric, reports[i].id);
}

int change_remove_host(const struct fabric *fabric, const struct change *change, struct error *err)
{
	const uint32_t index = change->subject.host;
	struct host *host = &fabric->hosts[index];

	if (fabric_count_hosts(fabric) == 1)
		return fail(err, EBUSY, "%s is the last host; `softband down` ends the fabric",
		            host->name);
	host->removed = true;
	host_power_off(fabric, index);
	host_for_each_adapter(node, fabric, index) {
		adapter_plug(fabric, node);
		node_set_guid(fabric, node, node_own_guid(&fabric->nodes[node]));
	}
	host_for_each_port(port, fabric, host) {
		cable_disconnect(fabric, port);
		port_enable(fabric, port);
		port_set_guid(fabric, port, port_own_guid(&fabric->ports[port]));
		forget_addresses(fabric, port);
		counters_for_each(counter)
			counter_restore(fabric, port, counter);
		/* The built-in manager has no other record of which LID the port had. */
		if (!sm_builtin_rules(fabric, port))
			port_reset(&fabric->ports[port]);
	}
	forget_rules(fabric, index);
	journal_add(fabric, index, HOST_REMOVED);
	return 1;
}
