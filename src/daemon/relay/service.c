/* The relay never waits for a program: it leaves a socket alone until the owner has passed it. */
#include "daemon/relay/service.h"

#include "base/parcel.h"
#include "base/sys.h"
#include "daemon/relay/copy.h"
#include "daemon/relay/link.h"
#include "daemon/relay/suspension.h"
#include "loop/control.h"
#include "ulp/sdp/relay.h"
#include "ulp/sdp/tcp.h"
#include "ulp/sdp/wait.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>

/* How long a receiver has to say that it has the preload. */
#define ARRIVAL_TIMEOUT (500 * MSEC)
/* Longer than the kernel waits to repeat a SYN, within the time that SDP may take to connect. */
#define SYN_TIMEOUT (70 * SEC)

/* A socket that is linked, or a listener that is passing or relayed. */
struct relay {
	struct poller_source link; /* a listener has none */
	struct sdp_reference reference;
	struct sdp_socket *socket;
	enum sdp_watch watch; /* zero until it starts */
	uint32_t passing[2];  /* descriptors that have not arrived: over exec, and in messages */
	union cma_address postponed; /* the real socket's name, while `link` is a listener for it */
	int close_watch;             /* inotify's on a real listener, while that is open; or -1 */
	int network;                 /* a real listener's namespace if that is not ours, or -1 */
	struct timer timer;
	bool is_overdue;
	struct copy copy;
	struct list in_bucket, in_turn;
};

struct relays {
	struct stack *stack;
	uint64_t network;
	struct poller *poller;
	struct poller_listener listener;
	struct poller_source doorbell;
	struct poller_source closes; /* an inotify, once there is a listener to watch */
	struct sdp_waiter waiter;
	bool has_served; /* since relays_serve last returned */
	struct list due, suspensions;
	struct list buckets[SDP_WAITER_BUCKETS];
};

static bool is_passing(const struct relay *relay)
{
	return relay->passing[false] || relay->passing[true];
}

static void set_timer(struct relays *relays, struct relay *relay, nsec_t delay)
{
	relay->is_overdue = false;
	timer_set(&relays->poller->timers, &relay->timer,
	          delay == NEVER ? NEVER : clock_now() + delay);
}

static void on_link(struct poller_source *source)
{
	struct relays *relays = source->context;

	list_move(&relays->due, &container_of(source, struct relay, link)->in_turn);
}

static void on_timeout(struct timer *timer)
{
	struct relay *relay = container_of(timer, struct relay, timer);
	struct relays *relays = relay->link.context;

	relay->is_overdue = true;
	on_link(&relay->link);
	sdp_waiter_ring(&relays->waiter);
}

static void drop_reference(const struct relays *relays, struct sdp_reference reference)
{
	if (sdp_remove_holder(&relays->stack->fabric, reference))
		sdp_review(relays->stack->sdp, reference.socket);
}

/* The reference is the relay's, or else is given up. */
static struct relay *create(struct relays *relays, struct sdp_reference reference)
{
	struct relay *relay = calloc(1, sizeof(*relay));

	if (!relay || !(relay->socket = sdp_attach(relays->stack->sdp, reference.socket))) {
		free(relay);
		drop_reference(relays, reference);
		return NULL;
	}
	relay->link = (struct poller_source){ -1, on_link, relays };
	relay->timer.expired = on_timeout;
	relay->reference = reference;
	relay->close_watch = relay->network = -1;
	list_init(&relay->in_turn);
	list_append(&relays->buckets[sdp_bucket(reference.socket)], &relay->in_bucket);
	return relay;
}

static bool exists(const struct relays *relays, const struct relay *relay)
{
	return pool_find(&relays->stack->fabric.segment, POOL_SDP_SOCKET, relay->reference.socket);
}

static void destroy(struct relays *relays, struct relay *relay)
{
	if (exists(relays, relay))
		sdp_unwatch(&relays->waiter, relay->socket, relay->watch);
	set_timer(relays, relay, NEVER);
	if (relay->close_watch >= 0)
		sys(inotify_rm_watch, relays->closes.fd, relay->close_watch);
	sys_close(relay->network);
	poller_close(relays->poller, &relay->link);
	sdp_detach(relay->socket);
	drop_reference(relays, relay->reference);
	list_remove(&relay->in_bucket);
	list_remove(&relay->in_turn);
	free(relay);
}

static int adopt_link(struct relays *relays, struct relay *relay, int fd)
{
	relay->link.fd = fd;
	return poller_add(relays->poller, &relay->link, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET);
}

