/* SDP between processes of a simulated fabric. */
#include "support/faults.h"
#include "support/sim.h"

#include "cm/cma/header.h"
#include "transport/responder/responder.h"
#include "ulp/sdp/socket.h"

#include <poll.h>
#include <string.h>
#include <sys/wait.h>

enum {
	SERVICE = 5001,
	THRESHOLD = 65536,
	PATTERN = 1 << 20,
	QUEUED = 20000, /* more than a new connection has credit for */
	CLIENT = 0,
	SERVER = 1,
};

struct end {
	struct stack *stack;
	struct sdp_reference reference;
	struct sdp_socket *socket;
};

static struct sim *sim;
static struct end listener, ends[2];
static struct sdp_options options;
static uint8_t pattern[2 * PATTERN], copies[2][PATTERN];

static union cma_address address_of(uint32_t host, uint16_t number)
{
	union cma_address address = { .ib.sib_family = AF_INET };

	cma_address_set_port(&address, &sim->fabric.ports[sim->fabric.hosts[host].main_port]);
	cma_address_set_number(&address, number);
	return address;
}

static void attach(struct end *end)
{
	end->socket = sdp_attach(end->stack->sdp, end->reference.socket);
	assert_non_null(end->socket);
}

static void close_end(struct end *end)
{
	sdp_detach(end->socket);
	assert_true(sdp_remove_holder(&sim->fabric, end->reference));
	sdp_review(end->stack->sdp, end->reference.socket);
	sim_settle(sim);
}

static void call(struct end *end, uint16_t number)
{
	const struct sdp_ends addresses = { address_of(0, 40000), address_of(1, number), false,
		                            false };

	assert_int_equal(sdp_connect(end->stack->sdp, &addresses, &options, &end->reference), 0);
	attach(end);
	sim_settle(sim);
}

static void connect_pair(struct end pair[2])
{
	pair[CLIENT].stack = ends[CLIENT].stack;
	pair[SERVER].stack = listener.stack;
	call(&pair[CLIENT], SERVICE);
	assert_int_equal(sdp_state(pair[CLIENT].socket), SDP_OPEN);
	assert_int_equal(sdp_accept(listener.socket, &pair[SERVER].reference), 0);
	attach(&pair[SERVER]);
}

static int start(void **state UNUSED)
{
	sim = sim_start(NULL);
	options = SDP_DEFAULT_OPTIONS;
	options.zero_copy_threshold = THRESHOLD;
	ends[CLIENT].stack = sim_join(sim, "n1");
	listener.stack = sim_join(sim, "n2");
	const struct sdp_service service = { .address = address_of(1, SERVICE), .backlog = 4 };

	assert_int_equal(sdp_listen(listener.stack->sdp, &service, &options, &listener.reference),
	                 0);
	attach(&listener);
	return 0;
}

static int stop(void **state UNUSED)
{
	sim_stop(sim);
	return 0;
}

/* A call of send or recv that is under way. */
struct transfer {
	struct iovec part;
	struct sdp_io io;
};

static struct sdp_io *begin(struct transfer *transfer, uint8_t *bytes, size_t size, bool blocking)
{
	transfer->part = (struct iovec){ bytes, size };
	transfer->io =
		(struct sdp_io){ .cursor = { &transfer->part, 0, size }, .blocking = blocking };
	return &transfer->io;
}

static size_t put(const struct end *end, size_t size)
{
	struct transfer transfer;

	sdp_send_step(end->socket, begin(&transfer, pattern, size, false));
	sim_settle(sim);
	return transfer.io.done;
}

static ssize_t get(const struct end *end, size_t room)
{
	struct transfer transfer;
	const int result = sdp_receive_step(end->socket, begin(&transfer, copies[0], room, false));

	sim_settle(sim);
	return transfer.io.done ? (ssize_t)transfer.io.done : result;
}

static void pass(const struct end pair[2], size_t size)
{
	assert_int_equal(put(&pair[CLIENT], size), size);
	for (size_t done = 0; done < size;) {
		const ssize_t got = get(&pair[SERVER], size - done);

		assert_in_range(got, 1, size);
		assert_memory_equal(copies[0], pattern + done, got);
		done += (size_t)got;
	}
}

static uint32_t live_objects(void)
{
	uint32_t count = pool_live_count(&sim->fabric.segment, POOL_QP) +
	                 pool_live_count(&sim->fabric.segment, POOL_CQ) +
	                 pool_live_count(&sim->fabric.segment, POOL_CM_CONN) +
	                 pool_live_count(&sim->fabric.segment, POOL_CM_PORT) +
	                 pool_live_count(&sim->fabric.segment, POOL_SDP_SOCKET);

	for (unsigned rank = 0; rank < BLOCK_CLASSES; rank++)
		count += pool_live_count(&sim->fabric.segment, POOL_BLOCKS + rank);
	return count;
}

