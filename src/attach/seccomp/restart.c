#include "attach/seccomp/restart.h"

#include <stdarg.h>
#include <string.h>
#include <sys/sysmacros.h>

/* clang-format off */
#define RESTARTED(X)                                                                               \
	X(int, -1, stat, (const char *a, struct stat *b), (a, b))                                  \
	X(int, -1, lstat, (const char *a, struct stat *b), (a, b))                                 \
	X(int, -1, fstatat, (int a, const char *b, struct stat *c, int d), (a, b, c, d))           \
	X(int, -1, statx, (int a, const char *b, int c, unsigned d, struct statx *e), (a, b, c, d, e)) \
	X(int, -1, statfs, (const char *a, struct statfs *b), (a, b))                              \
	X(int, -1, access, (const char *a, int b), (a, b))                                         \
	X(int, -1, euidaccess, (const char *a, int b), (a, b))                                     \
	X(int, -1, faccessat, (int a, const char *b, int c, int d), (a, b, c, d))                  \
	X(ssize_t, -1, readlink, (const char *a, char *b, size_t c), (a, b, c))                    \
	X(ssize_t, -1, readlinkat, (int a, const char *b, char *c, size_t d), (a, b, c, d))        \
	X(char *, NULL, realpath, (const char *a, char *b), (a, b))                                \
	X(char *, NULL, canonicalize_file_name, (const char *a), (a))                              \
	X(int, -1, chdir, (const char *a), (a))                                                    \
	X(char *, NULL, getcwd, (char *a, size_t b), (a, b))                                       \
	X(DIR *, NULL, opendir, (const char *a), (a))                                              \
	X(struct dirent *, NULL, readdir, (DIR *a), (a))                                           \
	X(int, -1, uname, (struct utsname *a), (a))
/* clang-format on */

static struct real libc;

/* readdir tells its end from a failure only by leaving errno alone. */
#define REPEAT(call, failed, may_repeat)                                                           \
	for (const int before = errno;;) {                                                         \
		errno = 0;                                                                         \
		const typeof(call) result = (call);                                                \
		const int cause = errno;                                                           \
		if (result != (failed) || cause != EINTR || !(may_repeat)) {                       \
			errno = cause ?: before;                                                   \
			return result;                                                             \
		}                                                                                  \
	}

#define DEFINE(type, failed, name, parameters, arguments)                                          \
	static type restarted_##name parameters                                                    \
	{                                                                                          \
		REPEAT(libc.name arguments, failed, true)                                          \
	}
RESTARTED(DEFINE)

/* An alarm may be meant to end the wait for a FIFO or a terminal. /dev/null has major number 1. */
static bool opens_at_once(int directory, const char *path)
{
	struct stat status;

	return restarted_fstatat(directory, path, &status, 0) < 0 ||
	       !(S_ISFIFO(status.st_mode) ||
	         (S_ISCHR(status.st_mode) && major(status.st_rdev) != 1));
}

static int restarted_openat(int directory, const char *path, int flags, mode_t mode)
{
	REPEAT(libc.openat(directory, path, flags, mode), -1, opens_at_once(directory, path))
}

/* The preload always passes a mode. */
#define WITH_MODE(directory)                                                                       \
	va_list rest;                                                                              \
	va_start(rest, flags);                                                                     \
	const mode_t mode = va_arg(rest, mode_t);                                                  \
	va_end(rest);                                                                              \
	return restarted_openat(directory, path, flags, mode)

static int variadic_open(const char *path, int flags, ...)
{
	WITH_MODE(AT_FDCWD);
}

static int variadic_openat(int directory, const char *path, int flags, ...)
{
	WITH_MODE(directory);
}

static int fortified_open(const char *path, int flags)
{
	REPEAT(libc.__open_2(path, flags), -1, opens_at_once(AT_FDCWD, path))
}

static int fortified_openat(int directory, const char *path, int flags)
{
	REPEAT(libc.__openat_2(directory, path, flags), -1, opens_at_once(directory, path))
}

static FILE *restarted_fopen(const char *path, const char *mode)
{
	REPEAT(libc.fopen(path, mode), NULL, opens_at_once(AT_FDCWD, path))
}

#define REPLACE(type, failed, name, parameters, arguments) functions->name = restarted_##name;

void restart_trapped_calls(struct real *functions)
{
	/* Two threads may resolve the functions at once. */
	static _Atomic bool taken;

	if (atomic_exchange(&taken, true))
		return;
	memcpy(&libc, functions, sizeof(libc));
	RESTARTED(REPLACE)
	functions->open = variadic_open;
	functions->openat = variadic_openat;
	functions->__open_2 = fortified_open;
	functions->__openat_2 = fortified_openat;
	functions->fopen = restarted_fopen;
}
