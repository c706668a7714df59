#include "sm/partition/ports.h"

#include "subnet/address.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

struct guid_entry {
	uint64_t guid;
	bool of_adapter;
	uint32_t port;
};

static int compare_guids(const void *left, const void *right)
{
	const struct guid_entry *a = left, *b = right;

	return a->guid == b->guid ? a->of_adapter - b->of_adapter : a->guid < b->guid ? -1 : 1;
}

static int compare_name_with_host(const void *name, const void *host)
{
	return strcasecmp(name, (*(const struct host *const *)host)->name);
}

static int compare_hosts(const void *left, const void *right)
{
	return compare_name_with_host((*(const struct host *const *)left)->name, right);
}

static struct port_list list_end_ports(const struct port_names *names, enum node_type type,
                                       uint32_t *ports)
{
	const struct fabric *fabric = names->fabric;
	uint32_t count = 0;

	for (uint32_t port = 0; port < names->port_count; port++)
		if (port_node(fabric, port)->type == type &&
		    (type == NODE_SWITCH) == (fabric->ports[port].number == 0))
			ports[count++] = port;
	return (struct port_list){ ports, count };
}

static int sort_guids(struct port_names *names)
{
	const struct fabric *fabric = names->fabric;

	names->guids = calloc(names->all.count, sizeof(*names->guids));
	if (!names->guids)
		return -ENOMEM;
	for (uint32_t i = 0; i < names->all.count; i++) {
		const uint32_t port = names->all.ports[i];
		const struct node *node = port_node(fabric, port);
		const bool of_adapter = node->type == NODE_ADAPTER;

		names->guids[i] =
			(struct guid_entry){ of_adapter ? node->guid : fabric->ports[port].guid,
			                     of_adapter, port };
	}
	qsort(names->guids, names->all.count, sizeof(*names->guids), compare_guids);
	return 0;
}

int port_names_open(struct port_names *names, const struct fabric *fabric)
{
	/* A host's ports are counted before it is. */
	const uint32_t hosts = fabric->root->host_count, ports = fabric->root->port_count;

	*names = (struct port_names){
		.fabric = fabric,
		.host_count = hosts,
		.port_count = ports,
		.end_ports = calloc(ports, sizeof(uint32_t)),
		.hosts = calloc(hosts, sizeof(const struct host *)),
	};
	if (!names->end_ports || !names->hosts)
		return -ENOMEM;
	names->adapters = list_end_ports(names, NODE_ADAPTER, names->end_ports);
	names->switches =
		list_end_ports(names, NODE_SWITCH, names->end_ports + names->adapters.count);
	const uint32_t listed = names->adapters.count + names->switches.count;

	names->routers = list_end_ports(names, NODE_ROUTER, names->end_ports + listed);
	names->all = (struct port_list){ names->end_ports, listed + names->routers.count };
	for (uint32_t host = 0; host < hosts; host++)
		names->hosts[host] = &fabric->hosts[host];
	qsort(names->hosts, hosts, sizeof(const struct host *), compare_hosts);
	return sort_guids(names);
}

void port_names_close(struct port_names *names)
{
	free(names->end_ports);
	free(names->hosts);
	free(names->guids);
}

const struct host *port_names_host(const struct port_names *names, const char *name)
{
	const struct host *const *found =
		bsearch(name, names->hosts, names->host_count, sizeof(const struct host *),
	                compare_name_with_host);

	return found ? *found : NULL;
}

static const struct guid_entry *find_guid(const struct port_names *names, uint64_t guid,
                                          bool of_adapter)
{
	return bsearch(&(struct guid_entry){ .guid = guid, .of_adapter = of_adapter }, names->guids,
	               names->all.count, sizeof(struct guid_entry), compare_guids);
}

uint32_t port_names_port(const struct port_names *names, uint64_t guid, bool *of_adapter)
{
	const struct guid_entry *other = find_guid(names, guid, false);

	*of_adapter = find_guid(names, guid, true);
	return other ? other->port : port_by_guid(names->fabric, guid);
}
