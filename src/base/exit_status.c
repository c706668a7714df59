#include "base/exit_status.h"

#include "base/sys.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

int exit_status_as(int status)
{
	sigset_t set;

	if (!WIFSIGNALED(status))
		return WEXITSTATUS(status);
	sys(prctl, PR_SET_DUMPABLE, 0L); /* a core file of ours would replace the child's */
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&set);
	sigaddset(&set, WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	raise(WTERMSIG(status));
	return 128 + WTERMSIG(status); /* the first process of a PID namespace survives that */
}
