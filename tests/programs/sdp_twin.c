/*
 * sdp_twin FIRST_SEED COUNT: makes the same random calls on a kernel TCP pair and on an SDP pair,
 * and fails at the first difference in bytes, errors or readiness. Run it without --sdp.
 *
 * Each pair gets time to settle after each call. Buffers are never filled, since their sizes
 * differ.
 */
#include "endings.h"
#include "sdp_common.h"

#include <linux/sockios.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <sys/wait.h>

enum {
	TCP,
	SDP,
	WORLDS,
	CALLS = 60,
	UNREAD_MAX = 40000,
	WATCHED = POLLIN | POLLOUT | POLLPRI | POLLRDHUP,
};

#define TIMEOUT 5.0

struct world {
	int ends[2];
	int level, edge; /* epolls */
	uint8_t bytes[UNREAD_MAX];
};

struct call {
	unsigned kind, end, choice;
	size_t size;
};

static struct world worlds[WORLDS];
static uint8_t pattern[2 * UNREAD_MAX];
static char story[1 << 16];
static size_t unread[2];
static bool has_shut_input[2];
static volatile sig_atomic_t broken_pipes;

__attribute__((format(printf, 1, 2))) static void tell(const char *format, ...)
{
	const size_t length = strlen(story);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(story + length, sizeof(story) - length, format, arguments);
	va_end(arguments);
}

static void differ(const char *what, const char *tcp, const char *sdp)
{
	fprintf(stderr, "%s%s differs.\nTCP: %s\nSDP: %s\n", story, what, tcp, sdp);
	exit(1);
}

static void count_broken_pipe(int number)
{
	broken_pipes += number == SIGPIPE;
}

static void epoll_events(int epoll, uint32_t by_end[2])
{
	struct epoll_event events[4];
	const int count = epoll_wait(epoll, events, ARRAY_SIZE(events), 0);

	CHECK(count >= 0 && count <= 2);
	by_end[0] = by_end[1] = 0;
	for (int i = 0; i < count; i++)
		by_end[events[i].data.u32] = events[i].events;
}

static unsigned selected(int fd)
{
	fd_set sets[3];

	for (int i = 0; i < 3; i++) {
		FD_ZERO(&sets[i]);
		FD_SET(fd, &sets[i]);
	}
	CHECK(select(fd + 1, &sets[0], &sets[1], &sets[2], &(struct timeval){ 0 }) >= 0);
	return FD_ISSET(fd, &sets[0]) | FD_ISSET(fd, &sets[1]) << 1 | FD_ISSET(fd, &sets[2]) << 2;
}

/* All that can be seen without changing it. */
static void observe(const struct world *world, char *text, size_t room)
{
	uint32_t epolled[2];

	epoll_events(world->level, epolled);
	for (int end = 0, at = 0; end < 2; end++) {
		struct pollfd polled = { world->ends[end], WATCHED, 0 };
		struct sockaddr_in peer;
		int readable = -1;

		if (polled.fd < 0) {
			at += snprintf(text + at, room - (size_t)at, "[closed, epoll %#x] ",
			               epolled[end]);
			continue;
		}
		CHECK(poll(&polled, 1, 0) >= 0 && ioctl(polled.fd, FIONREAD, &readable) == 0);
		at += snprintf(text + at, room - (size_t)at,
		               "[poll %#x, epoll %#x, select %u, readable %d, mark %d, peer %d] ",
		               polled.revents, epolled[end], selected(polled.fd), readable,
		               sockatmark(polled.fd),
		               getpeername(polled.fd, (struct sockaddr *)&peer,
		                           &(socklen_t){ sizeof(peer) }));
	}
}

/* With the urgent mark in the way, FIONREAD does not show whether all has arrived. */
static bool all_has_left(const struct world *world)
{
	for (int end = 0, queued; end < 2; end++) {
		struct pollfd polled = { world->ends[end], 0, 0 };

		if (polled.fd >= 0 && poll(&polled, 1, 0) == 0 &&
		    ioctl(polled.fd, world == &worlds[SDP] ? TIOCOUTQ : SIOCOUTQNSD, &queued) ==
		            0 &&
		    queued)
			return false;
	}
	return true;
}

static void settle(void)
{
	const double deadline = seconds_now() + TIMEOUT;
	char seen[WORLDS][256];

	for (;;) {
		const bool quiet = all_has_left(&worlds[TCP]) && all_has_left(&worlds[SDP]);

		for (int world = 0; world < WORLDS; world++)
			observe(&worlds[world], seen[world], sizeof(seen[world]));
		if (quiet && strcmp(seen[TCP], seen[SDP]) == 0)
			return;
		if (seconds_now() > deadline)
			differ("Readiness", seen[TCP], seen[SDP]);
		usleep(50);
	}
}

static struct msghdr in_three(uint8_t *bytes, size_t size, struct iovec parts[3])
{
	parts[0] = (struct iovec){ bytes, size / 7 };
	parts[1] = (struct iovec){ bytes + size / 7, size / 2 };
	parts[2] = (struct iovec){ bytes + size / 7 + size / 2, size - size / 7 - size / 2 };
	return (struct msghdr){ .msg_iov = parts, .msg_iovlen = 3 };
}

