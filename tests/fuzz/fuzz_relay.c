/*
 * The hand-over of an SDP socket: requests to the relay, in any order and with any descriptors,
 * for a connection, one that is still connecting, or a listener. Both ends send meanwhile.
 *
 * Each request is answered, and a malformed one refused. A relayed stream has each byte once and
 * in order, and in the end the relay keeps no descriptor and no socket.
 */
#include "daemon/relay/service.h"
#include "fuzz.h"
#include "loop/control.h"
#include "support/descriptors.h"
#include "support/input.h"
#include "support/leftovers.h"
#include "ulp/sdp/relay.h"
#include "ulp/sdp/tcp.h"

#include <netinet/tcp.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
	PIECE_MAX = 4096,
	PERIOD = 251, /* of the bytes in a stream */
	TURNS_MAX = 10000,
};

enum subject {
	CONNECTED,
	CONNECTING,
	LISTENING,
	SUBJECTS
};
enum step {
	DO_REQUEST,
	DO_WRITE,
	DO_PEER_WRITE,
	DO_TIME_OUT,
	DO_SHUT_DOWN,
	DO_PEER_SHUT_DOWN,
	STEPS
};
enum flaw {
	WRONG_SIZE = 1,
	WRONG_SOCKET = 2,
	WRONG_PROCESS = 4,
	WRONG_COUNT = 8, /* of descriptors */
	NO_SOCKETS = 16, /* among them */
};

struct end {
	struct stack *stack;
	struct sdp_reference reference;
	struct sdp_socket *socket;
};

struct flow {
	size_t sent, received;
};

static struct sim *sim;
static struct stack *receiver;
static struct poller poller;
static struct relays *relays;
static struct holdings holdings;
static uint8_t pattern[PERIOD + PIECE_MAX];

/* `passed` is the socket that the requests name, and `peer` the far end of the stream `real`. */
static struct end client, server, listener, *passed, *peer;
static int real, real_listener;
static struct sdp_ends ends;
static struct flow inward, outward;
static bool may_be_cut;

static void serve(nsec_t timeout)
{
	poller_wait(&poller, timeout);
	poller_run_sources(&poller);
	relays_serve(relays);
}

static void time_out(void)
{
	for (struct timer *timer; (timer = poller.timers.first);) {
		timer_cancel(&poller.timers, timer);
		timer->expired(timer);
	}
}

static long call_peer(int (*step)(struct sdp_socket *socket, struct sdp_io *io), struct iovec part)
{
	struct sdp_io io = { .cursor = { &part, 0, part.iov_len } };

	if (peer->socket)
		step(peer->socket, &io);
	return (long)io.done;
}

static void note_received(struct flow *flow, const uint8_t *bytes, long size)
{
	if (size <= 0)
		return;
	assert_memory_equal(bytes, pattern + flow->received % PERIOD, (size_t)size);
	flow->received += (size_t)size;
	assert_true(flow->received <= flow->sent);
}

static void turn(nsec_t timeout)
{
	uint8_t bytes[PIECE_MAX];

	sim_settle(sim);
	serve(timeout);
	sim_settle(sim);
	if (peer == &server && !server.socket && listener.socket &&
	    sdp_accept(listener.socket, &server.reference) == 0)
		server.socket = sdp_attach(server.stack->sdp, server.reference.socket);
	if (real < 0 && (real = accept4(real_listener, NULL, NULL, SOCK_NONBLOCK)) >= 0)
		tcp_set_option(real, IPPROTO_TCP, TCP_NODELAY, 1);
	note_received(&inward, bytes, recv(real, bytes, sizeof(bytes), 0));
	note_received(&outward, bytes,
	              call_peer(sdp_receive_step, (struct iovec){ bytes, sizeof(bytes) }));
}

static int ask(const void *request, size_t size, const int fds[ATTACHED_MAX], unsigned count)
{
	const int channel = control_connect_at(sim->directory, RELAY_SOCKET);
	int32_t answer;

	send_with(channel, request, size, fds, count);
	for (unsigned turns = 0;
	     recv(channel, &answer, sizeof(answer), MSG_DONTWAIT) != sizeof(answer); turns++) {
		assert_true(turns < 2);
		serve(0);
	}
	close(channel);
	return answer;
}

