/* Descriptors that are about to go where we may not see them used. ulp/sdp/relay.h has the rule. */
#include "attach/real.h"
#include "attach/sockets/epoll.h"
#include "attach/sockets/stream.h"
#include "base/race.h"
#include "base/sys.h"
#include "subnet/directory.h"

#include <poll.h>
#include <sys/wait.h>

FAILURE(NOT_RELAYED, "sdp_relay",
        "{host}: {program} passed on an SDP socket, or used it without libc, but the socket could "
        "not be relayed: {error:errno}. It needs the fabric's directory, and `lo` up.");

/* A connect cannot fall back once it is linked, so it gets this long. */
#define CONNECT_TIMEOUT (200 * MSEC)
/* exec may come from a signal handler that has interrupted the lock's holder. */
#define LOCK_TIMEOUT (200 * MSEC)

enum {
	DESCRIPTORS_TO_ASK = 3,
	CHILD_STACK = 32 << 10,
};

struct question {
	struct relay_request request;
	int fd, answer;
};

static int ask(struct question *question)
{
	const int directory = directory_open(false, NULL, NULL);

	question->answer =
		directory < 0 ? directory : relay_ask(directory, question->request, question->fd);
	sys_close(directory);
	return 0;
}

static int make_room_and_ask(void *argument)
{
	const struct question *question = argument;

	for (int fd = 0; fd <= DESCRIPTORS_TO_ASK; fd++)
		if (fd != question->fd)
			sys_close(fd);
	return ask(argument);
}

