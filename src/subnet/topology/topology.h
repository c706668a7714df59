/* Nodes and cables, from a file in any of the formats in read/. */
#pragma once

#include "subnet/layout.h"

/* A locally administered EUI-64, which no vendor's can equal. */
#define INVENTED_GUIDS UINT64_C(0x025b000000000000)

enum {
	GUID_STRIDE = 256, /* between those: it leaves room for a node's ports */
	TOPOLOGY_ADAPTERS_MAX = 16384,
	TOPOLOGY_SWITCHES_MAX = 2048,
	TOPOLOGY_PORTS_MAX = 1 << 18, /* of all nodes together */
	NODE_PORTS_MAX = 254,
	HOST_ADAPTERS_MAX = 32,
};

struct topology_port {
	uint64_t guid;
	uint32_t peer_node; /* NO_INDEX without a cable */
	uint32_t line;      /* of the file; zero if it never mentions the port */
	uint16_t lid;       /* zero leaves the choice to the subnet manager */
	uint8_t peer_port, lmc;
	uint8_t width, rated_width;  /* lanes; a rating of zero says that it runs at its best */
	uint16_t speed, rated_speed; /* enum link_speed */
	bool disabled;               /* only without a cable */
};

struct topology_node {
	enum node_type type;
	uint64_t guid, system_guid;
	uint32_t vendor_id, device_id, revision;
	uint32_t line;
	uint8_t port_count;
	bool base_port_zero;
	struct topology_port *ports;             /* by number; port 0 has a switch's GUID and LID */
	char id[NAME_SIZE + 1];                  /* what the file's cables call it */
	char description[NAME_SIZE + 1];         /* the ID, if the file gives none */
	char host[NAME_SIZE], device[NAME_SIZE]; /* of an adapter */
};

enum topology_warning {
	WARNING_PARTIAL,
	WARNING_UNKNOWN_RATE,
	WARNING_CHASSIS,
	TOPOLOGY_WARNINGS,
};

/* Every GUID is unique, every cable known at both ends, and every adapter has a host. */
struct topology {
	struct topology_node *nodes;
	uint32_t node_count;
	struct error
		warnings[TOPOLOGY_WARNINGS]; /* where it may differ from the cluster; or empty */
};

/* Errors read "FILENAME:LINE: cause". After one there is nothing to free. */
int topology_parse(const char *text, size_t length, const char *filename, struct topology *topology,
                   struct error *err);
/* Reads and parses a file, which may be a pipe. */
int topology_load(const char *filename, struct topology *topology, struct error *err);
/* Hosts n1 to n4 on switch sw1. Returns 0 or -ENOMEM. */
int topology_default(struct topology *topology);
void topology_free(struct topology *topology);
