/* A stream's life: its making, what a fork does to it, and its end. */
#include "preload/stream/stream.h"

#include "base/sys.h"
#include "fabric/control.h"
#include "fabric/journal.h"
#include "preload/real.h"
#include "preload/stream/epoll.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t registry = PTHREAD_MUTEX_INITIALIZER;
static struct list streams = { &streams, &streams };

/*
 * A forked child's holds belong to a member that its parent has had admitted for it, and that does
 * nothing else. So they exist before the parent can close its own, and they end when this socket to
 * the supervisor does: at the child's exit or exec, or at once if the fork fails.
 */
static int own_token = -1, child_token = -1;

static void prepare_fork(void)
{
	const int saved_errno = errno;
	handle_t child = 0;
	bool asked = false;

	pthread_mutex_lock(&registry);
	list_for_each(struct stream, stream, &streams, link) {
		stream->child_hold = (struct sdp_hold){ 0 };
		if (!stream->hold.hold)
			continue;
		const struct stack *stack = stream->stack;

		if (!asked)
			child_token = fd_keep(control_join(stack->fabric.folder, &child,
			                                   stack->member.host, NULL));
		asked = true;
		if (child_token >= 0)
			sdp_share(&stack->fabric, stream->hold, child, &stream->child_hold);
	}
	errno = saved_errno;
}

static void resume_parent(void)
{
	fd_release(child_token);
	child_token = -1;
	pthread_mutex_unlock(&registry);
}

static void enter_child(void)
{
	fd_release(own_token);
	own_token = child_token;
	child_token = -1;
	list_for_each(struct stream, stream, &streams, link) {
		stream->hold = stream->child_hold;
		stream->socket = NULL;
		pthread_mutex_init(&stream->lock, NULL);
	}
	epolls_enter_child();
	pthread_mutex_unlock(&registry);
}

static void follow_forks(void)
{
	pthread_atfork(prepare_fork, resume_parent, enter_child);
}

void registry_lock(void)
{
	pthread_once(&once, follow_forks);
	pthread_mutex_lock(&registry);
}

void registry_unlock(void)
{
	pthread_mutex_unlock(&registry);
}

void stream_let_go(const struct stack *stack, struct sdp_hold hold)
{
	if (!sdp_let_go(&stack->fabric, hold))
		return;
	const struct stack *ours = stack->member.forsaken ? process_stack() : stack;

	if (ours)
		sdp_abandon(ours->sdp, hold.socket);
}

bool stream_take(struct stream *stream, struct stack *stack, struct sdp_hold hold)
{
	struct sdp_socket *socket = sdp_attach(stack->sdp, hold.socket);

	if (!socket) {
		stream_let_go(stack, hold);
		return false;
	}
	registry_lock();
	stream->stack = stack;
	stream->hold = hold;
	stream->socket = socket;
	registry_unlock();
	return true;
}

void stream_drop_hold(struct stream *stream)
{
	registry_lock();
	const struct sdp_hold hold = stream->hold;
	struct sdp_socket *socket = stream->socket;

	stream->hold = (struct sdp_hold){ 0 };
	stream->socket = NULL;
	registry_unlock();
	if (socket)
		sdp_detach(socket);
	if (hold.hold)
		stream_let_go(stream->stack, hold);
}

static void release(struct file *file)
{
	struct stream *stream = container_of(file, struct stream, file);

	epolls_forget(&stream->interests);
	if (stream->socket)
		sdp_linger(stream->socket);
	stream_drop_hold(stream);
	registry_lock();
	list_remove(&stream->link);
	registry_unlock();
	free(stream);
}

const struct file_ops STREAM_OPS = {
	.read = stream_read,
	.write = stream_write,
	.send = stream_send,
	.receive = stream_receive,
	.ioctl = stream_ioctl,
	.fcntl = stream_fcntl,
	.release = release,
};

struct stream *stream_create(int fd, sa_family_t family, bool nonblocking)
{
	struct stream *stream = malloc(sizeof(*stream));

	if (!stream)
		return NULL;
	*stream = (struct stream){ .file = { .ops = &STREAM_OPS, .references = 1 },
		                   .family = family,
		                   .lock = PTHREAD_MUTEX_INITIALIZER,
		                   .options = SDP_DEFAULT_OPTIONS };
	stream->options.nonblocking = nonblocking;
	stream->options.zero_copy_threshold = policy_rules()->zero_copy_threshold;
	list_init(&stream->interests);
	registry_lock();
	list_append(&streams, &stream->link);
	registry_unlock();
	if (file_install(&stream->file, fd) >= 0)
		return stream;
	file_put(&stream->file);
	return NULL;
}

