/*
 * A stream of messages over the first two devices: `two_rails client|server stream MOVES`.
 *
 * The client sends without pause. It fails over when a Send fails, and goes back to the first rail
 * when that one's port becomes active. The server checks each message's number, length and bytes.
 */
#include "common.h"

#include <fcntl.h>

enum {
	RAILS = 2,
	STOP = RAILS,
	WINDOW = 8,
	SLOT_SIZE = 1 << 15,
	SETTLED = 50, /* messages on one rail */
};

static struct end rails[RAILS];

static uint32_t length_of(uint64_t number)
{
	return (uint32_t)(sizeof(number) + number * 7919 % (SLOT_SIZE - sizeof(number)));
}

static void open_rails(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	for (int rail = 0; rail < RAILS; rail++) {
		CHECK(devices && devices[rail]);
		end_init(&rails[rail]);
		rails[rail].options.timeout = 12;
		CHECK(rails[rail].context = ibv_open_device(devices[rail]));
		end_open(&rails[rail]);
	}
	ibv_free_device_list(devices);
}

static void renew_qp(struct end *end)
{
	struct ibv_wc completion;

	CHECK_EQ(ibv_destroy_qp(end->qp), 0);
	while (ibv_poll_cq(end->cq, 1, &completion) > 0)
		continue;
	end_create_qp(end);
}

static bool take_message(struct end *end, uint64_t *next)
{
	struct ibv_wc completion;
	uint64_t number;

	if (ibv_poll_cq(end->cq, 1, &completion) != 1 || completion.status)
		return false;
	const uint8_t *bytes = end->buffer + completion.wr_id;

	memcpy(&number, bytes, sizeof(number));
	CHECK_EQ(number, (*next)++);
	CHECK_EQ(completion.byte_len, length_of(number));
	pattern_check(bytes + sizeof(number), completion.byte_len - sizeof(number),
	              (unsigned)number);
	post_receive(end, completion.wr_id, SLOT_SIZE);
	return true;
}

static void receive(void)
{
	uint64_t next = 0;
	uint8_t rail;

	for (peer_receive(&rail, 1); rail != STOP; peer_receive(&rail, 1)) {
		struct end *end = &rails[rail];

		for (size_t slot = 0; slot < 2 * WINDOW; slot++)
			post_receive(end, slot * SLOT_SIZE, SLOT_SIZE);
		end_connect(end);
		while (recv(STDIN_FILENO, &rail, 1, MSG_PEEK | MSG_DONTWAIT) < 0)
			if (!take_message(end, &next))
				usleep(200);
		/* After this nothing more can arrive by the old rail. */
		CHECK_EQ(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
		                       IBV_QP_STATE),
		         0);
		while (take_message(end, &next))
			continue;
		renew_qp(end);
		peer_send(&next, sizeof(next));
	}
	printf("%llu messages are right\n", (unsigned long long)next);
}

static bool first_port_came_back(void)
{
	struct ibv_async_event event;

	if (ibv_get_async_event(rails[0].context, &event))
		return false;
	ibv_ack_async_event(&event);
	return event.event_type == IBV_EVENT_PORT_ACTIVE;
}

static void post_message(struct end *end, uint64_t number)
{
	const size_t offset = number % WINDOW * SLOT_SIZE;

	memcpy(end->buffer + offset, &number, sizeof(number));
	pattern_fill(end->buffer + offset + sizeof(number), length_of(number) - sizeof(number),
	             (unsigned)number);
	post_send(end, IBV_WR_SEND, offset, length_of(number));
}

/* Until it is time to leave the rail. Returns the first message that was not acknowledged. */
static uint64_t send_on(uint8_t rail, uint64_t first, bool is_last)
{
	uint64_t posted = first;

	for (uint64_t done = first;; done++) {
		while (posted < done + WINDOW)
			post_message(&rails[rail], posted++);
		const enum ibv_wc_status status = await_completion(rails[rail].cq).status;

		if (status) {
			CHECK_EQ(status, IBV_WC_RETRY_EXC_ERR);
			printf("rail %u has failed\n", rail);
			return done;
		}
		if (done == first + SETTLED)
			printf("rail %u carries\n", rail);
		if ((is_last && done == first + SETTLED) || (rail != 0 && first_port_came_back()))
			return done + 1;
	}
}

static void transmit(int moves)
{
	uint64_t next = 0;
	uint8_t rail = 0;

	CHECK_EQ(fcntl(rails[0].context->async_fd, F_SETFL, O_NONBLOCK), 0);
	peer_send(&rail, 1);
	for (; rail != STOP; moves--) {
		struct end *end = &rails[rail];

		end_connect(end);
		const uint64_t acknowledged = send_on(rail, next, !moves);

		rail = moves ? !rail : STOP;
		peer_send(&rail, 1);
		peer_receive(&next, sizeof(next));
		CHECK(next >= acknowledged && next <= acknowledged + WINDOW);
		renew_qp(end);
	}
}

static void stream(struct end *end)
{
	setlinebuf(stdout);
	open_rails();
	CHECK(end->words[0]);
	if (end->is_server)
		receive();
	else
		transmit((int)strtol(end->words[0], NULL, 10));
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = { { "stream", stream }, { 0 } };

	return run_scenario(argc, argv, scenarios);
}
