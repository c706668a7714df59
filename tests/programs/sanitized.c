/*
 * sanitized [overflow|race|early-reuse]: a tidy program for sanitizers to watch. Its threads talk
 * through the RDMA CM, verbs and SDP, and it frees all that it makes. The words plant a mistake of
 * its own.
 */
#include "cm_common.h"

#include <pthread.h>

enum {
	AF_INET_SDP = 27,
	SIDES = 4,
	ROUNDS = 200,
	SIZE = 9000,
};

struct side {
	pthread_t thread;
	struct rdma_cm_id *id;
	int socket;
	uint8_t *buffer; /* what it sends, and then room for what it receives */
	struct ibv_mr *mr;
};

static void expect_message(const struct side *side)
{
	CHECK(!rdma_post_recv(side->id, NULL, side->buffer + SIZE, SIZE, side->mr));
}

static void trade(const struct side *side, unsigned round)
{
	const size_t size = 1 + round * round % SIZE;
	uint8_t *out = side->buffer, *in = out + SIZE;
	struct ibv_wc completion;

	pattern_fill(out, size, round);
	CHECK(!rdma_post_send(side->id, NULL, out, size, side->mr, IBV_SEND_SIGNALED));
	CHECK(rdma_get_send_comp(side->id, &completion) == 1 && !completion.status);
	CHECK(rdma_get_recv_comp(side->id, &completion) == 1 && !completion.status);
	pattern_check(in, size, round);
	expect_message(side);
	pattern_fill(out, size, round + 1);
	CHECK_EQ(write(side->socket, out, size), size);
	CHECK_EQ(recv(side->socket, out, size, MSG_WAITALL), size);
	pattern_check(out, size, round + 1);
}

static void *talk(void *side)
{
	for (unsigned round = 0; round < ROUNDS; round++)
		trade(side, round);
	return NULL;
}

static void join_by_cm(struct rdma_cm_id *listener, struct side *client, struct side *server)
{
	struct rdma_conn_param parameters = { .retry_count = 7, .rnr_retry_count = 7 };

	client->id = resolve(new_id(new_channel(), RDMA_PS_TCP), address_of("127.0.0.1", SERVICE));
	CHECK(!rdma_connect(give_qp(client->id), &parameters));
	server->id = expect_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST, 0).event.id;
	CHECK(!rdma_migrate_id(server->id, new_channel()));
	CHECK(!rdma_accept(give_qp(server->id), &parameters));
	expect_event(client->id->channel, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect_event(server->id->channel, RDMA_CM_EVENT_ESTABLISHED, 0);
}

static void join_by_sdp(struct side *client, struct side *server)
{
	const int listener = socket(AF_INET_SDP, SOCK_STREAM, 0);
	union address address = address_of("127.0.0.1", 0);
	socklen_t size = sizeof(address.in);

	CHECK(!bind(listener, &address.any, size) && !listen(listener, 1));
	CHECK(!getsockname(listener, &address.any, &size));
	client->socket = socket(AF_INET_SDP, SOCK_STREAM, 0);
	CHECK(!connect(client->socket, &address.any, size));
	server->socket = accept(listener, NULL, NULL);
	CHECK(server->socket >= 0 && !close(listener));
}

static void discard(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;

	if (id->qp)
		rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

static void *scribble(void *byte)
{
	*(volatile uint8_t *)byte = 1;
	return NULL;
}

static void make_mistake(const char *mistake, const struct side *side)
{
	pthread_t thread;

	if (strcmp(mistake, "overflow") == 0) {
		scribble(side->buffer + side->mr->length);
		return;
	}
	CHECK(!pthread_create(&thread, NULL, scribble, side->buffer));
	if (strcmp(mistake, "race") == 0)
		scribble(side->buffer);
	else
		CHECK(!rdma_post_send(side->id, NULL, side->buffer, SIZE, side->mr, 0));
	CHECK(!pthread_join(thread, NULL));
}

int main(int argc, char **argv)
{
	struct rdma_cm_id *listener =
		listen_at(new_id(new_channel(), RDMA_PS_TCP), address_of("0.0.0.0", SERVICE), 1);
	struct side sides[SIDES];

	for (struct side *side = sides; side < sides + SIDES; side += 2) {
		join_by_cm(listener, side, side + 1);
		join_by_sdp(side, side + 1);
	}
	for (struct side *side = sides; side < sides + SIDES; side++) {
		side->buffer = malloc(2 * SIZE);
		CHECK(side->mr = rdma_reg_msgs(side->id, side->buffer, 2 * SIZE));
		expect_message(side);
	}
	for (struct side *side = sides; side < sides + SIDES; side++) {
		CHECK(!pthread_create(&side->thread, NULL, talk, side));
	}
	for (struct side *side = sides; side < sides + SIDES; side++)
		CHECK(!pthread_join(side->thread, NULL));
	if (argc > 1)
		make_mistake(argv[1], sides);
	for (struct side *side = sides; side < sides + SIDES; side++) {
		CHECK(!rdma_dereg_mr(side->mr) && !close(side->socket));
		free(side->buffer);
		discard(side->id);
	}
	discard(listener);
	return 0;
}