static handle_t unknown_handle(enum pool_id pool, handle_t handle)
{
	return pool_find(&sim->fabric.segment, pool, handle) ? 0 : handle;
}

static void make_request(struct input *input)
{
	const uint8_t verb = input_u8(input), flaws = input_u8(input), terms = input_u8(input);
	struct relay_request request[2] = { {
		.verb = verb,
		.socket = passed->reference.socket,
		.process = receiver->process.handle,
		.in_message = terms & 0x80,
		.host = terms & 0x7f,
		.peer = ends.peer,
	} };
	const size_t size =
		flaws & WRONG_SIZE ? 1 + input_u8(input) % sizeof(request) : sizeof(*request);
	const int spare = flaws & NO_SOCKETS ? eventfd(0, 0) : socket(AF_INET, SOCK_STREAM, 0);
	const int own = passed == &listener ? real_listener : real;
	const int fds[] = { flaws & NO_SOCKETS ? spare : own, spare, spare };

	if (flaws & WRONG_SOCKET)
		request->socket = unknown_handle(POOL_SDP_SOCKET, input_u32(input));
	if (flaws & WRONG_PROCESS)
		request->process = unknown_handle(POOL_PROCESS, input_u32(input));
	const int answer = ask(request, size, fds,
	                       flaws & WRONG_COUNT ? input_u8(input) % (ATTACHED_MAX + 1) : 2);

	close(spare);
	if (size != sizeof(*request) || verb >= RELAY_VERBS)
		assert_int_equal(answer, -EPROTO);
	else if (flaws & WRONG_SOCKET && verb != RELAY_CHECK && verb != RELAY_ARRIVE &&
	         verb != RELAY_SUSPEND)
		assert_int_equal(answer, -ENOTCONN);
	else
		assert_true(answer <= 0);
	may_be_cut |= verb == RELAY_SUSPEND; /* a reset, where Linux has no TCP-MD5 */
}

static void take_step(struct input *input)
{
	const enum step step = input_u8(input) % STEPS;
	struct flow *flow = step == DO_WRITE ? &outward : &inward;

	if (step == DO_REQUEST) {
		make_request(input);
	} else if (step == DO_WRITE || step == DO_PEER_WRITE) {
		const struct iovec part = { pattern + flow->sent % PERIOD,
			                    1 + input_u16(input) % PIECE_MAX };
		const long sent = step == DO_WRITE
		                          ? send(real, part.iov_base, part.iov_len, MSG_NOSIGNAL)
		                          : call_peer(sdp_send_step, part);

		flow->sent += (size_t)MAX(sent, 0);
	} else if (step == DO_TIME_OUT) {
		time_out();
	} else if (step == DO_PEER_SHUT_DOWN && peer->socket) {
		sdp_shutdown(peer->socket, SHUT_WR);
	} else if (step == DO_SHUT_DOWN && outward.sent) {
		shutdown(real, SHUT_WR);
	}
	turn(0);
}

static union cma_address address_of(const struct stack *stack)
{
	union cma_address address = { .ib.sib_family = AF_INET };

	cma_address_set_port(&address,
	                     &sim->fabric.ports[sim->fabric.hosts[stack->process.host].main_port]);
	return address;
}

static void open_sockets(enum subject subject)
{
	struct sdp_service service = { address_of(listener.stack), relay_network(), .backlog = 4 };

	real_listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	assert_int_equal(bind(real_listener, (struct sockaddr *)&service.address,
	                      sizeof(service.address.in)),
	                 0);
	assert_int_equal(listen(real_listener, 4), 0);
	service.address = tcp_name(real_listener, false);
	assert_int_equal(sdp_listen(listener.stack->sdp, &service, &SDP_DEFAULT_OPTIONS,
	                            &listener.reference),
	                 0);
	listener.socket = sdp_attach(listener.stack->sdp, listener.reference.socket);
	ends = (struct sdp_ends){ address_of(client.stack), service.address };
	cma_address_set_number(&ends.local, 1);
	assert_int_equal(
		sdp_connect(client.stack->sdp, &ends, &SDP_DEFAULT_OPTIONS, &client.reference), 0);
	client.socket = sdp_attach(client.stack->sdp, client.reference.socket);
	passed = subject == LISTENING ? &listener : &client;
	peer = subject == LISTENING ? &client : &server;
	real = subject == LISTENING ? -1 : socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	tcp_set_option(real, IPPROTO_TCP, TCP_NODELAY, 1);
	inward = outward = (struct flow){ 0 };
	/* Its link waits for the kernel to repeat a SYN, which takes too long. */
	may_be_cut = subject == CONNECTING;
	if (subject != CONNECTING)
		turn(0);
}

