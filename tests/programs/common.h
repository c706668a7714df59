/*
 * Support for test programs, which know only the stock libraries.
 *
 * A program for two processes is started as `PROGRAM client|server WORD...`, with standard input
 * a socket to the other one. Fabric.run_pair("PROGRAM", WORD...) in tests/e2e/rig.py does that.
 *
 *     static void one_send(struct end *end)
 *     {
 *             end_connect(end);
 *             if (end->is_server)
 *                     post_receive(end, 0, 64);
 *             peer_barrier();
 *             if (!end->is_server)
 *                     post_send(end, IBV_WR_SEND, 0, 64);
 *             expect_completion(end->cq, IBV_WC_SUCCESS);
 *     }
 *
 *     int main(int argc, char **argv)
 *     {
 *             static const struct scenario scenarios[] = { { "one-send", one_send }, { 0 } };
 *             return run_scenario(argc, argv, scenarios);
 *     }
 *
 * A scenario may change end->options before end_connect. A program for one process can call
 * end_init and end_open on two ends, then end_join each to the other's end_address.
 */
#pragma once

#include "seconds.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define FAIL(format, ...)                                                                          \
	do {                                                                                       \
		fprintf(stderr, "%s:%d: " format "\n", __FILE__, __LINE__, ##__VA_ARGS__);         \
		exit(1);                                                                           \
	} while (0)

#define CHECK(condition)                                                                           \
	do {                                                                                       \
		if (!(condition))                                                                  \
			FAIL("%s is false (errno: %s)", #condition, strerror(errno));              \
	} while (0)

#define CHECK_EQ(actual, expected)                                                                 \
	do {                                                                                       \
		const long long actual_ = (long long)(actual), expected_ = (long long)(expected);  \
		if (actual_ != expected_)                                                          \
			FAIL("%s is %lld, not %lld", #actual, actual_, expected_);                 \
	} while (0)

enum {
	PATIENCE_SECONDS = 20,
	ROCE_GID_INDEX = 3,
	ACCESS_ALL = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
};

struct end_options {
	size_t size;       /* of the buffer */
	int map_flags;     /* MAP_PRIVATE or MAP_SHARED */
	unsigned access;   /* of the region and the QP */
	bool with_channel; /* the CQ has a completion channel */
	struct ibv_qp_cap cap;
	enum ibv_mtu mtu;
	uint8_t timeout, retry_count, rnr_retry, min_rnr_timer;
	uint8_t gid_index; /* on Ethernet */
};

/* What the other side needs to know. */
struct end_address {
	uint64_t buffer;
	uint32_t rkey, qpn, psn, pid;
	uint16_t lid;
	union ibv_gid gid; /* on Ethernet, where the LID is zero */
};

/* One RC QP on port 1 of the first device, with one CQ and one registered buffer. */
struct end {
	bool is_server;
	char **words; /* those after the scenario's name */
	struct end_options options;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint8_t *buffer;
	struct end_address peer;
};

struct scenario {
	const char *name;
	void (*run)(struct end *end);
};

/* Prints a line at once, for Process.wait_output. */
static inline void say(const char *line)
{
	puts(line);
	fflush(stdout);
}

static inline void peer_send(const void *data, size_t size)
{
	CHECK_EQ(send(STDIN_FILENO, data, size, MSG_NOSIGNAL), size);
}

static inline void peer_receive(void *data, size_t size)
{
	if (recv(STDIN_FILENO, data, size, MSG_WAITALL) != (ssize_t)size)
		FAIL("the other process has gone");
}

/* Returns when both processes have called it. */
static inline void peer_barrier(void)
{
	char token = 0;

	peer_send(&token, 1);
	peer_receive(&token, 1);
}

/* Returns when the other process has ended. */
static inline void peer_await_end(void)
{
	char token;

	while (recv(STDIN_FILENO, &token, 1, 0) > 0)
		continue;
}

static inline uint8_t pattern_byte(size_t offset, unsigned seed)
{
	return (uint8_t)(offset % 251 + offset / 251 + seed);
}

static inline void pattern_fill(uint8_t *bytes, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = pattern_byte(i, seed);
}

static inline void pattern_check(const uint8_t *bytes, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++)
		if (bytes[i] != pattern_byte(i, seed))
			FAIL("byte %zu of %zu is %u, not %u", i, length, bytes[i],
			     pattern_byte(i, seed));
}

static inline struct ibv_context *open_first_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);

	CHECK(context);
	ibv_free_device_list(devices);
	return context;
}

