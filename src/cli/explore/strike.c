#include "cli/explore/strike.h"

#include "base/pid_namespace.h"
#include "base/pidfd.h"
#include "base/sys.h"
#include "cli/check/descendants.h"
#include "link/power.h"
#include "loop/process.h"
#include "sm/builtin.h"
#include "verbs/verbs.h"

#include <signal.h>

/* Less than one of the usual transport timeouts, so that a connection can outlast it. */
#define FLAP_TIME (30 * MSEC)
#define DEATH_TIMEOUT (5 * SEC)

FAILURE(PORT_TAKEN_DOWN, "explore", "A port of {host} was taken down by `softband explore`.");
FAILURE(POWER_CUT, "explore", "{host} lost power by `softband explore`.");

/* A pidfd, or -1 unless the process is one of the job's. */
static int open_member(const struct process_record *process)
{
	const int pidfd = pidfd_of(process->pid);
	struct descendants job = { 0 };

	descendants_read(&job);
	const bool is_member = descendants_find(&job, process->pid) && process->pid_namespace &&
	                       process->pid_namespace == pid_namespace_id() &&
	                       process_record_alive(process);

	descendants_free(&job);
	return fd_or_error(pidfd, is_member ? 0 : -1);
}

static bool kill_member(const struct process_record *process)
{
	const int pidfd = open_member(process);
	const bool killed = pidfd_signal(pidfd, SIGKILL) == 0;

	if (killed)
		pidfd_await_end(pidfd, clock_now() + DEATH_TIMEOUT);
	sys_close(pidfd);
	return killed;
}

static bool stall(struct striker *striker, const struct process_record *peer)
{
	const int pidfd = open_member(peer);

	if (fd_or_error(pidfd, pidfd_signal(pidfd, SIGSTOP)) < 0)
		return false;
	striker->stalled = peer->pid;
	striker->stalled_pidfd = pidfd;
	striker->undo_at = clock_now() + striker->stall_time;
	return true;
}

/* Unlike `fault crash`, it spares what has no device open, such as the script that is the job. */
static bool cut_power(const struct fabric *fabric, const struct process_record *peer)
{
	const uint32_t host = peer->host;
	const int pidfd = open_member(peer);

	sys_close(pidfd);
	if (pidfd < 0 || !host_power_off(fabric, host))
		return false;
	journal_add(fabric, host, POWER_CUT);
	sm_sweep(fabric);
	pool_for_each(const struct process_record, process, &fabric->segment, POOL_PROCESS)
		if (process->host == host && process_record_alive(process))
			kill_member(process);
	return true;
}

static bool take_port_down(struct striker *striker, bool flaps)
{
	const struct fabric *fabric = &striker->fabric;

	striker->port = striker->log->port;
	if (striker->port >= fabric->root->port_count || !port_disable(fabric, striker->port))
		return false;
	journal_add(fabric, port_node(fabric, striker->port)->host, PORT_TAKEN_DOWN);
	sm_sweep(fabric);
	striker->undo_at = flaps ? clock_now() + FLAP_TIME : 0;
	return true;
}

static bool apply(struct striker *striker, enum point_fault fault)
{
	const struct fabric *fabric = &striker->fabric;
	const struct process_record *peer = process_find(fabric, striker->log->peer);

	hca_settle_counters(fabric);
	if (fault == POINT_PORT_DOWN || fault == POINT_PORT_FLAP)
		return take_port_down(striker, fault == POINT_PORT_FLAP);
	if (!peer)
		return false;
	return fault == POINT_KILL    ? kill_member(peer)
	       : fault == POINT_STALL ? stall(striker, peer)
	                              : cut_power(fabric, peer);
}

static bool open_fabric(struct striker *striker)
{
	const int directory = sys_open(AT_FDCWD, striker->log->fabric, O_RDONLY | O_DIRECTORY);
	const bool opened = directory >= 0 && fabric_open(&striker->fabric, directory, NULL) == 0;

	sys_close(directory);
	return opened;
}

void striker_serve(struct striker *striker)
{
	struct point_log *log = striker->log;
	const enum strike strike = log->strike;

	if (strike && !striker->has_sought_fabric) {
		striker_close(striker);
		striker->has_fabric = open_fabric(striker);
		striker->has_sought_fabric = true;
	}
	if (strike == STRIKE_REQUESTED)
		log->strike = striker->has_fabric && apply(striker, log->target.fault)
		                      ? STRIKE_DONE
		                      : STRIKE_MISSED;
	if (clock_now() >= striker->undo_at)
		striker_undo(striker);
}

void striker_undo(struct striker *striker)
{
	if (!striker->undo_at)
		return;
	if (striker->stalled) {
		pidfd_signal(striker->stalled_pidfd, SIGCONT);
		sys_close(striker->stalled_pidfd);
	} else if (port_enable(&striker->fabric, striker->port)) {
		sm_sweep(&striker->fabric);
	}
	striker->undo_at = 0;
	striker->stalled = 0;
}

void striker_close(struct striker *striker)
{
	striker_undo(striker);
	if (striker->has_fabric)
		fabric_close(&striker->fabric);
}