static long do_send(struct world *world, const struct call *call)
{
	const int fd = world->ends[call->end];
	uint8_t *bytes = pattern + call->choice % UNREAD_MAX;
	struct iovec parts[3];
	const struct msghdr message = in_three(bytes, call->size, parts);

	switch (call->choice % 8) {
	case 0:
		return writev(fd, parts, 3);
	case 1:
		return sendmsg(fd, &message, MSG_NOSIGNAL);
	case 2:
		return send(fd, bytes, call->size, MSG_OOB);
	default:
		return write(fd, bytes, call->size);
	}
}

static long do_receive(struct world *world, const struct call *call)
{
	static const int FLAGS[] = { 0,       MSG_PEEK,           MSG_WAITALL,
		                     MSG_OOB, MSG_OOB | MSG_PEEK, MSG_TRUNC };
	const int fd = world->ends[call->end];
	struct iovec parts[3];
	struct msghdr message = in_three(world->bytes, call->size, parts);

	switch (call->choice % 10) {
	case 6:
		return readv(fd, parts, 3);
	case 7:
		return recvmsg(fd, &message, 0);
	case 8:
	case 9:
		return read(fd, world->bytes, call->size);
	default:
		return recv(fd, world->bytes, call->size, FLAGS[call->choice % 10]);
	}
}

static long do_option(struct world *world, const struct call *call)
{
	const int fd = world->ends[call->end];
	const int on = call->choice / 4 % 2, low_water = on ? 1 : (int)call->size % 300;
	const struct linger linger = { on, 0 };

	switch (call->choice % 4) {
	case 0:
		return setsockopt(fd, SOL_SOCKET, SO_OOBINLINE, &on, sizeof(on));
	case 1:
		return setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &low_water, sizeof(low_water));
	case 2:
		return setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
	default:
		return socket_error(fd);
	}
}

static long do_shutdown(struct world *world, const struct call *call)
{
	return shutdown(world->ends[call->end], (int)(call->choice % 4));
}

static long do_close(struct world *world, const struct call *call)
{
	const int fd = world->ends[call->end];

	world->ends[call->end] = -1;
	return close(fd);
}

static long do_dup(struct world *world, const struct call *call)
{
	const int fd = world->ends[call->end], copy = fcntl(fd, F_DUPFD, 50);

	return close(fd) || dup2(copy, fd) != fd || close(copy);
}

/* A child sends and ends. It may be the socket's last holder. */
static long do_send_and_end(struct world *world, const struct call *call)
{
	const int fd = world->ends[call->end];
	const bool is_last = call->choice / ENDINGS % 2;
	int gate[2], results[2];
	long result = 0;

	CHECK(pipe(gate) == 0 && pipe(results) == 0);
	const pid_t child = fork();

	if (!child) {
		CHECK(close(gate[1]) == 0 && read(gate[0], &result, 1) == 0);
		result = send(fd, pattern, call->size, MSG_NOSIGNAL);
		result = result < 0 ? -errno : result;
		CHECK(write(results[1], &result, sizeof(result)) == sizeof(result));
		/* These would be announced as passing to the next program. */
		for (int i = 0; i < 2 * WORLDS; i++)
			fcntl(worlds[i / 2].ends[i % 2], F_SETFD, FD_CLOEXEC);
		end_by(call->choice % ENDINGS);
	}
	if (is_last) {
		epoll_ctl(world->level, EPOLL_CTL_DEL, fd, NULL);
		epoll_ctl(world->edge, EPOLL_CTL_DEL, fd, NULL);
		do_close(world, call);
	}
	CHECK(close(gate[1]) == 0 && read(results[0], &result, sizeof(result)) == sizeof(result));
	CHECK(waitpid(child, NULL, 0) == child);
	CHECK(!close(gate[0]) && !close(results[0]) && !close(results[1]));
	errno = (int)-result;
	return MAX(result, -1);
}

static const struct kind {
	const char *name;
	long (*make)(struct world *world, const struct call *call);
	unsigned weight;
} KINDS[] = { { "send", do_send, 39 },
	      { "receive", do_receive, 44 },
	      { "option", do_option, 8 },
	      { "shutdown", do_shutdown, 3 },
	      { "close", do_close, 2 },
	      { "dup", do_dup, 3 },
	      { "send and end", do_send_and_end, 1 } };

static bool sends(const struct kind *kind)
{
	return kind->make == do_send || kind->make == do_send_and_end;
}

static struct call choose(uint64_t *random)
{
	struct call call = { .end = next_random(random) % 2,
		             .choice = (unsigned)next_random(random) >> 1,
		             .size = next_random(random) % 20 ? random_size(random, 15) : 0 };