static inline void end_init(struct end *end)
{
	*end = (struct end){ .options = { .size = 1 << 20,
		                          .map_flags = MAP_PRIVATE,
		                          .access = ACCESS_ALL,
		                          .cap = { 64, 64, 4, 4, 64 },
		                          .mtu = IBV_MTU_4096,
		                          .timeout = 14,
		                          .retry_count = 7,
		                          .rnr_retry = 7,
		                          .min_rnr_timer = 12,
		                          .gid_index = ROCE_GID_INDEX } };
}

/* Gives the end a new QP, in state INIT. */
static inline void end_create_qp(struct end *end)
{
	struct ibv_qp_init_attr init = { .send_cq = end->cq,
		                         .recv_cq = end->cq,
		                         .cap = end->options.cap,
		                         .qp_type = IBV_QPT_RC };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
		                    .port_num = 1,
		                    .qp_access_flags = end->options.access };
	const int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;

	CHECK(end->qp = ibv_create_qp(end->pd, &init));
	CHECK_EQ(ibv_modify_qp(end->qp, &attr, mask), 0);
}

/* Makes everything, on end->context if that is set. Receives may be posted after this. */
static inline void end_open(struct end *end)
{
	const struct end_options *options = &end->options;
	const int entries = (int)(options->cap.max_send_wr + options->cap.max_recv_wr);

	if (!end->context)
		end->context = open_first_device();
	end->buffer = mmap(NULL, options->size, PROT_READ | PROT_WRITE,
	                   options->map_flags | MAP_ANONYMOUS, -1, 0);
	CHECK(end->buffer != MAP_FAILED);
	CHECK(end->pd = ibv_alloc_pd(end->context));
	CHECK(end->mr = ibv_reg_mr(end->pd, end->buffer, options->size, options->access));
	if (options->with_channel)
		CHECK(end->channel = ibv_create_comp_channel(end->context));
	CHECK(end->cq = ibv_create_cq(end->context, entries, NULL, end->channel, 0));
	end_create_qp(end);
}

static inline struct end_address end_address(const struct end *end)
{
	struct ibv_port_attr port;
	union ibv_gid gid = { 0 };

	CHECK_EQ(ibv_query_port(end->context, 1, &port), 0);
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET)
		CHECK_EQ(ibv_query_gid(end->context, 1, end->options.gid_index, &gid), 0);
	return (struct end_address){ .buffer = (uintptr_t)end->buffer,
		                     .rkey = end->mr->rkey,
		                     .qpn = end->qp->qp_num,
		                     .psn = 0xfffff0, /* so that every test sees it wrap */
		                     .pid = (uint32_t)getpid(),
		                     .lid = port.lid,
		                     .gid = gid };
}

/* Takes the QP from INIT to RTS. */
static inline void end_join(struct end *end, struct end_address peer)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR,
		                    .path_mtu = end->options.mtu,
		                    .dest_qp_num = peer.qpn,
		                    .rq_psn = peer.psn,
		                    .sq_psn = end_address(end).psn,
		                    .ah_attr = { .dlid = peer.lid, .port_num = 1 },
		                    .max_rd_atomic = 4,
		                    .max_dest_rd_atomic = 4,
		                    .min_rnr_timer = end->options.min_rnr_timer,
		                    .timeout = end->options.timeout,
		                    .retry_cnt = end->options.retry_count,
		                    .rnr_retry = end->options.rnr_retry };
	const int to_rtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
	                   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	const int to_rts = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	                   IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

	end->peer = peer;
	attr.ah_attr.is_global = !peer.lid;
	if (!peer.lid)
		attr.ah_attr.grh = (struct ibv_global_route){ .dgid = peer.gid,
			                                      .sgid_index = end->options.gid_index,
			                                      .hop_limit = 64 };
	CHECK_EQ(ibv_modify_qp(end->qp, &attr, to_rtr), 0);
	attr.qp_state = IBV_QPS_RTS;
	CHECK_EQ(ibv_modify_qp(end->qp, &attr, to_rts), 0);
}

