/*
 * A switch's children take its first ports, and its parents the next. Slurm's switch may be a whole
 * chassis, with more children than a node has ports. It then gets line modules to hold them.
 */
#include "subnet/topology/read/slurm_tree.h"

#include "base/text.h"
#include "subnet/topology/naming.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	MODULE_CHILDREN = 127 /* and one port for the chassis */
};

static int compare_switches(const void *left, const void *right)
{
	const struct tree_switch *a = *(struct tree_switch *const *)left;
	const struct tree_switch *b = *(struct tree_switch *const *)right;

	return strcasecmp(a->name, b->name) ?: ORDER(a, b);
}

static int compare_name_with_switch(const void *name, const void *item)
{
	return strcasecmp(name, (*(struct tree_switch *const *)item)->name);
}

static int find_switch(const struct draft *draft, const struct slurm_tree *tree,
                       struct tree_switch *const *sorted, struct tree_child *child)
{
	struct tree_switch *const *found =
		bsearch(child->name, sorted, tree->switch_count, sizeof(struct tree_switch *),
	                compare_name_with_switch);
	const uint32_t line = tree->switches[child->parent].line;
	struct nearest nearest = { .word = child->name };

	if (found) {
		child->index = (uint32_t)(*found - tree->switches);
		return child->index == child->parent
		               ? draft_fail(draft, line, "switch %s lists itself", child->name)
		               : 0;
	}
	for (uint32_t i = 0; i < tree->switch_count; i++)
		nearest_offer(&nearest, tree->switches[i].name);
	return draft_fail(draft, line,
	                  "switch %s is never defined; did you mean %s, or is the file cut short?",
	                  child->name, nearest_names(&nearest));
}

static int find_switches(const struct draft *draft, const struct slurm_tree *tree)
{
	struct tree_switch **sorted = calloc(tree->switch_count + 1, sizeof(struct tree_switch *));
	int result = 0;

	if (!sorted)
		return -ENOMEM;
	for (uint32_t i = 0; i < tree->switch_count; i++)
		sorted[i] = &tree->switches[i];
	qsort(sorted, tree->switch_count, sizeof(struct tree_switch *), compare_switches);
	for (uint32_t i = 1; result == 0 && i < tree->switch_count; i++)
		if (strcasecmp(sorted[i - 1]->name, sorted[i]->name) == 0)
			result = draft_fail(draft, sorted[i]->line,
			                    "%s is already defined on line %u", sorted[i]->name,
			                    sorted[i - 1]->line);
	for (uint32_t i = 0; result == 0 && i < tree->child_count; i++)
		if (tree->children[i].is_switch)
			result = find_switch(draft, tree, sorted, &tree->children[i]);
	free(sorted);
	return result;
}

static int compare_names(const struct tree_child *a, const struct tree_child *b)
{
	return ORDER(a->is_switch, b->is_switch) ?: strcasecmp(a->name, b->name);
}

static int compare_children(const void *left, const void *right)
{
	const struct tree_child *a = *(struct tree_child *const *)left;
	const struct tree_child *b = *(struct tree_child *const *)right;

	return compare_names(a, b) ?: ORDER(a, b);
}

/* Slurm's lists are sets, so a name that one list repeats is one cable. */
static int count_cables(const struct slurm_tree *tree)
{
	struct tree_child **sorted = calloc(tree->child_count + 1, sizeof(struct tree_child *));

	if (!sorted)
		return -ENOMEM;
	for (uint32_t i = 0; i < tree->child_count; i++)
		sorted[i] = &tree->children[i];
	qsort(sorted, tree->child_count, sizeof(struct tree_child *), compare_children);
	for (uint32_t i = 0; i < tree->child_count; i++) {
		struct tree_child *child = sorted[i];
		const struct tree_child *before =
			i && !compare_names(sorted[i - 1], child) ? sorted[i - 1] : NULL;

		child->is_repeat = before && before->parent == child->parent;
		tree->switches[child->parent].children += !child->is_repeat;
		if (child->is_switch)
			tree->switches[child->index].parents += !child->is_repeat;
		else if (before)
			child->index = before->index + !child->is_repeat;
	}
	free(sorted);
	return 0;
}

