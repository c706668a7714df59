#include "subnet/topology/draft.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	MELLANOX_VENDOR = 0x0002c9,
	SWITCHX_DEVICE = 0xc738,
	CONNECTX3_DEVICE = 0x1003,
};

PRINTF(4, 0)
static void describe(const struct draft *draft, struct error *to, uint32_t line, const char *format,
                     va_list arguments)
{
	char cause[512];

	vsnprintf(cause, sizeof(cause), format, arguments);
	error_set(to, "%s:%u: %s", draft->filename, line, cause);
}

int draft_fail(const struct draft *draft, uint32_t line, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	describe(draft, draft->err, line, format, arguments);
	va_end(arguments);
	return -EINVAL;
}

void draft_warn(const struct draft *draft, enum topology_warning kind, uint32_t line,
                const char *format, ...)
{
	struct error *warning = &draft->topology->warnings[kind];
	va_list arguments;

	if (warning->text[0])
		return;
	va_start(arguments, format);
	describe(draft, warning, line, format, arguments);
	va_end(arguments);
}

void *with_room(void *array, uint32_t count, size_t size)
{
	return count & (count - 1) ? array : reallocarray(array, MAX(2 * (size_t)count, 1), size);
}

static int count_node(struct draft *draft, uint32_t line, enum node_type type, uint64_t ports)
{
	static const struct {
		const char *name;
		uint32_t most;
	} LIMITS[] = { [NODE_ADAPTER] = { "adapters", TOPOLOGY_ADAPTERS_MAX },
		       [NODE_SWITCH] = { "switches", TOPOLOGY_SWITCHES_MAX },
		       [NODE_ROUTER] = { "routers", TOPOLOGY_SWITCHES_MAX } };

	if (ports < 1 || ports > NODE_PORTS_MAX)
		return draft_fail(draft, line, "a node has 1 to %d ports, not %" PRIu64,
		                  NODE_PORTS_MAX, ports);
	if (++draft->counts[type] > LIMITS[type].most)
		return draft_fail(draft, line, "too many %s: the limit is %u", LIMITS[type].name,
		                  LIMITS[type].most);
	draft->port_count += (uint32_t)ports;
	if (draft->port_count > TOPOLOGY_PORTS_MAX)
		return draft_fail(draft, line, "too many ports in all: the limit is %d",
		                  TOPOLOGY_PORTS_MAX);
	return 0;
}

int draft_add_node(struct draft *draft, uint32_t line, enum node_type type, uint64_t port_count,
                   struct topology_node **node)
{
	struct topology *topology = draft->topology;

	if (count_node(draft, line, type, port_count) < 0)
		return -EINVAL;
	struct topology_node *nodes =
		with_room(topology->nodes, topology->node_count, sizeof(*nodes));

	if (!nodes)
		return -ENOMEM;
	topology->nodes = nodes;
	struct topology_port *ports = calloc(port_count + 1, sizeof(*ports));

	if (!ports)
		return -ENOMEM;
	for (unsigned i = 0; i <= port_count; i++)
		ports[i].peer_node = NO_INDEX;
	ports[0].line = line;
	*node = &nodes[topology->node_count++];
	**node = (struct topology_node){
		.type = type, .line = line, .port_count = (uint8_t)port_count, .ports = ports
	};
	return 0;
}

void draft_imply_devices(const struct draft *draft)
{
	for (uint32_t i = 0; i < draft->topology->node_count; i++) {
		struct topology_node *node = &draft->topology->nodes[i];

		for (unsigned number = 1; !node->device_id && number <= node->port_count; number++)
			if (node->ports[number].speed == SPEED_FDR10 ||
			    node->ports[number].rated_speed == SPEED_FDR10) {
				node->vendor_id = node->vendor_id ?: MELLANOX_VENDOR;
				node->device_id = node->type == NODE_ADAPTER ? CONNECTX3_DEVICE
				                                             : SWITCHX_DEVICE;
			}
	}
}
