/*
 * sdp_calls [CASE...]: sockets as servers use them. Every case holds for kernel TCP too, so the
 * program is its own oracle: run it with --sdp and without.
 */
#include "sdp_cases.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/time.h>

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
	signals += number > 0;
}

static void handle(int number, int flags)
{
	CHECK(sigaction(number,
	                &(struct sigaction){ .sa_handler = count_signal, .sa_flags = flags },
	                NULL) == 0);
}

static void tick_every(long microseconds)
{
	const struct timeval period = { 0, microseconds };

	CHECK(setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL) == 0);
}

static void watch(int epoll, int operation, int fd, uint32_t events)
{
	CHECK(epoll_ctl(epoll, operation, fd, &(struct epoll_event){ events, { .fd = fd } }) == 0);
}

/* The one descriptor that is reported, or -1. */
static int reported(int epoll, int timeout)
{
	struct epoll_event events[4];
	const int count = epoll_wait(epoll, events, ARRAY_SIZE(events), timeout);

	CHECK(count == 0 || count == 1);
	return count ? events[0].data.fd : -1;
}

static void names(void)
{
	struct sockaddr_in peer = { 0 };
	socklen_t size = sizeof(peer);

	for (int end = 0; end < 2; end++) {
		const struct sockaddr_in own = address_of(ends[!end]);

		CHECK(getpeername(ends[end], (struct sockaddr *)&peer, &size) == 0);
		CHECK(memcmp(&peer, &own, sizeof(peer)) == 0 && peer.sin_port);
	}
	FAILS(connect(ends[0], (struct sockaddr *)&peer, size), EISCONN);
	FAILS(listen(ends[0], 1), EINVAL);
	FAILS(accept(ends[0], NULL, NULL), EINVAL);
}

static void ipv6(void)
{
	struct sockaddr_in6 address = { .sin6_family = AF_INET6 }, peer = { 0 };
	const int listener = socket(AF_INET6, SOCK_STREAM, 0),
		  six = socket(AF_INET6, SOCK_STREAM, 0);
	socklen_t size = sizeof(address);

	set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	CHECK(listen(listener, 4) == 0 &&
	      getsockname(listener, (struct sockaddr *)&address, &size) == 0);
	const int four = connect_to(AF_INET, loopback(ntohs(address.sin6_port)));

	say(accept(listener, (struct sockaddr *)&peer, &size), "four");
	CHECK(IN6_IS_ADDR_V4MAPPED(&peer.sin6_addr) && peer.sin6_port == address_of(four).sin_port);
	hear(four, "four");
	address.sin6_addr = in6addr_loopback;
	CHECK(connect(six, (struct sockaddr *)&address, size) == 0);
	say(accept(listener, (struct sockaddr *)&peer, &size), "six");
	CHECK(IN6_IS_ADDR_LOOPBACK(&peer.sin6_addr));
	hear(six, "six");
}

static void connecting(void)
{
	const int listener = listen_on_loopback(AF_INET), epoll = epoll_create1(0);
	const struct sockaddr_in address = address_of(listener);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), on = 0;

	set_nonblocking(listener);
	set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
	FAILS(accept(listener, NULL, NULL), EAGAIN);
	watch(epoll, EPOLL_CTL_ADD, fd, EPOLLOUT);
	FAILS(connect(fd, (const struct sockaddr *)&address, sizeof(address)), EINPROGRESS);
	CHECK(reported(epoll, LONG) == fd && socket_error(fd) == 0);
	CHECK(events_of(fd, POLLOUT, 0) == POLLOUT && events_of(listener, POLLIN, LONG) == POLLIN);
	const int accepted = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	FAILS(read(accepted, copy, 1), EAGAIN);
	CHECK(fcntl(accepted, F_GETFD) == FD_CLOEXEC && fcntl(accepted, F_GETFL) & O_NONBLOCK);
	CHECK(getsockopt(accepted, SOL_SOCKET, SO_KEEPALIVE, &on, &(socklen_t){ sizeof(on) }) ==
	              0 &&
	      on);
	const int unaccepted = connect_to(AF_INET, address);

	close(listener);
	FAILS(read(unaccepted, copy, 1), ECONNRESET);
	fd = socket(AF_INET, SOCK_STREAM, 0);
	FAILS(connect(fd, (const struct sockaddr *)&address, sizeof(address)), ECONNREFUSED);
	fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	FAILS(connect(fd, (const struct sockaddr *)&address, sizeof(address)), EINPROGRESS);
	CHECK(events_of(fd, POLLOUT, LONG) & POLLERR && socket_error(fd) == ECONNREFUSED);
}

