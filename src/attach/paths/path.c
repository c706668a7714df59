#include "attach/paths/path.h"

#include "attach/paths/manager_files.h"
#include "attach/paths/sysfs.h"
#include "base/sys.h"
#include "subnet/directory.h"

#include <stdatomic.h>
#include <stdio.h>

/* Every relative path is then suspect, since the kernel would resolve it in the tree. */
static _Atomic bool working_in_tree;

const char *path_after(const char *path, const char *prefix)
{
	while (*prefix && *path == *prefix) {
		path++;
		prefix++;
	}
	return *prefix ? NULL : path;
}

bool is_under(const char *path, const char *directory)
{
	const char *rest = path_after(path, directory);

	return rest && (*rest == '\0' || *rest == '/');
}

static bool is_interface(const char *name)
{
	return name && name[0] == 'i' && name[1] == 'b' && name[2] >= '0' && name[2] <= '9';
}

/* A kernel without SCSI or PCI lacks these. ibsrpdm and srp_daemon give up without the first. */
static bool is_under_missing(const char *path, const char *directory)
{
	return is_under(path, directory) && sys(faccessat, AT_FDCWD, directory, F_OK) == -ENOENT;
}

static bool is_our_pci(const char *path)
{
	return path_after(path, "/sys/devices/pci" PCI_DOMAIN) ||
	       path_after(path, "/sys/bus/pci/devices/" PCI_DOMAIN) ||
	       path_after(path, "/sys/class/pci_bus/" PCI_DOMAIN) ||
	       is_under(path, "/sys/bus/pci/drivers/" PCI_DRIVER) ||
	       is_under_missing(path, "/sys/bus/pci") ||
	       is_under_missing(path, "/sys/class/pci_bus");
}

static bool starts_elsewhere(const char *absolute)
{
	static const bool MAY_BE_OURS[UCHAR_MAX + 1] = {
		['/'] = true, ['.'] = true, ['d'] = true, ['p'] = true,
		['r'] = true, ['s'] = true, ['v'] = true
	};

	return !MAY_BE_OURS[(unsigned char)absolute[1]];
}

bool path_is_ours(const char *path)
{
	if (path_is_null(path) || path[0] != '/' || starts_elsewhere(path))
		return false;
	if (path[1] == 'd')
		return is_under(path, "/dev/infiniband");
	if (path[1] == 'v' || path[1] == 'r')
		return path_is_managers(path);
	if (path[1] != 's' || !path_after(path, "/sys/"))
		return false;
	return path_after(path, "/sys/class/infiniband") ||
	       is_under(path, "/sys/class/misc/rdma_cm") || is_our_pci(path) ||
	       is_interface(path_after(path, "/sys/class/net/")) ||
	       is_under(path, "/sys/devices/virtual/misc/rdma_cm") ||
	       is_under_missing(path, "/sys/class/scsi_host");
}

enum hint {
	CLIMBS = 1,
	MAY_BE_DISTINCTIVE = 2,
};

/* What a part of a path may be, by its first letter. */
static const uint8_t FIRST[UCHAR_MAX + 1] = {
	['.'] = CLIMBS,
	['5'] = MAY_BE_DISTINCTIVE,
	['c'] = MAY_BE_DISTINCTIVE,
	['h'] = MAY_BE_DISTINCTIVE,
	['i'] = MAY_BE_DISTINCTIVE,
	['p'] = MAY_BE_DISTINCTIVE,
	['r'] = MAY_BE_DISTINCTIVE,
	['s'] = MAY_BE_DISTINCTIVE,
};

/* Each path of ours has one of these parts. The last is where a walk needs fresh values. */
static bool is_distinctive(const char *part)
{
	if (FIRST[(unsigned char)part[0]] != MAY_BE_DISTINCTIVE)
		return false;
	switch (part[0]) {
	case 'i':
		return is_interface(part) || path_after(part, "infiniband");
	case '5':
		return path_after(part, PCI_DOMAIN);
	case 'p':
		return path_after(part, "pci" PCI_DOMAIN);
	case 'r':
		return is_under(part, "rdma_cm");
	case 's':
		return is_under(part, PCI_DRIVER) || is_under(part, "scsi_host");
	case 'h':
		return is_under(part, "hw_counters");
	default:
		return is_under(part, "counters");
	}
}

/* By its parts' first letters. The loop has the only branch: a system call spoils prediction. */
static unsigned hints_in(const char *path)
{
	const unsigned char *at = (const unsigned char *)path;
	unsigned hints = FIRST[*at];

	for (; *at; at++)
		hints |= FIRST[at[1]] & -(unsigned)(at[0] == '/');
	return hints;
}

