/* A host's part of /sys and /dev, as real files in the fabric's directory. */
#pragma once

#include "attach/attach.h"
#include "attach/paths/tree.h"

/* Paths are told apart by their text, so our PCI domain is one that machines do not use. */
#define PCI_DOMAIN "5b00:"
#define PCI_DRIVER "softband"

struct pci_text {
	char text[80];
};

/* Of the host's adapter with this index: its address, and its directory under /sys. */
struct pci_text sysfs_pci_address(unsigned adapter);
struct pci_text sysfs_adapter(unsigned adapter);
void sysfs_write_pci(struct tree *tree, const struct fabric *fabric, uint32_t node,
                     unsigned adapter);

/* Gives the directory that stands for "/", and returns the length of its path. */
size_t sysfs_root(const struct view *view, char root[PATH_MAX]);

/*
 * Builds the tree at its first use, and rewrites what can change when the fabric has changed. The
 * counters change all the time, so they are rewritten only on request: `counters` is NULL for none,
 * the name of a file, or empty for all.
 */
int sysfs_update(const struct view *view, const char *root, const char *counters);
/* Those that a path leads to, in that form. */
const char *sysfs_counter_in(const char *path);

/* The content: all of it, the part that follows the ports' state, and the counters. */
void sysfs_write_all(struct tree *tree, const struct view *view);
void sysfs_write_state(struct tree *tree, const struct view *view);
void sysfs_write_counters(struct tree *tree, const struct view *view, const char *only);
/* Below the current directory, which is the port's. */
void sysfs_write_port_counters(struct tree *tree, const struct fabric *fabric, uint32_t port,
                               const char *only);

/* Of a port with an address, on the host's adapter with this index. */
void sysfs_write_interface(struct tree *tree, unsigned adapter, const struct fabric *fabric,
                           const struct port *port);
void sysfs_write_interface_state(struct tree *tree, unsigned adapter, const struct fabric *fabric,
                                 const struct port *port);
