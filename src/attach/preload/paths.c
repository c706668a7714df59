/* libc's calls on paths, but for the stat family and those that list directories. */
#include "attach/paths/manager_files.h"
#include "attach/paths/redirect.h"
#include "attach/real.h"
#include "attach/site/site.h"
#include "base/sys.h"

#include <string.h>

/* No attribute can be set by writing to it, not even by root: equal ones share a file. */
static int open_ours(const char *path, int flags, mode_t mode)
{
	const dev_t device = flags & (O_PATH | O_DIRECTORY) ? 0 : path_device(path);

	if (device)
		return (int)libc_result(device_open(device, flags));
	if (flags & (O_ACCMODE | O_CREAT | O_TRUNC) && !path_is_managers(path))
		return (int)libc_result(-EACCES);
	return real()->open(REDIRECT(path), flags, mode);
}

/*
 * Apart, so that a path elsewhere ends in a jump to libc. After a system call each return is
 * mispredicted, and one more would cost more than all our checks.
 */
static NEVER_INLINE int open_suspect(int directory, const char *path, int flags, mode_t mode)
{
	const bool reads_boot_id = path_is_boot_id(path) && !(flags & (O_ACCMODE | O_PATH));
	const int boot_id = reads_boot_id ? site_open(path) : -1;

	if (boot_id >= 0) {
		sys(fcntl, boot_id, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0);
		return boot_id;
	}
	path = PLAIN(directory, path);
	if (path_is_ours(path))
		return open_ours(path, flags, mode);
	return directory == AT_FDCWD ? real()->open(path, flags, mode)
	                             : real()->openat(directory, path, flags, mode);
}

/* A va_list would forbid that jump. Linux passes the mode alike either way, or else ignores it. */
static __attribute__((flatten)) int open_with_mode(const char *path, int flags, mode_t mode)
{
	return likely(path_is_elsewhere(path) && real_is_resolved())
	               ? real_functions.open(path, flags, mode)
	               : open_suspect(AT_FDCWD, path, flags, mode);
}
EXPORT int open(const char *path, int flags, ...) __attribute__((alias("open_with_mode")));
EXPORT_ALIAS(open64, open);

EXPORT int __open_2(const char *path, int flags)
{
	path = PLAIN(AT_FDCWD, path);
	return path_is_ours(path) ? open_ours(path, flags, 0) : real()->__open_2(path, flags);
}
EXPORT_ALIAS(__open64_2, __open_2);

static __attribute__((flatten)) int openat_with_mode(int directory, const char *path, int flags,
                                                     mode_t mode)
{
	return likely(path_is_elsewhere(path) && real_is_resolved())
	               ? real_functions.openat(directory, path, flags, mode)
	               : open_suspect(directory, path, flags, mode);
}
EXPORT int openat(int directory, const char *path, int flags, ...)
	__attribute__((alias("openat_with_mode")));
EXPORT_ALIAS(openat64, openat);

EXPORT int __openat_2(int directory, const char *path, int flags)
{
	path = PLAIN(directory, path);
	return path_is_ours(path) ? open_ours(path, flags, 0)
	                          : real()->__openat_2(directory, path, flags);
}
EXPORT_ALIAS(__openat64_2, __openat_2);

static bool writes(const char *mode)
{
	return mode[0] != 'r' || strchr(mode, '+');
}

static FILE *open_site_file(const char *path, const char *mode)
{
	const int fd = site_open(path);
	FILE *stream = fd < 0 ? NULL : real()->fdopen(fd, mode);

	if (!stream)
		sys_close(fd);
	return stream;
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
	FILE *stream;

	if (unlikely(path_is_boot_id(path) || path_may_be_settings(path)) && !writes(mode) &&
	    (stream = open_site_file(path, mode)))
		return stream;
	path = PLAIN(AT_FDCWD, path);
	if (path_is_ours(path) && writes(mode) && !path_is_managers(path)) {
		errno = EACCES;
		return NULL;
	}
	return real()->fopen(REDIRECT(path), mode);
}
EXPORT_ALIAS(fopen64, fopen);

