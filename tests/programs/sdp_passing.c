/*
 * sdp_passing [CASE...]: connections that go to other programs, or round libc. Every case holds for
 * kernel TCP too. With SDP_PASSING set, it also checks which ones the kernel has had to carry.
 */
#include "descriptor_passing.h"
#include "sdp_cases.h"

#include <aio.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum {
	GIVEN = 40, /* the descriptor that another program gets */
	PART = 300000,
};

static char self[256];
static char *const NO_ENVIRONMENT[] = { NULL };

static void give(int channel, int fd)
{
	CHECK(send_descriptor(channel, fd, (struct iovec){ &fd, 1 }));
}

static int take(int channel)
{
	char unused;
	const int fd = receive_descriptor(channel, (struct iovec){ &unused, 1 }, 0);

	CHECK(fd >= 0);
	return fd;
}

/* The other program. */
static int act(const char *role)
{
	int fd = GIVEN;

	make_pattern();
	if (strcmp(role, "say") == 0) {
		say(fd, "2");
		return 0;
	}
	if (strcmp(role, "epoll") == 0) {
		struct epoll_event event;

		CHECK(epoll_wait(fd, &event, 1, LONG) == 1);
		hear(event.data.fd, "x");
		return 0;
	}
	if (strcmp(role, "take") == 0)
		fd = take(fd);
	if (strcmp(role, "accept") == 0)
		fd = accept(fd, NULL, NULL);
	hear_pattern(fd, PART);
	check_route(fd, false);
	CHECK(write(fd, pattern, PART) == PART);
	return 0;
}

/* Only `fd` goes to it. */
static pid_t start(int fd, const char *role, char *const *environment)
{
	IN_CHILD(child) {
		CHECK(dup2(fd, GIVEN) == GIVEN && close_range(3, GIVEN - 1, 0) == 0);
		execle(self, self, "--act", role, NULL, environment);
		_exit(1);
	}
	return child;
}

static void hear_reply_and_end(int fd, pid_t child)
{
	hear_pattern(fd, PART);
	reap(child);
	hear_end(fd);
}

/* Some bytes have been read, some are buffered, and some are still with the sender. */
static void prime(void)
{
	say(ends[0], "read");
	CHECK(write(ends[0], pattern, PART) == PART);
	hear(ends[1], "read");
	say(ends[1], "first");
}

static void exec_with(char *const *environment)
{
	prime();
	const pid_t child = start(ends[1], "echo", environment);

	close(ends[1]);
	hear(ends[0], "first");
	hear_reply_and_end(ends[0], child);
}

static void over_exec(void)
{
	exec_with(environ);
}

static void over_exec_without_environment(void)
{
	exec_with(NO_ENVIRONMENT);
}

static void exec_of_its_only_holder(void)
{
	const int listener = listen_on_loopback(AF_INET);

	IN_CHILD(child) {
		const int fd = connect_to(AF_INET, address_of(listener));

		CHECK(write(fd, pattern, PART) == PART && dup2(fd, GIVEN) == GIVEN);
		FAILS(execl("/absent", "absent", NULL), ENOENT);
		execl(self, self, "--act", "echo", NULL);
	}
	const int fd = accept(listener, NULL, NULL);

	CHECK(write(fd, pattern, PART) == PART);
	hear_pattern(fd, PART);
	hear_reply_and_end(fd, child);
}

static void message_to(char *const *environment)
{
	int channel[2];

	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0);
	const pid_t child = start(channel[1], "take", environment);

	prime();
	give(channel[0], ends[1]);
	close(ends[1]);
	hear(ends[0], "first");
	hear_reply_and_end(ends[0], child);
}

static void in_a_message(void)
{
	message_to(environ);
}

static void in_a_message_without_environment(void)
{
	message_to(NO_ENVIRONMENT);
}

static void in_a_message_that_is_never_read(void)
{
	int channel[2];

	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0);
	say(ends[1], "last");
	give(channel[0], ends[1]);
	close(ends[1]);
	hear(ends[0], "last");
	CHECK(events_of(ends[0], POLLIN, 20) == 0 && close(channel[1]) == 0);
	hear_end(ends[0]);
}