static void timeouts(void)
{
	const struct timeval brief = { 0, 20000 };
	const int listener = listen_on_loopback(AF_INET);
	const double start = seconds_now();
	ssize_t sent;

	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof(brief)) == 0);
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &brief, sizeof(brief)) == 0);
	CHECK(setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof(brief)) == 0);
	FAILS(read(ends[0], copy, LARGE), EAGAIN);
	FAILS(accept(listener, NULL, NULL), EAGAIN);
	CHECK(events_of(ends[0], POLLIN, 20) == 0 && seconds_now() - start > 0.05);
	say(ends[1], "part");
	CHECK(recv(ends[0], copy, 9, MSG_WAITALL) == 4);
	CHECK((sent = write(ends[0], pattern, LARGE)) > 65536 && sent < LARGE);
	hear_pattern(ends[1], (size_t)sent);
}

static void interruptions(void)
{
	const int listener = listen_on_loopback(AF_INET);
	int gate[2];

	handle(SIGALRM, 0);
	tick_every(5000);
	FAILS(read(ends[0], copy, LARGE), EINTR);
	FAILS(accept(listener, NULL, NULL), EINTR);
	FAILS(poll(&(struct pollfd){ ends[0], POLLIN, 0 }, 1, -1), EINTR);
	CHECK(pipe(gate) == 0);
	IN_CHILD(child) {
		usleep(150000);
		say(ends[1], "late");
		usleep(30000);
		say(connect_to(AF_INET, address_of(listener)), "call");
	}
	/* Another handler that does not restart must make no difference. */
	handle(SIGUSR1, 0);
	handle(SIGALRM, SA_RESTART);
	hear(ends[0], "late");
	hear(accept(listener, NULL, NULL), "call");
	tick_every(0);
	reap(child);
}

static void write_in_handler(int number)
{
	signals += number && send(ends[0], "h", 1, MSG_DONTWAIT) == 1;
}

static void handlers_use_the_socket(void)
{
	struct sigaction action;
	long from_handlers = 0;

	CHECK(signal(SIGALRM, write_in_handler) == SIG_DFL &&
	      sigaction(SIGALRM, NULL, &action) == 0);
	CHECK(action.sa_handler == write_in_handler && !(action.sa_flags & SA_SIGINFO));
	set_option(ends[0], IPPROTO_TCP, TCP_NODELAY, 1);
	tick_every(100);
	while (signals < 2000) {
		say(ends[0], "m");
		for (*copy = 0; *copy != 'm'; from_handlers += *copy == 'h')
			CHECK(read(ends[1], copy, 1) == 1);
	}
	tick_every(0);
	CHECK(signal(SIGALRM, SIG_IGN) == write_in_handler && close(ends[0]) == 0);
	while (read(ends[1], copy, 1) == 1)
		from_handlers++;
	CHECK(from_handlers == signals);
}

static void a_signal_ends_a_busy_write(void)
{
	const size_t size = (size_t)1 << 30;
	const void *zeros = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	IN_CHILD(child)
		for (close(ends[0]); read(ends[1], copy, LARGE) > 0;)
			continue;
	handle(SIGALRM, SA_RESTART);
	tick_every(5000);
	for (int i = 0; i < 5; i++)
		CHECK((size_t)write(ends[0], zeros, size) < size);
}

static void broken_pipe(void)
{
	handle(SIGPIPE, 0);
	close(ends[1]);
	hear_end(ends[0]);
	say(ends[0], "to nobody");
	CHECK(events_of(ends[0], 0, LONG) & POLLERR);
	FAILS(send(ends[0], "x", 1, MSG_NOSIGNAL), EPIPE);
	CHECK(signals == 0);
	FAILS(write(ends[0], "x", 1), EPIPE);
	CHECK(signals == 1);
}

static void urgent_signal(void)
{
	const double deadline = seconds_now() + LONG / 1e3;

	handle(SIGURG, SA_RESTART);
	CHECK(fcntl(ends[1], F_SETOWN, getpid()) == 0 && send(ends[0], "ab", 2, MSG_OOB) == 2);
	while (!signals)
		CHECK(usleep(1000) <= 0 && seconds_now() < deadline);
	CHECK(events_of(ends[1], POLLPRI, LONG) && recv(ends[1], copy, 1, MSG_OOB) == 1 &&
	      *copy == 'b');
}

