#include "attach/paths/redirect.h"

#include "attach/file.h"
#include "attach/net/interface.h"
#include "attach/paths/manager_files.h"
#include "attach/paths/sysfs.h"
#include "attach/ucma/ucma.h"
#include "attach/umad/umad.h"
#include "attach/verbs/uverbs.h"
#include "link/power.h"
#include "subnet/ethernet.h"

#include <errno.h>
#include <stdio.h>

const char *path_redirect(const char *path, char moved[PATH_MAX])
{
	const struct view *view =
		strstr(path, "/infiniband") ? attach_view_or_warn() : attach_view();

	if (!view)
		return path;
	if (path_is_managers(path))
		return manager_path(view, path, moved) ? moved : path;
	if (interface_real_path(path, moved))
		return moved;
	const int saved_errno = errno;
	const size_t root_length = sysfs_root(view, moved);
	const bool usable = root_length + strlen(path) < PATH_MAX &&
	                    sysfs_update(view, moved, sysfs_counter_in(path)) == 0;

	errno = saved_errno;
	if (!usable)
		return path;
	strcpy(moved + root_length, path);
	return moved;
}

static bool is_numbered(const char *name, const char *stem, unsigned index)
{
	char candidate[NAME_SIZE];

	snprintf(candidate, sizeof(candidate), "%s%u", stem, index);
	return strcmp(name, candidate) == 0;
}

dev_t path_device(const char *path)
{
	const char *name = path_is_ours(path) ? path_after(path, "/dev/infiniband/") : NULL;
	const struct view *view = name ? attach_view() : NULL;

	if (!view)
		return 0;
	name += strspn(name, "./");
	if (strcmp(name, "rdma_cm") == 0)
		return DEVICE_RDMA_CM;
	for (unsigned index = 0; host_adapter(view, index) != NO_INDEX; index++)
		if (is_numbered(name, "uverbs", index) &&
		    !view->fabric.nodes[host_adapter(view, index)].unplugged)
			return DEVICE_UVERBS(index);
	for (unsigned index = 0; host_port(view, index) != NO_INDEX; index++) {
		if (port_is_unplugged(&view->fabric, host_port(view, index)))
			continue;
		if (is_numbered(name, "umad", index))
			return DEVICE_UMAD(index);
		if (is_numbered(name, "issm", index) && !fabric_is_ethernet(&view->fabric))
			return DEVICE_ISSM(index);
	}
	return 0;
}

int device_open(dev_t device, int flags)
{
	const int saved_errno = errno;
	int fd;

	if (device == DEVICE_RDMA_CM)
		fd = ucma_open(flags);
	else if (device >= DEVICE_UVERBS(0))
		fd = uverbs_open(minor(device) - minor(DEVICE_UVERBS(0)), flags);
	else if (device >= DEVICE_ISSM(0))
		fd = issm_open(minor(device) - minor(DEVICE_ISSM(0)), flags);
	else
		fd = umad_open(minor(device), flags);
	errno = saved_errno;
	return fd;
}
