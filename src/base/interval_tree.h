/* Ranges of addresses that may overlap, in a tree whose links live inside its items. */
#pragma once

#include "base/util.h"

struct interval {
	uintptr_t start, end; /* they change only while it is in no tree */
	uintptr_t subtree_end;
	struct interval *children[2];
	struct interval *next; /* see interval_collect */
};

/* Zeroed, it is empty. */
struct interval_tree {
	struct interval *root;
};

void interval_insert(struct interval_tree *tree, struct interval *interval);
void interval_remove(struct interval_tree *tree, struct interval *interval);

/* Of those that overlap the range, the one that starts lowest, or NULL. */
struct interval *interval_first(const struct interval_tree *tree, uintptr_t start, uintptr_t end);
/* All of them in that order, chained by `next`. Changes to the tree leave the chain alone. */
struct interval *interval_collect(const struct interval_tree *tree, uintptr_t start, uintptr_t end);