static void messages_have_the_specified_bytes(void **state UNUSED)
{
	static const uint8_t sink_avail[] = { 0xfd, 4, 0, 16, 0, 0, 0, 36, 0,    0,    1,    2,
		                              0,    0, 3, 4,  0, 1, 0, 0,  0xaa, 0xbb, 0xcc, 0xdd,
		                              1,    2, 3, 4,  5, 6, 7, 8,  0,    0,    0,    9 };
	uint8_t bytes[SDP_HEADER_MAX];
	struct sdp_message message;

	for (size_t size = 0; size < sizeof(sink_avail); size++)
		assert_int_equal(sdp_decode(sink_avail, size, &message), 0);
	assert_int_equal(sdp_decode(sink_avail, sizeof(sink_avail), &message), sizeof(sink_avail));
	assert_true(message.flags == SDP_REQ_PIPE && message.buffers == 16 &&
	            message.length == 36 && message.sequence == 0x102 &&
	            message.acknowledged == 0x304 && message.size == 65536 &&
	            message.key == 0xaabbccdd && message.address == 0x0102030405060708 &&
	            message.non_discards == 9);
	sdp_encode(&message, bytes);
	assert_memory_equal(bytes, sink_avail, sizeof(sink_avail));
	sdp_encode(&(struct sdp_message){ .mid = SDP_MODE_CHANGE,
	                                  .mode = SDP_COMBINED,
	                                  .recipient_sends = true },
	           bytes);
	assert_int_equal(bytes[SDP_BSDH_SIZE], 0x90);
}

static void a_veto_is_settled_below_and_closing_frees_all(void **state UNUSED)
{
	const uint32_t before = live_objects();

	sim_set(sim, "n2", "tavor_quirk=on");
	connect_pair(ends);
	assert_int_equal(connection_of(ends[CLIENT].socket)->mtu, 1024);
	pass(ends, 300000);
	close_end(&ends[CLIENT]);
	assert_int_equal(get(&ends[SERVER], 1), 0);
	close_end(&ends[SERVER]);
	sim_advance(sim, SEC);
	assert_int_equal(live_objects(), before);
}

static void a_final_reject_frees_all(void **state UNUSED)
{
	const uint32_t before = live_objects();

	sim_set(sim, "n2", "port.mtu=1024");
	for (int attempt = 0; attempt < 2; attempt++) {
		/* Nobody listens; then a veto that the client will not follow. */
		if (attempt) {
			sim_set(sim, "n2", "cm.mtu=512");
			sim_set(sim, "n2", "cm.veto=always");
			sim_set(sim, "n1", "cm.retry=off");
		}
		call(&ends[CLIENT], attempt ? SERVICE : SERVICE + 1);
		assert_int_equal(sdp_state(ends[CLIENT].socket), SDP_REFUSED);
		assert_int_equal(sdp_take_error(ends[CLIENT].socket), ECONNREFUSED);
		assert_int_equal(pool_live_count(&sim->fabric.segment, POOL_QP), 0);
		close_end(&ends[CLIENT]);
		sim_advance(sim, SEC);
		assert_int_equal(live_objects(), before);
	}
}

/* A peer that speaks to the CM directly. */
static struct stranger {
	struct cm_client client;
	struct cm_server server;
	struct cm_event last;
	struct cm_id *id;
} stranger;

static void note_event(struct cm_client *client UNUSED, const struct cm_event *event)
{
	stranger.last = *event;
}

static void greet(uint8_t version)
{
	const union cma_address from = address_of(0, 1), to = address_of(1, SERVICE);
	uint8_t hello[SDP_HELLO_SIZE];
	struct cm_request request = { .port = sim->fabric.hosts[0].main_port,
		                      .service_id = cma_service_id(CMA_SPACE_SDP, SERVICE),
		                      .qp_type = IBV_QPT_RC,
		                      .offer = { .qpn = version,
		                                 .data = { hello, sizeof(hello) } } };

	sdp_encode(
		&(struct sdp_message){
			.buffers = 8, .version = version, .max_adverts = 1, .size = 512 },
		hello);
	cma_header_encode(CMA_SPACE_SDP, &from, &to, hello);
	path_to_port(&sim->fabric, request.port, sim->fabric.hosts[1].main_port, &request.path);
	stranger.client.event = note_event;
	assert_int_equal(
		cm_connect(ends[CLIENT].stack->cm, &request, &stranger.client, &stranger.id), 0);
	sim_settle(sim);
}

static bool answer_without_hello_ack(struct cm_server *server UNUSED, struct cm_id *id,
                                     const struct cm_request *request UNUSED)
{
	cm_set_client(stranger.id = id, &stranger.client);
	return cm_accept(id, &(struct cm_offer){ .qpn = 77 }) == 0;
}

static void our_refusals_have_reason_28(void **state UNUSED)
{
	const struct cm_service service = { .id = cma_service_id(CMA_SPACE_SDP, 9),
		                            .host = 1,
		                            .port = NO_INDEX };
	struct cm_listener *rogue;

	greet(0x11);
	assert_true(stranger.last.kind == CM_EVENT_REJECTED && stranger.last.status == 28);
	assert_int_equal(sdp_accept(listener.socket, &ends[SERVER].reference), -EAGAIN);
	stranger.last.status = 0;
	stranger.server.request = answer_without_hello_ack;
	assert_int_equal(cm_listen(listener.stack->cm, &service, &stranger.server, &rogue), 0);
	call(&ends[CLIENT], 9);
	assert_true(stranger.last.kind == CM_EVENT_REJECTED && stranger.last.status == 28);
	assert_int_equal(sdp_take_error(ends[CLIENT].socket), ECONNREFUSED);
	assert_int_equal(pool_live_count(&sim->fabric.segment, POOL_QP), 0);
}