/* The sizes of real switches, which mostly leave ports for hosts that are added later. */
static int add_switch(struct draft *draft, uint32_t line, const char *name, uint32_t needed)
{
	const uint32_t ports = needed <= 36    ? 36
	                       : needed <= 64  ? 64
	                       : needed <= 128 ? 128
	                                       : MAX(needed, NODE_PORTS_MAX);
	struct topology_node *node;
	const int result = draft_add_node(draft, line, NODE_SWITCH, ports, &node);

	if (result < 0)
		return result;
	text_copy(node->id, sizeof(node->id), name);
	text_copy(node->description, sizeof(node->description), name);
	return 0;
}

static int join(const struct draft *draft, const struct tree_switch *parent, struct plug upper,
                struct plug lower)
{
	draft->topology->nodes[upper.node].ports[upper.port].speed = parent->speed;
	return draft_join(draft, parent->line, upper, lower);
}

static int add_modules(struct draft *draft, const struct tree_switch *chassis)
{
	char name[NAME_SIZE + 1];
	int result = 0;

	for (uint32_t number = 1; result == 0 && number <= chassis->modules; number++) {
		snprintf(name, sizeof(name), "%.52s-L%u", chassis->name, number);
		result = add_switch(draft, chassis->line, name, MODULE_CHILDREN + 1)
		                 ?: join(draft, chassis,
		                         (struct plug){ chassis->node, (uint8_t)number },
		                         (struct plug){ chassis->node + number,
		                                        MODULE_CHILDREN + 1 });
	}
	return result;
}

static int make_switch(struct draft *draft, struct tree_switch *from)
{
	if (from->children + from->parents > NODE_PORTS_MAX) {
		from->modules = (from->children + MODULE_CHILDREN - 1) / MODULE_CHILDREN;
		draft_warn(
			draft, WARNING_CHASSIS, from->line,
			"%s has more cables than a switch can, so its children are on %u further "
			"switches below it",
			from->name, from->modules);
	}
	from->node = draft->topology->node_count;
	return add_switch(draft, from->line, from->name,
	                  (from->modules ?: from->children) + from->parents)
	               ?: add_modules(draft, from);
}

static struct plug next_downlink(struct tree_switch *parent)
{
	const uint32_t place = parent->children_joined++;

	if (!parent->modules)
		return (struct plug){ parent->node, (uint8_t)(place + 1) };
	return (struct plug){ parent->node + 1 + place / MODULE_CHILDREN,
		              (uint8_t)(place % MODULE_CHILDREN + 1) };
}

static struct plug next_uplink(struct tree_switch *child)
{
	return (struct plug){ child->node, (uint8_t)((child->modules ?: child->children) +
		                                     ++child->parents_joined) };
}

static int make_child(struct draft *draft, const struct slurm_tree *tree,
                      const struct tree_child *child)
{
	struct tree_switch *parent = &tree->switches[child->parent];
	struct topology_node *adapter;

	if (child->is_switch)
		return join(draft, parent, next_downlink(parent),
		            next_uplink(&tree->switches[child->index]));
	const int result = draft_add_node(draft, parent->line, NODE_ADAPTER, 1, &adapter);

	if (result < 0)
		return result;
	text_copy(adapter->id, sizeof(adapter->id), child->name);
	text_append(adapter->description, sizeof(adapter->description), "%s %s", child->name,
	            naming_nth_device(DEFAULT_DEVICE, child->index).text);
	return join(draft, parent, next_downlink(parent),
	            (struct plug){ draft->topology->node_count - 1, 1 });
}

int slurm_tree_build(struct draft *draft, const struct slurm_tree *tree)
{
	int result = find_switches(draft, tree) ?: count_cables(tree);

	for (uint32_t i = 0; result == 0 && i < tree->switch_count; i++)
		result = make_switch(draft, &tree->switches[i]);
	for (uint32_t i = 0; result == 0 && i < tree->child_count; i++)
		if (!tree->children[i].is_repeat)
			result = make_child(draft, tree, &tree->children[i]);
	return result;
}
