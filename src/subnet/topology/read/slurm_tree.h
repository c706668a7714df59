/* Who is below whom, which is all that Slurm knows of a network, and the fabric made from that. */
#pragma once

#include "subnet/topology/draft.h"

struct tree_switch {
	char name[NAME_SIZE + 1];
	uint32_t line;
	uint16_t speed; /* of the cables to its children, or zero */

	/* For slurm_tree_build */
	uint32_t children, parents, children_joined, parents_joined;
	uint32_t node, modules;
};

struct tree_child {
	char name[NAME_SIZE + 1];
	bool is_switch;
	uint32_t parent;

	/* For slurm_tree_build */
	bool is_repeat;
	uint32_t index; /* of the switch that it is, or among its host's adapters */
};

struct slurm_tree {
	struct tree_switch *switches;
	struct tree_child *children;
	uint32_t switch_count, child_count;
};

/* A host gets an adapter for each switch that lists it. */
int slurm_tree_build(struct draft *draft, const struct slurm_tree *tree);