bool path_is_elsewhere(const char *path)
{
	if (unlikely(path_is_null(path) || !path[0]))
		return true;
	const unsigned hints = hints_in(path);
	/* If it is relative, and if it is absolute. An index chooses without a branch. */
	const unsigned doubts[] = {
		hints | atomic_load_explicit(&working_in_tree, memory_order_relaxed),
		(hints & CLIMBS) | !starts_elsewhere(path),
	};

	return !doubts[path[0] == '/'];
}

bool path_may_be_kernels(const char *path)
{
	return path[1] == '/' || path[1] == '.' || is_under(path, "/sys") ||
	       is_under(path, "/dev") || hints_in(path) & CLIMBS;
}

bool path_is_suspect(const char *path)
{
	if (path_is_null(path))
		return false;
	if (path[0] == '/' && !path_may_be_kernels(path))
		return false;
	if (path[0] && path[0] != '/' &&
	    atomic_load_explicit(&working_in_tree, memory_order_relaxed))
		return true;
	/* A walk leaves a directory of ours this way, and checks where it has come to. */
	if (path[0] == '.' && strcmp(path, "..") == 0)
		return true;
	/* Without strchr: after a system call, the jump to it costs more than the whole search. */
	for (; !is_distinctive(path); path++)
		for (; *path != '/'; path++)
			if (!*path)
				return false;
	return true;
}

bool path_restore(char *resolved)
{
	const struct view *view = strstr(resolved, "/" SYSFS_STORE "/") ? attach_view() : NULL;
	char root[PATH_MAX];

	if (!view)
		return false;
	sysfs_root(view, root);
	const char *rest = path_after(resolved, root);

	if (!rest || (*rest && *rest != '/'))
		return false;
	rest = *rest ? rest : "/";
	memmove(resolved, rest, strlen(rest) + 1);
	return true;
}

static bool find_directory(int directory, char path[PATH_MAX])
{
	char link[sizeof("/proc/self/fd/-2147483648")];

	if (directory == AT_FDCWD)
		return sys(getcwd, path, PATH_MAX) > 0 && path[0] == '/';
	snprintf(link, sizeof(link), "/proc/self/fd/%d", directory);
	const long length = sys(readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);

	path[MAX(length, 0)] = '\0';
	return path[0] == '/';
}

/* Only the kernel knows the parent of what may be a link, or missing. */
static bool find_parent(char path[PATH_MAX])
{
	const int parent = sys_open(AT_FDCWD, strcat(path, "/.."), O_PATH);
	const bool found = parent >= 0 && find_directory(parent, path);

	sys_close(parent);
	return found;
}

/*
 * Appends `path` to `plain`, which has no links in it, without empty and dot parts. Once it is in
 * our tree the rest stays as it is, for the kernel to follow the links there.
 */
static bool append_plainly(char plain[PATH_MAX], const char *path)
{
	size_t used = strcmp(plain, "/") == 0 ? 0 : strlen(plain);
	bool is_resolved = true;

	if (used + 1 + strlen(path) >= PATH_MAX)
		return false;
	plain[used] = '\0';
	while (*(path += strspn(path, "/"))) {
		const size_t length = strcspn(path, "/");

		if (is_under(path, "..") && !is_resolved) {
			if (!find_parent(plain) || strlen(plain) + strlen(path) >= PATH_MAX)
				return false;
			used = plain[1] ? strlen(plain) : 0;
			plain[used] = '\0';
			is_resolved = true;
		} else if (is_under(path, "..")) {
			used = used ? (size_t)(strrchr(plain, '/') - plain) : 0;
			plain[used] = '\0';
		} else if (!is_under(path, ".")) {
			used += (size_t)sprintf(plain + used, "/%.*s", (int)length, path);
			if (path_is_ours(plain)) {
				strcpy(plain + used, path + length);
				return true;
			}
			/* The machine may lack the directories of /sys that lead to ours. */
			is_resolved = is_under(plain, "/sys");
		}
		path += length;
	}
	if (!used)
		strcpy(plain, "/");
	return true;
}

const char *path_normalise(int directory, const char *path, char plain[PATH_MAX])
{
	if (path_is_ours(path))
		return path;
	plain[0] = '\0';
	if (path[0] != '/' && !find_directory(directory, plain))
		return path;
	const bool from_tree = path_restore(plain);

	return append_plainly(plain, path) && (from_tree || path_is_ours(plain)) ? plain : path;
}

bool path_works_in_tree(void)
{
	return working_in_tree;
}

/* A vfork child that changes directory must not clear this for its parent. */
__attribute__((constructor, noinline)) void path_note_directory(void)
{
	char directory[PATH_MAX];
	const bool inside =
		find_directory(AT_FDCWD, directory) && strstr(directory, "/" SYSFS_STORE "/");

	if (inside || (working_in_tree && !in_vfork_child()))
		working_in_tree = inside;
}
