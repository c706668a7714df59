#include "attach/seccomp/enter.h"

#include "attach/seccomp/filter.h"
#include "base/capability.h"
#include "base/module.h"
#include "base/parcel.h"
#include "base/pid_namespace.h"
#include "base/sys.h"
#include "subnet/directory.h"
#include "subnet/environment.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#define NEEDS "needs seccomp, "

enum {
	YAMA_DESCENDANTS = 1,
	YAMA_NOBODY = 3,
};

bool seccomp_find_launcher(char path[PATH_MAX])
{
	struct module preload;

	if (!module_find((uintptr_t)seccomp_find_launcher, &preload))
		return false;
	/* `run` preloads it by a link if the loader could not take its path. */
	const long length = sys(readlinkat, AT_FDCWD, preload.name, path, PATH_MAX - 1);

	if (length > 0 && path[0] == '/')
		path[length] = '\0';
	else
		snprintf(path, PATH_MAX, "%s", preload.name);
	char *name = basename(path);

	_Static_assert(sizeof(SECCOMP_PROGRAM) <= sizeof(PRELOAD_NAME),
	               "it takes that one's place");
	return strcmp(name, PRELOAD_NAME) == 0 && strcpy(name, SECCOMP_PROGRAM) &&
	       sys(faccessat, AT_FDCWD, path, X_OK) == 0;
}

/* Zero if it does not restrict this process. */
static int yama_scope(void)
{
	char text[8];

	if (sys_read_text(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", text, sizeof(text)) <= 0)
		return 0;
	const int scope = text[0] - '0';

	return scope < YAMA_NOBODY && has_capability(CAP_SYS_PTRACE) ? 0 : scope;
}

static bool is_traced(void)
{
	char status[512];

	return sys_read_text(AT_FDCWD, "/proc/self/status", status, sizeof(status)) > 0 &&
	       !strstr(status, "\nTracerPid:\t0\n");
}

/* A debugger expects the process that it has started to become the program. */
bool seccomp_needs_ancestor(void)
{
	return yama_scope() == YAMA_DESCENDANTS && !is_traced();
}

/* Without the filter, musl needs another environment. */
bool seccomp_needs_launcher(enum program_kind kind)
{
	return (kind == PROGRAM_MUSL && !is_traced()) || seccomp_needs_ancestor();
}

static bool kernel_can_add_descriptors(void)
{
	struct utsname names;
	char *rest;

	if (sys(uname, &names) < 0)
		return false;
	const long major = strtol(names.release, &rest, 10);

	return major > 5 || (major == 5 && *rest == '.' && strtol(rest + 1, NULL, 10) >= 9);
}

const char *seccomp_obstacle(void)
{
	if (!kernel_can_add_descriptors())
		return NEEDS "as Linux has it from 5.9";
	/* The server must not be the first process of a new one, which would end with it. */
	if (!pid_namespace_is_uniform())
		return NEEDS "and one PID namespace for itself, its children and /proc";
	if (yama_scope() > YAMA_DESCENDANTS)
		return NEEDS "and a kernel.yama.ptrace_scope of 0 or 1";
	return NULL;
}

void seccomp_exec_server(int door, int stand_in, pid_t child)
{
	char path[PATH_MAX], numbers[3][sizeof("-2147483648")];
	const char *const words[] = { "softband",
		                      "serve-filtered",
		                      environment_get(ENV_DIR) ?: "",
		                      directory_fabric_name(),
		                      numbers[0],
		                      numbers[1],
		                      numbers[2],
		                      NULL };
	/* To `check` it is a daemon, but it is no job's to kill. */
	const char *const environment[] = { ENV_DAEMON_OF "=seccomp", NULL };

	snprintf(numbers[0], sizeof(numbers[0]), "%d", door);
	snprintf(numbers[1], sizeof(numbers[1]), "%d", stand_in);
	snprintf(numbers[2], sizeof(numbers[2]), "%d", child);
	sys(fcntl, door, F_SETFD, 0);
	sys(fcntl, stand_in, F_SETFD, 0);
	if (seccomp_find_launcher(path))
		sys(execve, path, words, environment);
	for (;;)
		sys(exit_group, EXIT_FAILURE);
}

/* The filter would trap the very call that gives its listener away. */
static int outside_filter(int fd)
{
	if (fd < FILTER_FD_FIRST || fd > FILTER_FD_LAST)
		return fd;
	const int moved = (int)sys(fcntl, fd, F_DUPFD_CLOEXEC, FILTER_FD_LAST + 1);

	sys_close(fd);
	return moved;
}

static const char *install_for(int door, pid_t server)
{
	const int listener = filter_install();

	if (listener == -EBUSY)
		return NEEDS "and is under another program's listener already";
	if (listener < 0)
		return NEEDS "which is refused here";
	sys(prctl, PR_SET_PTRACER, (long)server, 0L, 0L, 0L);
	parcel_send(door, (struct iovec){ &server, sizeof(server) },
	            (struct parcel){ { listener, -1 } }, 0);
	sys_close(listener);
	return NULL;
}

const char *seccomp_join_server(int door)
{
	pid_t server;

	door = outside_filter(door);
	const char *obstacle = sys_retry(read, door, &server, sizeof(server)) == sizeof(server)
	                               ? install_for(door, server)
	                               : NEEDS "and " SECCOMP_PROGRAM " did not start";

	sys_close(door);
	return obstacle;
}

/* No handler may run in the child, on this thread's stack. */
static NEVER_INLINE pid_t start_server(int door)
{
	const uint64_t all = UINT64_MAX;
	uint64_t before;

	sys(rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof(all));
	const pid_t child = vfork(); /* NOLINT: fork is not safe after the caller's own vfork */

	if (child == 0)
		seccomp_exec_server(door, -1, 0); /* NOLINT */
	sys(rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof(all));
	return child;
}

const char *seccomp_enter(void)
{
	const char *obstacle = seccomp_obstacle();
	int door[2];

	if (obstacle)
		return obstacle;
	if (sys(socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, door) < 0)
		return NEEDS "and has no file descriptor left for it";
	const pid_t child = start_server(door[1]);

	sys_close(door[1]);
	/* It leaves the work to a child of its own, so that the program has none to wait for. */
	if (child > 0)
		sys_retry(wait4, child, NULL, 0, NULL);
	return seccomp_join_server(door[0]);
}