static void a_rejected_hello_ack_frees_all_before_accept(void **state UNUSED)
{
	const uint32_t before = live_objects();

	greet(0x21);
	assert_int_equal(stranger.last.kind, CM_EVENT_REPLY);
	cm_destroy(stranger.id);
	sim_advance(sim, SEC);
	assert_int_equal(live_objects(), before);
	assert_int_equal(sdp_accept(listener.socket, &ends[SERVER].reference), -EAGAIN);
}

static void inject(const struct end *end, const uint8_t *bytes, uint32_t size)
{
	struct ibv_sge sge = { (uintptr_t)bytes, size, end->stack->sdp->own_memory };
	struct ibv_send_wr *bad;

	assert_int_equal(qp_post_send(end->socket->qp,
	                              &(struct ibv_send_wr){ .sg_list = &sge,
	                                                     .num_sge = 1,
	                                                     .opcode = IBV_WR_SEND },
	                              &bad),
	                 0);
	sim_settle(sim);
}

static void a_malformed_message_resets_that_connection_alone(void **state UNUSED)
{
	static const struct {
		struct sdp_message message;
		uint32_t size;
	} cases[] = {
		{ { .mid = SDP_DATA, .length = 8, .sequence = 1 }, 8 },
		{ { .mid = SDP_DATA, .length = 99, .sequence = 1 }, 20 },
		{ { .mid = SDP_DATA, .length = 20, .sequence = 2 }, 20 },
		{ { .mid = SDP_DATA, .length = 20, .sequence = 1, .acknowledged = 5 }, 20 },
		{ { .mid = SDP_DATA, .length = 2000, .sequence = 1 }, 2000 },
		{ { .mid = 0x77, .length = 16, .sequence = 1 }, 16 },
		{ { .mid = SDP_HELLO, .length = 92, .sequence = 1 }, 92 },
		{ { .mid = SDP_DISCONN, .length = 17, .sequence = 1 }, 17 },
		{ { .mid = SDP_SRC_AVAIL, .length = 32, .sequence = 1, .size = 9 }, 32 },
		{ { .mid = SDP_SRC_AVAIL, .length = 40, .sequence = 1, .size = 4 }, 40 },
		{ { .mid = SDP_SINK_AVAIL, .length = 36, .sequence = 1 }, 36 },
		{ { .mid = SDP_RDMA_WR_COMPL, .length = 20, .sequence = 1, .size = 1 }, 20 },
		{ { .mid = SDP_SINK_CANCEL_ACK, .length = 16, .sequence = 1 }, 16 },
		{ { .mid = SDP_MODE_CHANGE, .length = 20, .sequence = 1, .mode = 5 }, 20 },
		{ { .mid = SDP_CH_RCV_BUF_ACK, .length = 20, .sequence = 1, .size = 4096 }, 20 },
	};
	struct end victim[2];
	uint8_t bytes[2000] = { 0 };

	connect_pair(ends);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		connect_pair(victim);
		sdp_encode(&cases[i].message, bytes);
		inject(&victim[CLIENT], bytes, cases[i].size);
		assert_int_equal(get(&victim[SERVER], 9), -ECONNRESET);
		assert_int_equal(get(&victim[CLIENT], 9), -ECONNRESET);
		pass(ends, 100);
	}
}

static void full_ends_fall_silent_and_recover(void **state UNUSED)
{
	size_t sent[2] = { 0 };

	connect_pair(ends);
	for (int round = 0; round < 64; round++)
		for (int end = 0; end < 2; end++)
			sent[end] += put(&ends[end], 100000);
	const uint32_t messages = connection_of(ends[CLIENT].socket)->sent;

	for (int round = 0; round < 20; round++)
		assert_false(sdp_poll(ends[round % 2].socket).events & POLLOUT);
	assert_in_range(connection_of(ends[CLIENT].socket)->sent, messages, messages + 1);
	for (int end = 0; end < 2; end++) {
		assert_int_equal(sdp_shutdown(ends[end].socket, SHUT_WR), 0);
		for (ssize_t got; (got = get(&ends[!end], 50000)); sent[end] -= (size_t)got)
			assert_true(got > 0);
		assert_int_equal(sent[end], 0);
	}
}

static uint32_t buffer_bytes(const struct end *end)
{
	uint32_t total = 0;

	for (unsigned i = 0; i < BUFFERS; i++)
		total += connection_of(end->socket)->sink.buffers[i].size;
	return total;
}

static void buffers_grow_with_writes_and_shrink_when_idle(void **state UNUSED)
{
	static const size_t sizes[] = { PATTERN, 3000, PATTERN };

	connect_pair(ends);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		pass(ends, sizes[i]);
		assert_true(
			buffer_bytes(&ends[SERVER]) >=
			(sizes[i] == PATTERN ? BUFFERS * BUFFER_MAX : BUFFERS * BUFFER_MIN + 1));
		sim_advance(sim, 5 * SEC);
		assert_int_equal(buffer_bytes(&ends[SERVER]), BUFFERS * BUFFER_MIN);
		assert_false(sim_step(sim, sim->now + 3600 * SEC));
	}
}

