/* One process's view of a fabric. */
#pragma once

#include "subnet/layout.h"

#define SEGMENT_FILE "segment"

struct fabric {
	struct segment segment;
	struct fabric_root *root;
	struct node *nodes;
	struct port *ports;
	struct host *hosts;
	int directory;
	struct finding_log *findings; /* NULL unless it is checked */
};

/* A fabric reopens `directory` for itself. Creating replaces any segment and journal. */
int fabric_create(struct fabric *fabric, int directory, struct error *err);
int fabric_open(struct fabric *fabric, int directory, struct error *err);
void fabric_close(struct fabric *fabric);

/* Sets the pointers, from `segment`. */
void fabric_find_tables(struct fabric *fabric);
/* Makes room for the zeroed nodes, ports and hosts of a fabric just created. */
int fabric_size(struct fabric *fabric, uint32_t nodes, uint32_t ports, uint32_t hosts,
                struct error *err);
/* Gives memory to that many of each, within the room, before the counts are raised. */
int fabric_commit(const struct fabric *fabric, uint32_t nodes, uint32_t ports, uint32_t hosts,
                  struct error *err);

/* Call after changing forwarding tables: it drops cached routes, and wakes nobody. */
void fabric_tables_changed(const struct fabric *fabric);
/* Call after changing faults or the capture. */
void fabric_links_changed(const struct fabric *fabric);

/* Ignores letter case. NO_INDEX if there is none. */
uint32_t fabric_find_host(const struct fabric *fabric, const char *name);
/* Steps through the hosts that have not been removed. Start with NO_INDEX, which also ends it. */
uint32_t fabric_next_host(const struct fabric *fabric, uint32_t host);
uint32_t fabric_count_hosts(const struct fabric *fabric);

/* Declares `host`, an index. */
#define fabric_for_each_host(host, fabric)                                                         \
	for (uint32_t host = NO_INDEX; (host = fabric_next_host(fabric, host)) != NO_INDEX;)

/* journal_add(fabric, host, TYPE, VALUE...) reports a failure. `host` may be NO_INDEX. */
#define journal_add(fabric, host, ...) fabric_report(fabric, host, failure(__VA_ARGS__))
COLD uint64_t fabric_report(const struct fabric *fabric, uint32_t host, struct failure failure);

static inline struct node *port_node(const struct fabric *fabric, uint32_t port)
{
	return &fabric->nodes[fabric->ports[port].node];
}

static inline bool node_is_removed(const struct fabric *fabric, uint32_t index)
{
	const struct node *node = &fabric->nodes[index];

	return node->type == NODE_ADAPTER && fabric->hosts[node->host].removed;
}

/* Whatever a fault has made of them. */
static inline uint64_t node_own_guid(const struct node *node)
{
	return node->own_guid ?: node->guid;
}

static inline uint64_t port_own_guid(const struct port *port)
{
	return port->own_guid ?: port->guid;
}

/* It changes only while no program has a device of the node's host open. */
static inline const struct adapter_model *adapter_of(const struct fabric *fabric, uint32_t node)
{
	return &fabric->root->models[fabric->nodes[node].model];
}

static inline const struct adapter_model *port_adapter(const struct fabric *fabric, uint32_t port)
{
	return adapter_of(fabric, fabric->ports[port].node);
}

struct node_identity {
	uint32_t vendor_id, device_id;
};

/* What its management agents say: its model's, but the topology's under the default model. */
static inline struct node_identity node_identity(const struct fabric *fabric,
                                                 const struct node *node)
{
	const struct adapter_model *model = &fabric->root->models[node->model];

	return node->model ? (struct node_identity){ model->vendor_id, model->vendor_part_id }
	                   : (struct node_identity){ node->vendor_id, node->device_id };
}

/* How many entries of its ports' P_Key tables exist. The others stay zero. */
static inline uint32_t node_pkey_count(const struct fabric *fabric, uint32_t node)
{
	const struct adapter_model *model = adapter_of(fabric, node);

	return fabric->root->link_layer == LINK_INFINIBAND ? model->pkey_tbl_len
	                                                   : model->roce_pkey_tbl_len;
}

/* The port that has the LID and the agents for this one: itself, or port 0 of its switch. */
static inline uint32_t port_addressed(const struct fabric *fabric, uint32_t port)
{
	const struct node *node = port_node(fabric, port);

	return node->type == NODE_SWITCH ? node->first_port : port;
}

/* The fabric's index for a port of an adapter, or NO_INDEX. */
static inline uint32_t adapter_port(const struct fabric *fabric, uint32_t node, uint8_t number)
{
	const struct node *adapter = &fabric->nodes[node];

	return number >= 1 && number <= adapter->port_count ? adapter->first_port + number
	                                                    : NO_INDEX;
}

/* Declares `node`, an index. */
#define host_for_each_adapter(node, fabric, host)                                                  \
	for (uint32_t node = (fabric)->hosts[host].first_adapter; node != NO_INDEX;                \
	     node = (fabric)->nodes[node].next_adapter)

/* Whether the adapter has been out of its host since the root's `unplugs` had that value. */
static inline bool adapter_left_since(const struct fabric *fabric, uint32_t node, uint32_t unplugs)
{
	return fabric->nodes[node].last_unplug > unplugs;
}

/* Of an adapter's port. */
static inline struct host *port_host(const struct fabric *fabric, uint32_t port)
{
	return &fabric->hosts[port_node(fabric, port)->host];
}

/* PortInfo's two counts, which a manager can clear. */
static inline uint16_t port_pkey_violations(const struct port *port)
{
	const uint64_t cleared = port->pkey_violations_cleared,
		       count = port->counters[COUNTER_PKEY_VIOLATIONS] - cleared;

	return (uint16_t)MIN(count, UINT16_MAX);
}

static inline uint16_t port_qkey_violations(const struct port *port)
{
	const uint64_t cleared = port->qkey_violations_cleared,
		       count = port->counters[COUNTER_QKEY_VIOLATIONS] - cleared;

	return (uint16_t)MIN(count, UINT16_MAX);
}

static inline struct gid port_gid(const struct port *port)
{
	return gid_is_zero(&port->ip) ? gid_make(port->gid_prefix, port->guid) : port->ip;
}
