/*
 * A host's programs are those that joined it, and whatever else `softband run` started there, which
 * its environment and placement show.
 */
#include "daemon/host_programs.h"

#include "base/pid_namespace.h"
#include "base/pidfd.h"
#include "base/sys.h"
#include "daemon/processes.h"
#include "loop/process.h"
#include "subnet/directory.h"
#include "subnet/placement.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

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

static bool is_on_host(const struct victims *victims, pid_t pid, const struct exported *exported)
{
	const struct fabric *fabric = victims->fabric;
	struct placement placement;

	if (placement_get(pid, exported->dir, exported->fabric, &placement) &&
	    placement_host(&placement, fabric))
		return placement.host == victims->host;
	return strcasecmp(fabric->hosts[victims->host].name, exported->host) == 0;
}

static bool was_started_on_host(const struct victims *victims, pid_t pid)
{
	struct exported exported;
	char path[sizeof(exported)];
	struct stat directory;

	if (!processes_getenv(pid, ENV_DIR, exported.dir, sizeof(exported.dir)) ||
	    !processes_getenv(pid, ENV_FABRIC, exported.fabric, sizeof(exported.fabric)) ||
	    !processes_getenv(pid, ENV_HOST, exported.host, sizeof(exported.host)) ||
	    !is_on_host(victims, pid, &exported))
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

/* Returns /proc, or NULL. */
static DIR *start_search(struct victims *victims)
{
	victims->pid_namespace = pid_namespace_id();
	if (!victims->pid_namespace || fstat(victims->fabric->directory, &victims->directory) < 0)
		return NULL;
	return opendir("/proc");
}

void host_programs_kill(const struct fabric *fabric, uint32_t host)
{
	struct victims victims = { .fabric = fabric, .host = host };
	DIR *processes = start_search(&victims);

	if (!processes)
		return;
	kill_all(&victims, processes);
	closedir(processes);
}

int host_programs_end(const struct fabric *fabric, uint32_t host, struct error *err)
{
	const nsec_t deadline = clock_now() + TIMEOUT;
	struct victims victims = { .fabric = fabric, .host = host };
	DIR *processes = start_search(&victims);
	bool remaining;

	if (!processes)
		return fail(err, errno, "cannot look for the host's programs: %m");
	/* If power came back before the clean-up, that would send the DREQs of the dead. */
	while ((remaining = kill_all(&victims, processes) || host_has_processes(fabric, host)) &&
	       clock_now() < deadline)
		poll(NULL, 0, 1);
	closedir(processes);
	if (remaining)
		return fail(err, EBUSY,
		            "%s is off the fabric, but not all of its programs have ended",
		            fabric->hosts[host].name);
	return 0;
}
