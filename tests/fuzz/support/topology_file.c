#include "topology_file.h"

#include "lines.h"
#include "link/route.h"
#include "sm/builtin.h"
#include "subnet/address.h"
#include "subnet/selection.h"
#include "subnet/topology/build.h"
#include "subnet/topology/naming.h"
#include "unit/support/sim.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
	SOURCES_TRIED = 4,     /* ports from which every route is followed */
	NODES_BUILT_MAX = 400, /* a short range of Slurm's makes thousands, which is slow */
};

static struct sim *home; /* lends its directory */

static void assert_same(const struct topology *a, const struct topology *b)
{
	assert_int_equal(a->node_count, b->node_count);
	for (uint32_t i = 0; i < a->node_count; i++) {
		const struct topology_node *x = &a->nodes[i], *y = &b->nodes[i];

		assert_true(x->guid == y->guid && x->system_guid == y->system_guid);
		assert_int_equal(x->port_count, y->port_count);
		assert_string_equal(x->description, y->description);
		assert_string_equal(x->host, y->host);
		assert_string_equal(x->device, y->device);
		assert_true(memcmp(x->ports, y->ports, (x->port_count + 1U) * sizeof(*x->ports)) ==
		            0);
	}
}

static bool on_switch(const struct fabric *fabric, uint32_t port)
{
	return port_node(fabric, port)->type == NODE_SWITCH;
}

/* Numbers each set of switches that cables join. The caller frees the result, which is by node. */
static uint32_t *find_islands(const struct fabric *fabric)
{
	uint32_t *islands = calloc(fabric->root->node_count, sizeof(*islands));

	assert_non_null(islands);
	for (uint32_t node = 0; node < fabric->root->node_count; node++)
		islands[node] = node;
	for (uint32_t index = 0; index < fabric->root->port_count; index++) {
		const struct port *port = &fabric->ports[index];

		if (port->peer == NO_INDEX || !on_switch(fabric, index) ||
		    !on_switch(fabric, port->peer))
			continue;
		const uint32_t here = islands[port->node];
		const uint32_t there = islands[fabric->ports[port->peer].node];

		for (uint32_t node = 0; here != there && node < fabric->root->node_count; node++)
			islands[node] = islands[node] == there ? here : islands[node];
	}
	return islands;
}

static bool is_cabled_adapter(const struct fabric *fabric, uint32_t port)
{
	return port_host_index(fabric, port) != NO_INDEX && fabric->ports[port].peer != NO_INDEX;
}

static void check_routes_from(const struct fabric *fabric, uint32_t from, const uint32_t *islands)
{
	const uint32_t next = fabric->ports[from].peer;

	for (uint32_t to = 0; to < fabric->root->port_count; to++) {
		const struct port *port = &fabric->ports[to];
		struct way way;

		if (!is_cabled_adapter(fabric, to))
			continue;
		const bool joined = to == from || to == next ||
		                    (on_switch(fabric, next) &&
		                     islands[fabric->ports[next].node] ==
		                             islands[fabric->ports[port->peer].node]);
		const uint16_t lid = (uint16_t)(port->lid + (1U << port->lmc) - 1);

		route_probe(fabric, from, lid, &way);
		assert_int_equal(way.target == to, joined);
		/* A port of another subnet may have the same LID. */
		assert_true(way.target == NO_INDEX ||
		            port_has_lid(&fabric->ports[way.target], lid));
	}
}

static void check_port(const struct fabric *fabric, uint32_t index,
                       const struct topology_port *given)
{
	const struct port *port = &fabric->ports[index];

	if (port->peer != NO_INDEX) {
		const struct port *peer = &fabric->ports[port->peer];

		assert_int_equal(peer->peer, index);
		assert_true(peer->width == port->width && peer->speed == port->speed);
	}
	if (given->lid)
		assert_int_equal(port->lid, given->lid);
	if (!is_cabled_adapter(fabric, index))
		return;
	assert_in_range(port->lid, 1, UNICAST_LID_MAX);
	assert_int_equal(port_by_guid(fabric, port->guid), index);
	assert_int_equal(port_by_ipv4(fabric, port_ipv4(port)), index);
}

static void check_names(const struct fabric *fabric, const struct node *adapter)
{
	uint32_t host;

	assert_int_equal(host_lookup(fabric, fabric->hosts[adapter->host].name, &host, NULL), 0);
	assert_int_equal(host, adapter->host);
	for (uint32_t other = adapter->next_adapter; other != NO_INDEX;
	     other = fabric->nodes[other].next_adapter)
		assert_string_not_equal(fabric->nodes[other].device, adapter->device);
}

static void check_fabric(const struct fabric *fabric, const struct topology *topology)
{
	uint32_t *islands = find_islands(fabric);
	unsigned sources = 0;

	for (uint32_t index = 0; index < fabric->root->port_count; index++) {
		const struct port *port = &fabric->ports[index];

		check_port(fabric, index, &topology->nodes[port->node].ports[port->number]);
		if (port->number == 0 && port_host_index(fabric, index) != NO_INDEX)
			check_names(fabric, port_node(fabric, index));
		if (is_cabled_adapter(fabric, index) && sources++ < SOURCES_TRIED)
			check_routes_from(fabric, index, islands);
	}
	free(islands);
}

static void build(const struct topology *topology)
{
	struct fabric fabric;

	assert_int_equal(fabric_create(&fabric, home->directory, NULL), 0);
	assert_int_equal(fabric_build(&fabric, topology, NULL), 0);
	const int result = sm_sweep(&fabric);

	/* The file's LIDs may leave no range that suits a port's LMC. */
	if (result != -ENOSPC) {
		assert_int_equal(result, 0);
		check_fabric(&fabric, topology);
	}
	fabric_close(&fabric);
}

void topology_file_run(const uint8_t *data, size_t size)
{
	const struct input text = { data, size };
	const struct text_file windows = lines_as_on_windows(text);
	struct topology topology, twin;
	struct error err, twin_err;
	const int result = topology_parse((const char *)text.data, text.left, "f", &topology, &err);

	assert_int_equal(topology_parse(windows.bytes, windows.length, "f", &twin, &twin_err),
	                 result);
	free(windows.bytes);
	if (result < 0) {
		assert_names_a_line(&err, "f:", text);
		assert_string_equal(err.text, twin_err.text);
		return;
	}
	assert_same(&topology, &twin);
	if (text.left % 8 == 0)
		assert_int_equal(naming_rename_devices(&topology, "mlx5_9", NULL), 0);
	if (topology.node_count <= NODES_BUILT_MAX)
		build(&topology);
	topology_free(&topology);
	topology_free(&twin);
}

static void finish(void)
{
	sim_stop(home);
}

void topology_file_start(void)
{
	home = sim_start(NULL);
	atexit(finish);
}
