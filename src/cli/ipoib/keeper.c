/*
 * The keeper starts a host's driver when a program is to run there or another host looks for it,
 * and again if it is killed. Like real hosts, all stay up while the link is in use: until no
 * program is left in any of the namespaces. Programs are found in /proc, since a descriptor that
 * they inherited would be closed by some and passed on by others.
 */
#include "base/sys.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/daemon.h"
#include "cli/ipoib/driver.h"
#include "cli/ipoib/namespace.h"
#include "cli/ipoib/sockets.h"
#include "fabric/journal.h"

#include <dirent.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* So that a script's next command finds the interfaces as they were. */
#define LINGER (500 * MSEC)
#define EXIT_PATIENCE (500 * MSEC)

enum {
	CALLERS_MAX = 256,
	QUICK_DEATHS_MAX = 5,
};

enum watched {
	WATCH_SUPERVISOR,
	WATCH_LISTENER,
	WATCH_PROGRAM, /* any one program: while it lives, no other matters */
	WATCH_CALLERS, /* as many as there is room for */
};

struct guest {
	int network; /* zero until it is first needed */
	uint64_t mark;
	pid_t driver;
	nsec_t started_at;
	unsigned quick_deaths;
};

/* A `run`, until it has become its command. */
struct caller {
	uint32_t host, serial; /* the serial is zero unless it is waiting */
};

struct keeper {
	struct fabric fabric;
	int user_namespace;
	struct guest *guests; /* by host */
	struct caller callers[CALLERS_MAX];
	uint32_t caller_count, caller_room, serial;
	/* A socket to each running driver comes last, in no order. */
	struct pollfd *watched;
	uint32_t *driver_hosts, driver_count;
	nsec_t end_at;
	bool ending;
};

static struct pollfd *driver_sockets(const struct keeper *keeper)
{
	return keeper->watched + WATCH_CALLERS + keeper->caller_room;
}

static _Noreturn void become_driver(const struct keeper *keeper, uint32_t host, int socket)
{
	enum {
		FOLDER = STDERR_FILENO + 1,
		SOCKET,
	};
	const int folder = fcntl(keeper->fabric.folder, F_DUPFD, SOCKET + 1);

	dup2(socket, SOCKET);
	dup2(folder, FOLDER);
	closefrom(SOCKET + 1);
	program_invocation_short_name = strdup("ipoib");
	prctl(PR_SET_NAME, "softband-ipoib");
	_exit(driver_run(FOLDER, keeper->fabric.hosts[host].name, SOCKET,
	                 keeper->guests[host].started_at));
}

static int enter_network(struct guest *guest, struct error *err)
{
	if (guest->network)
		return setns(guest->network, CLONE_NEWNET) < 0 ? fail(err, errno, "setns: %m") : 0;
	const int network = namespace_new_network(err);

	if (network > 0)
		*guest = (struct guest){ .network = network,
			                 .mark = namespace_of_process(getpid()) };
	return MIN(network, 0);
}

static int start_driver(struct keeper *keeper, uint32_t host, struct error *err)
{
	struct guest *guest = &keeper->guests[host];
	int ends[2];

	if (guest->driver)
		return 0;
	const int result = enter_network(guest, err);

	if (result)
		return result;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0)
		return fail(err, errno, "cannot start the IPoIB driver: %m");
	const pid_t pid = fork();

	if (pid == 0)
		become_driver(keeper, host, ends[1]);
	sys_close(ends[1]);
	if (pid < 0) {
		sys_close(ends[0]);
		return fail(err, errno, "cannot start the IPoIB driver: %m");
	}
	guest->driver = pid;
	guest->started_at = clock_now();
	keeper->driver_hosts[keeper->driver_count] = host;
	driver_sockets(keeper)[keeper->driver_count++] = (struct pollfd){ ends[0], POLLIN, 0 };
	return 0;
}