static void start(struct relays *relays, struct relay *relay)
{
	if (relay->watch)
		return;
	relay->passing[false] = relay->passing[true] = 0;
	relay->watch = sdp_watch(&relays->waiter, relay->socket);
	set_timer(relays, relay, NEVER);
	sdp_set_route(relay->socket, SDP_RELAYED);
	list_move(&relays->due, &relay->in_turn);
}

static void relay_accepted(struct relays *relays, struct sdp_reference reference, int network)
{
	struct relay *relay = create(relays, reference);

	if (!relay)
		return;
	start(relays, relay);
	if (adopt_link(relays, relay, link_to_listener(relay->socket, network)) == 0)
		return;
	copy_pass_on_failure(&(struct copy){ relay->socket, .link_failed = true });
	destroy(relays, relay);
}

/* Like the other serve_ functions, it returns false when the relay is finished. */
static bool serve_listener(struct relays *relays, struct relay *relay)
{
	struct sdp_reference accepted;
	int result;

	if (relay->is_overdue && !sdp_service(relay->socket)->alone)
		start(relays, relay);
	if (!relay->watch && relay->is_overdue)
		sdp_set_route(relay->socket, SDP_DIRECT);
	if (!relay->watch)
		return is_passing(relay) && !relay->is_overdue;
	if (sdp_add_holder(&relays->stack->fabric, relay->reference))
		return false;
	/* The real listener is out of our reach, so its clients must use TCP. */
	if (sdp_service(relay->socket)->network != relays->network && relay->network < 0)
		sdp_shutdown(relay->socket, SHUT_RDWR);
	while ((result = sdp_accept(relay->socket, &accepted)) == 0)
		relay_accepted(relays, accepted, relay->network);
	if (relay->close_watch < 0)
		drop_reference(relays, relay->reference);
	return result == -EAGAIN;
}

static bool serve_link(struct relays *relays, struct relay *relay)
{
	char byte;
	const long peeked = sys(recvfrom, relay->link.fd, &byte, 1, MSG_PEEK, NULL, NULL);
	const bool has_ended = peeked <= 0 && peeked != -EAGAIN;

	/* Those who have the preload close the link, but never shut it down. */
	if (has_ended && !is_passing(relay))
		return false;
	relay->copy.link_failed = has_ended && peeked;
	if (peeked != -EAGAIN || relay->is_overdue)
		start(relays, relay);
	return true;
}

static bool serve_postponed(struct relays *relays, struct relay *relay)
{
	const enum sdp_state state = sdp_state(relay->socket);
	const int listener = relay->link.fd;

	if (state == SDP_CONNECTING || state == SDP_REFUSED)
		return state == SDP_CONNECTING;
	link_resume(listener);
	const int fd = link_accept(listener, &relay->postponed);

	/* The program may have given up meanwhile. */
	if (fd == -EAGAIN && !relay->timer.armed && !relay->is_overdue)
		set_timer(relays, relay, SYN_TIMEOUT);
	if (fd == -EAGAIN)
		return !relay->is_overdue;
	sys_close(listener);
	set_timer(relays, relay, NEVER);
	relay->postponed.family = 0;
	return adopt_link(relays, relay, fd) == 0;
}

static bool serve_copy(struct relays *relays, struct relay *relay)
{
	struct copy *copy = &relay->copy;

	if (relay->postponed.family)
		return serve_postponed(relays, relay);
	/* A full listener leaves the link connecting, and to shut it down then would end it. */
	if (!sdp_is_owned(relay->socket) ||
	    (!copy->socket && control_await(relay->link.fd, POLLIN | POLLOUT, 0)))
		return true;
	if (!copy->socket) {
		copy->socket = relay->socket;
		copy->fd = relay->link.fd;
		copy_start(copy);
	}
	const enum copy_state state = copy_run(copy);

	if (state == COPY_UNFINISHED)
		list_move(&relays->due, &relay->in_turn);
	if (state == COPY_FAILING && !relay->timer.armed && !relay->is_overdue)
		set_timer(relays, relay, SDP_RESET_TIMEOUT);
	if (state != COPY_OVER && (state != COPY_FAILING || !relay->is_overdue))
		return true;
	copy_pass_on_failure(copy);
	sdp_set_identity(relay->socket, 0);
	return false;
}

static void serve(struct relays *relays, struct relay *relay)
{
	relays->has_served = true;
	list_remove(&relay->in_turn);
	/* A host that loses power takes its sockets with it. */
	if (!exists(relays, relay) || !(relay->link.fd < 0 ? serve_listener
	                                : relay->watch     ? serve_copy
	                                                   : serve_link)(relays, relay))
		destroy(relays, relay);
}