static void keepalive_finds_a_vanished_peer(void **state UNUSED)
{
	options.keepalive = true;
	options.keepalive_seconds = 10;
	connect_pair(ends);
	sim_advance(sim, 35 * SEC);
	pass(ends, 10);
	sim->fabric.hosts[1].powered_off = true;
	sim_kill(sim, listener.stack);
	sim_advance(sim, 5 * SEC);
	assert_int_equal(get(&ends[CLIENT], 1), -EAGAIN);
	sim_advance(sim, 30 * SEC);
	assert_int_equal(get(&ends[CLIENT], 1), -ETIMEDOUT);
}

static void the_supervisor_finishes_for_the_dead(void **state UNUSED)
{
	size_t left = PATTERN;

	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], PATTERN), PATTERN);
	sim_kill(sim, ends[CLIENT].stack);
	for (ssize_t got; (got = get(&ends[SERVER], PATTERN)); left -= (size_t)got)
		assert_memory_equal(copies[0], pattern + PATTERN - left, MAX(got, 1));
	assert_int_equal(left, 0);
	/* The peer never closes, so in the end the orphan gives up. */
	sim_advance(sim, 70 * SEC);
	assert_int_equal(pool_live_count(&sim->fabric.segment, POOL_QP), 0);
}

static void a_socket_whose_maker_dies_before_holding_it_is_closed(void **state UNUSED)
{
	const uint32_t before = live_objects();
	struct stack *maker = sim_join(sim, "n3");

	assert_non_null(socket_create(maker->sdp, &options, SDP_CONNECTING));
	assert_non_null(socket_create(maker->sdp, &options, SDP_ACCEPTING));
	sim_kill(sim, maker);
	sim_advance(sim, 70 * SEC);
	assert_int_equal(live_objects(), before);
}

/* A worker that shares the listener dies in accept, with or without having taken the connection. */
static void kill_in_accept(bool takes)
{
	struct listener *queue = &listener.socket->shared->listener;
	const _Atomic uint64_t *waiting = segment_at(&sim->fabric.segment, queue->waiting);
	struct stack *worker = sim_join(sim, "n2");

	struct socket_record *record = pool_find(&sim->fabric.segment, POOL_SDP_SOCKET,
	                                         (handle_t)waiting[queue->head & queue->mask]);

	assert_true(holders_add(&record->holders, worker->process.handle));
	if (takes)
		record->unaccepted = 0;
	sim_kill(sim, worker);
	sim_settle(sim);
}

static void a_death_in_accept_ends_only_a_connection_that_was_taken(void **state UNUSED)
{
	struct end lost = { .stack = ends[CLIENT].stack };

	call(&lost, SERVICE);
	call(&ends[CLIENT], SERVICE);
	kill_in_accept(true);
	assert_int_equal(get(&lost, 1), 0);
	listener.socket->shared->listener.head++;
	kill_in_accept(false);
	listener.socket->shared->listener.head--;
	ends[SERVER].stack = listener.stack;
	assert_int_equal(sdp_accept(listener.socket, &ends[SERVER].reference), 0);
	attach(&ends[SERVER]);
	pass(ends, 10);
}

static struct end share(const struct end *end, const char *host)
{
	struct end sharer = { .stack = sim_join(sim, host) };

	sharer.reference =
		(struct sdp_reference){ sharer.stack->process.handle, end->reference.socket };
	assert_int_equal(sdp_add_holder(&sim->fabric, sharer.reference), 0);
	return sharer;
}

static void a_last_holder_that_dies_before_telling_the_owner_closes_it(void **state UNUSED)
{
	connect_pair(ends);
	const struct end last = share(&ends[CLIENT], "n1");

	assert_false(sdp_remove_holder(&sim->fabric, ends[CLIENT].reference));
	assert_true(sdp_remove_holder(&sim->fabric, last.reference));
	assert_int_equal(get(&ends[SERVER], 1), -EAGAIN);
	sim_kill(sim, last.stack);
	sim_settle(sim);
	assert_int_equal(get(&ends[SERVER], 1), 0);
}

/* Returns what ends the stream, after that much of the pattern. */
static ssize_t get_all(const struct end *end, size_t size)
{
	size_t done = 0;
	ssize_t got;

	for (; (got = get(end, PATTERN)) > 0; done += (size_t)got)
		assert_memory_equal(copies[0], pattern + done, got);
	assert_int_equal(done, size);
	return got;
}

static void a_death_inside_a_socket_loses_no_byte(void **state UNUSED)
{
	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], PATTERN), PATTERN);
	assert_true(connection_of(ends[CLIENT].socket)->source.queue.size);
	ends[CLIENT].socket->shared->busy = true;
	sim_kill(sim, ends[CLIENT].stack);
	sim_settle(sim);
	assert_int_equal(get_all(&ends[SERVER], PATTERN), 0);
	sim_advance(sim, SEC);
	assert_int_equal(pool_live_count(&sim->fabric.segment, POOL_SDP_SOCKET), 2);
}

