/* A peer in a child process, which reaches into our regions when it is told to. */
#pragma once

#include "common.h"

#include <poll.h>
#include <sys/wait.h>

enum {
	PAGE = 4096,
	MESSAGE_MAX = 4 << 20,
	ACCESS = ACCESS_ALL | IBV_ACCESS_REMOTE_ATOMIC,
};

/* Part of a region, by the address that it was registered at. */
struct part {
	const struct ibv_mr *mr;
	size_t offset, length;
};

struct order {
	enum ibv_wr_opcode opcode; /* IBV_WR_DRIVER1: receive */
	uint64_t address;
	uint32_t rkey, length, seed;
	bool repeats; /* until the next order */
};

static struct end self;

static inline uint64_t digest(const uint8_t *bytes, size_t length)
{
	uint64_t hash = 0xcbf29ce484222325;

	while (length--)
		hash = (hash ^ *bytes++) * 0x100000001b3;
	return hash;
}

static inline uint64_t pattern_digest(size_t length, unsigned seed)
{
	pattern_fill(self.buffer, length, seed);
	return digest(self.buffer, length);
}

static inline void carry_out(enum ibv_wr_opcode opcode, struct ibv_sge sge, uint64_t address,
                             uint32_t rkey)
{
	struct ibv_send_wr request = { .sg_list = &sge,
		                       .num_sge = 1,
		                       .opcode = opcode,
		                       .send_flags = IBV_SEND_SIGNALED,
		                       .wr.rdma = { address, rkey } };
	struct ibv_recv_wr receive = { .sg_list = &sge, .num_sge = 1 };
	void *bad;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.wr.atomic.compare_add = 0x0102030405060708;
		request.wr.atomic.rkey = rkey;
	}
	CHECK_EQ(opcode == IBV_WR_DRIVER1
	                 ? ibv_post_recv(self.qp, &receive, (struct ibv_recv_wr **)&bad)
	                 : ibv_post_send(self.qp, &request, (struct ibv_send_wr **)&bad),
	         0);
	expect_completion(self.cq, IBV_WC_SUCCESS);
}

static inline void serve_orders(void)
{
	struct order order;

	while (recv(STDIN_FILENO, &order, sizeof(order), MSG_WAITALL) == sizeof(order)) {
		const struct ibv_sge sge = end_sge(&self, 0, order.length);

		pattern_fill(self.buffer, order.length, order.seed);
		carry_out(order.opcode, sge, order.address, order.rkey);
		const uint64_t result = digest(self.buffer, order.length);

		peer_send(&result, sizeof(result));
		while (order.repeats && !poll(&(struct pollfd){ .events = POLLIN }, 1, 0))
			carry_out(order.opcode, sge, order.address, order.rkey);
	}
}

/* Returns in the parent. */
static inline void start_peer(uint8_t gid_index)
{
	int sockets[2];

	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	const pid_t child = fork();

	CHECK(child >= 0 && dup2(sockets[!child], STDIN_FILENO) == STDIN_FILENO);
	close(sockets[0]);
	close(sockets[1]);
	end_init(&self);
	self.options.size = MESSAGE_MAX;
	self.options.access = ACCESS;
	self.options.mtu = IBV_MTU_1024;
	self.options.gid_index = gid_index;
	end_connect(&self);
	if (child)
		return;
	serve_orders();
	_exit(0);
}

static inline struct ibv_sge part_sge(struct part part)
{
	return (struct ibv_sge){ (uintptr_t)part.mr->addr + part.offset, (uint32_t)part.length,
		                 part.mr->lkey };
}

static inline void give_order(enum ibv_wr_opcode opcode, struct part part, unsigned seed,
                              bool repeats)
{
	struct order order;

	memset(&order, 0, sizeof(order));
	order.opcode = opcode;
	order.address = part_sge(part).addr;
	order.rkey = part.mr->rkey;
	order.length = (uint32_t)part.length;
	order.seed = seed;
	order.repeats = repeats;
	peer_send(&order, sizeof(order));
}

/* The digest of the peer's buffer, which held the seed's pattern before the request. */
static inline uint64_t await_peer(void)
{
	uint64_t result;

	peer_receive(&result, sizeof(result));
	return result;
}

static inline uint64_t peer_does(enum ibv_wr_opcode opcode, struct part part, unsigned seed)
{
	give_order(opcode, part, seed, false);
	if (opcode == IBV_WR_SEND || opcode == IBV_WR_DRIVER1)
		carry_out(opcode == IBV_WR_SEND ? IBV_WR_DRIVER1 : IBV_WR_SEND, part_sge(part), 0,
		          0);
	return await_peer();
}
