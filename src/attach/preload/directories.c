/*
 * Listing directories. Ours are real ones in the host's tree. A few of the machine's, such as
 * /sys/class/net, also hold entries of ours, which readdir gives after the machine's own.
 */
#include "attach/attach.h"
#include "attach/paths/redirect.h"
#include "attach/real.h"
#include "attach/verbs/provider.h"
#include "base/list.h"
#include "base/sys.h"

#include <string.h>
#include <sys/sysmacros.h>

struct shared_directory {
	const char *path;
	dev_t device;
	ino_t inode;
};

/*
 * Listed by name, whatever file system holds the tree: without -C, OpenSM and the diagnostics take
 * the first active device that readdir gives.
 */
static const char DEVICES[] = "/sys/class/infiniband";

/* An open stream on one of those directories. */
struct listing {
	struct list link;
	DIR *theirs, *ours;
	const char *path;
	struct dirent last; /* of DEVICES */
};

static struct shared_directory shared_directories[] = {
	{ .path = "/dev" },
	{ .path = "/sys/class" },
	{ .path = "/sys/class/net" },
	{ .path = "/sys/class/misc" },
	{ .path = "/sys/devices" },
	{ .path = "/sys/devices/virtual/misc" },
	{ .path = "/sys/bus" },
	{ .path = "/sys/bus/pci/devices" },
	{ .path = "/sys/bus/pci/drivers" },
	{ .path = "/sys/class/pci_bus" },
};
static struct list listings = { &listings, &listings };
static _Atomic unsigned listing_count;

static void identify_shared_directories(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(shared_directories); i++) {
		struct stat status;

		if (sys(newfstatat, AT_FDCWD, shared_directories[i].path, &status, 0) == 0) {
			shared_directories[i].device = status.st_dev;
			shared_directories[i].inode = status.st_ino;
		}
	}
}

static const char *shared_path(int directory, const char *path)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct stat status;

	if ((path[0] == '/' && !path_may_be_kernels(path)) ||
	    sys(newfstatat, directory, path, &status, AT_EMPTY_PATH) < 0 ||
	    major(status.st_dev) != 0)
		return NULL;
	pthread_once(&once, identify_shared_directories);
	for (size_t i = 0; i < ARRAY_SIZE(shared_directories); i++)
		if (shared_directories[i].inode == status.st_ino &&
		    shared_directories[i].device == status.st_dev)
			return shared_directories[i].path;
	return NULL;
}

static DIR *track(DIR *stream, const char *shared)
{
	struct listing *listing = stream && shared ? malloc(sizeof(*listing)) : NULL;

	if (listing) {
		*listing = (struct listing){ .theirs = stream, .path = shared };
		attach_lock();
		list_append(&listings, &listing->link);
		listing_count++;
		attach_unlock();
	}
	return stream;
}

static struct listing *listing_of(const DIR *stream)
{
	struct listing *found = NULL;

	if (likely(!listing_count))
		return NULL;
	attach_lock();
	list_for_each(struct listing, listing, &listings, link)
		found = listing->theirs == stream ? listing : found;
	attach_unlock();
	return found;
}

EXPORT DIR *opendir(const char *path)
{
	path = PLAIN(AT_FDCWD, path);
	if (path_is_ours(path)) {
		/* libibverbs looks there before it chooses each device's provider. */
		if (strcmp(strrchr(path, '/'), "/infiniband_verbs") == 0)
			provider_register(__builtin_return_address(0));
		const char *rest = path_after(path, DEVICES);

		return track(real()->opendir(REDIRECT(path)),
		             rest && !rest[strspn(rest, "/")] ? DEVICES : NULL);
	}
	DIR *stream = real()->opendir(path);

	return track(stream, stream ? shared_path(AT_FDCWD, path) : NULL);
}

EXPORT DIR *fdopendir(int fd)
{
	DIR *stream = real()->fdopendir(fd);

	return track(stream, stream ? shared_path(fd, "") : NULL);
}

static bool is_added(const struct listing *listing, const char *name)
{
	char path[sizeof("/sys/devices/virtual/misc/") + NAME_MAX];

	snprintf(path, sizeof(path), "%s/%s", listing->path, name);
	return path_is_ours(path) && sys(faccessat, dirfd(listing->theirs), name, F_OK) < 0;
}