static void in_messages_to_itself(void)
{
	int channel[2], copies[2];

	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0);
	for (int i = 0; i < 2; i++) {
		give(channel[0], ends[1]);
		copies[i] = take(channel[1]);
	}
	close(ends[1]);
	say(copies[0], "1");
	close(copies[0]);
	say(copies[1], "2");
	say(ends[0], "3");
	hear(copies[1], "3");
	check_route(copies[1], false);
	close(copies[1]);
	hear(ends[0], "12");
	hear_end(ends[0]);
}

static void listener_to(char *const *environment)
{
	const int listener = listen_on_loopback(AF_INET);
	const int fd = connect_to(AF_INET, address_of(listener));

	CHECK(write(fd, pattern, PART) == PART);
	const pid_t child = start(listener, "accept", environment);

	close(listener);
	hear_reply_and_end(fd, child);
}

static void a_listener_over_exec(void)
{
	listener_to(environ);
}

static void a_listener_without_environment(void)
{
	listener_to(NO_ENVIRONMENT);
}

static void a_listener_that_only_a_stranger_holds(void)
{
	const int listener = listen_on_loopback(AF_INET);
	const struct sockaddr_in address = address_of(listener);
	const pid_t child = start(listener, "accept", NO_ENVIRONMENT);

	/* By then the child has left the preload behind, and the supervisor has seen that. */
	CHECK(close(listener) == 0 && usleep(200000) == 0);
	const int fd = connect_to(AF_INET, address);

	CHECK(write(fd, pattern, PART) == PART);
	hear_reply_and_end(fd, child);
	check_route(fd, false);
	FAILS(connect(socket(AF_INET, SOCK_STREAM, 0), (const struct sockaddr *)&address,
	              sizeof(address)),
	      ECONNREFUSED);
}

static void pass_epoll(bool by_vfork)
{
	const int epoll = epoll_create1(0);
	struct epoll_event event = { EPOLLIN, { .fd = ends[1] } };

	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[1], &event) == 0 && dup2(epoll, GIVEN) == GIVEN);
	const pid_t child = by_vfork ? vfork() : fork(); /* NOLINT */

	if (!child) {
		execl(self, self, "--act", "epoll", NULL);
		_exit(1);
	}
	say(ends[0], "x");
	reap(child);
	say(ends[0], "y");
	CHECK(epoll_wait(epoll, &event, 1, LONG) == 1 && event.data.fd == ends[1]);
	CHECK(epoll_ctl(epoll, EPOLL_CTL_DEL, ends[1], NULL) == 0 &&
	      !epoll_wait(epoll, &event, 1, 0));
}

static void an_epoll_over_exec(void)
{
	pass_epoll(false);
}

static void an_epoll_over_vfork_and_exec(void)
{
	pass_epoll(true);
}

static void a_stranger_writes_between_ours(void)
{
	say(ends[1], "1");
	reap(start(ends[1], "say", NO_ENVIRONMENT));
	say(ends[1], "3");
	CHECK(shutdown(ends[1], SHUT_WR) == 0);
	hear(ends[0], "123");
	hear_end(ends[0]);
}

static void harmless_children(void)
{
	CHECK(system("true") == 0 && pclose(popen("true", "r")) == 0); /* NOLINT(cert-env33-c) */
	CHECK(usleep(600000) == 0);
	say(ends[0], "x");
	hear(ends[1], "x");
	check_route(ends[1], false);
}

static void spawned_on_standard_io(void)
{
	posix_spawn_file_actions_t actions;
	pid_t child;

	CHECK(fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 && fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0);
	posix_spawn_file_actions_init(&actions);
	for (int fd = 0; fd < 2; fd++)
		posix_spawn_file_actions_adddup2(&actions, ends[1], fd);
	CHECK(posix_spawnp(&child, "sort", &actions, NULL, (char *[]){ (char[]){ "sort" }, NULL },
	                   environ) == 0);
	close(ends[1]);
	say(ends[0], "b\na\n");
	CHECK(shutdown(ends[0], SHUT_WR) == 0);
	hear(ends[0], "a\nb\n");
	hear_end(ends[0]);
	reap(child);
}

static void vforked(void)
{
	CHECK(fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 && fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0);
	prime();
	const pid_t child = vfork(); /* NOLINT */

	if (!child) {
		dup2(ends[1], GIVEN); /* NOLINT */
		execl(self, self, "--act", "echo", NULL);
		_exit(1);
	}
	close(ends[1]);
	hear(ends[0], "first");
	hear_reply_and_end(ends[0], child);
}

