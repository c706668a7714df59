/* A topology without a file: hosts n1 to nN, each with an adapter on every rail. */
#pragma once

#include "subnet/topology/topology.h"

enum {
	HOSTS_DEFAULT = 4,
	RADIX_DEFAULT = 64,
	RADIX_MIN = 2,
};

struct cluster {
	uint32_t hosts, rails;
	uint32_t radix; /* the ports of a switch */
};

/*
 * Each rail is one switch if that has ports enough, or else a fat tree of two or three levels with
 * as many cables up as down. Refuses what is past the limits of topology.h.
 */
int topology_generate(const struct cluster *cluster, struct topology *topology, struct error *err);