static void answer(struct keeper *keeper, uint32_t host, const struct keeper_message *message)
{
	const struct namespaces namespaces = { keeper->user_namespace,
		                               keeper->guests[host].network };
	const bool ready = message->verb == KEEPER_READY;

	for (size_t i = 0; i < keeper->caller_room; i++) {
		struct caller *caller = &keeper->callers[i];

		if (!caller->serial || caller->host != host ||
		    (ready && caller->serial > message->serial))
			continue;
		keeper_send(keeper->watched[WATCH_CALLERS + i].fd, message,
		            ready ? &namespaces : NULL);
		caller->serial = 0;
	}
}

static void report_failure(struct keeper *keeper, uint32_t host,
                           const struct keeper_message *failure)
{
	journal_note(&keeper->fabric, host, "ipoib_driver", "%s has no IPoIB: %s.",
	             keeper->fabric.hosts[host].name, failure->error.text);
	answer(keeper, host, failure);
}

static void rouse(struct keeper *keeper, uint32_t host, bool ask)
{
	struct keeper_message message = { .verb = KEEPER_FAILED };

	if (start_driver(keeper, host, &message.error)) {
		report_failure(keeper, host, &message);
		return;
	}
	message = (struct keeper_message){ .verb = KEEPER_ENTER, .serial = keeper->serial };
	for (uint32_t i = 0; ask && i < keeper->driver_count; i++)
		if (keeper->driver_hosts[i] == host)
			keeper_send(driver_sockets(keeper)[i].fd, &message, NULL);
}

/* A driver that ends in good order does this itself. */
static void abort_sockets(const struct keeper *keeper, uint32_t host, const char *cause)
{
	if (setns(keeper->guests[host].network, CLONE_NEWNET) == 0)
		sockets_abort_unroutable(&keeper->fabric, host, cause);
}

static void bury_driver(struct keeper *keeper, uint32_t slot)
{
	const uint32_t host = keeper->driver_hosts[slot];
	struct guest *guest = &keeper->guests[host];
	struct keeper_message failure = { .verb = KEEPER_FAILED };
	int status = 0;

	sys_close(driver_sockets(keeper)[slot].fd);
	driver_sockets(keeper)[slot] = driver_sockets(keeper)[--keeper->driver_count];
	keeper->driver_hosts[slot] = keeper->driver_hosts[keeper->driver_count];
	waitpid(guest->driver, &status, 0);
	guest->driver = 0;
	guest->quick_deaths = clock_now() < guest->started_at + SEC ? guest->quick_deaths + 1 : 0;
	error_set(&failure.error, "the IPoIB driver of %s has ended",
	          keeper->fabric.hosts[host].name);
	if (keeper->fabric.hosts[host].powered_off) {
		/* Its sockets must not live on to say goodbye. */
		sys_close(guest->network);
		*guest = (struct guest){ 0 };
	} else if (WIFSIGNALED(status) && guest->quick_deaths < QUICK_DEATHS_MAX) {
		rouse(keeper, host, true);
		if (guest->driver)
			return;
	}
	if (status && guest->network)
		abort_sockets(keeper, host, "its driver has failed and cannot start again");
	answer(keeper, host, &failure);
}

static void hear_driver(struct keeper *keeper, uint32_t slot)
{
	const uint32_t host = keeper->driver_hosts[slot];
	struct keeper_message message;

	if (!keeper_receive(driver_sockets(keeper)[slot].fd, &message, NULL)) {
		/* What it said before leaving a question unread comes after this error. */
		if (errno != ECONNRESET)
			bury_driver(keeper, slot);
	} else if (message.verb == KEEPER_READY) {
		answer(keeper, host, &message);
	} else if (message.verb == KEEPER_FAILED) {
		report_failure(keeper, host, &message);
	} else if (!keeper->fabric.hosts[message.host].powered_off) {
		rouse(keeper, message.host, false);
	}
}

static int find_program(const struct keeper *keeper);