static char *restored(char *resolved)
{
	if (resolved)
		path_restore(resolved);
	return resolved;
}

static int changed_directory(int result)
{
	if (result == 0)
		path_note_directory();
	return result;
}

EXPORT int chdir(const char *path)
{
	const char *place = LOCATE(AT_FDCWD, path);
	const int result = real()->chdir(place);

	return place != path || path_works_in_tree() ? changed_directory(result) : result;
}

EXPORT int fchdir(int fd)
{
	return changed_directory(real()->fchdir(fd));
}

EXPORT char *getcwd(char *path, size_t room)
{
	return restored(real()->getcwd(path, room));
}

EXPORT char *__getcwd_chk(char *path, size_t room, size_t real_room)
{
	return restored(real()->__getcwd_chk(path, room, real_room));
}

/* A device is for everyone to write, though the file that stands for it is not. */
static int stand_in_mode(int directory, const char *path, int mode)
{
	if (!(mode & W_OK))
		return mode;
	path = PLAIN(directory, path);
	return path_device(path) ? mode & ~W_OK : mode;
}

EXPORT int access(const char *path, int mode)
{
	return real()->access(LOCATE(AT_FDCWD, path), stand_in_mode(AT_FDCWD, path, mode));
}

EXPORT int euidaccess(const char *path, int mode)
{
	return real()->euidaccess(LOCATE(AT_FDCWD, path), stand_in_mode(AT_FDCWD, path, mode));
}
EXPORT_ALIAS(eaccess, euidaccess);

EXPORT int faccessat(int directory, const char *path, int mode, int flags)
{
	return real()->faccessat(directory, LOCATE(directory, path),
	                         stand_in_mode(directory, path, mode), flags);
}

EXPORT ssize_t getxattr(const char *path, const char *name, void *value, size_t room)
{
	return real()->getxattr(LOCATE(AT_FDCWD, path), name, value, room);
}

EXPORT ssize_t lgetxattr(const char *path, const char *name, void *value, size_t room)
{
	return real()->lgetxattr(LOCATE(AT_FDCWD, path), name, value, room);
}

EXPORT ssize_t listxattr(const char *path, char *names, size_t room)
{
	return real()->listxattr(LOCATE(AT_FDCWD, path), names, room);
}

EXPORT ssize_t llistxattr(const char *path, char *names, size_t room)
{
	return real()->llistxattr(LOCATE(AT_FDCWD, path), names, room);
}

EXPORT ssize_t readlink(const char *path, char *target, size_t room)
{
	return real()->readlink(LOCATE(AT_FDCWD, path), target, room);
}

EXPORT ssize_t __readlink_chk(const char *path, char *target, size_t room, size_t real_room)
{
	return real()->__readlink_chk(LOCATE(AT_FDCWD, path), target, room, real_room);
}

EXPORT ssize_t readlinkat(int directory, const char *path, char *target, size_t room)
{
	return real()->readlinkat(directory, LOCATE(directory, path), target, room);
}

EXPORT ssize_t __readlinkat_chk(int directory, const char *path, char *target, size_t room,
                                size_t real_room)
{
	return real()->__readlinkat_chk(directory, LOCATE(directory, path), target, room,
	                                real_room);
}

EXPORT char *canonicalize_file_name(const char *path)
{
	return restored(real()->canonicalize_file_name(LOCATE(AT_FDCWD, path)));
}

EXPORT char *realpath(const char *path, char *resolved)
{
	/* dlsym may have found the old realpath, which cannot allocate. */
	if (!resolved)
		return canonicalize_file_name(path);
	return restored(real()->realpath(LOCATE(AT_FDCWD, path), resolved));
}

EXPORT char *__realpath_chk(const char *path, char *resolved, size_t real_room)
{
	return restored(real()->__realpath_chk(LOCATE(AT_FDCWD, path), resolved, real_room));
}
