#include "cli/run/child.h"

#include "base/exit_status.h"
#include "cli/cli.h"
#include "loop/points/crash.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* What child_hold_signals has blocked, and what a command gets back. */
static struct {
	bool held;
	sigset_t blocked, before;
	sighandler_t on_child;
} signals;

void child_hold_signals(void)
{
	static const int PASSED[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
		                      SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD };

	if (signals.held)
		return;
	signals.held = true;
	signals.on_child = signal(SIGCHLD, SIG_DFL);
	for (size_t i = 0; i < ARRAY_SIZE(PASSED); i++)
		sigaddset(&signals.blocked, PASSED[i]);
	sigaddset(&signals.blocked, SIGPIPE); /* a closed output must not stop the clean-up */
	sigprocmask(SIG_BLOCK, &signals.blocked, &signals.before);
	sigdelset(&signals.blocked, SIGPIPE);
}

pid_t child_start(int (*start)(void *context), void *context, struct error *err)
{
	const pid_t starter = getpid();

	child_hold_signals();
	const pid_t child = fork();

	if (child == 0) {
		/* SIGKILL cannot be passed on. */
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		signals.held = false;
		signal(SIGCHLD, signals.on_child);
		sigprocmask(SIG_SETMASK, &signals.before, NULL);
		_exit(getppid() == starter ? start(context) : EXIT_RUN_FAILED);
	}
	return child < 0 ? fail(err, errno, "cannot start the command: %s", error_of_start(errno))
	                 : child;
}

static bool asks_for_end(int number)
{
	struct sigaction action;

	sigaction(number, NULL, &action);
	return action.sa_handler != SIG_IGN &&
	       (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM);
}

/* What the terminal sends has reached the command too, which is in our process group. */
int child_await(pid_t child, nsec_t timeout, int *ending)
{
	const struct timespec limit = clock_timespec(timeout);
	siginfo_t info;
	int status;

	if (sigtimedwait(&signals.blocked, &info, timeout == NEVER ? NULL : &limit) > 0 &&
	    info.si_signo != SIGCHLD && info.si_pid != child) {
		if (child > 0 && (info.si_code != SI_KERNEL || info.si_signo == SIGALRM ||
		                  (info.si_signo == SIGHUP && getsid(0) == getpid())))
			kill(child, info.si_signo);
		if (ending && asks_for_end(info.si_signo))
			*ending = info.si_signo;
	}
	/* A subreaper has other children too. */
	for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
		crashes_note_child(ended, status);
		if (ended == child)
			return status;
	}
	return -EAGAIN;
}

int child_finish(pid_t child)
{
	int status;

	while ((status = child_await(child, NEVER, NULL)) == -EAGAIN)
		continue;
	return status;
}

int child_pending_end(void)
{
	sigset_t pending;

	sigpending(&pending);
	for (int number = SIGHUP; number <= SIGTERM; number++)
		if (sigismember(&pending, number) && asks_for_end(number))
			return number;
	return 0;
}

bool child_exists(void)
{
	return waitid(P_ALL, 0, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT) == 0;
}

int child_run_childless(int (*start)(void *context))
{
	struct error err;

	if (!child_exists())
		return start(NULL);
	const pid_t child = child_start(start, NULL, &err);

	if (child >= 0)
		return exit_status_as(child_finish(child));
	cli_fail("%s", err.text);
	return EXIT_RUN_FAILED;
}

bool child_has_run(int status)
{
	return WIFSIGNALED(status) || WEXITSTATUS(status) < EXIT_RUN_FAILED ||
	       WEXITSTATUS(status) > EXIT_NOT_FOUND;
}