/* Opens the end unless it is open, and returns when both processes' QPs are ready. */
static inline void end_connect(struct end *end)
{
	if (!end->qp)
		end_open(end);
	const struct end_address ours = end_address(end);
	struct end_address theirs;

	peer_send(&ours, sizeof(ours));
	peer_receive(&theirs, sizeof(theirs));
	end_join(end, theirs);
	peer_barrier();
}

static inline struct ibv_sge end_sge(const struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->buffer + offset, length, end->mr->lkey };
}

/* In the next two, wr_id is the offset. */
static inline void post_receive(const struct end *end, size_t offset, uint32_t length)
{
	struct ibv_sge sge = end_sge(end, offset, length);
	struct ibv_recv_wr request = { .wr_id = offset, .sg_list = &sge, .num_sge = 1 }, *bad;

	CHECK_EQ(ibv_post_recv(end->qp, &request, &bad), 0);
}

/* Signalled. A Write or a Read uses the same offset in the peer's buffer. */
static inline void post_send(const struct end *end, enum ibv_wr_opcode opcode, size_t offset,
                             uint32_t length)
{
	struct ibv_sge sge = end_sge(end, offset, length);
	struct ibv_send_wr request = { .wr_id = offset,
		                       .sg_list = &sge,
		                       .num_sge = 1,
		                       .opcode = opcode,
		                       .send_flags = IBV_SEND_SIGNALED,
		                       .wr.rdma = { end->peer.buffer + offset, end->peer.rkey } };
	struct ibv_send_wr *bad;

	CHECK_EQ(ibv_post_send(end->qp, &request, &bad), 0);
}

static inline struct ibv_wc await_completion(struct ibv_cq *cq)
{
	const double deadline = seconds_now() + PATIENCE_SECONDS;
	struct ibv_wc completion;
	int count;

	while ((count = ibv_poll_cq(cq, 1, &completion)) == 0) {
		if (seconds_now() > deadline)
			FAIL("no completion in %d s", PATIENCE_SECONDS);
		sched_yield();
	}
	CHECK_EQ(count, 1);
	return completion;
}

static inline struct ibv_wc expect_completion(struct ibv_cq *cq, enum ibv_wc_status status)
{
	const struct ibv_wc completion = await_completion(cq);

	if (completion.status != status)
		FAIL("completion \"%s\", not \"%s\"", ibv_wc_status_str(completion.status),
		     ibv_wc_status_str(status));
	return completion;
}

static inline struct ibv_qp_attr qp_attributes(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	CHECK_EQ(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PATH_MTU, &init), 0);
	return attr;
}

/* Neither process ends before the other has finished its part, or has died. */
static inline int run_scenario(int argc, char **argv, const struct scenario *scenarios)
{
	static struct end end;

	if (argc < 3)
		FAIL("usage: %s client|server SCENARIO [WORD...]", argv[0]);
	while (scenarios->name && strcmp(scenarios->name, argv[2]) != 0)
		scenarios++;
	if (!scenarios->name)
		FAIL("no scenario %s", argv[2]);
	end_init(&end);
	end.is_server = strcmp(argv[1], "server") == 0;
	end.words = argv + 3;
	scenarios->run(&end);
	shutdown(STDIN_FILENO, SHUT_WR);
	peer_await_end();
	return 0;
}
