/* Datagrams to a server that echoes them. Any may be lost, so each starts with its own seed. */
#include "worker.h"

enum {
	DEPTH = 64,
	BODY_BITS = 11,
	ECHO_MS = 50,
	SILENCES_MAX = 4,
	LIFE_BITS = 9,
};

struct slot {
	struct ibv_grh grh;
	uint64_t seed;
	uint8_t body[1 << BODY_BITS];
};

struct station {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct slot in[DEPTH], out;
};

static struct station station;

static void expect_datagram(struct slot *slot)
{
	CHECK(!rdma_post_recv(station.id, slot, slot, sizeof(*slot), station.mr));
}

static void open_station(void)
{
	CHECK(equip(station.id, DEPTH));
	CHECK(station.mr = rdma_reg_msgs(station.id, &station, sizeof(station)));
	for (size_t i = 0; i < DEPTH; i++)
		expect_datagram(&station.in[i]);
}

static struct piece body_of(uint64_t seed)
{
	return draw_piece(&seed, BODY_BITS);
}

static void send_datagram(uint64_t seed, struct ibv_ah *address, uint32_t qpn)
{
	const struct piece body = body_of(seed);

	station.out.seed = seed;
	memcpy(station.out.body, body.bytes, body.size);
	CHECK(!rdma_post_ud_send(station.id, NULL, &station.out.seed, sizeof(seed) + body.size,
	                         station.mr, IBV_SEND_SIGNALED, address, qpn));
}

/* Checks the next datagram, if one comes in time, and returns its seed. */
static bool receive_datagram(int milliseconds, struct ibv_wc *completion, uint64_t *seed)
{
	do {
		if (!await_work(station.id, milliseconds, completion))
			return false;
		CHECK_EQ(completion->status, IBV_WC_SUCCESS);
	} while (completion->opcode != IBV_WC_RECV);
	struct slot *slot =
		&station.in[(completion->wr_id - (uintptr_t)station.in) / sizeof(*slot)];
	const struct piece body = body_of(*seed = slot->seed);

	check_number("a datagram's length", completion->byte_len,
	             offsetof(struct slot, body) + body.size);
	check_bytes("a datagram", slot->body, body);
	expect_datagram(slot);
	return true;
}

static bool is_echoed(uint64_t seed)
{
	struct ibv_wc completion;

	for (uint64_t echo; receive_datagram(ECHO_MS, &completion, &echo);)
		if (echo == seed)
			return true;
	return false;
}

static bool ping(struct job *job, struct rdma_ud_param *server)
{
	struct ibv_ah *address = ibv_create_ah(station.id->pd, &server->ah_attr);
	unsigned silences = 0;

	CHECK(address);
	for (uint32_t left = draw_size(&job->random, LIFE_BITS); left && silences < SILENCES_MAX;) {
		const uint64_t seed = ~draw(&job->random);

		send_datagram(seed, address, server->qp_num);
		silences = is_echoed(seed) ? 0 : silences + 1;
		if (!silences) {
			note_exchange(2 * body_of(seed).size);
			left--;
		}
	}
	CHECK(!ibv_destroy_ah(address));
	return !silences;
}

static bool converse(struct job *job)
{
	struct heard heard;

	open_station();
	const bool well =
		!rdma_connect(station.id, &(struct rdma_conn_param){ 0 }) &&
		await_event(station.id->channel, RDMA_CM_EVENT_ESTABLISHED, CONNECT_MS, &heard) &&
		ping(job, &heard.event.param.ud);

	unequip(station.id);
	CHECK(!ibv_dereg_mr(station.mr));
	return well;
}

void ud_drive(struct job *job)
{
	struct rdma_event_channel *channel = new_channel();

	for (;;) {
		station.id = new_id(channel, RDMA_PS_UDP);
		const bool well = find_route(station.id, job) && converse(job);

		CHECK(!rdma_destroy_id(station.id));
		if (!well)
			note_failure();
	}
}

static void *echo(void *unused)
{
	struct ibv_wc completion;

	for (uint64_t seed; receive_datagram(-1, &completion, &seed);) {
		struct ibv_ah_attr sender = { .dlid = completion.slid, .port_num = 1 };
		struct ibv_ah *address = ibv_create_ah(station.id->pd, &sender);

		CHECK(address);
		send_datagram(seed, address, completion.src_qp);
		CHECK(!ibv_destroy_ah(address));
	}
	return unused;
}

void ud_serve(struct job *job)
{
	struct rdma_event_channel *channel = new_channel();
	struct heard heard;

	station.id =
		listen_at(new_id(channel, RDMA_PS_UDP), address_of(job->address, job->number), 64);
	open_station();
	struct rdma_conn_param ours = { .qp_num = station.id->qp->qp_num };

	start_detached(echo, NULL);
	for (;;) {
		if (!await_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST, -1, &heard))
			continue;
		rdma_accept(heard.event.id, &ours);
		CHECK(!rdma_destroy_id(heard.event.id));
	}
}
