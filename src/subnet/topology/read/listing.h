/*
 * The formats that give each port a line, which also describes the port at the other end. A node is
 * therefore mentioned many times, and perhaps only by its neighbours.
 */
#pragma once

#include "subnet/topology/read/reader.h"

/* One mention of a port. Zero stands for what the line does not say. */
struct listed_port {
	uint64_t owner; /* equal for all the ports of a node, and only for those */
	uint64_t guid, node_guid, system_guid;
	uint32_t vendor_id, device_id, revision;
	uint32_t line;
	uint32_t node; /* in the topology, once that is made */
	uint16_t lid;
	uint8_t type, number, port_count;
	char description[NAME_SIZE + 1];
};

struct listed_link {
	struct listed_port near, far; /* without a cable, `far` has no number */
	uint8_t width, rated_width;
	uint16_t speed, rated_speed;
	bool disabled;
};

struct listing {
	struct reader *reader;
	struct listed_link *links;
	uint32_t count;
	bool may_list_once; /* a whole file need not have a line for each end of a cable */
};

int listing_add(struct listing *listing, const struct listed_link *link);
/* For a line that the format does not know: a fault, unless it is an aside or part of a banner. */
int listing_pass_over(const struct listing *listing, struct scanner line, const char *expected);

/* Sets each `owner` where only the ports' own GUIDs are known. Returns 0 or -ENOMEM. */
int listing_find_owners(const struct listing *listing);
/* Makes the nodes, in the order of their first mention, and joins their cables. */
int listing_build(const struct listing *listing);