static void lingering(void)
{
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 10 },
	                 sizeof(struct linger)) == 0);
	IN_CHILD(child) {
		close(ends[0]);
		hear_pattern(ends[1], LARGE);
		hear_end(ends[1]);
	}
	CHECK(write(ends[0], pattern, LARGE) == LARGE && close(ends[0]) == 0);
	reap(child);
}

static void both_write_first(void)
{
	for (int end = 0; end < 2; end++)
		CHECK(write(ends[end], pattern, 1 << 20) == 1 << 20);
	CHECK(recv(ends[0], copy, 60000, MSG_PEEK | MSG_WAITALL) == 60000);
	for (int end = 0; end < 2; end++)
		hear_pattern(ends[end], 1 << 20);
}

static void small_writes_add_up(void)
{
	for (int i = 0; i < 5000; i++)
		CHECK(write(ends[0], pattern + i, 1) == 1);
	CHECK(shutdown(ends[0], SHUT_WR) == 0 && events_of(ends[1], POLLRDHUP, LONG));
	CHECK(read(ends[1], copy, LARGE) == 5000 && memcmp(copy, pattern, 5000) == 0);
}

/* Neither carrier promises it, so a few may be split. */
static void small_writes_come_whole(void)
{
	const int listener = listen_on_loopback(AF_INET);
	int split = 0;

	IN_CHILD(child) {
		for (int i = 0; i < 100; i++) {
			const int fd = connect_to(AF_INET, address_of(listener));

			hear(fd, "go");
			CHECK(usleep(i % 2 * 200) == 0 && write(fd, pattern, 2000) == 2000 &&
			      !close(fd));
		}
	}
	for (int i = 0; i < 100; i++) {
		const int fd = accept(listener, NULL, NULL);

		say(fd, "go");
		split += read(fd, copy, LARGE) != 2000;
		while (read(fd, copy, LARGE) > 0)
			continue;
	}
	reap(child);
	CHECK(split < 10);
}

static void small_buffers_hold_the_sender_up(void)
{
	size_t sent = 0;

	set_option(ends[0], SOL_SOCKET, SO_SNDBUF, 4096);
	set_option(ends[1], SOL_SOCKET, SO_RCVBUF, 4096);
	for (int i = 0; i < 50; i++) {
		const ssize_t size = send(ends[0], pattern, 1 << 16, MSG_DONTWAIT);

		sent += (size_t)MAX(size, 0);
		if (events_of(ends[1], POLLIN, 10) && i < 20)
			sent -= (size_t)read(ends[1], copy, LARGE);
	}
	CHECK(sent < 100000);
}

static void epoll_modes(void)
{
	const int epoll = epoll_create1(0);
	size_t filled = 0;

	watch(epoll, EPOLL_CTL_ADD, ends[1], EPOLLIN | EPOLLET);
	FAILS(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[1], &(struct epoll_event){ 0 }), EEXIST);
	FAILS(epoll_ctl(epoll, EPOLL_CTL_DEL, ends[0], NULL), ENOENT);
	for (int i = 0; i < 2; i++) {
		say(ends[0], "x");
		CHECK(reported(epoll, LONG) == ends[1]);
		CHECK(reported(epoll, 5) == -1);
	}
	for (int i = 0; i < 2; i++) {
		watch(epoll, EPOLL_CTL_MOD, ends[1], EPOLLIN | EPOLLONESHOT);
		CHECK(reported(epoll, 0) == ends[1]);
		say(ends[0], "x");
		CHECK(reported(epoll, 5) == -1);
	}
	hear(ends[1], "xxxx");
	watch(epoll, EPOLL_CTL_ADD, ends[0], EPOLLOUT | EPOLLET);
	CHECK(reported(epoll, 0) == ends[0]);
	for (ssize_t sent; (sent = send(ends[0], pattern + filled, 65536, MSG_DONTWAIT)) > 0;)
		filled += (size_t)sent;
	hear_pattern(ends[1], filled);
	CHECK(reported(epoll, LONG) == ends[0]);
	close(ends[0]);
	CHECK(reported(epoll, 0) == -1);
}

static void *say_soon(void *fd)
{
	usleep(10000);
	say(*(const int *)fd, "x");
	return NULL;
}

static void start_thread(void *(*run)(void *argument), void *argument)
{
	pthread_t thread;

	CHECK(pthread_create(&thread, NULL, run, argument) == 0 && pthread_detach(thread) == 0);
}

