/* A treap, ordered by start, in which each node knows the highest end below it. */
#include "base/interval_tree.h"

static uint64_t priority(const struct interval *node)
{
	return mix64((uintptr_t)node);
}

static bool follows(const struct interval *a, const struct interval *b)
{
	return a->start != b->start ? a->start > b->start : (uintptr_t)a > (uintptr_t)b;
}

static struct interval *refresh(struct interval *node)
{
	node->subtree_end = node->end;
	for (size_t side = 0; side < 2; side++)
		if (node->children[side])
			node->subtree_end =
				MAX(node->subtree_end, node->children[side]->subtree_end);
	return node;
}

static struct interval *insert(struct interval *node, struct interval *new)
{
	if (!node)
		return refresh(new);
	const bool side = follows(new, node);
	struct interval *child = node->children[side] = insert(node->children[side], new);

	if (priority(child) <= priority(node))
		return refresh(node);
	node->children[side] = child->children[!side];
	child->children[!side] = refresh(node);
	return refresh(child);
}

static struct interval *join(struct interval *low, struct interval *high)
{
	if (!low || !high)
		return low ?: high;
	if (priority(low) > priority(high)) {
		low->children[1] = join(low->children[1], high);
		return refresh(low);
	}
	high->children[0] = join(low, high->children[0]);
	return refresh(high);
}

static struct interval *without(struct interval *node, const struct interval *old)
{
	if (node == old)
		return join(node->children[0], node->children[1]);
	const bool side = follows(old, node);

	node->children[side] = without(node->children[side], old);
	return refresh(node);
}

void interval_insert(struct interval_tree *tree, struct interval *interval)
{
	interval->children[0] = interval->children[1] = NULL;
	tree->root = insert(tree->root, interval);
}

void interval_remove(struct interval_tree *tree, struct interval *interval)
{
	tree->root = without(tree->root, interval);
}

struct interval *interval_first(const struct interval_tree *tree, uintptr_t start, uintptr_t end)
{
	struct interval *node = tree->root;

	while (node && node->subtree_end > start) {
		if (node->children[0] && node->children[0]->subtree_end > start)
			node = node->children[0];
		else if (node->start >= end)
			break;
		else if (node->end > start)
			return node;
		else
			node = node->children[1];
	}
	return NULL;
}

static struct interval *collect(struct interval *node, uintptr_t start, uintptr_t end,
                                struct interval *higher)
{
	for (; node && node->subtree_end > start; node = node->children[0]) {
		if (node->start >= end)
			continue;
		higher = collect(node->children[1], start, end, higher);
		if (node->end > start) {
			node->next = higher;
			higher = node;
		}
	}
	return higher;
}

struct interval *interval_collect(const struct interval_tree *tree, uintptr_t start, uintptr_t end)
{
	return collect(tree->root, start, end, NULL);
}
