#include "attach/seccomp/stand_in.h"

#include "attach/seccomp/enter.h"
#include "base/exit_status.h"
#include "base/sys.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

void close_all_but(int one, int other)
{
	const int end = MAX(one, other) + 1;

	for (int fd = 0; fd < end; fd++)
		if (fd != one && fd != other)
			sys_close(fd);
	/* A container may refuse the call. */
	if (sys(close_range, end, ~0U, 0) < 0)
		for (int fd = end; fd < MIN(sysconf(_SC_OPEN_MAX), 1 << 16); fd++)
			sys_close(fd);
}

/* What the terminal sends has reached the program too, which is in our process group. */
static bool is_passed_on(const struct signalfd_siginfo *info)
{
	return info->ssi_code <= SI_USER || info->ssi_signo == SIGALRM ||
	       (info->ssi_signo == SIGHUP && getsid(0) == getpid());
}

static _Noreturn void stand_in(int server, const sigset_t *passed)
{
	close_all_but(server, server);
	struct pollfd events[] = { { server, POLLIN, 0 }, { signalfd(-1, passed, 0), POLLIN, 0 } };
	int status = W_EXITCODE(0, SIGKILL);

	while (poll(events, ARRAY_SIZE(events), -1) < 0 || !events[0].revents) {
		struct signalfd_siginfo info;

		if (events[1].revents && read(events[1].fd, &info, sizeof(info)) > 0 &&
		    is_passed_on(&info))
			send(server, &info.ssi_signo, sizeof(info.ssi_signo), MSG_NOSIGNAL);
	}
	/* The first read tells of signals that the server has left unread, if there are any. */
	if (sys(read, server, &status, sizeof(status)) == -ECONNRESET)
		sys(read, server, &status, sizeof(status));
	_exit(exit_status_as(status));
}

/* Returns in the program's process, with its end of the door. */
static int fork_program(int stand_in_socket)
{
	int door[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, door) < 0)
		_exit(EXIT_FAILURE);
	sys(prctl, PR_SET_CHILD_SUBREAPER, 1L);
	const sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	const pid_t program = fork();

	if (program < 0)
		_exit(EXIT_FAILURE);
	if (program > 0)
		seccomp_exec_server(door[1], stand_in_socket, program);
	signal(SIGCHLD, on_child);
	sys_close(door[1]);
	sys_close(stand_in_socket);
	return door[0];
}

const char *stand_in_enter(void)
{
	sigset_t passed, before;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return seccomp_enter();
	/* A shell must see its job stop. */
	sigfillset(&passed);
	sigdelset(&passed, SIGTSTP);
	sigdelset(&passed, SIGTTIN);
	sigdelset(&passed, SIGTTOU);
	sigprocmask(SIG_BLOCK, &passed, &before);
	const pid_t server = fork();

	if (server > 0)
		stand_in(pair[0], &passed);
	sys_close(pair[0]);
	const char *obstacle =
		server == 0 ? seccomp_join_server(fork_program(pair[1])) : seccomp_enter();

	sigprocmask(SIG_SETMASK, &before, NULL);
	return obstacle;
}

static void forget_program(struct stand_in *stand_in)
{
	sys_close(stand_in->socket);
	stand_in->socket = -1;
}

void stand_in_take_signal(struct stand_in *stand_in)
{
	uint32_t number;

	if (sys(read, stand_in->socket, &number, sizeof(number)) == sizeof(number)) {
		kill(stand_in->program, (int)number);
		return;
	}
	kill(stand_in->program, SIGKILL);
	forget_program(stand_in);
}

void stand_in_reap(struct stand_in *stand_in)
{
	int status;

	for (long ended; (ended = sys(wait4, -1, &status, WNOHANG | __WALL, NULL)) > 0;) {
		if (ended != stand_in->program || stand_in->socket < 0)
			continue;
		send(stand_in->socket, &status, sizeof(status), MSG_NOSIGNAL);
		forget_program(stand_in);
	}
}