static void relay(int fd)
{
	CHECK(dup2(fd, STDIN_FILENO) == STDIN_FILENO && close(STDIN_FILENO) == 0);
	CHECK(open("/dev/null", O_RDONLY) == STDIN_FILENO);
}

static void on_standard_io(void)
{
	const struct sockaddr_in own = address_of(ends[1]), other = address_of(ends[0]);
	struct sockaddr_in peer = { 0 };
	char line[16];

	say(ends[0], "question\n");
	say(ends[1], "1");
	CHECK(dup2(ends[1], STDIN_FILENO) == 0 && dup2(ends[1], STDOUT_FILENO) == 1);
	CHECK(fgets(line, sizeof(line), stdin) && strcmp(line, "question\n") == 0);
	CHECK(printf("%d", 2) == 1 && fflush(stdout) == 0);
	say(ends[1], "3");
	hear(ends[0], "123");
	check_route(ends[1], true);
	CHECK(getpeername(STDIN_FILENO, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }) ==
	      0);
	CHECK(peer.sin_port == other.sin_port && address_of(STDIN_FILENO).sin_port == own.sin_port);
	FAILS(connect(ends[1], (struct sockaddr *)&peer, sizeof(peer)), EISCONN);
}

static void spliced(void)
{
	int tube[2];

	say(ends[0], "round");
	CHECK(pipe(tube) == 0 && splice(ends[1], NULL, tube[1], NULL, 5, 0) == 5);
	say(ends[1], "a");
	CHECK(splice(tube[0], NULL, ends[1], NULL, 5, 0) == 5);
	hear(ends[0], "around");
}

static void raw_calls(void)
{
	say(ends[0], "raw");
	CHECK(syscall(SYS_close, ends[0]) == 0);
	CHECK(syscall(SYS_recvfrom, ends[1], copy, 99, MSG_WAITALL, NULL, NULL) == 3);
	write_to_next_file(ends[0]);
}

static void posix_aio(void)
{
	struct aiocb writing = { .aio_fildes = ends[0], .aio_buf = pattern, .aio_nbytes = 9 };
	struct aiocb reading = {
		.aio_fildes = ends[1], .aio_buf = copy, .aio_nbytes = 9, .aio_lio_opcode = LIO_READ
	};

	CHECK(aio_write(&writing) == 0);
	CHECK(lio_listio(LIO_WAIT, (struct aiocb *[]){ &reading }, 1, NULL) == 0);
	CHECK(aio_return(&reading) == 9 && memcmp(copy, pattern, 9) == 0);
}

static void a_ring_by_syscall(void)
{
	const int listener = listen_on_loopback(AF_INET);
	struct sockaddr_in peer = { 0 };

	/* A sandbox may forbid it, and then nothing needs relaying. */
	const bool has_ring = syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){ 0 }) >= 0;
	const int fd = connect_to(AF_INET, address_of(listener));
	const int accepted =
		accept(listener, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) });

	CHECK(peer.sin_port == address_of(fd).sin_port);
	say(fd, "x");
	hear(accepted, "x");
	check_route(accepted, has_ring);
}

static void *write_pattern(void *fd)
{
	CHECK(write(*(const int *)fd, pattern, LARGE) == LARGE);
	return NULL;
}

static void *read_pattern(void *fd)
{
	hear_pattern(*(const int *)fd, LARGE);
	return NULL;
}

static void *wait_in_epoll(void *fd)
{
	struct epoll_event event = { EPOLLIN, { 0 } };
	const int epoll = epoll_create1(0);

	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, *(const int *)fd, &event) == 0);
	CHECK(epoll_wait(epoll, &event, 1, LONG) == 1 && event.events == EPOLLIN);
	return NULL;
}

static void *wait_in_poll(void *fd)
{
	CHECK(events_of(*(const int *)fd, POLLIN, LONG) == POLLIN);
	return NULL;
}

static void relayed_while_threads_wait(void)
{
	void *(*const jobs[])(void *fd) = { write_pattern, wait_in_epoll, wait_in_poll };
	pthread_t threads[ARRAY_SIZE(jobs)];

	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		CHECK(pthread_create(&threads[i], NULL, jobs[i], &ends[1]) == 0);
	CHECK(usleep(20000) == 0);
	relay(ends[1]);
	hear_pattern(ends[0], LARGE);
	say(ends[0], "x");
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
}

static void relayed_by_another_process(void)
{
	IN_CHILD(child)
		relay(ends[1]);
	reap(child);
	say(ends[0], "x");
	wait_in_epoll(&ends[1]);
	hear(ends[1], "x");
}

