/*
 * Writes a tree of small files that other processes may be reading or writing too: each file
 * appears, or changes, whole. After a failure the calls do nothing, and `error` says what it was.
 */
#pragma once

#include "base/util.h"

#include <limits.h>

enum {
	TREE_PATH_SIZE = 256
};

struct tree {
	int root;
	int store; /* a directory outside the tree, on the same file system */
	int error;
	char here[TREE_PATH_SIZE]; /* the current directory, under `root` */
};

/* Makes a directory, given from the root, with its parents, and goes there. */
PRINTF(2, 3) void tree_enter(struct tree *tree, const char *format, ...);

/*
 * A file of one line. Files with the same text are links to one in the store: most values are the
 * same on all hosts, and each would otherwise take a page of memory.
 */
PRINTF(3, 4) void tree_text(struct tree *tree, const char *name, const char *format, ...);
void tree_bytes(struct tree *tree, const char *name, const void *bytes, size_t size);
/* For a value that keeps changing, and so would fill the store. */
void tree_count(struct tree *tree, const char *name, uint64_t count);
PRINTF(3, 4) void tree_link(struct tree *tree, const char *name, const char *format, ...);
/* An attribute with no value: it opens, and reading it fails with EINVAL. */
void tree_unreadable(struct tree *tree, const char *name);

/* Removes the drafts of killed writers, and the texts that no file shows any more. */
void tree_sweep_store(const struct tree *tree);
