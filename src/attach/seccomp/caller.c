#include "attach/seccomp/caller.h"

#include "base/maps.h"
#include "base/pidfd.h"
#include "base/program.h"
#include "base/sys.h"
#include "base/text.h"
#include "subnet/directory.h"
#include "subnet/environment.h"
#include "subnet/unreached.h"

#include <argz.h>
#include <stdio.h>
#include <stdlib.h>

/* The server has one thread, and acts for one caller at a time. */
static struct {
	pid_t pid;
	uid_t user;
	char name[16];
	char *text, **entries; /* its environment */
} caller;

static char default_dir[sizeof(ENV_DIR "=") + PATH_MAX], default_fabric[NAME_MAX];
static pid_t last_told;

void caller_set_default(const char *dir, const char *fabric)
{
	snprintf(default_dir, sizeof(default_dir), ENV_DIR "=%s", dir);
	snprintf(default_fabric, sizeof(default_fabric), ENV_FABRIC "=%s", fabric);
}

pid_t caller_pid(void)
{
	return caller.pid;
}

/* The whole file, with a zero after it, to be freed. NULL on failure. */
static char *read_whole(const struct trap *call, const char *name, size_t *size)
{
	const int fd = sys_open(AT_FDCWD, trap_proc(call, "%s", name).text, O_RDONLY);
	char *text = NULL, part[16384];
	FILE *stream = fd < 0 ? NULL : open_memstream(&text, size);

	for (long got; stream && (got = sys(read, fd, part, sizeof(part))) > 0;)
		fwrite(part, 1, (size_t)got, stream);
	if (stream)
		fclose(stream);
	sys_close(fd);
	return text;
}

/* The name of the file whose code has made the call. */
static const char *calling_file(const struct trap *call, struct mapping *mapping)
{
	/* No library is loaded this low, and most Go and static programs are. */
	if (call->instruction <= UINT32_MAX ||
	    !mapping_find(AT_FDCWD, trap_proc(call, "maps").text, call->instruction, mapping))
		return "";
	return basename(mapping->path);
}

bool caller_is_musl(const struct trap *call)
{
	struct mapping mapping;
	const char *file = calling_file(call, &mapping);

	return strstr(file, "ld-musl") || strcmp(file, "libc.so") == 0;
}

static bool has_preload(const struct trap *call)
{
	size_t size;
	char *maps = read_whole(call, "maps", &size);
	const bool has = maps && strstr(maps, "/" PRELOAD_NAME);

	free(maps);
	return has;
}

bool caller_is_preloaded(const struct trap *call)
{
	struct mapping mapping;
	const char *file = calling_file(call, &mapping);

	return (strstr(file, "libc.so.6") || strstr(file, PRELOAD_NAME)) && has_preload(call);
}

bool caller_shares_network(const struct trap *call)
{
	struct stat ours, theirs;

	return sys(newfstatat, AT_FDCWD, "/proc/self/ns/net", &ours, 0) < 0 ||
	       (sys(newfstatat, AT_FDCWD, trap_proc(call, "ns/net").text, &theirs, 0) == 0 &&
	        ours.st_ino == theirs.st_ino);
}

static bool read_status(const struct trap *call)
{
	char status[512], *rest;

	if (sys_read_text(AT_FDCWD, trap_proc(call, "status").text, status, sizeof(status)) <= 0)
		return false;
	const char *pid = strstr(status, "\nTgid:"), *users = strstr(status, "\nUid:");

	if (!pid || !users || sscanf(status, "Name: %15[^\n]", caller.name) != 1)
		return false;
	caller.pid = (pid_t)strtol(pid + strlen("\nTgid:"), NULL, 10);
	strtoul(users + strlen("\nUid:"), &rest, 10); /* the effective one follows the real one */
	caller.user = (uid_t)strtoul(rest, NULL, 10);
	return true;
}

/* The defaults come last, since getenv finds the first of a name. */
static bool adopt_environment(const struct trap *call)
{
	size_t size = 0;
	char *text = read_whole(call, "environ", &size) ?: strdup("");
	const size_t count = text && size ? argz_count(text, ++size) : 0;
	char **entries = text ? calloc(count + 3, sizeof(*entries)) : NULL;

	if (!entries) {
		free(text);
		return false;
	}
	argz_extract(text, size, entries);
	entries[count] = default_dir;
	entries[count + 1] = default_fabric;
	environment_adopt(call->thread, entries);
	free(caller.text);
	free(caller.entries);
	caller.text = text;
	caller.entries = entries;
	return true;
}

/* A segment's inode is not used again while the view maps it. */
static const struct view *open_view(const char *host)
{
	static struct stat viewed;
	static char viewed_host[NAME_SIZE];
	const int directory = directory_open(false, NULL, NULL);
	struct stat segment = { 0 };

	sys(newfstatat, directory, SEGMENT_FILE, &segment, 0);
	sys_close(directory);
	if (segment.st_ino != viewed.st_ino || segment.st_dev != viewed.st_dev ||
	    strcmp(host, viewed_host) != 0)
		attach_close_view();
	viewed = segment;
	text_copy(viewed_host, sizeof(viewed_host), host);
	return attach_view();
}

/* -1 if it has been told something already. A copy keeps the place in a file, and a socket. */
static int open_stderr(const struct trap *call)
{
	if (last_told == caller.pid)
		return -1;
	last_told = caller.pid;
	const int pidfd = pidfd_of(caller.pid);
	const int copy = (int)sys(pidfd_getfd, pidfd, STDERR_FILENO, 0);

	sys_close(pidfd);
	return copy >= 0 ? copy
	                 : sys_open(AT_FDCWD, trap_proc(call, "fd/2").text,
	                            O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK);
}

void caller_report(const struct trap *call, const char *obstacle)
{
	const int fd = open_stderr(call);

	unreached_report(fd, caller.name, obstacle);
	sys_close(fd);
}

void caller_report_closed(const struct trap *call)
{
	static pid_t last;

	if (call->thread == last || call->instruction > UINT32_MAX)
		return;
	last = call->thread;
	if (read_status(call) && adopt_environment(call))
		caller_report(call, "may not be traced, as seccomp's server needs to");
}

void caller_loads_verbs(const struct trap *call)
{
	struct mapping mapping;

	if (strstr(calling_file(call, &mapping), "ld-linux") && !has_preload(call) &&
	    read_status(call) && caller.pid != last_told && adopt_environment(call))
		caller_report(call, "is started without LD_PRELOAD in its environment");
}

static void explain_no_view(const struct trap *call)
{
	struct error err;
	const int fd = attach_explain_no_view(caller.name, &err) ? open_stderr(call) : -1;

	if (fd >= 0)
		dprintf(fd, "softband: %s\n", err.text);
	sys_close(fd);
}

const struct view *caller_adopt(const struct trap *call, bool seeks_device)
{
	if (caller_is_preloaded(call) || !read_status(call) || !adopt_environment(call))
		return NULL;
	const char *host = environment_get(ENV_HOST);

	if (!host)
		return NULL;
	/* We would otherwise open files for it with the rights that it has given up. */
	if (caller.user != geteuid()) {
		if (seeks_device)
			caller_report(call, "runs as another user than the fabric");
		return NULL;
	}
	const struct view *view = open_view(host);

	if (!view && seeks_device)
		explain_no_view(call);
	return view;
}