static void relayed_amid_a_read(void)
{
	pthread_t thread;

	CHECK(pthread_create(&thread, NULL, read_pattern, &ends[1]) == 0);
	CHECK(write(ends[0], pattern, PART) == PART && usleep(20000) == 0);
	relay(ends[1]);
	CHECK(write(ends[0], pattern + PART, LARGE - PART) == LARGE - PART);
	CHECK(pthread_join(thread, NULL) == 0);
}

static void urgent_bytes_are_relayed(void)
{
	relay(ends[1]);
	for (int end = 0; end < 2; end++) {
		CHECK(send(ends[end], "ab", 2, MSG_OOB) == 2 &&
		      events_of(ends[!end], POLLPRI, LONG));
		hear(ends[!end], "a");
		CHECK(recv(ends[!end], copy, 1, MSG_OOB) == 1 && *copy == 'b');
	}
}

static void resets_are_relayed(void)
{
	for (int end = 0; end < 2; end++) {
		make_pair(AF_INET, ends);
		relay(ends[1]);
		say(ends[!end], "unread");
		CHECK(events_of(ends[end], POLLIN, LONG) &&
		      write(ends[end], pattern, 20000) == 20000);
		close(ends[end]);
		CHECK(events_of(ends[!end], 0, LONG) & POLLERR);
		hear_pattern(ends[!end], 20000);
		FAILS(read(ends[!end], copy, 1), ECONNRESET);
	}
}

static void a_closed_peer_is_relayed(void)
{
	for (int end = 0; end < 2; end++) {
		make_pair(AF_INET, ends);
		relay(ends[1]);
		close(ends[end]);
		hear_end(ends[!end]);
		say(ends[!end], "to nobody");
		CHECK(events_of(ends[!end], 0, LONG) & POLLERR);
		FAILS(send(ends[!end], "x", 1, MSG_NOSIGNAL), EPIPE);
	}
}

static void ipv6_is_relayed(void)
{
	struct sockaddr_in6 address = { .sin6_family = AF_INET6 };
	const int listener = socket(AF_INET6, SOCK_STREAM, 0);
	socklen_t size = sizeof(address);

	set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	CHECK(listen(listener, 4) == 0 &&
	      !getsockname(listener, (struct sockaddr *)&address, &size));
	/* The second round's connections come from a relayed listener. */
	for (int i = 0; i < 4; i++) {
		const int fd = socket(AF_INET6, SOCK_STREAM, 0);

		CHECK(inet_pton(AF_INET6, i % 2 ? "::1" : "::ffff:127.0.0.1", &address.sin6_addr));
		CHECK(connect(fd, (struct sockaddr *)&address, size) == 0);
		const int accepted = i < 2 ? accept(listener, NULL, NULL)
		                           : (int)syscall(SYS_accept, listener, NULL, NULL);

		relay(fd);
		relay(accepted);
		say(fd, "x");
		hear(accepted, "x");
		check_route(accepted, true);
	}
}

static void reply_from_child(pid_t child)
{
	if (!child) {
		CHECK(usleep(20000) == 0);
		say(ends[1], "reply");
		_exit(0);
	}
	close(ends[1]);
	hear(ends[0], "reply");
	reap(child);
}

static void forked_without_handlers(void)
{
	reply_from_child(_Fork());
}

static void forked_without_a_free_descriptor(void)
{
	CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }) == 0);
	while (open("/dev/null", O_RDONLY) >= 0)
		continue;
	reply_from_child(fork());
}

static void its_giver_is_stopped(void)
{
	const int listener = listen_on_loopback(AF_INET);

	IN_CHILD(giver) {
		const int fd = connect_to(AF_INET, address_of(listener));

		IN_CHILD(child) {
			hear(fd, "go");
			say(fd, "reply");
		}
		CHECK(close(fd) == 0 && raise(SIGSTOP) == 0);
	}
	const int fd = accept(listener, NULL, NULL);

	CHECK(waitpid(giver, NULL, WUNTRACED) == giver);
	say(fd, "go");
	hear(fd, "reply");
}

static void under_a_stream_of_stdio(void)
{
	FILE *file = fopen("/dev/null", "w");

	CHECK(dup2(ends[1], fileno(file)) >= 0 && fputs("text", file) >= 0 && fclose(file) == 0);
	hear(ends[0], "text");
}