static unsigned completions_left;

static void die_at_last_completion(struct completion_hook *hook UNUSED, offset_t context UNUSED,
                                   bool solicited UNUSED)
{
	if (!--completions_left)
		_exit(1);
}

/* The client's helper thread runs until it has made that many completions. True if it died there.
 */
static bool kill_helper_after(unsigned completions)
{
	struct stack *client = ends[CLIENT].stack;
	const pid_t helper = fork();
	int status;

	if (!helper) {
		completions_left = completions;
		hca_set_completion_hook(client->hca,
		                        &(struct completion_hook){ die_at_last_completion });
		process_service(&client->process);
		_exit(0);
	}
	assert_true(waitpid(helper, &status, 0) == helper && WIFEXITED(status));
	pool_for_each(struct section, section, &sim->fabric.segment, POOL_SECTION)
		if (record_owner(&section->record) == client->process.handle)
			section->thread = helper;
	sim_kill(sim, client);
	return WEXITSTATUS(status);
}

/* `leave_work` writes QUEUED bytes, and leaves the client's QP with something to do. */
static void kill_helper_at_each_completion(void (*leave_work)(void))
{
	unsigned completions = 0;

	for (bool struck = true; struck; ends[CLIENT].stack = sim_join(sim, "n1")) {
		connect_pair(ends);
		leave_work();
		struck = kill_helper_after(++completions);
		sim_advance(sim, 10 * SEC);
		assert_int_equal(get_all(&ends[SERVER], QUEUED), 0);
		close_end(&ends[SERVER]);
		sim_advance(sim, SEC);
		assert_int_equal(pool_live_count(&sim->fabric.segment, POOL_SDP_SOCKET), 1);
	}
	assert_true(completions > 1);
}

static void put_unsettled(void)
{
	struct transfer transfer;

	sdp_send_step(ends[CLIENT].socket, begin(&transfer, pattern, QUEUED, false));
	assert_int_equal(transfer.io.done, QUEUED);
}

/* As while its socket changes hands. Packets then go to its inbox. */
static struct responder *hold_responder(const struct end *end)
{
	return responder_lock_as_owner(end->stack->hca, end->socket->qp->shared);
}

static void leave_sends_behind_an_answer(void)
{
	struct responder *responder = hold_responder(&ends[SERVER]);

	put_unsettled();
	responder_release(responder);
	process_service(&listener.stack->process);
}

static void leave_sends_to_repeat(void)
{
	struct port *port = &sim->fabric.ports[sim->fabric.hosts[0].main_port];

	port->state = PORT_DOWN;
	sim->fabric.root->link_epoch++;
	put_unsettled();
	port->state = PORT_ACTIVE;
	sim->fabric.root->link_epoch++;
	sim->now = ends[CLIENT].socket->qp->shared->requester.ack_deadline;
}

static void leave_credit_to_receive(void)
{
	struct responder *responder = hold_responder(&ends[CLIENT]);

	put_unsettled();
	process_service(&listener.stack->process);
	assert_true(connection_of(ends[SERVER].socket)->send_count);
	responder_release(responder);
}

static void nor_does_one_while_the_helper_sends(void **state UNUSED)
{
	kill_helper_at_each_completion(leave_sends_behind_an_answer);
}

static void or_sends_again(void **state UNUSED)
{
	kill_helper_at_each_completion(leave_sends_to_repeat);
}

static void or_receives(void **state UNUSED)
{
	kill_helper_at_each_completion(leave_credit_to_receive);
}

static void a_shared_socket_is_the_supervisor_s(void **state UNUSED)
{
	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], PATTERN), PATTERN);
	struct end other = share(&ends[CLIENT], "n1");

	sdp_review(ends[CLIENT].stack->sdp, ends[CLIENT].reference.socket);
	assert_int_equal(record_owner(&ends[CLIENT].socket->shared->record),
	                 sim->supervisor->process.handle);
	sim_kill(sim, ends[CLIENT].stack);
	sim_settle(sim);
	assert_int_equal(get_all(&ends[SERVER], PATTERN), -EAGAIN);
	attach(&other);
	close_end(&other);
	assert_int_equal(get(&ends[SERVER], 1), 0);
}

static void its_bytes_do_not_cross_a_pulled_cable(void **state UNUSED)
{
	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], PATTERN), PATTERN);
	const uint64_t sent = connection_of(ends[CLIENT].socket)->source.total;

	sim->fabric.ports[sim->fabric.hosts[0].main_port].state = PORT_DOWN;
	sim->fabric.root->link_epoch++;
	ends[CLIENT].socket->shared->busy = true;
	sim_kill(sim, ends[CLIENT].stack);
	sim_advance(sim, 70 * SEC);
	assert_true(sent < PATTERN && get_all(&ends[SERVER], sent) < 0);
}

/* Time passes for the server, and for one other process unless that is NULL. */
static void run_server_with(struct stack *other, nsec_t duration)
{
	for (const nsec_t until = sim->now + duration; sim->now < until; sim->now += 10 * MSEC) {
		if (other)
			process_service(&other->process);
		process_service(&listener.stack->process);
	}
}

