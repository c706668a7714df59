#include "base/pidfd.h"

#include "base/sys.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	STAT_SIZE = 512,
	THREADS_FIELD = 18, /* in /proc/PID/stat, after the name */
};

int pidfd_of(pid_t pid)
{
	const int pidfd = (int)sys(pidfd_open, pid, 0);
	char path[32];

	if (pidfd != -ENOSYS && pidfd != -EPERM)
		return pidfd;
	snprintf(path, sizeof(path), "/proc/%d", pid);
	return sys_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
}

int pidfd_signal(int pidfd, int signal)
{
	char stat[STAT_SIZE];
	const int length = sys_read_text(pidfd, "stat", stat, sizeof(stat));

	if (length == -ENOTDIR)
		return (int)sys(pidfd_send_signal, pidfd, signal, NULL, 0);
	/* The directory is empty from when the PID is free to be reused. */
	return length > 0 ? (int)sys(kill, strtol(stat, NULL, 10), signal) : -ESRCH;
}

/* The first thread is also a zombie if it has ended before the others. */
static bool is_zombie(const char *stat)
{
	const char *name_end = strrchr(stat, ')'), *field = name_end;

	for (int i = 0; field && i < THREADS_FIELD; i++)
		field = strchr(field + 1, ' ');
	return field && name_end[2] == 'Z' && strtol(field, NULL, 10) <= 1;
}

static long poll_until(int fd, nsec_t deadline)
{
	const nsec_t now = clock_now();
	struct timespec left = clock_timespec(MAX(deadline, now) - now);

	return sys_retry(ppoll, (&(struct pollfd){ .fd = fd, .events = POLLIN }), 1, &left, NULL,
	                 0);
}

bool pidfd_await_end(int pidfd, nsec_t deadline)
{
	for (char stat[STAT_SIZE];; poll_until(-1, MIN(clock_now() + MSEC, deadline))) {
		const int length = sys_read_text(pidfd, "stat", stat, sizeof(stat));

		if (length == -ENOTDIR)
			return poll_until(pidfd, deadline) > 0;
		if (length <= 0 || is_zombie(stat))
			return true;
		if (clock_now() >= deadline)
			return false;
	}
}
