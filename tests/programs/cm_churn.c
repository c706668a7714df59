/*
 * Connects, moves data and disconnects for ever, so that a test can kill either end at any moment.
 *
 *   cm_churn serve PORT          frees a connection's objects when it is told that it has ended
 *   cm_churn connect HOST PORT   says "running"; when it meets a failure it says which, and ends
 */
#include "common.h"

#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

enum {
	SIZE = 256 * 1024,
	RESOLVE_MS = 2000,
};

struct remote {
	uint64_t address;
	uint32_t rkey;
};

static uint8_t buffer[SIZE];

static struct rdma_cm_id *create_id(struct rdma_event_channel *events)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	return id;
}

/* Gives the ID a QP and CQs, and a region as its context. NULL if the peer has withdrawn. */
static struct ibv_mr *equip(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

	if (rdma_create_qp(id, NULL, &attr)) {
		CHECK_EQ(errno, EINVAL);
		return NULL;
	}
	CHECK(id->context = ibv_reg_mr(id->pd, buffer, SIZE, ACCESS_ALL));
	return id->context;
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	CHECK_EQ(ibv_dereg_mr(id->context), 0);
	CHECK(!rdma_destroy_id(id));
}

static struct rdma_cm_event next_event(struct rdma_event_channel *events, struct remote *remote)
{
	struct rdma_cm_event *event;

	CHECK(!rdma_get_cm_event(events, &event));
	const struct rdma_cm_event copy = *event;

	if (remote && copy.event == RDMA_CM_EVENT_ESTABLISHED)
		memcpy(remote, copy.param.conn.private_data, sizeof(*remote));
	rdma_ack_cm_event(event);
	return copy;
}

static void accept_or_destroy(struct rdma_cm_id *id)
{
	struct ibv_mr *mr = equip(id);

	if (!mr) {
		CHECK(!rdma_destroy_id(id));
		return;
	}
	const struct remote ours = { (uintptr_t)buffer, mr->rkey };
	struct rdma_conn_param param = { &ours, sizeof(ours), 1, 1, .rnr_retry_count = 7 };

	for (int i = 0; i < 2; i++)
		CHECK(!rdma_post_recv(id, NULL, buffer, SIZE, mr));
	if (rdma_accept(id, &param))
		destroy(id);
}

static _Noreturn void serve(struct rdma_event_channel *events, struct sockaddr *address)
{
	struct rdma_cm_id *listener = create_id(events);

	CHECK(!rdma_bind_addr(listener, address));
	CHECK(!rdma_listen(listener, 0));
	for (;;) {
		const struct rdma_cm_event event = next_event(events, NULL);

		if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
			accept_or_destroy(event.id);
		else if (event.event != RDMA_CM_EVENT_ESTABLISHED)
			destroy(event.id);
	}
}

static _Noreturn void give_up(const char *cause)
{
	printf("ended by %s\n", cause);
	exit(0);
}

static void expect(struct rdma_cm_id *id, enum rdma_cm_event_type type, struct remote *remote)
{
	const struct rdma_cm_event event = next_event(id->channel, remote);

	if (event.event != type)
		give_up(rdma_event_str(event.event));
}

static void complete(struct rdma_cm_id *id, int posted)
{
	CHECK_EQ(posted, 0);
	const struct ibv_wc completion = await_completion(id->send_cq);

	if (completion.status != IBV_WC_SUCCESS)
		give_up(ibv_wc_status_str(completion.status));
}

static void live_once(struct rdma_cm_id *id, struct sockaddr *address)
{
	struct rdma_conn_param param = { NULL, 0, 1, 1, .retry_count = 7, .rnr_retry_count = 7 };
	const int flags = IBV_SEND_SIGNALED;
	struct remote peer = { 0 };

	CHECK(!rdma_resolve_addr(id, NULL, address, RESOLVE_MS));
	expect(id, RDMA_CM_EVENT_ADDR_RESOLVED, NULL);
	CHECK(!rdma_resolve_route(id, RESOLVE_MS));
	expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED, NULL);
	struct ibv_mr *mr = equip(id);

	CHECK(mr && !rdma_connect(id, &param));
	expect(id, RDMA_CM_EVENT_ESTABLISHED, &peer);
	complete(id, rdma_post_send(id, NULL, buffer, 8, mr, flags));
	complete(id, rdma_post_write(id, NULL, buffer, SIZE, mr, flags, peer.address, peer.rkey));
	complete(id, rdma_post_read(id, NULL, buffer, SIZE, mr, flags, peer.address, peer.rkey));
	complete(id, rdma_post_send(id, NULL, buffer, SIZE, mr, flags));
	CHECK(!rdma_disconnect(id));
	expect(id, RDMA_CM_EVENT_DISCONNECTED, NULL);
	destroy(id);
}

int main(int argc, char **argv)
{
	const struct addrinfo hints = { .ai_family = AF_INET, .ai_flags = AI_PASSIVE };
	struct rdma_event_channel *events = rdma_create_event_channel();
	const bool is_server = argc == 3;
	struct addrinfo *found;

	CHECK(events && (argc == 3 || argc == 4));
	CHECK_EQ(getaddrinfo(is_server ? NULL : argv[2], argv[argc - 1], &hints, &found), 0);
	if (is_server)
		serve(events, found->ai_addr);
	live_once(create_id(events), found->ai_addr);
	say("running");
	for (;;)
		live_once(create_id(events), found->ai_addr);
}