static void stop_client_for(nsec_t duration)
{
	run_server_with(sim->supervisor, duration);
}

/* The server reads what has come, and grants credit that nobody acknowledges. Returns how much. */
static size_t read_unanswered(void)
{
	struct transfer first;

	assert_int_equal(
		sdp_receive_step(ends[SERVER].socket, begin(&first, copies[1], PATTERN, false)), 0);
	assert_true(first.io.done < PATTERN && connection_of(ends[SERVER].socket)->send_count);
	return first.io.done;
}

static void assert_rest_then_eof(size_t done)
{
	for (ssize_t got; (got = get(&ends[SERVER], PATTERN)); done += (size_t)got) {
		assert_in_range(got, 1, PATTERN - done);
		assert_memory_equal(copies[0], pattern + done, got);
	}
	assert_int_equal(done, PATTERN);
}

static void kill_unnoticed(bool is_inside)
{
	struct stack *client = ends[CLIENT].stack;

	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], PATTERN), PATTERN);
	ends[CLIENT].socket->shared->busy = is_inside;
	pthread_mutex_unlock(&client->process.shared->owner.life);
	const size_t done = read_unanswered();

	run_server_with(NULL, 30 * SEC);
	process_bind_life(&client->process);
	sim_kill(sim, client);
	sim_advance(sim, SEC);
	assert_rest_then_eof(done);
}

static void a_reader_waits_for_the_supervisor_to_learn_of_a_death(void **state UNUSED)
{
	kill_unnoticed(false);
}

static void also_of_a_death_inside_the_socket(void **state UNUSED)
{
	kill_unnoticed(true);
}

/* With TCP only the answer to that write tells of the death, so it raises no SIGPIPE. */
static void write_to_the_dead(bool is_inside)
{
	struct transfer again;

	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], 1), 1);
	ends[CLIENT].socket->shared->busy = is_inside;
	sim_kill(sim, ends[CLIENT].stack);
	sim_advance(sim, SEC);
	assert_int_equal(get(&ends[SERVER], 1), 1);
	assert_int_equal(put(&ends[SERVER], 1), 1);
	sim_advance(sim, SEC);
	assert_int_equal(sdp_send_step(ends[SERVER].socket, begin(&again, pattern, 1, false)),
	                 -EPIPE);
}

static void the_first_write_to_a_killed_peer_succeeds(void **state UNUSED)
{
	write_to_the_dead(false);
}

static void also_to_one_killed_inside_the_socket(void **state UNUSED)
{
	write_to_the_dead(true);
}

static void and_of_a_death_halfway_through_handing_over(void **state UNUSED)
{
	struct stack *client = ends[CLIENT].stack;

	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], PATTERN), PATTERN);
	sdp_at_exit(client->sdp);
	assert_true(pool_transfer(&ends[CLIENT].socket->shared->record,
	                          sim->supervisor->process.handle, client->process.handle));
	const size_t done = read_unanswered();

	stop_client_for(30 * SEC);
	sim_kill(sim, client);
	sim_advance(sim, SEC);
	assert_rest_then_eof(done);
}

static void delayed_packets_wait_for_a_stopped_supervisor(void **state UNUSED)
{
	fault_everywhere(&sim->fabric,
	                 (struct fault_rule){ FAULT_DELAY, MSEC, KIND_SEND, .rate = 1 });
	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], PATTERN), PATTERN);
	sim_advance(sim, SEC);
	sim_kill(sim, ends[CLIENT].stack);
	sim_advance(sim, SEC);
	size_t done = read_unanswered();

	run_server_with(NULL, 30 * SEC);
	for (ssize_t got; (got = get(&ends[SERVER], PATTERN)); sim_advance(sim, 10 * MSEC)) {
		assert_true(got > 0 || got == -EAGAIN);
		done += (size_t)MAX(got, 0);
	}
	assert_int_equal(done, PATTERN);
}

/* Packets of that kind are lost, from when the client is killed inside the socket. */
static size_t kill_and_drop(enum fault_kind kind)
{
	struct fault_report reports[FAULT_RULES_MAX];

	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], PATTERN), PATTERN);
	fault_everywhere(&sim->fabric, (struct fault_rule){ FAULT_DROP, .kind = kind, .rate = 1 });
	ends[CLIENT].socket->shared->busy = true;
	sim_kill(sim, ends[CLIENT].stack);
	const size_t done = read_unanswered();

	sim_advance(sim, 70 * SEC);
	assert_true(faults_list(&sim->fabric, reports) == 1 && reports[0].struck);
	return done;
}

static void a_reader_whose_qp_fails_before_the_dreq_loses_no_byte(void **state UNUSED)
{
	assert_rest_then_eof(kill_and_drop(KIND_CM));
}

static void unless_every_packet_is_lost(void **state UNUSED)
{
	kill_and_drop(KIND_ANY);
	assert_int_equal(get(&ends[SERVER], PATTERN), -ECONNRESET);
}

