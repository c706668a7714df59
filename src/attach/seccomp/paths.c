/* The calls that take a path. Those of libc here are the preload's. */
#include "attach/net/interface.h"
#include "attach/paths/redirect.h"
#include "attach/paths/sysfs.h"
#include "attach/real.h"
#include "attach/seccomp/caller.h"
#include "attach/seccomp/serve.h"
#include "attach/site/site.h"
#include "base/program.h"
#include "base/sys.h"
#include "subnet/directory.h"

/* Any such call, in the form of its *at version. */
struct request {
	int number, directory;
	uint64_t path, rest[3];
};

static struct request decode(struct trap *call)
{
	const uint64_t *args = call->args;
	struct request request = { call->number, AT_FDCWD, args[0], { args[1], args[2] } };

	switch (call->number) {
#ifdef SYS_open
	case SYS_open:
		request.number = SYS_openat;
		return request;
	case SYS_readlink:
		request.number = SYS_readlinkat;
		return request;
	case SYS_access:
		return (struct request){ SYS_faccessat2, AT_FDCWD, args[0], { args[1] } };
	case SYS_stat:
		return (struct request){ SYS_newfstatat, AT_FDCWD, args[0], { args[1] } };
	case SYS_lstat:
		return (struct request){
			SYS_newfstatat, AT_FDCWD, args[0], { args[1], AT_SYMLINK_NOFOLLOW }
		};
#endif
	case SYS_statfs:
	case SYS_chdir:
		return request;
	case SYS_faccessat:
		return (struct request){ SYS_faccessat2, (int)args[0], args[1], { args[2] } };
	case SYS_openat2: /* struct open_how starts with the flags and the mode */
		request = (struct request){ SYS_openat, (int)args[0], args[1], { 0 } };
		if (trap_read(call, args[2], request.rest, 2 * sizeof(uint64_t)) < 0)
			request.path = 0;
		return request;
	default:
		return (struct request){
			call->number, (int)args[0], args[1], { args[2], args[3], args[4] }
		};
	}
}

/* Takes over `fd`, which may be a negative errno. */
static long give_file(const struct trap *call, int fd, int flags)
{
	const long result = fd < 0 ? fd : trap_answer_with_fd(call, fd, -1, flags & O_CLOEXEC);

	sys_close(fd);
	return result;
}

/* Linux passes on no descriptor that is only a path, so the caller gets one for reading. */
static long open_ours(const struct trap *call, const char *path, int flags, mode_t mode)
{
	char obstacle[128];

	if (flags & O_PATH)
		return give_file(
			call,
			sys_open(AT_FDCWD, REDIRECT(path), flags & (O_DIRECTORY | O_NOFOLLOW)),
			flags);
	if (flags & O_DIRECTORY || !path_device(path)) {
		const int fd = open(path, flags | O_NOCTTY, mode);

		return give_file(call, fd < 0 ? -errno : fd, flags);
	}
	snprintf(obstacle, sizeof(obstacle), "opens %.64s other than through the preloaded glibc",
	         path);
	caller_report(call, obstacle);
	return -ENODEV;
}

/* Answers with `size` bytes at `address`, unless libc's `result` is a failure. */
static long give(struct trap *call, long result, uint64_t address, const void *bytes, size_t size)
{
	return result < 0 ? -errno : trap_write(call, address, bytes, size) ?: result;
}

static long read_link(struct trap *call, const char *path, uint64_t address, int room)
{
	char target[PATH_MAX];
	const ssize_t size = readlink(path, target, (size_t)MIN(MAX(room, 0), PATH_MAX));

	return give(call, size, address, target, (size_t)size);
}

static long carry_out(struct trap *call, const struct request *request, const char *path)
{
	const uint64_t *rest = request->rest;
	union {
		struct stat stat;
		struct statx statx;
		struct statfs statfs;
	} status;

	switch (request->number) {
	case SYS_openat:
		return open_ours(call, path, (int)rest[0], (mode_t)rest[1]);
	case SYS_newfstatat:
		return give(call, fstatat(AT_FDCWD, path, &status.stat, (int)rest[1]), rest[0],
		            &status, sizeof(status.stat));
	case SYS_statx:
		return give(call,
		            statx(AT_FDCWD, path, (int)rest[0], (unsigned)rest[1], &status.statx),
		            rest[2], &status, sizeof(status.statx));
	case SYS_statfs:
		return give(call, statfs(path, &status.statfs), rest[0], &status,
		            sizeof(status.statfs));
	case SYS_faccessat2:
		return faccessat(AT_FDCWD, path, (int)rest[0], (int)rest[1]) < 0 ? -errno : 0;
	case SYS_readlinkat:
		return read_link(call, path, rest[0], (int)rest[1]);
	default:
		return serve_chdir(call, REDIRECT(path));
	}
}

