/*
 * Questions and answers on a stream socket: SDP, or the kernel's TCP over IPoIB. The client sends
 * the connection's seed first. That also picks how both ends wait: in the call, in poll or in
 * epoll. A client may have a child put its question and end, or have its connection relayed. Or
 * it may pass the descriptor to a partner process, which makes one exchange and passes it back.
 *
 * Neither end has a time limit once it is connected. A peer that lost power is found by keepalives.
 */
#include "programs/descriptor_passing.h"
#include "programs/endings.h"
#include "worker.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum {
	AF_INET_SDP = 27,
	SDP_ZERO_COPY_THRESHOLD = 80,
	SILENCE_MS = 2000,
	LIFE_BITS = 8,
	CHILD_ONE_IN = 16,  /* questions */
	PASSED_ONE_IN = 16, /* exchanges */
	RELAYED_ONE_IN = 8, /* connections */
};

enum manner {
	BLOCKING,
	BLOCKING_ZERO_COPY,
	POLLING,
	EPOLLING,
	MANNERS,
};

struct stream {
	int fd, family;
	enum manner manner;
	int epoll;
	uint64_t random;
	uint8_t in[PIECE_MAX];
};

/* What goes with a descriptor, to the partner and back. */
struct handover {
	uint64_t random;
	enum manner manner;
	bool well;
};

static void set_option(int fd, int level, int name, int value)
{
	CHECK(!setsockopt(fd, level, name, &value, sizeof(value)));
}

static struct stream *open_stream(int fd, int family)
{
	struct stream *stream = mmap(NULL, sizeof(*stream), PROT_READ | PROT_WRITE,
	                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(fd >= 0 && stream != MAP_FAILED);
	stream->fd = fd;
	stream->family = family;
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
	set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, SILENCE_MS);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	return stream;
}

static void adopt_seed(struct stream *stream, uint64_t seed)
{
	struct epoll_event events = { .events = EPOLLIN | EPOLLOUT | EPOLLET };

	stream->random = seed;
	stream->manner = seed % MANNERS;
	if (stream->manner == BLOCKING_ZERO_COPY && stream->family == AF_INET_SDP)
		set_option(stream->fd, IPPROTO_TCP, SDP_ZERO_COPY_THRESHOLD, 1 << 15);
	if (stream->manner == EPOLLING) {
		stream->epoll = epoll_create1(0);
		CHECK(!epoll_ctl(stream->epoll, EPOLL_CTL_ADD, stream->fd, &events));
	}
}

static void close_stream(struct stream *stream)
{
	CHECK(stream->manner != EPOLLING || !close(stream->epoll));
	CHECK(!close(stream->fd) && !munmap(stream, sizeof(*stream)));
}

static int flags_of(const struct stream *stream)
{
	return MSG_NOSIGNAL | (stream->manner >= POLLING ? MSG_DONTWAIT : 0);
}

/* After a call has moved nothing: false if the connection has ended. SIGCONT causes EINTR. */
static bool await_turn(const struct stream *stream, ssize_t result, short events)
{
	if (result == 0 || (errno != EAGAIN && errno != EINTR))
		return false;
	if (stream->manner == POLLING)
		poll(&(struct pollfd){ stream->fd, events, 0 }, 1, -1);
	else if (stream->manner == EPOLLING && errno == EAGAIN)
		epoll_wait(stream->epoll, &(struct epoll_event){ 0 }, 1, -1);
	return true;
}

static bool put(const struct stream *stream, struct piece piece)
{
	for (size_t done = 0; done < piece.size;) {
		const ssize_t size =
			send(stream->fd, piece.bytes + done, piece.size - done, flags_of(stream));

		if (size > 0)
			done += (size_t)size;
		else if (!await_turn(stream, size, POLLOUT))
			return false;
	}
	return true;
}

/* What comes before a failure must be right too. */
static bool take(struct stream *stream, struct piece piece)
{
	for (size_t done = 0; done < piece.size;) {
		const ssize_t size =
			recv(stream->fd, stream->in, piece.size - done, flags_of(stream));

		if (size > 0) {
			check_bytes("a stream", stream->in,
			            (struct piece){ piece.bytes + done, (uint32_t)size });
			done += (size_t)size;
		} else if (!await_turn(stream, size, POLLIN)) {
			return false;
		}
	}
	return true;
}

/* If the child's bytes are lost, no answer comes. If it could not put them, it shuts the socket. */
static bool put_by_child(const struct stream *stream, struct piece piece, enum ending ending)
{
#ifdef __SANITIZE_THREAD__ /* which lets no child of ours start a thread */
	(void)ending;
	return put(stream, piece);
#else
	const pid_t child = fork();

	if (!child) {
		if (!put(stream, piece))
			shutdown(stream->fd, SHUT_RDWR);
		end_by(ending);
	}
	CHECK(child > 0 && TEMP_FAILURE_RETRY(waitpid(child, NULL, 0)) == child);
	return true;
#endif
}

static bool ask(struct stream *stream)
{
	const struct piece question = draw_piece(&stream->random, PIECE_BITS);
	const struct piece answer = draw_piece(&stream->random, PIECE_BITS);
	const uint64_t lot = mix64(~stream->random);
	const bool by_child = stream->family == AF_INET_SDP && stream->manner != EPOLLING &&
	                      lot % CHILD_ONE_IN == 0;

	if (!(by_child ? put_by_child(stream, question, lot / CHILD_ONE_IN % ENDINGS)
	               : put(stream, question)) ||
	    !take(stream, answer))
		return false;
	note_exchange(question.size + answer.size);
	return true;
}