static void a_stopped_sender_s_bytes_come_once_and_need_the_cable(void **state UNUSED)
{
	struct port *port = &sim->fabric.ports[sim->fabric.hosts[0].main_port];
	struct transfer first;

	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], PATTERN), PATTERN);
	assert_int_equal(
		sdp_receive_step(ends[SERVER].socket, begin(&first, copies[1], PATTERN, false)), 0);
	port->state = PORT_DOWN;
	stop_client_for(SEC);
	assert_int_equal(sdp_backlog(ends[SERVER].socket).readable, 0);
	port->state = PORT_ACTIVE;
	stop_client_for(SEC);
	assert_int_equal(sdp_backlog(ends[SERVER].socket).readable, PATTERN - first.io.done);
	sim_settle(sim);
	assert_int_equal(get(&ends[SERVER], PATTERN), PATTERN - first.io.done);
	assert_memory_equal(copies[0], pattern + first.io.done, PATTERN - first.io.done);
	pass(ends, 10);
}

static void a_stopped_holder_s_turn_at_a_listener_expires(void **state UNUSED)
{
	assert_true(sdp_take_turn(listener.socket));
	assert_false(sdp_take_turn(listener.socket));
	sim_advance(sim, SEC);
	assert_true(sdp_take_turn(listener.socket));
}

static void a_reset_waits_behind_the_reply(void **state UNUSED)
{
	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], 4), 4);
	struct transfer reply;

	sdp_send_step(ends[SERVER].socket, begin(&reply, pattern, 50000, false));
	assert_true(connection_of(ends[SERVER].socket)->source.queue.size);
	close_end(&ends[SERVER]);
	assert_int_equal(get_all(&ends[CLIENT], 50000), -ECONNRESET);
	assert_false(ends[CLIENT].socket->shared->other_end);
}

static void it_does_not_wait_long_for_a_peer_that_is_full(void **state UNUSED)
{
	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], 4), 4);
	assert_int_equal(put(&ends[SERVER], PATTERN), PATTERN);
	close_end(&ends[SERVER]);
	sim_advance(sim, SEC);
	assert_true(sdp_poll(ends[CLIENT].socket).events & POLLERR);
	assert_int_equal(get_all(&ends[CLIENT], PATTERN), -ECONNRESET);
}

static void a_server_may_end_before_the_rtu_comes(void **state UNUSED)
{
	const struct sdp_ends addresses = { address_of(0, 40000), address_of(1, SERVICE), false,
		                            false };
	struct end *client = &ends[CLIENT], *server = &ends[SERVER];
	struct transfer reply;

	assert_int_equal(sdp_connect(client->stack->sdp, &addresses, &options, &client->reference),
	                 0);
	attach(client);
	process_service(&listener.stack->process);
	server->stack = listener.stack;
	assert_int_equal(sdp_accept(listener.socket, &server->reference), 0);
	attach(server);
	assert_int_equal(sdp_state(server->socket), SDP_ACCEPTING);
	assert_int_equal(sdp_send_step(server->socket, begin(&reply, pattern, 6, false)), 0);
	/* The RTU finds the owner dead, and the supervisor as yet unaware. */
	pthread_mutex_unlock(&listener.stack->process.shared->owner.life);
	process_service(&client->stack->process);
	process_service(&sim->supervisor->process);
	process_service(&client->stack->process);
	process_bind_life(&listener.stack->process);
	sim_kill(sim, listener.stack);
	sim_settle(sim);
	assert_int_equal(get_all(client, 6), 0);
}

static void a_socket_outlives_an_owner_that_dies_handing_it_over(void **state UNUSED)
{
	connect_pair(ends);
	assert_int_equal(put(&ends[CLIENT], PATTERN), PATTERN);
	struct end *client = &ends[CLIENT], other = share(client, "n1");

	sdp_review(client->stack->sdp, client->reference.socket);
	/* All has gone to the supervisor but the record. */
	assert_true(pool_transfer(&client->socket->shared->record, sim->supervisor->process.handle,
	                          client->stack->process.handle));
	sim_kill(sim, client->stack);
	attach(&other);
	close_end(&other);
	assert_int_equal(get_all(&ends[SERVER], PATTERN), 0);
	close_end(&ends[SERVER]);
	sim_advance(sim, 70 * SEC);
	assert_int_equal(pool_live_count(&sim->fabric.segment, POOL_QP), 0);
	assert_int_equal(pool_live_count(&sim->fabric.segment, POOL_CM_CONN), 0);
}

static void a_dead_owner_s_fellow_holders_look_again(void **state UNUSED)
{
	struct end worker = share(&listener, "n2");

	attach(&worker);
	const uint32_t seen = sdp_changes(worker.socket);
	struct event_count *sleepers = &worker.socket->shared->wait_queue.sleepers;
	const uint32_t ticket = event_count_arm(sleepers);

	sim_kill(sim, listener.stack);
	assert_int_not_equal(sleepers->state, ticket);
	assert_true(sdp_has_changed(worker.socket, seen));
}

/* One direction of a random exchange. */
struct flow {
	struct transfer sending, receiving;
	bool is_sending, is_receiving;
	uint64_t sent, received;
};

static size_t random_size(uint64_t random, bool bulk)
{
	return 1 + (random >> 8) % ((size_t)1 << (bulk ? 17 + random % 3 : random % 19));
}