__attribute__((noinline)) static struct dirent *next_added(struct listing *listing)
{
	const int saved_errno = errno;
	struct dirent *entry = NULL;
	char moved[PATH_MAX];

	if (!listing->ours && path_redirect(listing->path, moved) == moved)
		listing->ours = real()->opendir(moved);
	while (listing->ours && (entry = real()->readdir(listing->ours)) &&
	       !is_added(listing, entry->d_name))
		;
	errno = saved_errno;
	return entry;
}

__attribute__((noinline)) static struct dirent *next_by_name(struct listing *listing)
{
	struct dirent next = { 0 };

	real()->rewinddir(listing->theirs);
	for (const struct dirent *entry; (entry = real()->readdir(listing->theirs));)
		if (strverscmp(entry->d_name, listing->last.d_name) > 0 &&
		    (!*next.d_name || strverscmp(entry->d_name, next.d_name) < 0))
			memcpy(&next, entry, MIN(entry->d_reclen, sizeof(next)));
	return *next.d_name ? memcpy(&listing->last, &next, sizeof(next)) : NULL;
}

EXPORT struct dirent *readdir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (!listing)
		return real()->readdir(stream);
	return listing->path == DEVICES ? next_by_name(listing)
	                                : real()->readdir(stream) ?: next_added(listing);
}
EXPORT_ALIAS(readdir64, readdir);

EXPORT void rewinddir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (listing)
		listing->last.d_name[0] = '\0';
	if (listing && listing->ours)
		real()->rewinddir(listing->ours);
	real()->rewinddir(stream);
}

EXPORT int closedir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (listing) {
		attach_lock();
		list_remove(&listing->link);
		listing_count--;
		attach_unlock();
		if (listing->ours)
			real()->closedir(listing->ours);
		free(listing);
	}
	return real()->closedir(stream);
}

typedef int entry_filter(const struct dirent *entry);
typedef int entry_order(const struct dirent **left, const struct dirent **right);

static int compare_entries(const void *left, const void *right, void *order)
{
	return (*(entry_order **)order)((const struct dirent **)left,
	                                (const struct dirent **)right);
}

/* Adds to what scandir has found. It stops short if memory runs out. */
static int scan_added(const char *path, struct dirent ***entries, int count, entry_filter *filter)
{
	DIR *stream = opendir(path);
	struct listing *listing = stream ? listing_of(stream) : NULL;

	for (const struct dirent *entry; listing && (entry = next_added(listing));) {
		if (filter && !filter(entry))
			continue;
		struct dirent **more =
			reallocarray(*entries, (size_t)count + 1, sizeof(struct dirent *));

		if (!more)
			break;
		*entries = more;
		if (!(more[count] = calloc(1, sizeof(*entry))))
			break;
		memcpy(more[count++], entry, MIN(entry->d_reclen, sizeof(*entry)));
	}
	if (stream)
		closedir(stream);
	return count;
}

EXPORT int scandir(const char *path, struct dirent ***entries, entry_filter *filter,
                   entry_order *order)
{
	path = PLAIN(AT_FDCWD, path);
	int count = real()->scandir(REDIRECT(path), entries, filter, order);

	if (count < 0 || !shared_path(AT_FDCWD, path))
		return count;
	count = scan_added(path, entries, count, filter);
	if (order && count)
		qsort_r(*entries, (size_t)count, sizeof(struct dirent *), compare_entries, &order);
	return count;
}
EXPORT_ALIAS(scandir64, scandir);

static void *glob_open(const char *path)
{
	return opendir(path);
}

static struct dirent *glob_read(void *directory)
{
	return readdir(directory);
}

static void glob_close(void *directory)
{
	closedir(directory);
}

/* glob reads directories behind our back unless it is handed the functions to use. */
EXPORT int glob(const char *pattern, int flags, int (*failed)(const char *, int), glob_t *found)
{
	if (!path_is_null(pattern) && found && !(flags & GLOB_ALTDIRFUNC) &&
	    (path_is_suspect(pattern) || path_is_ours(pattern) ||
	     (pattern[0] == '/' && path_may_be_kernels(pattern)))) {
		found->gl_opendir = glob_open;
		found->gl_readdir = glob_read;
		found->gl_closedir = glob_close;
		found->gl_stat = stat;
		found->gl_lstat = lstat;
		flags |= GLOB_ALTDIRFUNC;
	}
	return real()->glob(pattern, flags, failed, found);
}
EXPORT_ALIAS(glob64, glob);
