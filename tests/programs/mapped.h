/* For programs whose server lends memory to its client until the region is mapped. */
#pragma once

#include "common.h"

#include <fcntl.h>
#include <stdatomic.h>

enum {
	BATCH = 400,
	ADDITIONS = 10,
	ACCESS_LENT = ACCESS_ALL | IBV_ACCESS_REMOTE_ATOMIC,
};

/* The client adds one to the word at `counter` ADDITIONS times, and writes a pattern BATCH times.
 */
struct order {
	uint64_t counter, target;
	uint32_t rkey, length, seed;
};

static inline void post_and_await(const struct end *end, struct ibv_send_wr request,
                                  uint32_t length)
{
	struct ibv_sge sge = end_sge(end, 0, length);
	struct ibv_send_wr *bad;

	request.sg_list = &sge;
	request.num_sge = 1;
	request.send_flags = IBV_SEND_SIGNALED;
	CHECK_EQ(ibv_post_send(end->qp, &request, &bad), 0);
	expect_completion(end->cq, IBV_WC_SUCCESS);
}

static inline void obey_orders(const struct end *end)
{
	for (struct order order; recv(STDIN_FILENO, &order, sizeof(order), MSG_WAITALL) > 0;) {
		const struct ibv_send_wr add = { .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
			                         .wr.atomic = { order.counter, 1, 0, order.rkey } };
		struct ibv_send_wr move = { .opcode = IBV_WR_RDMA_WRITE,
			                    .wr.rdma = { order.target, order.rkey } };

		for (int i = 0; i < ADDITIONS && order.counter; i++)
			post_and_await(end, add, sizeof(uint64_t));
		pattern_fill(end->buffer, order.length, order.seed);
		for (int i = 0; i < BATCH; i++)
			post_and_await(end, move, order.length);
		memset(end->buffer, 0, order.length);
		move.opcode = IBV_WR_RDMA_READ;
		post_and_await(end, move, order.length);
		pattern_check(end->buffer, order.length, order.seed);
		peer_send("", 1);
	}
}

/* True in the server. The client returns only when the server is done. */
static inline bool lend_or_obey(struct end *end)
{
	end->options.access = ACCESS_LENT;
	end_connect(end);
	if (!end->is_server)
		obey_orders(end);
	return end->is_server;
}

static inline void await_order(void)
{
	char done;

	while (read(STDIN_FILENO, &done, 1) != 1)
		CHECK_EQ(errno, EINTR);
}

/* How many of the process's mappings are of a page file, and hold `address` unless it is NULL. */
static inline int count_mapped(pid_t process, const void *address)
{
	char line[512];
	int count = 0;

	snprintf(line, sizeof(line), "/proc/%d/maps", process);
	FILE *maps = fopen(line, "re");

	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		char *rest;
		const uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, NULL, 16);

		count += strstr(line, "softband-regions") &&
		         (!address || (start <= (uintptr_t)address && (uintptr_t)address < end));
	}
	fclose(maps);
	return count;
}

static inline bool is_mapped(const void *address)
{
	return count_mapped(getpid(), address);
}

/* Returns how many orders it took. */
static inline unsigned order_until_mapped(const struct order *order)
{
	const double deadline = seconds_now() + PATIENCE_SECONDS;
	unsigned orders = 0;

	for (; !is_mapped((void *)order->target); orders++) {
		if (seconds_now() > deadline)
			FAIL("the region is not mapped after %u orders", orders);
		peer_send(order, sizeof(*order));
		await_order();
	}
	return orders;
}

static inline void await_private(void)
{
	for (const double deadline = seconds_now() + PATIENCE_SECONDS; is_mapped(NULL);
	     usleep(1000))
		CHECK(seconds_now() < deadline);
}