static struct relay *find(struct relays *relays, handle_t socket)
{
	list_for_each(struct relay, relay, &relays->buckets[sdp_bucket(socket)], in_bucket)
		if (relay->reference.socket == socket)
			return relay;
	return NULL;
}

/* In two states the real socket cannot stand by, and so it is relayed at once. */
static int link_up(struct relays *relays, struct relay *relay, const struct sdp_summary *summary,
                   const int fds[2])
{
	const bool connecting = summary->state == SDP_CONNECTING;
	const int result = adopt_link(
		relays, relay,
		connecting ? link_postpone(fds[0], fds[1], &summary->ends, &relay->postponed)
			   : link_to_socket(fds[0], fds[1], &summary->ends));

	if (!result && summary->is_shut)
		sys(shutdown, fds[0], SHUT_WR);
	if (!result && (connecting || summary->is_shut))
		start(relays, relay);
	return result;
}

static void release_listener(struct relays *relays, int close_watch)
{
	for (size_t i = 0; i < ARRAY_SIZE(relays->buckets); i++) {
		list_for_each(struct relay, relay, &relays->buckets[i], in_bucket) {
			if (relay->close_watch == close_watch) {
				relay->close_watch = -1;
				drop_reference(relays, relay->reference);
			}
		}
	}
}

/* It also runs ahead of each REQ, so that a connect which follows a close is refused. */
static void take_closes(void *argument)
{
	struct relays *relays = argument;
	struct inotify_event event;

	while (sys(read, relays->closes.fd, &event, sizeof(event)) == sizeof(event))
		release_listener(relays, event.wd);
}

static void on_closes(struct poller_source *source)
{
	take_closes(source->context);
}

/* We hold the SDP listener until the real one is closed, which inotify tells without keeping it. */
static int follow_listener(struct relays *relays, struct relay *relay, int real)
{
	char path[32];

	if (!tcp_inode(real))
		return -ENOTSOCK;
	if (relays->closes.fd < 0) {
		relays->closes.fd = (int)sys(inotify_init1, IN_CLOEXEC | IN_NONBLOCK);
		if (poller_add(relays->poller, &relays->closes, EPOLLIN) == 0)
			sdp_hook_requests(relays->stack->sdp, take_closes, relays);
	}
	snprintf(path, sizeof(path), "/proc/self/fd/%d", real);
	relay->close_watch =
		(int)sys(inotify_add_watch, relays->closes.fd, path, IN_CLOSE | IN_ONESHOT);
	if (sdp_service(relay->socket)->network != relays->network)
		relay->network = (int)sys(ioctl, real, SIOCGSKNS);
	return 0;
}

static int provide(struct relays *relays, handle_t socket, const int fds[2], struct relay **relay)
{
	const struct sdp_reference reference = { relays->stack->process.handle, socket };
	struct sdp_summary summary;

	if ((*relay = find(relays, socket)))
		return 0;
	if (!sdp_summarise(&relays->stack->fabric, socket, &summary))
		return -ENOTCONN;
	/* Its relay has come and gone. */
	if (summary.route == SDP_RELAYED)
		return 0;
	if (sdp_add_holder(&relays->stack->fabric, reference))
		return -ENOTCONN;
	if (!(*relay = create(relays, reference)))
		return -ENOMEM;
	const int result = summary.is_listener ? follow_listener(relays, *relay, fds[0])
	                                       : link_up(relays, *relay, &summary, fds);

	if (result)
		destroy(relays, *relay);
	return result;
}

static int arrive(struct relays *relays, const struct relay_request *request)
{
	const struct fabric *fabric = &relays->stack->fabric;
	const struct process_record *process =
		pool_find(&fabric->segment, POOL_PROCESS, request->process);
	const struct sdp_reference reference = { request->process, request->socket };
	const int result = process && !process->reaped ? sdp_add_holder(fabric, reference) : 0;
	struct relay *relay = find(relays, request->socket);
	uint32_t *passing = relay ? &relay->passing[request->in_message != 0] : NULL;

	if (passing && *passing && !--*passing && !is_passing(relay)) {
		set_timer(relays, relay, NEVER);
		sdp_set_route(relay->socket, SDP_DIRECT);
		serve(relays, relay);
	}
	return result;
}

static void copy_keepalive(struct relay *relay, int real)
{
	struct sdp_options *options = sdp_options(relay->socket);
	const uint32_t seconds = tcp_option(real, IPPROTO_TCP, TCP_KEEPIDLE);

	if (!seconds)
		return;
	options->keepalive_seconds = seconds;
	options->keepalive = tcp_option(real, SOL_SOCKET, SO_KEEPALIVE);
	if (sdp_is_owned(relay->socket))
		sdp_options_changed(relay->socket);
}

