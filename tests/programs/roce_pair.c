/* One reliable connection across a network that may lose, repeat and reorder packets. */
#include "common.h"

#include <signal.h>

enum {
	SLOTS = 16,
	SLOT = 40000,
	COUNTER_AT = SLOTS * SLOT,
	ROUNDS = 12,
	KEYS = 256,
};

static uint32_t length_of(unsigned round, unsigned slot)
{
	return 1 + (round * SLOTS + slot) * 7919 % SLOT;
}

static void post_all(const struct end *end, enum ibv_wr_opcode opcode, unsigned round)
{
	for (unsigned slot = 0; slot < SLOTS; slot++)
		post_send(end, opcode, (size_t)slot * SLOT, length_of(round, slot));
}

static void expect_all(const struct end *end)
{
	for (unsigned slot = 0; slot < SLOTS; slot++)
		CHECK_EQ(expect_completion(end->cq, IBV_WC_SUCCESS).wr_id, slot * SLOT);
}

static void check_all(const struct end *end, unsigned round, unsigned seed)
{
	for (unsigned slot = 0; slot < SLOTS; slot++)
		pattern_check(end->buffer + (size_t)slot * SLOT, length_of(round, slot),
		              seed + slot);
}

static void fill_all(const struct end *end, unsigned seed)
{
	for (unsigned slot = 0; slot < SLOTS; slot++)
		pattern_fill(end->buffer + (size_t)slot * SLOT, SLOT, seed + slot);
}

/* An atomic that is carried out twice shows in the count. */
static void count_up(const struct end *end, unsigned round)
{
	const uint64_t *results = (const uint64_t *)(end->buffer + COUNTER_AT);

	for (unsigned slot = 0; slot < SLOTS; slot++) {
		struct ibv_sge sge = end_sge(end, COUNTER_AT + slot * sizeof(uint64_t), 8);
		struct ibv_send_wr request = {
			.wr_id = (uint64_t)slot * SLOT,
			.sg_list = &sge,
			.num_sge = 1,
			.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
			.send_flags = IBV_SEND_SIGNALED,
			.wr.atomic = { end->peer.buffer + COUNTER_AT, 1, 0, end->peer.rkey },
		};
		struct ibv_send_wr *bad;

		CHECK_EQ(ibv_post_send(end->qp, &request, &bad), 0);
	}
	expect_all(end);
	for (unsigned slot = 0; slot < SLOTS; slot++)
		CHECK_EQ(results[slot], round * SLOTS + slot);
}

static void serve_round(const struct end *end, unsigned round)
{
	for (unsigned slot = 0; slot < SLOTS; slot++)
		post_receive(end, (size_t)slot * SLOT, SLOT);
	peer_barrier();
	expect_all(end);
	check_all(end, round, round);
	peer_barrier();
}

static void drive_round(const struct end *end, unsigned round)
{
	fill_all(end, round);
	peer_barrier();
	post_all(end, IBV_WR_SEND, round);
	expect_all(end);
	peer_barrier();
	fill_all(end, round + 100);
	post_all(end, IBV_WR_RDMA_WRITE, round);
	expect_all(end);
	memset(end->buffer, 0, COUNTER_AT);
	post_all(end, IBV_WR_RDMA_READ, round);
	expect_all(end);
	check_all(end, round, round + 100);
	count_up(end, round);
}

static void every_operation(struct end *end)
{
	end->options.access |= IBV_ACCESS_REMOTE_ATOMIC;
	end->options.mtu = IBV_MTU_1024;
	end_connect(end);
	for (unsigned round = 0; round < ROUNDS; round++) {
		(end->is_server ? serve_round : drive_round)(end, round);
		peer_barrier();
	}
	if (end->is_server)
		CHECK_EQ(*(const uint64_t *)(end->buffer + COUNTER_AT), ROUNDS * SLOTS);
}

/* The server polls hard, takes one Send, and never calls the library again. */
static void walk_away(struct end *end)
{
	end->options.timeout = 0; /* so that no retry can come to the rescue */
	end_connect(end);
	for (unsigned round = 0; round < 50; round++) {
		if (end->is_server)
			post_receive(end, 0, 64);
		peer_barrier();
		if (!end->is_server)
			post_send(end, IBV_WR_SEND, 0, 64);
		expect_completion(end->cq, IBV_WC_SUCCESS);
	}
	if (end->is_server && end->words[0] && strcmp(end->words[0], "kill") == 0)
		raise(SIGKILL);
	if (end->is_server && end->words[0])
		_exit(0);
}

static bool is_stopped(uint32_t pid)
{
	char path[32], state = 0;

	snprintf(path, sizeof(path), "/proc/%u/stat", pid);
	FILE *file = fopen(path, "r");

	CHECK(file && fscanf(file, "%*s %*s %c", &state) == 1);
	fclose(file);
	return state == 'T';
}

static void to_stopped_server(struct end *end)
{
	end->options.mtu = IBV_MTU_1024;
	end_connect(end);
	if (end->is_server) {
		for (unsigned slot = 0; slot < SLOTS; slot++)
			post_receive(end, (size_t)slot * SLOT, SLOT);
		raise(SIGSTOP);
		expect_all(end);
		check_all(end, 0, 1);
		pattern_check(end->buffer + COUNTER_AT, SLOT, 2);
		return;
	}
	while (!is_stopped(end->peer.pid))
		usleep(1000);
	fill_all(end, 1);
	post_all(end, IBV_WR_SEND, 0);
	expect_all(end);
	pattern_fill(end->buffer + COUNTER_AT, SLOT, 2);
	post_send(end, IBV_WR_RDMA_WRITE, COUNTER_AT, SLOT);
	expect_completion(end->cq, IBV_WC_SUCCESS);
	memset(end->buffer + COUNTER_AT, 0, SLOT);
	post_send(end, IBV_WR_RDMA_READ, COUNTER_AT, SLOT);
	expect_completion(end->cq, IBV_WC_SUCCESS);
	pattern_check(end->buffer + COUNTER_AT, SLOT, 2);
	CHECK(is_stopped(end->peer.pid));
	CHECK_EQ(kill((pid_t)end->peer.pid, SIGCONT), 0);
}

/* A QP that waits for ever has filled the program's share of the socket buffer. */
static void beside_dead_peer(struct end *end)
{
	struct end stuck;

	end_init(&stuck);
	stuck.options.timeout = 0;
	end_connect(&stuck);
	if (end->is_server)
		CHECK_EQ(ibv_destroy_qp(stuck.qp), 0);
	end_connect(end);
	if (end->is_server)
		return;
	post_send(&stuck, IBV_WR_RDMA_WRITE, 0, 1 << 20);
	post_send(end, IBV_WR_RDMA_WRITE, 0, 1 << 20);
	expect_completion(end->cq, IBV_WC_SUCCESS);
}

static void print_keys(struct end *end)
{
	end_open(end);
	for (unsigned i = 0; i < KEYS; i++) {
		const struct ibv_mr *mr = ibv_reg_mr(end->pd, end->buffer, 64, ACCESS_ALL);

		CHECK(mr);
		printf("%u\n", mr->rkey);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "every-operation", every_operation },
		{ "walk-away", walk_away },
		{ "to-stopped-server", to_stopped_server },
		{ "beside-dead-peer", beside_dead_peer },
		{ "print-keys", print_keys },
		{ 0 },
	};

	return run_scenario(argc, argv, scenarios);
}