static void epoll_nested_and_mixed(void)
{
	const int inner = epoll_create1(0), outer = epoll_create1(0);
	struct epoll_event events[2];
	static int tube[2];

	CHECK(pipe(tube) == 0);
	watch(outer, EPOLL_CTL_ADD, inner, EPOLLIN);
	watch(inner, EPOLL_CTL_ADD, ends[1], EPOLLIN);
	watch(inner, EPOLL_CTL_ADD, tube[0], EPOLLIN);
	for (int i = 0; i < 2; i++) {
		CHECK(reported(outer, 0) == -1 && events_of(outer, POLLIN, 0) == 0);
		start_thread(say_soon, &ends[0]);
		CHECK(i ? events_of(outer, POLLIN, LONG) == POLLIN
		        : reported(outer, LONG) == inner);
		CHECK(reported(inner, 0) == ends[1] && reported(outer, 0) == inner);
		hear(ends[1], "x");
	}
	start_thread(say_soon, &tube[1]);
	CHECK(reported(inner, LONG) == tube[0]);
	say(ends[0], "x");
	CHECK(events_of(ends[1], POLLIN, LONG) && epoll_wait(inner, events, 2, 0) == 2);
	CHECK(poll((struct pollfd[]){ { ends[1], POLLIN, 0 }, { tube[0], POLLIN, 0 } }, 2, 0) == 2);
	CHECK(epoll_wait(inner, events, 1, 0) == 1 && epoll_wait(inner, events + 1, 1, 0) == 1);
	CHECK(events[0].data.fd != events[1].data.fd);
}

static void *add_soon(void *epoll)
{
	usleep(10000);
	watch(*(const int *)epoll, EPOLL_CTL_ADD, ends[1], EPOLLOUT);
	return NULL;
}

static void *shut_soon(void *fd)
{
	usleep(10000);
	CHECK(shutdown(*(const int *)fd, SHUT_RDWR) == 0);
	return NULL;
}

static void *wait_for_ever(void *fd)
{
	hear(*(const int *)fd, "never");
	return NULL;
}

static void threads_wake_each_other(void)
{
	static int epoll, listener;
	pthread_t thread;
	void *result;

	epoll = epoll_create1(0);
	listener = listen_on_loopback(AF_INET);
	start_thread(add_soon, &epoll);
	CHECK(reported(epoll, LONG) == ends[1]);
	CHECK(pthread_create(&thread, NULL, wait_for_ever, &ends[0]) == 0 && usleep(5000) == 0);
	CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result);
	start_thread(shut_soon, &listener);
	FAILS(accept(listener, NULL, NULL), EINVAL);
	start_thread(shut_soon, &ends[0]);
	hear_end(ends[0]);
}

static void *write_pattern(void *fd)
{
	CHECK(write(*(const int *)fd, pattern, LARGE) == LARGE);
	return NULL;
}

static void echo_until_end(int fd)
{
	for (ssize_t size; (size = read(fd, copy, LARGE)) > 0;)
		CHECK(write(fd, copy, (size_t)size) == size);
}

static void threads_in_both_directions(void)
{
	IN_CHILD(child) {
		close(ends[0]);
		echo_until_end(ends[1]);
	}
	for (int i = 0; i < 8; i++) {
		pthread_t thread;

		CHECK(pthread_create(&thread, NULL, write_pattern, &ends[0]) == 0);
		hear_pattern(ends[0], LARGE);
		CHECK(pthread_join(thread, NULL) == 0);
	}
	close(ends[0]);
	reap(child);
}

static struct {
	int epoll, listener;
} pool;

/* Any thread accepts, and any echoes. An end of file on ends[1] sends them all home. */
static void *serve_in_pool(void *unused)
{
	struct epoll_event event;
	char bytes[4096];

	for (;;) {
		CHECK(epoll_wait(pool.epoll, &event, 1, LONG) == 1);
		const int fd = event.data.fd;

		if (fd == ends[1])
			return unused;
		if (fd == pool.listener) {
			watch(pool.epoll, EPOLL_CTL_ADD, accept(fd, NULL, NULL),
			      EPOLLIN | EPOLLONESHOT);
		} else {
			const ssize_t size = read(fd, bytes, sizeof(bytes));

			CHECK(size >= 0 &&
			      (size ? write(fd, bytes, (size_t)size) : close(fd)) == size);
			if (!size)
				continue;
		}
		watch(pool.epoll, EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLONESHOT);
	}
}