static bool has_all_arrived(void)
{
	return outward.received == outward.sent &&
	       (inward.received == inward.sent || sdp_route(passed->socket) != SDP_RELAYED);
}

static void close_end(struct end *end)
{
	if (!end->socket)
		return;
	sdp_detach(end->socket);
	end->socket = NULL;
	sdp_remove_holder(&sim->fabric, end->reference);
	sdp_remove_holder(&sim->fabric, (struct sdp_reference){ receiver->process.handle,
	                                                        end->reference.socket });
	sdp_review(end->stack->sdp, end->reference.socket);
}

static void close_sockets(void)
{
	close_end(&client);
	close_end(&server);
	close_end(&listener);
	setsockopt(real, SOL_SOCKET, SO_LINGER, &(struct linger){ true, 0 }, sizeof(struct linger));
	close(real);
	/* The relay may have a connection to make, and must find this listener under its number. */
	sim_settle(sim);
	serve(0);
	close(real_listener);
	for (unsigned turns = 0; pool_live_count(&sim->fabric.segment, POOL_SDP_SOCKET); turns++) {
		assert_true(turns < TURNS_MAX);
		time_out();
		serve(turns < 10 ? 0 : MSEC);
		sim_advance(sim, 60 * SEC);
	}
	serve(0);
}

static void run(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	const unsigned descriptors = descriptors_open();

	open_sockets(input_u8(&input) % SUBJECTS);
	while (input.left)
		take_step(&input);
	for (unsigned turns = 0; !may_be_cut && !has_all_arrived(); turns++) {
		assert_true(turns < TURNS_MAX);
		turn(turns < 100 ? 0 : MSEC);
	}
	close_sockets();
	assert_false(relays_are_in_use(relays));
	assert_no_leftovers(sim, &holdings);
	assert_int_equal(descriptors_open(), descriptors);
}

static void start(void)
{
	static struct seed seed;

	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (uint8_t)(i % PERIOD);
	sim = sim_start(NULL);
	client.stack = sim_join(sim, "n1");
	server.stack = listener.stack = sim_join(sim, "n2");
	receiver = sim_join(sim, "n1");
	poller.epoll = epoll_create1(0);
	relays = relays_open(sim->supervisor, &poller, NULL);
	assert_non_null(relays);
	/* What is opened at its first use, and then kept, is no leak. */
	for (enum subject subject = 0; subject < SUBJECTS; subject++) {
		open_sockets(subject);
		take_step(&(struct input){ (const uint8_t[]){ DO_REQUEST, RELAY_START }, 2 });
		close_sockets();
	}
	while (sim_step(sim, NEVER))
		continue;
	holdings = holdings_of(sim);
	for (unsigned subject = 0; subject < SUBJECTS; subject++)
		for (unsigned verb = 0; verb < RELAY_VERBS; verb++) {
			seed_u8(&seed, (uint8_t)subject);
			seed_bytes(&seed, (const uint8_t[]){ DO_REQUEST, RELAY_PASS, 0, 0 }, 4);
			seed_bytes(&seed, (const uint8_t[]){ DO_REQUEST, (uint8_t)verb, 0, 0 }, 4);
			seed_bytes(&seed, (const uint8_t[]){ DO_PEER_WRITE, 1, 0, DO_WRITE, 9, 0 },
			           6);
			seed_bytes(&seed, (const uint8_t[]){ DO_TIME_OUT, DO_SHUT_DOWN }, 2);
			seed_offer(&seed);
			seed_u8(&seed, (uint8_t)subject);
			seed_bytes(&seed,
			           (const uint8_t[]){ DO_REQUEST, (uint8_t)verb, NO_SOCKETS, 0 },
			           4);
			seed_u8(&seed, DO_TIME_OUT);
			seed_offer(&seed);
		}
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = 96,
	.short_run = 500,
};