static _Noreturn void be_partner(int channel)
{
	static struct stream stream = { .family = AF_INET_SDP };
	struct handover state;
	const struct iovec body = { &state, sizeof(state) };

	while ((stream.fd = receive_descriptor(channel, body, MSG_CMSG_CLOEXEC)) >= 0) {
		stream.random = state.random;
		stream.manner = state.manner;
		state.well = ask(&stream);
		state.random = stream.random;
		tally->passed += state.well;
		send_descriptor(channel, stream.fd, body);
		CHECK(!close(stream.fd));
	}
	exit(EXIT_SUCCESS);
}

/* Returns the channel to it, or -1. It comes before any socket, so that it inherits none. */
static int start_partner(void)
{
#ifdef __SANITIZE_THREAD__
	return -1;
#endif
	int ends[2];

	CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	const pid_t partner = fork();

	CHECK(partner >= 0 && !close(ends[partner != 0]));
	if (!partner)
		be_partner(ends[1]);
	tally->partner = (uint64_t)partner;
	return ends[0];
}

static _Noreturn void end_as_partner_did(void)
{
	int status;

	CHECK(TEMP_FAILURE_RETRY(waitpid((pid_t)tally->partner, &status, 0)) > 0);
	if (WIFSIGNALED(status))
		kill(getpid(), WTERMSIG(status));
	exit(WEXITSTATUS(status));
}

/* Meanwhile we keep our own descriptor, or do not. */
static bool ask_by_partner(struct stream *stream, int channel, bool keep)
{
	struct handover state = { stream->random, stream->manner, false };
	const struct iovec body = { &state, sizeof(state) };
	const int own = stream->fd;

	if (!send_descriptor(channel, own, body))
		end_as_partner_did();
	CHECK(keep || !close(own));
	if ((stream->fd = receive_descriptor(channel, body, MSG_CMSG_CLOEXEC)) < 0)
		end_as_partner_did();
	CHECK(!keep || !close(own));
	stream->random = state.random;
	return state.well;
}

static bool ask_somehow(struct stream *stream, int partner, uint64_t lot)
{
	return partner >= 0 && stream->manner != EPOLLING && lot % PASSED_ONE_IN == 0
	               ? ask_by_partner(stream, partner, lot / PASSED_ONE_IN % 2)
	               : ask(stream);
}

static bool reach(int fd, const union address *server)
{
	struct timeval patience = { .tv_usec = CONNECT_MS * 1000 };

	CHECK(!setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)));
	const bool reached = !connect(fd, &server->any, sizeof(server->in));

	patience.tv_usec = 0;
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)));
	return reached;
}

static _Noreturn void drive(struct job *job, int family)
{
	const union address server = address_of(job->address, job->number);
	const int partner = family == AF_INET_SDP ? start_partner() : -1;

	for (;;) {
		struct stream *stream =
			open_stream(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), family);
		const uint64_t seed = ~draw(&job->random);
		bool well = reach(stream->fd, &server) &&
		            put(stream, (struct piece){ (const uint8_t *)&seed, sizeof(seed) });

		adopt_seed(stream, seed);
		if (well && draw(&job->random) % RELAYED_ONE_IN == 0)
			syscall(SYS_write, stream->fd, "", 0L);
		for (uint32_t left = draw_size(&job->random, LIFE_BITS); well && left; left--)
			well = ask_somehow(stream, partner, draw(&job->random));
		close_stream(stream);
		if (!well)
			note_failure();
	}
}

static void *attend(void *argument)
{
	struct stream *stream = argument;
	uint64_t seed;

	if (recv(stream->fd, &seed, sizeof(seed), MSG_WAITALL) == sizeof(seed)) {
		adopt_seed(stream, seed);
		while (take(stream, draw_piece(&stream->random, PIECE_BITS)) &&
		       put(stream, draw_piece(&stream->random, PIECE_BITS)))
			continue;
	}
	close_stream(stream);
	return NULL;
}

static _Noreturn void serve(const struct job *job, int family)
{
	const union address own = address_of(job->address, job->number);
	const int listener = socket(family, SOCK_STREAM, 0);

	set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
	/* An IPoIB address goes with its driver, and the port may still be our killed forerunner's.
	 */
	while (bind(listener, &own.any, sizeof(own.in))) {
		CHECK(errno == EADDRINUSE || errno == EADDRNOTAVAIL);
		note_failure();
	}
	CHECK(!listen(listener, 64));
	for (;;) {
		const int fd = accept(listener, NULL, NULL);

		if (fd >= 0 || errno != ECONNABORTED)
			start_detached(attend, open_stream(fd, family));
	}
}

void sdp_serve(struct job *job)
{
	serve(job, AF_INET_SDP);
}

void sdp_drive(struct job *job)
{
	drive(job, AF_INET_SDP);
}

void tcp_serve(struct job *job)
{
	serve(job, AF_INET);
}

void tcp_drive(struct job *job)
{
	drive(job, AF_INET);
}