/* A child that shares our memory has a table of descriptors of its own, where it can make room. */
__attribute__((noinline)) static void ask_through_child(struct question *question)
{
	_Alignas(16) char stack[CHILD_STACK];
	sigset_t all, mask;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	const pid_t child = real()->clone(make_room_and_ask, stack + sizeof(stack),
	                                  CLONE_VM | CLONE_VFORK, question);

	if (child > 0)
		sys(wait4, child, NULL, __WCLONE, NULL);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

int stream_ask_relay(struct relay_request request, int fd)
{
	struct question question = { request, fd, 0 };
	const int saved_errno = errno;

	ask(&question);
	if (question.answer == -EMFILE)
		ask_through_child(&question);
	errno = saved_errno;
	return question.answer;
}

static void await_connect(const struct stream *stream)
{
	const nsec_t deadline = clock_now() + CONNECT_TIMEOUT;
	struct sdp_socket *socket = stream->socket;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	while (sdp_state(socket) == SDP_CONNECTING &&
	       sdp_await(socket, POLLOUT, deadline) == -EINTR)
		continue;
	pthread_setcancelstate(cancel_state, NULL);
}

void stream_give_up(const struct stream *stream)
{
	const struct sdp_socket *socket = stream->socket;

	/* For a child of vfork, the supervisor has asked the parent's helper thread. */
	if (socket && !in_vfork_child())
		sdp_review(stream->stack->sdp, sdp_handle(socket));
	/* Another thread may first have to take its buffer out of zero copy. */
	for (struct backoff wait = { .sleep_for = LOCK_TIMEOUT }; socket && sdp_is_owned(socket) &&
	                                                          !stream->stack->process.defunct &&
	                                                          backoff_pause(&wait);)
		continue;
}

/* Another thread may be dropping the reference, and a stale handle does no harm. */
static bool summarise(const struct stream *stream, struct sdp_summary *summary)
{
	const handle_t socket = RACY_READ(stream->reference.socket);

	return socket && sdp_summarise(stream->fabric, socket, summary);
}

static void announce(struct stream *stream, int fd, enum relay_verb verb, bool in_message)
{
	struct sdp_summary summary;

	stream->exposed = true;
	/* A wait serves the inbox, which a child of vfork cannot do for its parent. */
	if (stream->transport > TRANSPORT_TCP && stream->socket &&
	    sdp_state(stream->socket) <= SDP_REFUSED && !in_vfork_child()) {
		await_connect(stream);
		stream_sdp(stream, fd);
	}
	if (stream->transport <= TRANSPORT_TCP || !summarise(stream, &summary) ||
	    summary.route == SDP_RELAYED || summary.state == SDP_REFUSED)
		return;
	if (!summary.is_listener)
		stream_apply_settings(stream, fd);
	else if (verb == RELAY_START && summary.state == SDP_LISTENING &&
	         stream->transport == TRANSPORT_SDP)
		sys(listen, fd, SOMAXCONN);
	const int result = stream_ask_relay(
		(struct relay_request){ verb, summary.handle, .in_message = in_message }, fd);

	if (result)
		journal_add(stream->fabric, summary.host, NOT_RELAYED,
		            program_invocation_short_name, -result);
	else if (verb != RELAY_ARRIVE)
		stream_give_up(stream);
}

void stream_relay(struct stream *stream, int fd)
{
	announce(stream, fd, RELAY_START, false);
	if (stream->transport <= TRANSPORT_TCP || in_vfork_child())
		return;
	stream_sdp(stream, fd);
	epolls_review(&stream->interests);
}

static bool is_connection(const struct stream *stream)
{
	struct sdp_summary summary;

	return summarise(stream, &summary) && !summary.is_listener;
}

void stream_review(struct stream *stream, int fd)
{
	if (stream->transport == TRANSPORT_UNDECIDED)
		stream->exposed |= fd <= STDERR_FILENO;
	else if (stream->transport > TRANSPORT_TCP &&
	         (bypass_is_possible() || (fd <= STDERR_FILENO && is_connection(stream))))
		stream_relay(stream, fd);
}

static void with_stream(int fd, void (*act)(struct stream *stream, int fd))
{
	struct stream *stream = stream_get(fd);

	if (!stream)
		return;
	const int saved_errno = errno;

	/* In a child of vfork the table is the parent's. */
	if (stream->transport != TRANSPORT_TCP && stream->file.inode == tcp_inode(fd))
		act(stream, fd);
	stream_put(stream);
	errno = saved_errno;
}

void streams_relay(int fd)
{
	with_stream(fd, stream_relay);
}

void streams_review(int fd)
{
	with_stream(fd, stream_review);
}

void streams_relay_all(void)
{
	for (int fd = 0; fd < files_end(); fd++)
		streams_relay(fd);
}

void streams_disable_sdp(bool for_good)
{
	if (in_vfork_child()) {
		streams_pass_over_exec(RELAY_START);
		return;
	}
	/* Names and the checks of TCP's reach need the segment. */
	if (sdp_is_enabled() || streams_exist())
		attach_view();
	streams_relay_all();
	sdp_note_loss(for_good);
	struct stack *stack = streams_stack();

	if (!stack)
		return;
	/* What is left are connections that it has closed, and that are still sending. */
	process_lock(&stack->process);
	sdp_at_exit(stack->sdp);
	process_unlock(&stack->process);
}

/* With a reference. It goes by the inode, since a child of vfork moves descriptors unseen. */
static struct stream *stream_at(int fd)
{
	const uint64_t identity = tcp_inode(fd);
	struct stream *stream = identity ? stream_get(fd) : NULL;

	if (stream && stream->file.inode == identity)
		return stream;
	stream_put(stream);
	return identity && in_vfork_child() ? stream_find(identity) : NULL;
}

static void pass(int fd, bool standard, enum relay_verb verb, bool in_message)
{
	const int saved_errno = errno;
	struct stream *stream = streams_exist() ? stream_at(fd) : NULL;

	if (stream) {
		announce(stream, fd, standard && is_connection(stream) ? RELAY_START : verb,
		         in_message);
		stream_put(stream);
	}
	errno = saved_errno;
}

void streams_pass(int fd, bool standard)
{
	pass(fd, standard, RELAY_PASS, false);
}

/* Only the kernel's part of an epoll can go to another program. */
static void relay_watched(int epoll_fd, bool over_exec)
{
	struct file *file = file_get(epoll_fd);

	for (int fd = 0; epoll_of(file) && fd < files_end(); fd++) {
		struct stream *stream = stream_get(fd);

		if (stream && !(over_exec && sys(fcntl, fd, F_GETFD)) &&
		    epoll_has(epoll_of(file), &stream->interests)) {
			stream_relay(stream, fd);
			if (in_vfork_child())
				epoll_export(epoll_of(file), epoll_fd, &stream->interests);
		}
		stream_put(stream);
	}
	file_put(file);
}

static void pass_in_message(int fd, int verb)
{
	relay_watched(fd, false);
	pass(fd, false, verb, true);
}

void streams_pass_in(const struct msghdr *message, enum relay_verb verb)
{
	if (streams_exist())
		descriptors_visit_in(message, pass_in_message, verb);
}

static void pass_unless_closed(int fd, int verb)
{
	if (sys(fcntl, fd, F_GETFD))
		return;
	relay_watched(fd, true);
	pass(fd, fd <= STDERR_FILENO, verb, false);
}

void streams_pass_over_exec(enum relay_verb verb)
{
	if (streams_exist())
		descriptors_visit(pass_unless_closed, verb);
}

/* The lock stays held, so that exec does not end the helper thread inside a socket. */
struct stack *streams_prepare_exec(enum relay_verb verb)
{
	struct stack *stack = streams_stack();

	streams_pass_over_exec(verb);
	if (!stack || in_vfork_child())
		return NULL;
	for (struct backoff wait = { .sleep_for = LOCK_TIMEOUT };
	     pthread_mutex_trylock(&stack->process.loop.lock);)
		if (!backoff_pause(&wait))
			return NULL;
	if (!stack->process.loop.servicing && !stack->process.defunct)
		sdp_at_exit(stack->sdp);
	return stack;
}

void streams_resume(struct stack *stack)
{
	if (stack)
		process_unlock(&stack->process);
	streams_pass_over_exec(RELAY_ARRIVE);
}