	for (unsigned lot = next_random(random) % 100; lot >= KINDS[call.kind].weight; call.kind++)
		lot -= KINDS[call.kind].weight;
	if (worlds[TCP].ends[call.end] < 0)
		call.end = !call.end;
	if (sends(&KINDS[call.kind]))
		call.size = MIN(call.size, UNREAD_MAX - unread[!call.end]);
	/* TCP notes an urgent byte even in the segment that makes it reset the connection. */
	if (KINDS[call.kind].make == do_send && call.choice % 8 == 2 && has_shut_input[!call.end])
		call.choice++;
	if (KINDS[call.kind].make == do_shutdown && call.choice % 2 == 0)
		has_shut_input[call.end] = true;
	return call;
}

/* TCP delays the ACK of a FIN, and its arrival is an edge, during whichever call comes then. */
static bool awaits_ack_of_fin(int fd)
{
	struct tcp_info info;

	return !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) &&
	       (info.tcpi_state == TCP_FIN_WAIT1 || info.tcpi_state == TCP_CLOSING ||
	        info.tcpi_state == TCP_LAST_ACK);
}

/* SDP may report an edge that TCP does not, but must not miss one that brings input. */
static void compare_edges(bool has_sent, int got_bytes)
{
	static bool awaited_ack[2];
	uint32_t edges[WORLDS][2];
	bool counts[2];

	for (int end = 0; end < 2; end++) {
		counts[end] = has_sent && (end == got_bytes || !awaited_ack[end]);
		awaited_ack[end] = awaits_ack_of_fin(worlds[TCP].ends[end]);
	}
	for (int world = 0; world < WORLDS; world++)
		epoll_events(worlds[world].edge, edges[world]);
	for (int end = 0; end < 2; end++)
		if (counts[end] && edges[TCP][end] & EPOLLIN && !edges[SDP][end])
			differ("An edge", "reported", "missed");
}

static void make_on_both(const struct call *call)
{
	const struct kind *kind = &KINDS[call->kind];
	char outcomes[WORLDS][64];
	long result = 0;

	for (int world = 0; world < WORLDS; world++) {
		memset(worlds[world].bytes, 0, call->size);
		broken_pipes = 0;
		result = kind->make(&worlds[world], call);
		snprintf(outcomes[world], sizeof(outcomes[world]), "%ld %s%s", result,
		         result < 0 ? strerrorname_np(errno) : "", broken_pipes ? " SIGPIPE" : "");
	}
	tell("%s on %u, choice %u (%u of 8, %u of 10), size %zu: %s\n", kind->name, call->end,
	     call->choice, call->choice % 8, call->choice % 10, call->size, outcomes[TCP]);
	if (strcmp(outcomes[TCP], outcomes[SDP]) != 0)
		differ("The result", outcomes[TCP], outcomes[SDP]);
	if (memcmp(worlds[TCP].bytes, worlds[SDP].bytes, call->size) != 0)
		differ("The data", "some bytes", "others");
	if (sends(kind) && result > 0)
		unread[!call->end] += (size_t)result;
	if (kind->make == do_receive && result > 1 && call->choice % 10 != 1)
		unread[call->end] -= (size_t)result;
	settle();
	compare_edges(result >= 0 && kind->make != do_option && kind->make != do_receive,
	              sends(kind) && result > 0 ? !call->end : -1);
}

static void create(struct world *world, int family)
{
	make_pair(family, world->ends);
	world->level = epoll_create1(0);
	world->edge = epoll_create1(0);
	for (uint32_t end = 0; end < 2; end++) {
		struct epoll_event level = { WATCHED, { .u32 = end } };
		struct epoll_event edge = { WATCHED | EPOLLET, { .u32 = end } };

		set_nonblocking(world->ends[end]);
		set_option(world->ends[end], IPPROTO_TCP, TCP_NODELAY, 1);
		CHECK(epoll_ctl(world->level, EPOLL_CTL_ADD, world->ends[end], &level) == 0);
		CHECK(epoll_ctl(world->edge, EPOLL_CTL_ADD, world->ends[end], &edge) == 0);
	}
}

static void play(uint64_t seed)
{
	uint64_t random = seed;

	snprintf(story, sizeof(story), "Seed %lu:\n", seed);
	unread[0] = unread[1] = 0;
	has_shut_input[0] = has_shut_input[1] = false;
	create(&worlds[TCP], AF_INET);
	create(&worlds[SDP], AF_INET_SDP);
	for (int i = 0; i < CALLS && (worlds[TCP].ends[0] >= 0 || worlds[TCP].ends[1] >= 0); i++) {
		const struct call call = choose(&random);

		make_on_both(&call);
	}
	for (struct world *world = worlds; world < worlds + WORLDS; world++) {
		close(world->ends[0]);
		close(world->ends[1]);
		close(world->level);
		close(world->edge);
	}
}

int main(int argc, char **argv)
{
	uint64_t random = 1;

	CHECK(argc == 3);
	const uint64_t first = strtoull(argv[1], NULL, 10), count = strtoull(argv[2], NULL, 10);

	signal(SIGPIPE, count_broken_pipe);
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (uint8_t)next_random(&random);
	for (uint64_t seed = first; seed < first + count; seed++)
		play(seed);
	printf("%lu seeds agree\n", count);
	return 0;
}
