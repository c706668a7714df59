/* A topology on its way in: first the lines are read, then the cables joined, then hosts named. */
#pragma once

#include "subnet/topology/topology.h"
#include "wire/rate.h"

#include <errno.h>

/* For qsort. */
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

enum {
	DEFAULT_WIDTH = 4,
	DEFAULT_SPEED = SPEED_EDR,
};

/* One end of a cable. */
struct plug {
	uint32_t node;
	uint8_t port;
};

/* What one port's line says about another end, which the file may define later. */
struct draft_cable {
	struct plug here;
	uint8_t peer_port;
	uint16_t peer_lid;
	uint64_t peer_guid;
	char peer_id[NAME_SIZE + 1];
};

struct draft {
	struct topology *topology;
	uint32_t counts[NODE_ROUTER + 1], port_count;
	const char *filename;
	struct error *err;
};

/* Describes a fault of the file, and returns -EINVAL. */
PRINTF(3, 4) int draft_fail(const struct draft *draft, uint32_t line, const char *format, ...);
/* Only the first of each kind is kept. */
PRINTF(4, 5)
void draft_warn(const struct draft *draft, enum topology_warning kind, uint32_t line,
                const char *format, ...);

/* Doubles an array whenever its count reaches a power of two. NULL leaves it as it was. */
void *with_room(void *array, uint32_t count, size_t size);
/* Checks the limits. `*node` is valid until the next is added. */
int draft_add_node(struct draft *draft, uint32_t line, enum node_type type, uint64_t port_count,
                   struct topology_node **node);

/* The GUID in an ID such as "H-0002c90300001234", or zero. */
uint64_t guid_in_id(const char *id);

/* Tells the format by the content, and leaves nodes whose cables are joined. */
int draft_read(struct draft *draft, const char *text, size_t length);
/* A cable may be joined twice. It gets the lower of the rates that its two ports have by then. */
int draft_join(const struct draft *draft, uint32_t line, struct plug here, struct plug there);
int draft_join_by_ids(const struct draft *draft, const struct draft_cable *cables, uint32_t count);
/* Tools ask only Mellanox's devices about FDR10, so a node that has it and no ID becomes one. */
void draft_imply_devices(const struct draft *draft);
int draft_check_lids(const struct draft *draft);
/* Checks the GUIDs and LIDs that the file gives, and makes up the GUIDs that it does not. */
int draft_identify(const struct draft *draft);

/* Whether a subnet manager gives this port a LID. */
static inline bool topology_port_needs_lid(const struct topology_node *node, unsigned port)
{
	return node->type == NODE_SWITCH ? port == 0 : node->ports[port].peer_node != NO_INDEX;
}
