/*
 * The daemon starts a host's driver when a program is to run there or another host looks for it,
 * and again if it is killed. Like real hosts, all stay up while the link is in use: until no
 * program is left in any of the namespaces. Programs are found in /proc, since a descriptor that
 * they inherited would be closed by some and passed on by others.
 */
#include "base/sys.h"
#include "daemon/daemon.h"
#include "daemon/ipoib/driver.h"
#include "daemon/ipoib/namespace.h"
#include "daemon/ipoib/sockets.h"
#include "daemon/processes.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

FAILURE(NO_DRIVER, "ipoib_driver", "{host} has no IPoIB: {cause}.");

/* So that a script's next command finds the interfaces as they were. */
#define LINGER (500 * MSEC)
#define EXIT_TIMEOUT (500 * MSEC)

enum {
	CALLERS_MAX = 256,
	QUICK_EXITS_MAX = 5,
};

enum watched {
	WATCH_SUPERVISOR,
	WATCH_LISTENER,
	WATCH_PROGRAM, /* any one program: while it lives, no other matters */
	WATCH_CALLERS, /* as many as there is room for */
};

struct host_state {
	int network; /* zero until it is first needed */
	uint64_t netns_id;
	pid_t driver;
	nsec_t started_at;
	unsigned quick_exits;
};

/* A `run`, until it has become its command. */
struct caller {
	uint32_t host, serial; /* the serial is zero unless it is waiting */
};

struct ipoibd {
	struct fabric fabric;
	int user_namespace;
	struct host_state *hosts; /* by host */
	uint32_t named_hosts;     /* how many the hosts file has */
	struct caller callers[CALLERS_MAX];
	uint32_t caller_count, caller_room, serial;
	/* A socket to each running driver comes last, in no order. */
	struct pollfd *watched;
	uint32_t *driver_hosts, driver_count;
	nsec_t end_at;
	bool ending;
};

static struct pollfd *driver_sockets(const struct ipoibd *ipoibd)
{
	return ipoibd->watched + WATCH_CALLERS + ipoibd->caller_room;
}

static _Noreturn void become_driver(const struct ipoibd *ipoibd, uint32_t host, int socket)
{
	enum {
		DIRECTORY = STDERR_FILENO + 1,
		SOCKET,
	};
	const int directory = fcntl(ipoibd->fabric.directory, F_DUPFD, SOCKET + 1);

	dup2(socket, SOCKET);
	dup2(directory, DIRECTORY);
	closefrom(SOCKET + 1);
	program_invocation_short_name = strdup("ipoib");
	prctl(PR_SET_NAME, "softband-ipoib");
	_exit(driver_run(DIRECTORY, ipoibd->fabric.hosts[host].name, SOCKET,
	                 ipoibd->hosts[host].started_at));
}

static int enter_network(struct host_state *state, struct error *err)
{
	if (state->network)
		return setns(state->network, CLONE_NEWNET) < 0 ? fail(err, errno, "setns: %m") : 0;
	const int network = namespace_new_network(err);

	if (network > 0)
		*state = (struct host_state){ .network = network,
			                      .netns_id = namespace_of_process(getpid()) };
	return MIN(network, 0);
}

static int start_driver(struct ipoibd *ipoibd, uint32_t host, struct error *err)
{
	struct host_state *state = &ipoibd->hosts[host];
	int ends[2];

	if (state->driver)
		return 0;
	const int result = enter_network(state, err);

	if (result)
		return result;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0)
		return fail(err, errno, "cannot start the IPoIB driver: %m");
	const pid_t pid = fork();

	if (pid == 0)
		become_driver(ipoibd, host, ends[1]);
	sys_close(ends[1]);
	if (pid < 0) {
		sys_close(ends[0]);
		return fail(err, errno, "cannot start the IPoIB driver: %m");
	}
	state->driver = pid;
	state->started_at = clock_now();
	ipoibd->driver_hosts[ipoibd->driver_count] = host;
	driver_sockets(ipoibd)[ipoibd->driver_count++] = (struct pollfd){ ends[0], POLLIN, 0 };
	return 0;
}