static int answer(struct relays *relays, const struct relay_request *request, const int fds[2])
{
	struct relay *relay = find(relays, request->socket);

	if (request->verb == RELAY_SUSPEND)
		return suspension_start(&relays->suspensions, &relays->stack->process, request,
		                        fds[0]);
	if (relay)
		serve(relays, relay);
	if (request->verb == RELAY_CHECK)
		return 0;
	if (request->verb == RELAY_ARRIVE)
		return arrive(relays, request);
	const int result = provide(relays, request->socket, fds, &relay);

	if (!result && relay && request->verb == RELAY_KEEPALIVE)
		copy_keepalive(relay, fds[0]);
	if (result || !relay || relay->watch)
		return result;
	if (request->verb == RELAY_START) {
		start(relays, relay);
		serve(relays, relay);
		return 0;
	}
	if (!is_passing(relay)) {
		sdp_set_route(relay->socket, SDP_PASSING);
		set_timer(relays, relay, ARRIVAL_TIMEOUT);
	}
	relay->passing[request->in_message != 0]++;
	return 0;
}

/* The program's socket is closed before the answer, so that its own close is the last. */
static void on_request(struct poller_source *source)
{
	struct relays *relays = source->context;
	struct relay_request request;
	struct parcel parcel;
	const ssize_t size = parcel_receive(source->fd, (struct iovec){ &request, sizeof(request) },
	                                    &parcel, MSG_TRUNC);

	if (size == -EAGAIN)
		return;
	const int32_t result = size == sizeof(request) && request.verb < RELAY_VERBS
	                               ? answer(relays, &request, parcel.fds)
	                               : -EPROTO;

	parcel_close(parcel);
	sys(sendto, source->fd, &result, sizeof(result), MSG_NOSIGNAL, NULL, 0);
	poller_close(relays->poller, source);
	free(source);
}

static void on_doorbell(struct poller_source *source)
{
	sdp_waiter_drain(source->context);
}

static void queue_bucket(struct sdp_waiter *waiter, unsigned bucket)
{
	struct relays *relays = container_of(waiter, struct relays, waiter);

	list_for_each(struct relay, relay, &relays->buckets[bucket], in_bucket)
		list_move(&relays->due, &relay->in_turn);
}

bool relays_serve(struct relays *relays)
{
	struct list turn;

	sdp_waiter_arm(&relays->waiter);
	sdp_waiter_collect(&relays->waiter, queue_bucket);
	list_init(&turn);
	list_move_all(&turn, &relays->due);
	list_for_each(struct relay, relay, &turn, in_turn)
		serve(relays, relay);
	if (!list_empty(&relays->due))
		sdp_waiter_ring(&relays->waiter);
	const bool has_served = relays->has_served;

	relays->has_served = false;
	return has_served;
}

bool relays_are_in_use(const struct relays *relays)
{
	for (size_t i = 0; i < ARRAY_SIZE(relays->buckets); i++)
		list_for_each(struct relay, relay, &relays->buckets[i], in_bucket)
			if (relay->link.fd >= 0 &&
			    !(relay->copy.input_ended && relay->copy.output_ended))
				return true;
	return false;
}

struct relays *relays_open(struct stack *stack, struct poller *poller, struct error *err)
{
	struct relays *relays = calloc(1, sizeof(*relays));
	int result = relays ? sdp_waiter_open(stack->sdp, &relays->waiter) : -ENOMEM;

	if (!result) {
		relays->stack = stack;
		relays->network = relay_network();
		relays->poller = poller;
		relays->listener = (struct poller_listener){ .size = sizeof(struct poller_source),
			                                     .ready = on_request };
		relays->doorbell =
			(struct poller_source){ relays->waiter.fd, on_doorbell, &relays->waiter };
		relays->closes = (struct poller_source){ -1, on_closes, relays };
		list_init(&relays->due);
		list_init(&relays->suspensions);
		for (size_t i = 0; i < ARRAY_SIZE(relays->buckets); i++)
			list_init(&relays->buckets[i]);
		result = poller_add(poller, &relays->doorbell, EPOLLIN)
		                 ?: poller_listen(poller, &relays->listener,
		                                  control_listen_at(stack->fabric.directory,
		                                                    RELAY_SOCKET),
		                                  relays);
	}
	if (!result)
		return relays;
	free(relays);
	fail(err, -result, "cannot start SDP's relay: %s", strerror(-result));
	return NULL;
}
