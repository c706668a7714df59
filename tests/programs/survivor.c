/* Hand-connected pairs in which one end, or the supervisor, is killed or stopped. */
#include "common.h"

#include <poll.h>

enum {
	BULK = 256 * 1024,
	QUIET_MS = 3000, /* well past the time in which a peer's death would be reported */
};

static void connect_and_say(struct end *end)
{
	end_connect(end);
	say("connected");
}

static bool has_async_event(const struct end *end, int milliseconds)
{
	struct pollfd watch = { end->context->async_fd, POLLIN, 0 };

	return poll(&watch, 1, milliseconds) == 1;
}

static void expect_async_event(const struct end *end, enum ibv_event_type type)
{
	struct ibv_async_event event;

	CHECK(has_async_event(end, PATIENCE_SECONDS * 1000));
	CHECK(!ibv_get_async_event(end->context, &event));
	CHECK_EQ(event.event_type, type);
	ibv_ack_async_event(&event);
}

/* Both ends send, write and read until something fails. */
static void stream(struct end *end)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
		                                      IBV_WR_RDMA_READ };
	struct ibv_wc completion = { 0 };

	connect_and_say(end);
	post_receive(end, BULK, BULK);
	for (unsigned round = 0; completion.status == IBV_WC_SUCCESS; round++) {
		post_send(end, opcodes[round % 3], 0, round % 2 ? BULK : 8);
		while ((completion = await_completion(end->cq)).status == IBV_WC_SUCCESS &&
		       completion.opcode == IBV_WC_RECV)
			post_receive(end, BULK, BULK);
	}
	printf("ended by %s\n", ibv_wc_status_str(completion.status));
	CHECK_EQ(qp_attributes(end->qp).qp_state, IBV_QPS_ERR);
}

/* An end that only waits for a message would, on hardware, wait for ever. */
static void idle(struct end *end)
{
	connect_and_say(end);
	post_receive(end, 0, 64);
	peer_await_end();
	CHECK(has_async_event(end, PATIENCE_SECONDS * 1000));
	expect_completion(end->cq, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(qp_attributes(end->qp).qp_state, IBV_QPS_ERR);
}

static void idle_unaware(struct end *end)
{
	connect_and_say(end);
	peer_await_end();
	CHECK(!has_async_event(end, QUIET_MS));
	CHECK_EQ(qp_attributes(end->qp).qp_state, IBV_QPS_RTS);
	post_send(end, IBV_WR_SEND, 0, 64);
	expect_completion(end->cq, IBV_WC_RETRY_EXC_ERR);
}

static void orphan(struct end *end)
{
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	end->options.with_channel = true;
	end_open(end);
	post_receive(end, 0, 64);
	CHECK(!ibv_req_notify_cq(end->cq, 0));
	connect_and_say(end);
	expect_async_event(end, IBV_EVENT_DEVICE_FATAL);
	CHECK(!ibv_get_cq_event(end->channel, &cq, &context));
	expect_completion(end->cq, IBV_WC_WR_FLUSH_ERR);
	for (int again = 0; again < 2; again++) {
		CHECK(ibv_get_async_event(end->context, &event) && errno == EIO);
		CHECK(ibv_get_cq_event(end->channel, &cq, &context) && errno == EIO);
	}
}

/* The client has no descriptor left when it first has to wake the server. */
static void out_of_descriptors(struct end *end)
{
	struct ibv_cq *cq;
	void *context;

	end->options.with_channel = true;
	end_connect(end);
	post_receive(end, 0, 64);
	CHECK(!end->is_server || !ibv_req_notify_cq(end->cq, 0));
	peer_barrier();
	if (end->is_server) {
		CHECK(!ibv_get_cq_event(end->channel, &cq, &context));
		return;
	}
	while (dup(STDIN_FILENO) >= 0)
		continue;
	post_send(end, IBV_WR_SEND, 0, 64);
	expect_completion(end->cq, IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "stream", stream },
		{ "idle", idle },
		{ "idle-unaware", idle_unaware },
		{ "orphan", orphan },
		{ "out-of-descriptors", out_of_descriptors },
		{ 0 },
	};

	return run_scenario(argc, argv, scenarios);
}
