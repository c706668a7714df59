#include "sm/partition_ports.h"

#include "fabric/address.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

struct guid_entry {
	uint64_t guid;
	uint8_t type;
	uint32_t port; /* of a switch */
};

static int compare_guids(const void *left, const void *right)
{
	const struct guid_entry *a = left, *b = right;

	return a->guid == b->guid ? a->type - b->type : a->guid < b->guid ? -1 : 1;
}

static int compare_name_with_host(const void *name, const void *host)
{
	return strcasecmp(name, (*(const struct host *const *)host)->name);
}

static int compare_hosts(const void *left, const void *right)
{
	return compare_name_with_host((*(const struct host *const *)left)->name, right);
}

static struct port_list list_end_ports(const struct fabric *fabric, enum node_type type,
                                       uint32_t *ports)
{
	uint32_t count = 0;

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (port_node(fabric, port)->type == type &&
		    (type == NODE_SWITCH) == (fabric->ports[port].number == 0))
			ports[count++] = port;
	return (struct port_list){ ports, count };
}

static void sort_guids(const struct fabric *fabric, struct guid_entry *guids)
{
	for (uint32_t index = 0; index < fabric->root->node_count; index++) {
		const struct node *node = &fabric->nodes[index];
		const uint64_t guid = node->type == NODE_SWITCH
		                              ? fabric->ports[node->first_port].guid
		                              : node->guid;

		guids[index] = (struct guid_entry){ guid, node->type, node->first_port };
	}
	qsort(guids, fabric->root->node_count, sizeof(*guids), compare_guids);
}

int directory_open(struct port_directory *directory, const struct fabric *fabric)
{
	const struct fabric_root *root = fabric->root;

	*directory = (struct port_directory){
		.fabric = fabric,
		.end_ports = calloc(root->port_count, sizeof(uint32_t)),
		.hosts = calloc(root->host_count, sizeof(const struct host *)),
		.guids = calloc(root->node_count, sizeof(struct guid_entry)),
	};
	if (!directory->end_ports || !directory->hosts || !directory->guids)
		return -ENOMEM;
	directory->adapters = list_end_ports(fabric, NODE_ADAPTER, directory->end_ports);
	directory->switches = list_end_ports(fabric, NODE_SWITCH,
	                                     directory->end_ports + directory->adapters.count);
	directory->all =
		(struct port_list){ directory->end_ports,
		                    directory->adapters.count + directory->switches.count };
	for (uint32_t host = 0; host < root->host_count; host++)
		directory->hosts[host] = &fabric->hosts[host];
	qsort(directory->hosts, root->host_count, sizeof(const struct host *), compare_hosts);
	sort_guids(fabric, directory->guids);
	return 0;
}

void directory_close(struct port_directory *directory)
{
	free(directory->end_ports);
	free(directory->hosts);
	free(directory->guids);
}

const struct host *directory_host(const struct port_directory *directory, const char *name)
{
	const struct host *const *found =
		bsearch(name, directory->hosts, directory->fabric->root->host_count,
	                sizeof(const struct host *), compare_name_with_host);

	return found ? *found : NULL;
}

static const struct guid_entry *find_guid(const struct port_directory *directory, uint64_t guid,
                                          uint8_t type)
{
	return bsearch(&(struct guid_entry){ .guid = guid, .type = type }, directory->guids,
	               directory->fabric->root->node_count, sizeof(struct guid_entry),
	               compare_guids);
}

uint32_t directory_port(const struct port_directory *directory, uint64_t guid, bool *of_adapter)
{
	const struct guid_entry *of_switch = find_guid(directory, guid, NODE_SWITCH);

	*of_adapter = find_guid(directory, guid, NODE_ADAPTER);
	return of_switch ? of_switch->port : port_by_guid(directory->fabric, guid);
}