static void answer(struct ipoibd *ipoibd, uint32_t host, const struct ipoibd_message *message)
{
	const struct namespaces namespaces = { ipoibd->user_namespace,
		                               ipoibd->hosts[host].network };
	const bool ready = message->verb == IPOIBD_READY;

	for (size_t i = 0; i < ipoibd->caller_room; i++) {
		struct caller *caller = &ipoibd->callers[i];

		if (!caller->serial || caller->host != host ||
		    (ready && caller->serial > message->serial))
			continue;
		ipoibd_send(ipoibd->watched[WATCH_CALLERS + i].fd, message,
		            ready ? &namespaces : NULL);
		caller->serial = 0;
	}
}

static void report_failure(struct ipoibd *ipoibd, uint32_t host,
                           const struct ipoibd_message *failure)
{
	journal_add(&ipoibd->fabric, host, NO_DRIVER, failure->error.text);
	answer(ipoibd, host, failure);
}

static void wake(struct ipoibd *ipoibd, uint32_t host, bool ask)
{
	struct ipoibd_message message = { .verb = IPOIBD_FAILED };

	if (start_driver(ipoibd, host, &message.error)) {
		report_failure(ipoibd, host, &message);
		return;
	}
	message = (struct ipoibd_message){ .verb = IPOIBD_ENTER, .serial = ipoibd->serial };
	for (uint32_t i = 0; ask && i < ipoibd->driver_count; i++)
		if (ipoibd->driver_hosts[i] == host)
			ipoibd_send(driver_sockets(ipoibd)[i].fd, &message, NULL);
}

/* A driver that ends in good order does this itself. */
static void abort_sockets(const struct ipoibd *ipoibd, uint32_t host, const char *cause)
{
	if (setns(ipoibd->hosts[host].network, CLONE_NEWNET) == 0)
		sockets_abort_unroutable(&ipoibd->fabric, host, cause);
}

static void reap_driver(struct ipoibd *ipoibd, uint32_t slot)
{
	const uint32_t host = ipoibd->driver_hosts[slot];
	struct host_state *state = &ipoibd->hosts[host];
	struct ipoibd_message failure = { .verb = IPOIBD_FAILED };
	int status = 0;

	sys_close(driver_sockets(ipoibd)[slot].fd);
	driver_sockets(ipoibd)[slot] = driver_sockets(ipoibd)[--ipoibd->driver_count];
	ipoibd->driver_hosts[slot] = ipoibd->driver_hosts[ipoibd->driver_count];
	waitpid(state->driver, &status, 0);
	state->driver = 0;
	state->quick_exits = clock_now() < state->started_at + SEC ? state->quick_exits + 1 : 0;
	error_set(&failure.error, "the IPoIB driver of %s has ended",
	          ipoibd->fabric.hosts[host].name);
	if (ipoibd->fabric.hosts[host].powered_off) {
		/* Its sockets must not live on to say goodbye. */
		sys_close(state->network);
		*state = (struct host_state){ 0 };
	} else if (WIFSIGNALED(status) && state->quick_exits < QUICK_EXITS_MAX) {
		wake(ipoibd, host, true);
		if (state->driver)
			return;
	}
	if (status && state->network)
		abort_sockets(ipoibd, host, "its driver has failed and cannot start again");
	answer(ipoibd, host, &failure);
}

static void read_driver(struct ipoibd *ipoibd, uint32_t slot)
{
	const uint32_t host = ipoibd->driver_hosts[slot];
	struct ipoibd_message message;

	if (!ipoibd_receive(driver_sockets(ipoibd)[slot].fd, &message, NULL)) {
		/* What it said before leaving a question unread comes after this error. */
		if (errno != ECONNRESET)
			reap_driver(ipoibd, slot);
	} else if (message.verb == IPOIBD_READY) {
		answer(ipoibd, host, &message);
	} else if (message.verb == IPOIBD_FAILED) {
		report_failure(ipoibd, host, &message);
	} else if (message.verb == IPOIBD_WAKE && message.host < ipoibd->fabric.root->host_count &&
	           !ipoibd->fabric.hosts[message.host].powered_off) {
		wake(ipoibd, message.host, false);
	}
}