static void *call_pool(void *unused)
{
	uint64_t random = (uint64_t)gettid();
	uint8_t echo[1 << 14];

	for (int call = 0; call < 20; call++) {
		const int fd = connect_to(AF_INET, address_of(pool.listener));

		for (int i = 0; i < 5; i++) {
			const size_t size = random_size(&random, 14);

			CHECK(write(fd, pattern + size, size) == (ssize_t)size);
			CHECK(recv(fd, echo, size, MSG_WAITALL) == (ssize_t)size);
			CHECK(memcmp(echo, pattern + size, size) == 0);
		}
		CHECK(close(fd) == 0);
	}
	return unused;
}

static void threads_share_an_epoll(void)
{
	pthread_t servers[4], callers[4];

	pool.epoll = epoll_create1(0);
	pool.listener = listen_on_loopback(AF_INET);
	set_option(pool.listener, IPPROTO_TCP, TCP_NODELAY, 1);
	watch(pool.epoll, EPOLL_CTL_ADD, pool.listener, EPOLLIN | EPOLLONESHOT);
	watch(pool.epoll, EPOLL_CTL_ADD, ends[1], EPOLLIN);
	for (size_t i = 0; i < ARRAY_SIZE(servers); i++)
		CHECK(pthread_create(&servers[i], NULL, serve_in_pool, NULL) == 0 &&
		      pthread_create(&callers[i], NULL, call_pool, NULL) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(callers); i++)
		CHECK(pthread_join(callers[i], NULL) == 0);
	CHECK(close(ends[0]) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(servers); i++)
		CHECK(pthread_join(servers[i], NULL) == 0);
}

static void fork_takes_turns(void)
{
	say(ends[0], "1");
	for (int i = 0; i < 5; i++) {
		IN_CHILD(child) {
			say(ends[0], "2");
			hear(ends[1], "1");
		}
		reap(child);
		say(ends[0], "1");
		hear(ends[1], "2");
	}
}

static void fork_reads_while_child_writes(void)
{
	IN_CHILD(echo) {
		close(ends[0]);
		echo_until_end(ends[1]);
	}
	IN_CHILD(writer) {
		for (size_t done = 0; done < LARGE; done += LARGE / 256)
			CHECK(write(ends[0], pattern + done, LARGE / 256) == LARGE / 256);
	}
	hear_pattern(ends[0], LARGE);
	reap(writer);
	close(ends[0]);
	reap(echo);
}

static void fork_outlives_its_parent(void)
{
	const int listener = listen_on_loopback(AF_INET);

	for (int killed = 0; killed < 2; killed++) {
		IN_CHILD(parent) {
			const int own = listen_on_loopback(AF_INET),
				  fd = connect_to(AF_INET, address_of(listener));
			const struct sockaddr_in address = address_of(own);

			CHECK(write(fd, &address, sizeof(address)) == sizeof(address));
			IN_CHILD(daemon) {
				hear(fd, "go");
				say(accept(own, NULL, NULL), "heir");
			}
			if (killed)
				raise(SIGKILL);
		}
		const int fd = accept(listener, NULL, NULL);
		struct sockaddr_in address;

		CHECK(waitpid(parent, NULL, 0) == parent);
		CHECK(read(fd, &address, sizeof(address)) == sizeof(address));
		say(fd, "go");
		hear(connect_to(AF_INET, address), "heir");
		hear_end(fd);
	}
}

static void prefork(void)
{
	const int listener = listen_on_loopback(AF_INET);
	pid_t workers[6];

	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		IN_CHILD(worker)
			for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd))
				say(fd, "hello");
		workers[i] = worker;
	}
	for (int i = 0; i < 40; i++) {
		const int fd = connect_to(AF_INET, address_of(listener));

		hear(fd, "hello");
		hear_end(fd);
		close(fd);
	}
	CHECK(shutdown(listener, SHUT_RDWR) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
		reap(workers[i]);
}

static void exec_closes(void)
{
	CHECK(fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0);
	IN_CHILD(child)
		execlp("sleep", "sleep", "10", NULL);
	close(ends[0]);
	CHECK(events_of(ends[1], POLLIN, LONG / 2));
	hear_end(ends[1]);
	kill(child, SIGKILL);
}

static void written_before_exit(void)
{
	const int listener = listen_on_loopback(AF_INET);

	for (int killed = 0; killed < 2; killed++) {
		IN_CHILD(child) {
			CHECK(write(connect_to(AF_INET, address_of(listener)), pattern, 900000) ==
			      900000);
			if (killed)
				raise(SIGKILL);
		}
		CHECK(waitpid(child, NULL, 0) == child);
		const int fd = accept(listener, NULL, NULL);

		hear_pattern(fd, 900000);
		hear_end(fd);
	}
}

