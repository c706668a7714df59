#include "cli/run/job_processes.h"

#include "base/pidfd.h"
#include "base/sys.h"
#include "daemon/processes.h"
#include "loop/control.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>

#define KILL_TIMEOUT (2 * SEC)

/* Signal zero sends nothing. Returns a pidfd of one of the processes, or -1 if there are none. */
static int signal_all(const char *variable, const char *job, int signal)
{
	DIR *processes = opendir("/proc");
	char value[PATH_MAX];
	int last = -1;
	pid_t pid;

	for (int pidfd; (pidfd = processes_next(processes, &pid)) >= 0;) {
		const bool ours = processes_getenv(pid, variable, value, sizeof(value)) &&
		                  strcmp(value, job) == 0;

		if (ours)
			pidfd_signal(pidfd, signal);
		sys_close(ours ? last : pidfd);
		last = ours ? pidfd : last;
	}
	if (processes)
		closedir(processes);
	return last;
}

bool job_await_readable(int fd, nsec_t deadline)
{
	const nsec_t now = clock_now();

	return control_await(fd, POLLIN, MAX(deadline, now) - now) == 0;
}

static bool signal_until_gone(const char *variable, const char *job, int signal, nsec_t deadline)
{
	bool ended = true;

	for (int pidfd; ended && (pidfd = signal_all(variable, job, signal)) >= 0;) {
		ended = pidfd_await_end(pidfd, deadline) && clock_now() < deadline;
		sys_close(pidfd);
	}
	return ended;
}

bool job_processes_await(const char *variable, const char *job, nsec_t deadline)
{
	return signal_until_gone(variable, job, 0, deadline);
}

void job_processes_signal(const char *variable, const char *job, int signal)
{
	sys_close(signal_all(variable, job, signal));
}

void job_processes_kill(const char *variable, const char *job)
{
	signal_until_gone(variable, job, SIGKILL, clock_now() + KILL_TIMEOUT);
}