static void end_if_idle(struct keeper *keeper, int socket, const struct keeper_message *request)
{
	const int program = find_program(keeper);

	keeper->ending = program < 0 && keeper->caller_count == 1;
	if (!keeper->ending)
		keeper_send(socket, request, NULL);
	sys_close(program);
}

static void hear_caller(struct keeper *keeper, size_t slot)
{
	struct pollfd *socket = &keeper->watched[WATCH_CALLERS + slot];
	struct keeper_message message;
	const bool heard = keeper_receive(socket->fd, &message, NULL);

	if (heard && message.verb == KEEPER_END_IF_IDLE) {
		end_if_idle(keeper, socket->fd, &message);
		return;
	}
	if (heard && message.host < keeper->fabric.root->host_count) {
		keeper->callers[slot] = (struct caller){ message.host, ++keeper->serial };
		rouse(keeper, message.host, true);
		return;
	}
	sys_close(socket->fd);
	socket->fd = -1;
	keeper->callers[slot].serial = 0;
	keeper->caller_count--;
}

static void accept_caller(struct keeper *keeper)
{
	struct pollfd *socket = &keeper->watched[WATCH_CALLERS];

	while (socket->fd >= 0)
		socket++;
	*socket = (struct pollfd){ accept(keeper->watched[WATCH_LISTENER].fd, NULL, NULL), POLLIN,
		                   0 };
	keeper->caller_count += socket->fd >= 0;
}

static bool is_program(const struct keeper *keeper, pid_t pid)
{
	const uint64_t mark = pid == getpid() ? 0 : namespace_of_process(pid);

	for (uint32_t host = 0; mark && host < keeper->fabric.root->host_count; host++)
		if (keeper->guests[host].mark == mark)
			return keeper->guests[host].driver != pid;
	return false;
}

/* Returns a descriptor that is readable once that program has ended, or -1. */
static int find_program(const struct keeper *keeper)
{
	DIR *processes = opendir("/proc");
	const struct dirent *entry;
	int program = -1;
	uint64_t pid;

	while (processes && program < 0 && (entry = readdir(processes)))
		if (text_to_number(entry->d_name, INT32_MAX, &pid) &&
		    is_program(keeper, (pid_t)pid))
			program = (int)sys(pidfd_open, (pid_t)pid, 0);
	if (processes)
		closedir(processes);
	return MAX(program, -1);
}

/* The second look, after lingering, also finds a child that was born during the first. */
static bool is_needed(struct keeper *keeper)
{
	struct pollfd *program = &keeper->watched[WATCH_PROGRAM];
	const bool due = clock_now() >= keeper->end_at;

	if (program->revents) {
		sys_close(program->fd);
		program->fd = -1;
	}
	if (!keeper->caller_count && program->fd < 0 && (keeper->end_at == NEVER || due))
		program->fd = find_program(keeper);
	if (keeper->caller_count || program->fd >= 0)
		keeper->end_at = NEVER;
	else if (keeper->end_at == NEVER)
		keeper->end_at = clock_now() + LINGER;
	else if (due)
		return false;
	return true;
}

static bool take_turn(struct keeper *keeper)
{
	struct pollfd *watched = keeper->watched;
	const nsec_t now = clock_now();
	const struct timespec pause = clock_timespec(MAX(keeper->end_at, now) - now);

	watched[WATCH_LISTENER].events = keeper->caller_count < keeper->caller_room ? POLLIN : 0;
	if (ppoll(watched, WATCH_CALLERS + keeper->caller_room + keeper->driver_count,
	          keeper->end_at == NEVER ? NULL : &pause, NULL) < 0)
		return errno == EINTR;
	if (watched[WATCH_SUPERVISOR].revents)
		return false;
	for (uint32_t slot = keeper->driver_count; slot-- > 0;)
		if (driver_sockets(keeper)[slot].revents)
			hear_driver(keeper, slot);
	for (size_t slot = 0; slot < keeper->caller_room; slot++)
		if (watched[WATCH_CALLERS + slot].revents)
			hear_caller(keeper, slot);
	if (watched[WATCH_LISTENER].revents)
		accept_caller(keeper);
	return !keeper->ending && is_needed(keeper);
}