static bool is_program(const struct ipoibd *ipoibd, pid_t pid)
{
	const uint64_t netns_id = namespace_of_process(pid);

	for (uint32_t host = 0; netns_id && host < ipoibd->fabric.root->host_count; host++)
		if (ipoibd->hosts[host].netns_id == netns_id)
			return ipoibd->hosts[host].driver != pid;
	return false;
}

/* Returns a descriptor that is readable once that program has ended, or -1. */
static int find_program(const struct ipoibd *ipoibd)
{
	DIR *processes = opendir("/proc");
	int program;
	pid_t pid;

	while ((program = processes_next(processes, &pid)) >= 0 && !is_program(ipoibd, pid))
		sys_close(program);
	if (processes)
		closedir(processes);
	return program;
}

static void end_if_idle(struct ipoibd *ipoibd, int socket, const struct ipoibd_message *request)
{
	const int program = find_program(ipoibd);

	ipoibd->ending = program < 0 && ipoibd->caller_count == 1;
	if (!ipoibd->ending)
		ipoibd_send(socket, request, NULL);
	sys_close(program);
}

static void read_caller(struct ipoibd *ipoibd, size_t slot)
{
	struct pollfd *socket = &ipoibd->watched[WATCH_CALLERS + slot];
	struct ipoibd_message message;
	const bool heard = ipoibd_receive(socket->fd, &message, NULL);

	if (heard && message.verb == IPOIBD_END_IF_IDLE) {
		end_if_idle(ipoibd, socket->fd, &message);
		return;
	}
	const uint32_t hosts = ipoibd->fabric.root->host_count;

	if (heard && message.verb == IPOIBD_ENTER && message.host < hosts) {
		if (ipoibd->named_hosts < hosts)
			namespace_add_hosts(&ipoibd->fabric, ipoibd->named_hosts);
		ipoibd->named_hosts = hosts;
		ipoibd->callers[slot] = (struct caller){ message.host, ++ipoibd->serial };
		wake(ipoibd, message.host, true);
		return;
	}
	sys_close(socket->fd);
	socket->fd = -1;
	ipoibd->callers[slot].serial = 0;
	ipoibd->caller_count--;
}

static void accept_caller(struct ipoibd *ipoibd)
{
	struct pollfd *socket = &ipoibd->watched[WATCH_CALLERS];

	while (socket->fd >= 0)
		socket++;
	*socket = (struct pollfd){ accept(ipoibd->watched[WATCH_LISTENER].fd, NULL, NULL), POLLIN,
		                   0 };
	ipoibd->caller_count += socket->fd >= 0;
}

/* The second scan, after lingering, also finds a child that was born during the first. */
static bool is_needed(struct ipoibd *ipoibd)
{
	struct pollfd *program = &ipoibd->watched[WATCH_PROGRAM];
	const bool due = clock_now() >= ipoibd->end_at;

	if (program->revents) {
		sys_close(program->fd);
		program->fd = -1;
	}
	if (!ipoibd->caller_count && program->fd < 0 && (ipoibd->end_at == NEVER || due))
		program->fd = find_program(ipoibd);
	if (ipoibd->caller_count || program->fd >= 0)
		ipoibd->end_at = NEVER;
	else if (ipoibd->end_at == NEVER)
		ipoibd->end_at = clock_now() + LINGER;
	else if (due)
		return false;
	return true;
}

static bool run_once(struct ipoibd *ipoibd)
{
	struct pollfd *watched = ipoibd->watched;
	const nsec_t now = clock_now();
	const struct timespec pause = clock_timespec(MAX(ipoibd->end_at, now) - now);

	watched[WATCH_LISTENER].events = ipoibd->caller_count < ipoibd->caller_room ? POLLIN : 0;
	if (ppoll(watched, WATCH_CALLERS + ipoibd->caller_room + ipoibd->driver_count,
	          ipoibd->end_at == NEVER ? NULL : &pause, NULL) < 0)
		return errno == EINTR;
	if (watched[WATCH_SUPERVISOR].revents)
		return false;
	for (uint32_t slot = ipoibd->driver_count; slot-- > 0;)
		if (driver_sockets(ipoibd)[slot].revents)
			read_driver(ipoibd, slot);
	for (size_t slot = 0; slot < ipoibd->caller_room; slot++)
		if (watched[WATCH_CALLERS + slot].revents)
			read_caller(ipoibd, slot);
	if (watched[WATCH_LISTENER].revents)
		accept_caller(ipoibd);
	return !ipoibd->ending && is_needed(ipoibd);
}