static void shut_and_then_relayed(void)
{
	CHECK(shutdown(ends[1], SHUT_WR) == 0);
	relay(ends[1]);
	FAILS(send(ends[1], "x", 1, MSG_NOSIGNAL), EPIPE);
	say(ends[0], "later");
	hear(ends[1], "later");
}

static void relayed_under_another_number(void)
{
	struct epoll_event event = { EPOLLIN, { 0 } };
	const int epoll = epoll_create1(0), other = dup(ends[1]);

	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[1], &event) == 0 && close(ends[1]) == 0);
	relay(other);
	say(ends[0], "x");
	CHECK(epoll_wait(epoll, &event, 1, LONG) == 1);
}

static void sigio(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGIO);
	CHECK(sigprocmask(SIG_BLOCK, &signals, NULL) == 0 &&
	      fcntl(ends[1], F_SETOWN, getpid()) == 0);
	CHECK(fcntl(ends[1], F_SETFL, O_ASYNC) == 0);
	say(ends[0], "x");
	CHECK(sigwaitinfo(&signals, NULL) == SIGIO);
}

static void set_up_after_a_fork(void)
{
	const struct sockaddr_in any = loopback(0);
	const int listener = socket(AF_INET, SOCK_STREAM, 0), fd = socket(AF_INET, SOCK_STREAM, 0);

	CHECK(bind(listener, (const struct sockaddr *)&any, sizeof(any)) == 0);
	const struct sockaddr_in address = address_of(listener);

	IN_CHILD(child) {
		hear(ends[1], "go");
		wait_in_epoll(&(int){ listener });
		const int accepted = accept(listener, NULL, NULL);

		say(fd, "x");
		hear(accepted, "x");
		check_route(accepted, false);
	}
	CHECK(listen(listener, 1) == 0);
	CHECK(connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0);
	say(ends[0], "go");
	reap(child);
}

/* Each waits for a socket of its own. */
static void two_processes_in_one_epoll(void)
{
	const int epoll = epoll_create1(0);
	struct epoll_event event = { EPOLLIN, { 0 } };
	const pid_t child = fork();
	const int fd = ends[!child];

	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0);
	if (child)
		say(fd, "x");
	for (int i = 0; i < 200; i++) {
		while (recv(fd, copy, 1, MSG_DONTWAIT) != 1)
			CHECK(epoll_wait(epoll, &event, 1, LONG) > 0);
		CHECK(usleep(200) == 0);
		say(fd, "x");
	}
	if (!child)
		_exit(0);
	reap(child);
}

static const struct test_case CASES[] = {
	CASE(over_exec),
	CASE(over_exec_without_environment),
	CASE(exec_of_its_only_holder),
	CASE(in_a_message),
	CASE(in_a_message_without_environment),
	CASE(in_a_message_that_is_never_read),
	CASE(in_messages_to_itself),
	CASE(a_listener_over_exec),
	CASE(a_listener_without_environment),
	CASE(a_listener_that_only_a_stranger_holds),
	CASE(an_epoll_over_exec),
	CASE(an_epoll_over_vfork_and_exec),
	CASE(a_stranger_writes_between_ours),
	CASE(harmless_children),
	CASE(spawned_on_standard_io),
	CASE(vforked),
	CASE(on_standard_io),
	CASE(spliced),
	CASE(raw_calls),
	CASE(posix_aio),
	CASE(a_ring_by_syscall),
	CASE(relayed_while_threads_wait),
	CASE(relayed_by_another_process),
	CASE(relayed_amid_a_read),
	CASE(urgent_bytes_are_relayed),
	CASE(resets_are_relayed),
	CASE(a_closed_peer_is_relayed),
	CASE(ipv6_is_relayed),
	CASE(forked_without_handlers),
	CASE(forked_without_a_free_descriptor),
	CASE(its_giver_is_stopped),
	CASE(under_a_stream_of_stdio),
	CASE(shut_and_then_relayed),
	CASE(relayed_under_another_number),
	CASE(sigio),
	CASE(set_up_after_a_fork),
	CASE(two_processes_in_one_epoll),
};

int main(int argc, char **argv)
{
	CHECK(readlink("/proc/self/exe", self, sizeof(self) - 1) > 0);
	if (argc == 3 && strcmp(argv[1], "--act") == 0)
		return act(argv[2]);
	return run_cases(CASES, ARRAY_SIZE(CASES), argc, argv);
}
