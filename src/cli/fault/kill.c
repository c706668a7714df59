/*
 * A host's programs are those that joined it, and whatever else `softband run` started there, which
 * its environment and placement show.
 */
#include "base/pidfd.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/fault/fault.h"
#include "daemon/processes.h"
#include "loop/process.h"
#include "subnet/directory.h"
#include "subnet/placement.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define TIMEOUT (5 * SEC)

struct victims {
	const struct fabric *fabric;
	uint32_t host;
	struct stat directory;
	uint64_t pid_namespace;
};

/* What `softband run` exported. */
struct exported {
	char dir[PATH_MAX], fabric[NAME_MAX + 1], host[NAME_SIZE + 1];
};

static uint32_t host_of(const struct fabric *fabric, pid_t pid, const struct exported *exported)
{
	struct placement placement;

	if (placement_get(pid, exported->dir, exported->fabric, &placement) &&
	    placement_host(&placement, fabric))
		return placement.host;
	return fabric_find_host(fabric, exported->host);
}

static bool was_started_on_host(const struct victims *victims, pid_t pid)
{
	struct exported exported;
	char path[sizeof(exported)];
	struct stat directory;

	if (!processes_getenv(pid, ENV_DIR, exported.dir, sizeof(exported.dir)) ||
	    !processes_getenv(pid, ENV_FABRIC, exported.fabric, sizeof(exported.fabric)) ||
	    !processes_getenv(pid, ENV_HOST, exported.host, sizeof(exported.host)) ||
	    host_of(victims->fabric, pid, &exported) != victims->host)
		return false;
	snprintf(path, sizeof(path), "%s/%s", exported.dir, exported.fabric);
	return stat(path, &directory) == 0 && directory.st_dev == victims->directory.st_dev &&
	       directory.st_ino == victims->directory.st_ino;
}

static bool is_victim(const struct victims *victims, pid_t pid)
{
	/* The supervisor is a process of no host, whatever environment it inherited. */
	pool_for_each(const struct process_record, process, &victims->fabric->segment, POOL_PROCESS)
		if (process->pid == pid && process->pid_namespace == victims->pid_namespace &&
		    process_record_alive(process))
			return process->host == victims->host;
	return was_started_on_host(victims, pid);
}

/* True if it found any. One that is still dying is found again, and so are its last children. */
static bool kill_all(const struct victims *victims, DIR *processes)
{
	bool found = false;
	pid_t pid;

	rewinddir(processes);
	for (int pidfd; (pidfd = processes_next(processes, &pid)) >= 0; sys_close(pidfd))
		found |= is_victim(victims, pid) && !pidfd_signal(pidfd, SIGKILL);
	return found;
}

static bool has_processes(const struct victims *victims)
{
	pool_for_each(const struct process_record, process, &victims->fabric->segment, POOL_PROCESS)
		if (process->host == victims->host && !process->reaped)
			return true;
	return false;
}

int fault_kill_programs(const struct fabric *fabric, uint32_t host)
{
	const nsec_t deadline = clock_now() + TIMEOUT;
	struct victims victims = { .fabric = fabric, .host = host };
	struct stat namespace;
	DIR *processes;
	bool remaining;

	if (fstat(fabric->directory, &victims.directory) < 0 ||
	    stat("/proc/self/ns/pid", &namespace) < 0 || !(processes = opendir("/proc")))
		return cli_fail("cannot look for the host's programs: %m");
	victims.pid_namespace = namespace.st_ino;
	/* If power came back before the clean-up, that would send the DREQs of the dead. */
	while ((remaining = kill_all(&victims, processes) || has_processes(&victims)) &&
	       clock_now() < deadline)
		poll(NULL, 0, 1);
	closedir(processes);
	if (remaining)
		return cli_fail("%s is off the fabric, but not all of its programs have ended",
		                fabric->hosts[host].name);
	return EXIT_SUCCESS;
}
