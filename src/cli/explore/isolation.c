#include "cli/explore/isolation.h"

#include "base/exit_status.h"
#include "base/sys.h"
#include "cli/run/child.h"
#include "daemon/ipoib/namespace.h"

#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>

static int enter_network(struct error *err)
{
	const int user = namespace_gain_caps(err);
	const int network = user < 0 ? user : namespace_new_network(err);

	sys_close(user);
	sys_close(network);
	if (network < 0)
		return network;
	const int control = (int)sys(socket, AF_INET, SOCK_DGRAM, 0);
	const long result = sys(ioctl, control, SIOCSIFFLAGS,
	                        &(struct ifreq){ .ifr_name = "lo", .ifr_flags = IFF_UP });

	sys_close(control);
	return result < 0 ? fail(err, (int)-result, "cannot bring up a run's loopback interface")
	                  : 0;
}

static int enter_processes(struct error *err)
{
	child_hold_signals();
	const pid_t first = unshare(CLONE_NEWPID | CLONE_NEWNS) < 0 ? -1 : fork();

	if (first > 0)
		_exit(exit_status_as(child_finish(first)));
	if (first < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
	    mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
	    mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
		return fail(err, errno, "cannot give a run a PID namespace: %m");
	return 0;
}

int isolation_enter(enum isolation isolation, struct error *err)
{
	const int result = isolation >= ISOLATION_NETWORK ? enter_network(err) : 0;

	return !result && isolation == ISOLATION_PROCESSES ? enter_processes(err) : result;
}

static int try_entering(void *isolation)
{
	return isolation_enter(*(enum isolation *)isolation, NULL) ? EXIT_FAILURE : EXIT_SUCCESS;
}

enum isolation isolation_available(void)
{
	enum isolation isolation = ISOLATION_PROCESSES;

	for (; isolation; isolation--) {
		const pid_t child = child_start(try_entering, &isolation, NULL);

		if (child > 0 && child_finish(child) == 0)
			break;
	}
	return isolation;
}
