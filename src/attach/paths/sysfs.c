/*
 * Any process on the host may write the tree, and none waits for another. The tree's name comes
 * from the fabric's salt, so that a program left over from an earlier fabric cannot write into it,
 * and from the host's adapters, so that another model, an unplugged one, or one more interface
 * gets another tree.
 */
#include "attach/paths/sysfs.h"

#include "base/sys.h"
#include "base/text.h"
#include "subnet/address.h"
#include "subnet/directory.h"
#include "verbs/verbs.h"

#include <inttypes.h>
#include <stdio.h>

size_t sysfs_root(const struct view *view, char root[PATH_MAX])
{
	const struct fabric *fabric = &view->fabric;
	uint64_t identity = fabric->root->salt;

	for (uint32_t node = fabric->hosts[view->host].first_adapter; node != NO_INDEX;
	     node = fabric->nodes[node].next_adapter)
		identity = text_hash(identity + fabric->nodes[node].model +
		                             fabric->nodes[node].unplugged *
		                                     (uint64_t)FABRIC_MODELS_MAX,
		                     fabric->nodes[node].device);
	host_for_each_port(port, fabric, &fabric->hosts[view->host])
		identity += fabric->ports[port].address != 0;
	return (size_t)snprintf(root, PATH_MAX, "%s/" SYSFS_STORE "/%" PRIx64 "-%" PRIu32,
	                        view->directory, identity, view->host);
}

static int open_directory(int parent, const char *name)
{
	return sys_open(parent, name, O_RDONLY | O_DIRECTORY);
}

static int make_directory(int parent, const char *name)
{
	if (parent < 0)
		return parent;
	sys(mkdirat, parent, name, 0755);
	return open_directory(parent, name);
}

/*
 * Builds aside and renames: libibverbs takes a device whose directory has a new time stamp for
 * another device. Of several builders the first wins.
 */
static int build(const struct view *view, int store, const char *root)
{
	char draft[NAME_SIZE];

	snprintf(draft, sizeof(draft), "tree-%ld-%" PRIx64 "-%" PRIu32, sys(gettid), clock_now(),
	         view->host);
	struct tree tree = { .root = make_directory(store, draft), .store = store };

	if (tree.root < 0)
		return tree.root;
	sysfs_write_all(&tree, view);
	if (tree.error || sys(renameat2, store, draft, AT_FDCWD, root, 0) < 0) {
		directory_empty(tree.root, NULL);
		sys(unlinkat, store, draft, AT_REMOVEDIR);
	}
	sys_close(tree.root);
	return tree.error ?: open_directory(AT_FDCWD, root);
}

/* A slow writer may put older values over newer ones, so each checks afterwards and repeats. */
static void refresh(struct tree *tree, const struct view *view)
{
	uint32_t epoch;

	do {
		epoch = view->fabric.root->config_epoch;
		sysfs_write_state(tree, view);
	} while (!tree->error && epoch != view->fabric.root->config_epoch);
	tree_sweep_store(tree);
	if (!tree->error)
		view->fabric.hosts[view->host].sysfs_epoch = epoch;
}

static int open_tree(struct tree *tree, const struct view *view, const char *root)
{
	const int directory = open_directory(AT_FDCWD, view->directory);

	*tree = (struct tree){ .root = -1, .store = make_directory(directory, SYSFS_STORE) };
	sys_close(directory);
	if (tree->store < 0)
		return tree->store;
	tree->root = open_directory(AT_FDCWD, root);
	if (tree->root == -ENOENT)
		tree->root = build(view, tree->store, root);
	return MIN(tree->root, 0);
}

int sysfs_update(const struct view *view, const char *root, const char *counters)
{
	const bool stale =
		view->fabric.hosts[view->host].sysfs_epoch != view->fabric.root->config_epoch;
	struct tree tree;

	if (view->fabric.hosts[view->host].removed)
		return -ENODEV;
	if (!stale && !counters)
		return 0;
	const int result = open_tree(&tree, view, root);

	if (result == 0 && stale)
		refresh(&tree, view);
	if (result == 0 && counters) {
		hca_settle_counters(&view->fabric);
		sysfs_write_counters(&tree, view, counters);
	}
	sys_close(tree.root);
	sys_close(tree.store);
	if (result == -ENOSPC)
		attach_warn_no_device(
			&(struct error){ "cannot show the devices: No space left; enlarge /dev/shm "
		                         "or set " ENV_DIR });
	return result;
}
