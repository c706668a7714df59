#include "attach/seccomp/server.h"

#include "attach/seccomp/caller.h"
#include "attach/seccomp/filter.h"
#include "attach/seccomp/serve.h"
#include "attach/seccomp/stand_in.h"
#include "base/parcel.h"
#include "base/sys.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP 1UL
#endif

#define CASE(call) case SYS_##call:

static long dispatch(struct trap *call)
{
	switch (call->number) {
		FILTER_NETLINK_CALLS(CASE)
		return serve_netlink_io(call);
	case SYS_socket:
		return serve_netlink_socket(call);
	case SYS_ioctl:
		return serve_interface_ioctl(call);
	case SYS_rt_sigaction:
		return serve_child_handler(call);
	case SYS_getpgid:
		return serve_await_exit(call);
	case SYS_exit_group:
		return serve_exit(call);
	case SYS_uname:
		return serve_uname(call);
	case SYS_getdents64:
		return serve_listing(call);
	case SYS_getcwd:
		return serve_getcwd(call);
	default:
		return serve_path(call);
	}
}

static void serve_one(int listener)
{
	struct trap call;

	if (!trap_receive(listener, &call))
		return;
	const long result = dispatch(&call);

	if (result != TRAP_ANSWERED)
		trap_answer(&call, result);
	trap_close(&call);
}

/* A terminal's or a job's signals are not for us, and nobody waits for our end of a pipe. */
static void detach(const struct server_plan *plan)
{
	struct rlimit files;
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	setsid();
	close_all_but(plan->door, plan->stand_in);
	for (int fd = 0; fd >= 0 && fd < STDERR_FILENO;)
		fd = sys_open(AT_FDCWD, "/dev/null", O_RDWR);
	sys(chdir, "/");
	sys(prctl, PR_SET_NAME, "softband");
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

/* -1 if the filter was refused. */
static int await_listener(int door)
{
	struct parcel parcel = PARCEL_EMPTY;
	pid_t self = getpid();

	if (sys(write, door, &self, sizeof(self)) > 0)
		parcel_receive(door, (struct iovec){ &self, sizeof(self) }, &parcel, 0);
	sys_close(door);
	/* From Linux 6.6, caller and server then take turns on one CPU, which is much quicker. */
	sys(ioctl, parcel.fds[0], SECCOMP_IOCTL_NOTIF_SET_FLAGS,
	    SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
	return parcel.fds[0];
}

static int watch_children(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	return signalfd(-1, &set, SFD_CLOEXEC);
}

static void serve(int listener, struct stand_in *stand_in)
{
	const int children = watch_children();

	while (listener >= 0 || stand_in->socket >= 0) {
		struct pollfd events[] = { { listener, POLLIN, 0 },
			                   { stand_in->socket, POLLIN, 0 },
			                   { children, POLLIN, 0 } };
		struct signalfd_siginfo info;

		sys(ppoll, events, ARRAY_SIZE(events), NULL, NULL, 0L);
		if (events[0].revents & POLLIN)
			serve_one(listener);
		else if (events[0].revents & POLLHUP)
			listener = -1;
		if (events[1].revents)
			stand_in_take_signal(stand_in);
		if (events[2].revents && sys(read, children, &info, sizeof(info)) > 0)
			stand_in_reap(stand_in);
	}
}

int server_run(const struct server_plan *plan)
{
	const pid_t child = plan->stand_in < 0 ? fork() : 0;

	if (child != 0)
		return child < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
	detach(plan);
	caller_set_default(plan->dir, plan->fabric);
	serve(await_listener(plan->door), &(struct stand_in){ plan->stand_in, plan->child });
	return EXIT_SUCCESS;
}