static void reuse_port(void)
{
	struct sockaddr_in address = loopback(0);
	struct pollfd listeners[2];
	int taken[2] = { 0 };

	for (int i = 0; i < 2; i++) {
		const int fd = socket(AF_INET, SOCK_STREAM, 0);

		set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
		CHECK(bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
		      listen(fd, 8) == 0);
		address = address_of(fd);
		listeners[i] = (struct pollfd){ fd, POLLIN, 0 };
	}
	FAILS(bind(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof(address)),
	      EADDRINUSE);
	for (int i = 0; i < 40; i++) {
		connect_to(AF_INET, address);
		CHECK(poll(listeners, 2, LONG) == 1);
		const int which = listeners[1].revents != 0;

		taken[which] += accept(listeners[which].fd, NULL, NULL) >= 0;
	}
	CHECK(taken[0] && taken[1] && taken[0] + taken[1] == 40);
}

static void send_file(void)
{
	const int file = memfd_create("pattern", 0);
	off_t at = 0;

	CHECK(write(file, pattern, LARGE) == LARGE && lseek(file, 4097, SEEK_SET) == 4097);
	IN_CHILD(child) {
		close(ends[0]);
		hear_pattern(ends[1], LARGE);
		hear_end(ends[1]);
	}
	CHECK(sendfile(ends[0], file, &at, 4097) == 4097 && at == 4097);
	while (sendfile(ends[0], file, NULL, 2L * LARGE) > 0)
		continue;
	CHECK(lseek(file, 0, SEEK_CUR) == LARGE && close(ends[0]) == 0);
	reap(child);
}

static void standard_io(void)
{
	FILE *out = fdopen(ends[0], "w"), *in = fdopen(ends[1], "r");
	char line[16];

	CHECK(dprintf(ends[0], "%d\n", 1) == 2 && fprintf(out, "%d\n", 2) == 2);
	CHECK(fileno(out) == ends[0] && fclose(out) == 0);
	CHECK(fgets(line, sizeof(line), in) && strcmp(line, "1\n") == 0);
	CHECK(fgets(line, sizeof(line), in) && strcmp(line, "2\n") == 0);
	CHECK(!fgets(line, sizeof(line), in) && feof(in));
}

static void many_messages(void)
{
	struct iovec out[] = { { pattern, 10 }, { pattern + 10, 20 } };
	struct iovec in[] = { { copy, 25 }, { copy + 25, 25 } };
	struct mmsghdr messages[2] = { 0 };

	for (int i = 0; i < 2; i++)
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = &out[i], .msg_iovlen = 1 };
	CHECK(sendmmsg(ends[0], messages, 2, 0) == 2 && messages[1].msg_len == 20);
	CHECK(recv(ends[1], copy, 30, MSG_PEEK | MSG_WAITALL) == 30);
	for (int i = 0; i < 2; i++)
		messages[i].msg_hdr.msg_iov = &in[i];
	CHECK(recvmmsg(ends[1], messages, 2, MSG_WAITFORONE, NULL) == 2 &&
	      messages[1].msg_len == 5);
	CHECK(memcmp(copy, pattern, 30) == 0);
}

static const struct test_case CASES[] = {
	CASE(names),
	CASE(ipv6),
	CASE(connecting),
	CASE(timeouts),
	CASE(interruptions),
	CASE(handlers_use_the_socket),
	CASE(a_signal_ends_a_busy_write),
	CASE(broken_pipe),
	CASE(urgent_signal),
	CASE(lingering),
	CASE(both_write_first),
	CASE(small_writes_add_up),
	CASE(small_writes_come_whole),
	CASE(small_buffers_hold_the_sender_up),
	CASE(epoll_modes),
	CASE(epoll_nested_and_mixed),
	CASE(threads_wake_each_other),
	CASE(threads_in_both_directions),
	CASE(threads_share_an_epoll),
	CASE(fork_takes_turns),
	CASE(fork_reads_while_child_writes),
	CASE(fork_outlives_its_parent),
	CASE(prefork),
	CASE(exec_closes),
	CASE(written_before_exit),
	CASE(reuse_port),
	CASE(send_file),
	CASE(standard_io),
	CASE(many_messages),
};

int main(int argc, char **argv)
{
	return run_cases(CASES, ARRAY_SIZE(CASES), argc, argv);
}