/* Before the socket closes, so that the next keeper's drivers have the hosts to themselves. */
static void end_drivers(const struct keeper *keeper)
{
	const nsec_t deadline = clock_now() + EXIT_PATIENCE;

	for (uint32_t slot = 0; slot < keeper->driver_count; slot++)
		shutdown(driver_sockets(keeper)[slot].fd, SHUT_WR);
	for (uint32_t slot = 0; slot < keeper->driver_count; slot++) {
		const uint32_t host = keeper->driver_hosts[slot];
		const pid_t pid = keeper->guests[host].driver;
		const nsec_t now = clock_now();
		int status = 0;

		if (control_await(driver_sockets(keeper)[slot].fd, 0, MAX(deadline, now) - now))
			kill(pid, SIGKILL);
		waitpid(pid, &status, 0);
		if (status)
			abort_sockets(keeper, host, "the fabric has ended");
	}
}

static int open_sockets(struct keeper *keeper, int folder, struct error *err)
{
	struct pollfd *watched = keeper->watched;

	for (size_t i = 0; i < WATCH_CALLERS + keeper->caller_room; i++)
		watched[i] = (struct pollfd){ -1, POLLIN, 0 };
	unlinkat(folder, KEEPER_SOCKET, 0);
	watched[WATCH_SUPERVISOR].fd = control_connect(folder);
	watched[WATCH_LISTENER].fd = control_listen_at(folder, KEEPER_SOCKET);
	const int result = MIN(watched[WATCH_SUPERVISOR].fd, watched[WATCH_LISTENER].fd);

	return result < 0 ? fail(err, -result, "cannot start IPoIB: %s", strerror(-result)) : 0;
}

static int start(struct keeper *keeper, struct error *err)
{
	const int folder = folder_open(false, NULL, err);
	const int result = folder < 0 ? folder : fabric_open(&keeper->fabric, folder, err);

	if (result)
		return result;
	const uint32_t hosts = keeper->fabric.root->host_count;

	/* poll takes no more entries than the process may have descriptors, even unused ones. */
	keeper->caller_room = MIN(CALLERS_MAX, (uint32_t)getdtablesize() / 8 + 1);
	keeper->guests = calloc(hosts, sizeof(*keeper->guests));
	keeper->driver_hosts = calloc(hosts, sizeof(*keeper->driver_hosts));
	keeper->watched = calloc(WATCH_CALLERS + CALLERS_MAX + hosts, sizeof(*keeper->watched));
	if (!keeper->guests || !keeper->driver_hosts || !keeper->watched)
		return fail(err, ENOMEM, "out of memory");
	keeper->user_namespace = namespace_gain_rights(err);
	if (keeper->user_namespace < 0)
		return keeper->user_namespace;
	return namespace_write_files(folder, &keeper->fabric, err)
	               ?: open_sockets(keeper, folder, err);
}

int cmd_keep_ipoib(int argc, char **argv)
{
	static struct keeper keeper;
	struct error err;
	sigset_t none;

	if (argc != 2 || strcmp(argv[1], folder_fabric_name()) != 0)
		return cli_usage("keep-ipoib", "only `run --ipoib` starts this");
	prctl(PR_SET_NAME, "softband");
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGCHLD, SIG_DFL);
	daemon_raise_descriptor_limit();
	if (start(&keeper, &err) < 0) {
		fprintf(stderr, "%s\n", err.text);
		return EXIT_FAILURE;
	}
	daemon_announce_ready();
	keeper.end_at = clock_now() + CONTROL_PATIENCE;
	while (take_turn(&keeper))
		continue;
	end_drivers(&keeper);
	return EXIT_SUCCESS;
}
