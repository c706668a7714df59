/* When a message's bytes reach memory, and that they and their events do so once. */
#include "common.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

enum {
	STREAM = 3000, /* Sends enough for their payloads to wait in the CQ */
	FLAG_AT = 8192,
	BULK = 1 << 20,
};

static void send_and_complete(const struct end *end, enum ibv_wr_opcode opcode, size_t offset,
                              uint32_t length)
{
	post_send(end, opcode, offset, length);
	expect_completion(end->cq, IBV_WC_SUCCESS);
}

static void stream(struct end *end, uint32_t length)
{
	for (unsigned i = 0; i < STREAM; i++) {
		if (!end->is_server) {
			send_and_complete(end, IBV_WR_SEND, BULK / 2, length);
		} else {
			post_receive(end, BULK / 2, length);
			expect_completion(end->cq, IBV_WC_SUCCESS);
		}
	}
}

static void spin_on(const volatile uint8_t *byte, uint8_t value)
{
	for (const double deadline = seconds_now() + PATIENCE_SECONDS; *byte != value;)
		CHECK(seconds_now() < deadline);
}

static void stop(pid_t pid)
{
	char path[64], text[256] = "";

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	CHECK(!kill(pid, SIGSTOP));
	while (!strstr(text, ") T ")) {
		FILE *file = fopen(path, "r");

		CHECK(file && fgets(text, sizeof(text), file));
		fclose(file);
		sched_yield();
	}
}

/* The server stops polling in mid-stream, and watches its memory instead. */
static void watch_memory(struct end *end, bool by_flag, bool stops)
{
	static const uint32_t lengths[] = { 65, 256, 1000, 4096 };

	end_connect(end);
	for (unsigned round = 1; round <= 8; round++) {
		const uint32_t length = lengths[round % 4];

		pattern_fill(end->buffer, length, end->is_server ? 0 : round);
		end->buffer[FLAG_AT] = end->is_server ? 0 : (uint8_t)round;
		stream(end, length);
		if (end->is_server) {
			post_receive(end, 0, length);
			peer_send("", 1);
			spin_on(end->buffer + (by_flag ? FLAG_AT : length - 1),
			        by_flag ? (uint8_t)round : pattern_byte(length - 1, round));
			pattern_check(end->buffer, length, round);
			/* The poll must not bring the bytes again. */
			pattern_fill(end->buffer, length, 0);
			expect_completion(end->cq, IBV_WC_SUCCESS);
			pattern_check(end->buffer, length, 0);
			continue;
		}
		peer_receive(&(char){ 0 }, 1);
		if (stops)
			stop((pid_t)end->peer.pid);
		send_and_complete(end, IBV_WR_SEND, 0, length);
		if (by_flag)
			send_and_complete(end, IBV_WR_RDMA_WRITE, FLAG_AT, 1);
		CHECK(!kill((pid_t)end->peer.pid, SIGCONT));
	}
}

static void spinning(struct end *end)
{
	watch_memory(end, false, false);
}

static void flag(struct end *end)
{
	watch_memory(end, true, false);
}

static void flag_while_stopped(struct end *end)
{
	watch_memory(end, true, true);
}

/* True if the client was stopped after its copy, and before it had noted that. */
static bool interrupt(struct end *end, bool is_send)
{
	struct ibv_qp_attr attr = { .min_rnr_timer = 12 };
	struct ibv_wc completion;

	spin_on(end->buffer, 1);
	stop((pid_t)end->peer.pid);
	const bool arrived = end->buffer[BULK - 1] == 1;

	CHECK_EQ(ibv_modify_qp(end->qp, &attr, IBV_QP_MIN_RNR_TIMER), 0);
	const bool completed = is_send && ibv_poll_cq(end->cq, 1, &completion) == 1;
	const bool noted = is_send ? completed : poll(&(struct pollfd){ .events = POLLIN }, 1, 0);

	if (arrived)
		memset(end->buffer, 0, BULK);
	CHECK(!kill((pid_t)end->peer.pid, SIGCONT));
	peer_receive(&(char){ 0 }, 1);
	if (is_send && !completed)
		expect_completion(end->cq, IBV_WC_SUCCESS);
	CHECK_EQ(ibv_poll_cq(end->cq, 1, &completion), 0);
	CHECK_EQ(end->buffer[BULK - 1], !arrived);
	memset(end->buffer, 0, BULK);
	return arrived && !noted;
}

/* The server modifies its QP while the client is stopped at the very end of a request. */
static void once(struct end *end)
{
	end->options.timeout = 0; /* so no timer can stand in for the answer */
	end_connect(end);
	memset(end->buffer, !end->is_server, BULK);
	for (unsigned round = 0, struck[2] = { 0 }; end->is_server; round++) {
		const char kind = struck[0] < 5 || struck[1] < 5 ? (char)(round % 2) : -1;

		CHECK(round < 20000);
		if (kind == 1)
			post_receive(end, 0, BULK);
		peer_send(&kind, 1);
		if (kind < 0)
			return;
		struck[round % 2] += interrupt(end, kind);
	}
	for (char kind; peer_receive(&kind, 1), kind >= 0; peer_send("", 1))
		send_and_complete(end, kind ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, 0, BULK);
}

/* Far more events than a pipe holds are left unread. */
static void many_events(struct end *end)
{
	enum {
		EVENTS = 20000
	};
	struct ibv_cq *cq;
	void *context;

	end->options.with_channel = true;
	end_connect(end);
	for (unsigned i = 0; i < EVENTS; i++) {
		if (end->is_server) {
			CHECK(!ibv_req_notify_cq(end->cq, 0));
			post_receive(end, 0, 8);
			expect_completion(end->cq, IBV_WC_SUCCESS);
			peer_receive(&(char){ 0 }, 1);
		} else {
			send_and_complete(end, IBV_WR_SEND, 0, 8);
			peer_send("", 1);
			/* Or the next one could come while the CQ is still armed for this. */
			peer_receive(&(char){ 0 }, 1);
		}
		if (end->is_server)
			peer_send("", 1);
	}
	struct pollfd channel = { .fd = end->channel->fd, .events = POLLIN };

	for (unsigned i = 0; end->is_server && i < EVENTS; i++) {
		CHECK_EQ(poll(&channel, 1, 0), 1);
		CHECK(!ibv_get_cq_event(end->channel, &cq, &context));
	}
	CHECK_EQ(poll(&channel, 1, 0), 0);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "spinning", spinning },
		{ "flag", flag },
		{ "flag-while-stopped", flag_while_stopped },
		{ "once", once },
		{ "many-events", many_events },
		{ 0 },
	};

	return run_scenario(argc, argv, scenarios);
}
