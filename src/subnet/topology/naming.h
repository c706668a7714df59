/* Which host each adapter belongs to, going by its description. */
#pragma once

#include "subnet/topology/topology.h"

#define DEFAULT_DEVICE "softband0"

/*
 * Fills each adapter's `host` and `device`, so that no two have both alike, ignoring case. The
 * names depend on descriptions and GUIDs alone, not on the file's order. Returns 0 or -ENOMEM.
 */
int naming_assign(struct topology *topology);

struct device_name {
	char text[NAME_SIZE];
};

/* Whether a host may be called so. */
bool naming_is_name(const char *word);
/* The same, and it means nothing else to a resolver or on our command line. */
bool naming_is_host_name(const char *name);
bool naming_is_device_name(const char *name);
/* Counts on from a host's first device, whose place is zero. */
struct device_name naming_nth_device(const char *first, unsigned place);
/* Changes the description too, if that ends in the old name. */
void naming_rename(char device[NAME_SIZE], char description[NAME_SIZE + 1], const char *name);

/*
 * Names each host's first device `first`, such as mlx5_0, and counts on from there for its others.
 * Does nothing if `first` is NULL or empty.
 */
int naming_rename_devices(struct topology *topology, const char *first, struct error *err);

/* The adapters, sorted by host and then by device. The caller frees the array. NULL on failure. */
struct topology_node **naming_sorted_adapters(const struct topology *topology, uint32_t *count);