/* Before the socket closes, so that the next daemon's drivers have the hosts to themselves. */
static void end_drivers(const struct ipoibd *ipoibd)
{
	const nsec_t deadline = clock_now() + EXIT_TIMEOUT;

	for (uint32_t slot = 0; slot < ipoibd->driver_count; slot++)
		shutdown(driver_sockets(ipoibd)[slot].fd, SHUT_WR);
	for (uint32_t slot = 0; slot < ipoibd->driver_count; slot++) {
		const uint32_t host = ipoibd->driver_hosts[slot];
		const pid_t pid = ipoibd->hosts[host].driver;
		const nsec_t now = clock_now();
		int status = 0;

		if (control_await(driver_sockets(ipoibd)[slot].fd, 0, MAX(deadline, now) - now))
			kill(pid, SIGKILL);
		waitpid(pid, &status, 0);
		if (status)
			abort_sockets(ipoibd, host, "the fabric has ended");
	}
}

static int open_sockets(struct ipoibd *ipoibd, int directory, struct error *err)
{
	struct pollfd *watched = ipoibd->watched;

	for (size_t i = 0; i < WATCH_CALLERS + ipoibd->caller_room; i++)
		watched[i] = (struct pollfd){ -1, POLLIN, 0 };
	unlinkat(directory, IPOIBD_SOCKET, 0);
	watched[WATCH_SUPERVISOR].fd = control_connect(directory);
	watched[WATCH_LISTENER].fd = control_listen_at(directory, IPOIBD_SOCKET);
	const int result = MIN(watched[WATCH_SUPERVISOR].fd, watched[WATCH_LISTENER].fd);

	return result < 0 ? fail(err, -result, "cannot start IPoIB: %s", strerror(-result)) : 0;
}

static int start(struct ipoibd *ipoibd, struct error *err)
{
	const int directory = directory_open(false, NULL, err);
	const int result = directory < 0 ? directory : fabric_open(&ipoibd->fabric, directory, err);

	if (result)
		return result;
	const uint32_t hosts = ipoibd->fabric.root->host_room;

	/* poll takes no more entries than the process may have descriptors, even unused ones. */
	ipoibd->caller_room = MIN(CALLERS_MAX, (uint32_t)getdtablesize() / 8 + 1);
	ipoibd->hosts = calloc(hosts, sizeof(*ipoibd->hosts));
	ipoibd->driver_hosts = calloc(hosts, sizeof(*ipoibd->driver_hosts));
	ipoibd->watched = calloc(WATCH_CALLERS + CALLERS_MAX + hosts, sizeof(*ipoibd->watched));
	if (!ipoibd->hosts || !ipoibd->driver_hosts || !ipoibd->watched)
		return fail(err, ENOMEM, "out of memory");
	ipoibd->named_hosts = ipoibd->fabric.root->host_count;
	ipoibd->user_namespace = namespace_gain_caps(err);
	if (ipoibd->user_namespace < 0)
		return ipoibd->user_namespace;
	return namespace_write_files(directory, &ipoibd->fabric, err)
	               ?: open_sockets(ipoibd, directory, err);
}

int ipoibd_run(void)
{
	static struct ipoibd ipoibd;
	struct error err;
	sigset_t none;

	prctl(PR_SET_NAME, "softband");
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGCHLD, SIG_DFL);
	daemon_raise_descriptor_limit();
	if (start(&ipoibd, &err) < 0) {
		fprintf(stderr, "%s\n", err.text);
		return EXIT_FAILURE;
	}
	daemon_announce_ready();
	ipoibd.end_at = clock_now() + CONTROL_TIMEOUT;
	while (run_once(&ipoibd))
		continue;
	end_drivers(&ipoibd);
	return EXIT_SUCCESS;
}