static bool opens_to_read(const struct request *request)
{
	return request->number == SYS_openat &&
	       !(request->rest[0] & (O_ACCMODE | O_TRUNC | O_PATH | O_DIRECTORY));
}

static long serve_boot_id(struct trap *call, const struct request *request)
{
	const int fd =
		opens_to_read(request) && caller_adopt(call, false) ? site_open(BOOT_ID_PATH) : -1;

	return fd < 0 ? TRAP_CONTINUE : give_file(call, fd, (int)request->rest[0]);
}

/* Go reads the file again only once its time or size has changed. */
static long serve_hosts(struct trap *call, const struct request *request)
{
	const bool reads = opens_to_read(request);
	const int fd = (reads || request->number == SYS_newfstatat) && caller_adopt(call, false)
	                       ? serve_open_hosts(call)
	                       : -1;
	struct stat status;

	if (fd < 0)
		return TRAP_CONTINUE;
	if (reads)
		return give_file(call, fd, (int)request->rest[0]);
	const long result =
		give(call, fstat(fd, &status), request->rest[0], &status, sizeof(status));

	sys_close(fd);
	return result;
}

/*
 * musl's loader gives up on a library that was linked with glibc, but passes over a missing one.
 * So LD_PRELOAD can stay, for the programs that this one starts.
 */
static bool is_musl_preloading(const struct trap *call, const struct request *request,
                               const char *path)
{
	return request->number == SYS_openat && request->rest[0] & O_CLOEXEC &&
	       strstr(basename(path), LIBRARY_STEM) && caller_is_musl(call);
}

static bool is_in_tree(const char *path)
{
	return strstr(path, "/" SYSFS_STORE "/");
}

/* Under `run --ipoib` the kernel has the interface, and we would find our own host's. */
static bool is_other_kernel_interface(const struct trap *call, const char *path)
{
	char real_path[PATH_MAX];

	return interface_real_path(path, real_path) && !caller_shares_network(call);
}

/* `start` is where a relative `path` starts, as the kernel has it. */
static long serve_resolved(struct trap *call, const struct request *request, char *start,
                           const char *path)
{
	char whole[2 * PATH_MAX], plain[PATH_MAX];
	const bool from_tree =
		is_in_tree(start) && caller_adopt(call, false) && path_restore(start);

	snprintf(whole, sizeof(whole), "%s%s%s", start, *start && start[1] ? "/" : "", path);
	if (strlen(whole) >= PATH_MAX)
		return TRAP_CONTINUE;
	path = path_is_suspect(path) || path_is_suspect(whole)
	               ? path_normalise(AT_FDCWD, whole, plain)
	               : whole;
	if (from_tree ? !path_is_ours(path) && !is_under(path, "/sys")
	              : !path_is_ours(path) || !caller_adopt(call, strstr(path, "/infiniband")))
		return TRAP_CONTINUE;
	return is_other_kernel_interface(call, path) ? TRAP_CONTINUE
	                                             : carry_out(call, request, path);
}

long serve_path(struct trap *call)
{
	const struct request request = decode(call);
	char path[PATH_MAX], start[PATH_MAX];
	const int result = trap_read_path(call, request.path, path);

	if (result == -EACCES || result == -EPERM)
		caller_report_closed(call);
	start[0] = '\0';
	if (result < 0 || !path[0] ||
	    (path[0] != '/' && !trap_find_directory(call, request.directory, start)))
		return TRAP_CONTINUE;
	if (strcmp(path, "/etc/hosts") == 0)
		return serve_hosts(call, &request);
	if (path_is_boot_id(path))
		return serve_boot_id(call, &request);
	if (is_musl_preloading(call, &request, path))
		return -ENOENT;
	if (request.number == SYS_openat && path_after(basename(path), "libibverbs"))
		caller_loads_verbs(call);
	return serve_resolved(call, &request, start, path);
}

long serve_getcwd(struct trap *call)
{
	char path[PATH_MAX];

	if (!trap_find_directory(call, AT_FDCWD, path) || !is_in_tree(path) ||
	    !caller_adopt(call, false) || !path_restore(path))
		return TRAP_CONTINUE;
	const size_t size = strlen(path) + 1;

	return size > call->args[1] ? -ERANGE : give(call, (long)size, call->args[0], path, size);
}