int stream_socket(int domain, int type, int protocol)
{
	const bool insists = domain == FAMILY_SDP || domain == FAMILY_SDP6;
	const sa_family_t family = domain == AF_INET || domain == FAMILY_SDP ? AF_INET : AF_INET6;

	if ((type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) != SOCK_STREAM ||
	    (protocol && protocol != IPPROTO_TCP) ||
	    (!insists && (domain != family || !sdp_is_enabled())) || process_is_borrowed())
		return FILE_PASS;
	const int fd = real()->socket(family, type, protocol);

	if (fd < 0)
		return -errno;
	struct stream *stream = stream_create(fd, family, type & SOCK_NONBLOCK);

	if (!stream) {
		sys_close(fd);
		return -ENOMEM;
	}
	stream->insists = insists;
	file_put(&stream->file);
	return fd;
}

/* It does not wait, so what follows is as after a connect that was in progress all along. */
static void fall_back(struct stream *stream, int fd)
{
	const long flags = sys(fcntl, fd, F_GETFL);

	policy_log(SDP_LOG_WARNINGS, "was refused by SDP, and falls back to TCP for",
	           &stream->destination);
	sys(fcntl, fd, F_SETFL, flags | O_NONBLOCK);
	const long result =
		sys(connect, fd, &stream->destination, cma_address_size(&stream->destination));

	sys(fcntl, fd, F_SETFL, flags);
	if (result && result != -EINPROGRESS && result != -EALREADY && result != -EISCONN)
		stream->late_error = (int)-result;
	stream->carrier = CARRIER_TCP;
}

static COLD void catch_up(struct stream *stream, int fd)
{
	pthread_mutex_lock(&stream->lock);
	struct stack *stack = stream->socket || !stream->hold.hold ? NULL : process_stack();

	if (stack) {
		stream->stack = stack;
		stream->socket = sdp_attach(stack->sdp, stream->hold.socket);
	}
	const enum sdp_state state = stream->socket ? sdp_state(stream->socket) : SDP_CONNECTING;

	if (stream->carrier == CARRIER_BOTH && state == SDP_CLOSED)
		stream->carrier = CARRIER_TCP;
	else if (stream->carrier == CARRIER_TRYING && state == SDP_REFUSED)
		fall_back(stream, fd);
	else if (stream->carrier == CARRIER_TRYING && state != SDP_CONNECTING)
		stream->carrier = CARRIER_SDP;
	pthread_mutex_unlock(&stream->lock);
}

static bool has_outgrown_carrier(const struct stream *stream)
{
	const enum carrier carrier = stream->carrier;

	return carrier != CARRIER_SDP &&
	       sdp_state(stream->socket) !=
	               (carrier == CARRIER_BOTH ? SDP_LISTENING : SDP_CONNECTING);
}

struct sdp_socket *stream_sdp(struct stream *stream, int fd)
{
	if (stream->carrier <= CARRIER_TCP)
		return NULL;
	if (unlikely(!stream->socket || has_outgrown_carrier(stream)))
		catch_up(stream, fd);
	return stream->carrier == CARRIER_TCP ? NULL : stream->socket;
}

void streams_renounce_sdp(bool for_good)
{
	const struct view *view = NULL;

	sdp_disable();
	registry_lock();
	list_for_each(struct stream, stream, &streams, link) {
		if (stream->carrier == CARRIER_UNDECIDED && !stream->insists)
			stream->carrier = CARRIER_TCP;
		if (!stream->hold.hold || (stream->carrier != CARRIER_BOTH && !for_good))
			continue;
		view = process_view();
		/* This stops it for every holder, since the others may never accept. */
		if (stream->carrier == CARRIER_BOTH && stream_sdp(stream, -1))
			sdp_shutdown(stream->socket, SHUT_RDWR);
		stream->carrier = CARRIER_TCP;
		/* A forked child that has not joined by now could never close it. */
		if (!stream->socket) {
			stream_let_go(stream->stack, stream->hold);
			stream->hold = (struct sdp_hold){ 0 };
		}
	}
	registry_unlock();
	if (view)
		journal_note(
			&view->fabric, view->host, "sdp_user",
			"%s: %.64s became another user, who cannot reach the fabric. Its "
			"listeners go on with TCP alone, and it cannot use its SDP connections. "
			"Run the fabric and the program as the same user.",
			view->fabric.hosts[view->host].name, program_invocation_short_name);
}
