#include "cli/lifecycle.h"

#include "base/sys.h"
#include "cli/partitions.h"
#include "cli/supervisor.h"
#include "fabric/build.h"
#include "fabric/ethernet.h"
#include "fabric/journal.h"
#include "sm/builtin.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>

/* How long a supervisor has to finish its capture and exit, before it is killed. */
#define EXIT_PATIENCE (2 * SEC)

static const char *const LASTING_FILES[] = { JOURNAL_FILE, LEASE_FIFO, NULL };

int lifecycle_lock(struct folder *folder, bool create, struct error *err)
{
	int result;

	do {
		folder->fd = folder_open(create, folder->path, err);
		if (folder->fd < 0)
			return folder->fd;
		result = folder_lock(folder->fd, true);
		if (result < 0)
			sys_close(folder->fd);
	} while (result == -ESTALE);
	return result < 0
	               ? fail(err, -result, "cannot lock %s: %s", folder->path, strerror(-result))
	               : 0;
}

void lifecycle_unlock(const struct folder *folder)
{
	folder_unlock(folder->fd);
	sys_close(folder->fd);
}

/* Zero if it is in a PID namespace that we cannot see into. */
static pid_t supervisor_pid(int socket)
{
	struct ucred peer = { 0 };
	socklen_t size = sizeof(peer);

	sys(getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	return peer.pid;
}

static int explain_silence(int result, int socket, struct error *err)
{
	if (control_found_nobody(result))
		return folder_not_up(err);
	if (result != -ETIMEDOUT)
		return fail(err, -result, "cannot reach fabric '%s': %s", folder_fabric_name(),
		            strerror(-result));
	return fail(err, ETIMEDOUT,
	            "the supervisor of fabric '%s' (pid %d) does not answer; "
	            "continue it if it is stopped, or run `softband down`",
	            folder_fabric_name(), supervisor_pid(socket));
}

int lifecycle_ping(int folder, struct error *err)
{
	const int socket = control_connect(folder);
	uint32_t answer;
	int result = socket < 0 ? socket
	                        : control_ask(socket, CONTROL_PING, 0, CONTROL_PATIENCE, &answer);

	if (result < 0)
		result = explain_silence(result, socket, err);
	sys_close(socket);
	return result;
}

int lifecycle_open(struct fabric *fabric, struct error *err)
{
	const int folder = folder_open(false, NULL, err);

	if (folder < 0)
		return folder == -ENOENT ? folder_not_up(err) : folder;
	int result = lifecycle_ping(folder, err);

	if (result == 0)
		result = fabric_open(fabric, folder, err);
	/* It may have ended since the ping. */
	if (result < 0 && result != -ETIMEDOUT && lifecycle_ping(folder, NULL) == -ENODEV)
		result = folder_not_up(err);
	sys_close(folder);
	return result;
}

/* The lease is made first and removed last, so it marks a folder whose files are ours to remove. */
static bool is_marked(const struct folder *folder)
{
	struct stat status;

	return sys(newfstatat, folder->fd, LEASE_FIFO, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	       S_ISFIFO(status.st_mode);
}

static void remove_files(const struct folder *folder)
{
	if (!is_marked(folder))
		return;
	folder_empty(folder->fd, LASTING_FILES);
	sys(unlinkat, folder->fd, LEASE_FIFO, 0);
}

static bool journal_is_blank(int folder)
{
	struct journal *journal = journal_open(folder, NULL);
	struct journal_entry *entries = calloc(JOURNAL_ENTRIES, sizeof(*entries));
	const bool blank = journal && entries && journal_read(journal, entries) == 0;

	free(entries);
	if (journal)
		journal_close(journal);
	return blank;
}

void lifecycle_clear(const struct folder *folder)
{
	remove_files(folder);
	if (journal_is_blank(folder->fd))
		sys(unlinkat, folder->fd, JOURNAL_FILE, 0);
	sys(unlinkat, AT_FDCWD, folder->path, AT_REMOVEDIR);
}

/* A program that outlives its fabric may still make files. Only bells' names are ours alone. */
static bool holds_only_leavings(int folder)
{
	static const char *const BELLS[] = { "bell-*", NULL };
	static const char *const ALL[] = { JOURNAL_FILE, "bell-*",           "srp-initiators",
		                           "sysfs",      (MANAGER_STEM "*"), NULL };
	const bool has_journal = sys(faccessat, folder, JOURNAL_FILE, F_OK) == 0;

	return folder_is_empty(folder, has_journal ? ALL : BELLS);
}

static int claim_folder(const struct folder *folder, struct error *err)
{
	remove_files(folder);
	if (!holds_only_leavings(folder->fd))
		return fail(err, ENOTEMPTY,
		            "%s holds files that are not a fabric's; "
		            "choose another " ENV_FABRIC " or " ENV_DIR,
		            folder->path);
	folder_empty(folder->fd, LASTING_FILES);
	const int result = (int)sys(mknodat, folder->fd, LEASE_FIFO, S_IFIFO | 0600, 0);

	return result < 0 ? fail(err, -result, "cannot write in %s: %s", folder->path,
	                         strerror(-result))
	                  : 0;
}

static int make_segment(int folder, const struct fabric_plan *plan, struct error *err)
{
	struct fabric fabric;
	int result = fabric_create(&fabric, folder, err);

	if (result < 0)
		return result;
	fabric.root->automatic = plan->automatic;
	result = fabric_build(&fabric, plan->topology, err);
	if (result == 0 && plan->link_layer == LINK_ETHERNET)
		ethernet_adopt(&fabric);
	if (result == 0 && plan->link_layer == LINK_NETWORK)
		result = ethernet_adopt_network(&fabric, &plan->address, &plan->interface, err);
	if (result == 0 && plan->unmanaged)
		sm_do_without(&fabric);
	if (result == 0 && (result = sm_sweep(&fabric)) < 0)
		error_set(err, "cannot route the fabric: %s",
		          result == -ENOSPC ? "it needs more LIDs than a subnet has"
		                            : strerror(-result));
	if (result == 0 && plan->partitions)
		result = partitions_load(&fabric, plan->partitions, err);
	fabric_close(&fabric);
	return result;
}

int lifecycle_start(const struct folder *folder, const struct fabric_plan *plan, struct error *err)
{
	int result = claim_folder(folder, err);

	if (result < 0)
		return result;
	result = make_segment(folder->fd, plan, err);
	if (result == 0)
		result = supervisor_spawn(folder, err);
	if (result < 0)
		lifecycle_clear(folder);
	return result;
}

static bool has_exited(int socket)
{
	return control_await(socket, 0, EXIT_PATIENCE) == 0;
}

int lifecycle_stop_if_idle(const struct folder *folder)
{
	const int socket = control_connect(folder->fd);
	uint32_t ending = 0;
	const int result =
		socket < 0 ? socket
			   : control_ask(socket, CONTROL_END_IF_IDLE, 0, CONTROL_PATIENCE, &ending);
	const bool gone = control_found_nobody(result) || (ending && has_exited(socket));

	sys_close(socket);
	return gone ? 0 : -EBUSY;
}

static bool end_supervisor(int socket)
{
	const pid_t pid = supervisor_pid(socket);
	uint32_t answer;

	/* The request reaches where a signal cannot, and its answer is of no interest. */
	control_ask(socket, CONTROL_END, 0, 0, &answer);
	if (pid > 0)
		kill(pid, SIGCONT);
	if (has_exited(socket))
		return true;
	return pid > 0 && kill(pid, SIGKILL) == 0 && has_exited(socket);
}

int lifecycle_stop(const struct folder *folder, struct error *err)
{
	const int socket = control_connect(folder->fd);

	if (socket < 0)
		return explain_silence(socket, socket, err);
	const int result = end_supervisor(socket)
	                           ? 0
	                           : fail(err, EBUSY, "the supervisor (pid %d) does not end",
	                                  supervisor_pid(socket));

	sys_close(socket);
	return result;
}