static bool goes_on(int result, struct sdp_io *io, uint64_t random)
{
	assert_true(!result || result == -EAGAIN || result == -EINPROGRESS);
	io->cancels |= random % 23 == 0;
	return result == -EINPROGRESS || (result && io->blocking && !io->cancels);
}

static void step_sender(struct flow *flow, struct sdp_socket *socket, uint64_t random, bool bulk)
{
	struct sdp_io *io = &flow->sending.io;

	if (!flow->is_sending)
		begin(&flow->sending, pattern + flow->sent % PATTERN, random_size(random, bulk),
		      random % 7);
	flow->is_sending = goes_on(sdp_send_step(socket, io), io, random >> 32);
	flow->sent += flow->is_sending ? 0 : io->done;
}

static void step_receiver(struct flow *flow, int end, uint64_t random, bool bulk)
{
	struct sdp_io *io = &flow->receiving.io;

	if (!flow->is_receiving)
		begin(&flow->receiving, copies[end], random_size(random, bulk), random % 7)->flags =
			random % 5 ? 0 : MSG_WAITALL;
	flow->is_receiving = goes_on(sdp_receive_step(ends[end].socket, io), io, random >> 32);
	if (flow->is_receiving)
		return;
	assert_int_equal(memcmp(copies[end], pattern + flow->received % PATTERN, io->done), 0);
	flow->received += io->done;
}

/* Steps of both ends in any order make advertisements, data and cancellations cross. */
static void every_mode_keeps_the_stream_intact(void **state UNUSED)
{
	struct flow flows[2] = { 0 };
	unsigned modes = 0, writes = 0;

	connect_pair(ends);
	for (uint64_t seed = 0; seed < 30000; seed++) {
		const uint64_t choice = mix64(seed), random = mix64(choice),
			       phase = mix64(seed / 300);
		const int end = choice % 2;
		const struct source *source = &connection_of(ends[end].socket)->source;

		if (choice / 2 % 8 < 2)
			step_sender(&flows[end], ends[end].socket, random, phase & 1);
		else if (choice / 2 % 8 < 7)
			step_receiver(&flows[end], !end, random, phase & 6);
		else
			sim_settle(sim);
		modes |= 1U << source->mode;
		writes += source->zero_copied && connection_of(ends[!end].socket)->sink.advert.open;
	}
	for (int round = 0; round < 2000; round++) {
		struct flow *flow = &flows[round % 2];

		if (flow->is_sending)
			step_sender(flow, ends[round % 2].socket, mix64((uint64_t)round), true);
		if (flow->is_sending || flow->received < flow->sent)
			step_receiver(flow, !(round % 2), mix64(~(uint64_t)round), true);
		sim_settle(sim);
	}
	for (int end = 0; end < 2; end++)
		assert_true(flows[end].received == flows[end].sent && !flows[end].is_sending);
	assert_int_equal(modes, 1 << SDP_BUFFERED | 1 << SDP_COMBINED | 1 << SDP_PIPELINED);
	assert_true(writes > 100);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(messages_have_the_specified_bytes),
		TEST(a_veto_is_settled_below_and_closing_frees_all),
		TEST(a_final_reject_frees_all),
		TEST(our_refusals_have_reason_28),
		TEST(a_rejected_hello_ack_frees_all_before_accept),
		TEST(a_malformed_message_resets_that_connection_alone),
		TEST(full_ends_fall_silent_and_recover),
		TEST(buffers_grow_with_writes_and_shrink_when_idle),
		TEST(keepalive_finds_a_vanished_peer),
		TEST(the_supervisor_finishes_for_the_dead),
		TEST(a_socket_whose_maker_dies_before_holding_it_is_closed),
		TEST(a_death_in_accept_ends_only_a_connection_that_was_taken),
		TEST(a_last_holder_that_dies_before_telling_the_owner_closes_it),
		TEST(a_death_inside_a_socket_loses_no_byte),
		TEST(nor_does_one_while_the_helper_sends),
		TEST(or_sends_again),
		TEST(or_receives),
		TEST(a_shared_socket_is_the_supervisor_s),
		TEST(its_bytes_do_not_cross_a_pulled_cable),
		TEST(a_reader_waits_for_the_supervisor_to_learn_of_a_death),
		TEST(also_of_a_death_inside_the_socket),
		TEST(and_of_a_death_halfway_through_handing_over),
		TEST(the_first_write_to_a_killed_peer_succeeds),
		TEST(also_to_one_killed_inside_the_socket),
		TEST(delayed_packets_wait_for_a_stopped_supervisor),
		TEST(a_reader_whose_qp_fails_before_the_dreq_loses_no_byte),
		TEST(unless_every_packet_is_lost),
		TEST(a_stopped_sender_s_bytes_come_once_and_need_the_cable),
		TEST(a_stopped_holder_s_turn_at_a_listener_expires),
		TEST(a_reset_waits_behind_the_reply),
		TEST(it_does_not_wait_long_for_a_peer_that_is_full),
		TEST(a_server_may_end_before_the_rtu_comes),
		TEST(a_socket_outlives_an_owner_that_dies_handing_it_over),
		TEST(a_dead_owner_s_fellow_holders_look_again),
		TEST(every_mode_keeps_the_stream_intact),
	};

	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (uint8_t)mix64(i % PATTERN);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
