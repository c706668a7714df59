/*
 * Streams into a region that becomes mapped, while the test stops or kills an end. The test gives
 * its cues by making files, since a container's first process takes few signals.
 */
#include "mapped.h"

#include <sys/resource.h>

enum {
	DEPTH = 64,
	/* Enough for all that was in the inbox to have left it. */
	SETTLING = 1000,
	LONG_WRITE = 4 << 20,
};

static bool take_cue(const char *name)
{
	return unlink(name) == 0;
}

static void await_cue(const char *name)
{
	while (!take_cue(name))
		usleep(1000);
}

static void post_short(const struct end *end)
{
	const bool adds = strcmp(end->words[0], "atomic") == 0;
	struct ibv_sge sge = end_sge(end, 0, adds ? sizeof(uint64_t) : 4096);
	struct ibv_send_wr *bad, request = { .sg_list = &sge,
		                             .num_sge = 1,
		                             .opcode = IBV_WR_RDMA_WRITE,
		                             .send_flags = IBV_SEND_SIGNALED,
		                             .wr.rdma = { end->peer.buffer, end->peer.rkey } };

	if (adds) {
		request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
		request.wr.atomic.compare_add = 1;
		request.wr.atomic.rkey = end->peer.rkey;
	} else if (strcmp(end->words[0], "read") == 0) {
		request.opcode = IBV_WR_RDMA_READ;
	}
	CHECK_EQ(ibv_post_send(end->qp, &request, &bad), 0);
}

static void keep_queue_full(const struct end *end, int requests)
{
	for (int i = 0; i < requests; i++) {
		expect_completion(end->cq, IBV_WC_SUCCESS);
		post_short(end);
	}
}

/* The queue never empties. A request that needed the inbox would wait for the stopped server. */
static void deep(struct end *end)
{
	end->options.access = ACCESS_LENT;
	end->options.size = 64 << 10;
	end_connect(end);
	if (end->is_server)
		return;
	for (int i = 0; i < DEPTH; i++)
		post_short(end);
	while (!is_mapped(NULL))
		keep_queue_full(end, DEPTH);
	keep_queue_full(end, SETTLING);
	say("mapped");
	while (!take_cue("stopped"))
		keep_queue_full(end, DEPTH);
	keep_queue_full(end, SETTLING);
	say("done");
}

/* Each Write has another byte than the one before, and never zero. */
static void write_until_refused(const struct end *end)
{
	struct ibv_wc completion = { 0 };

	memset(end->buffer, 1, LONG_WRITE);
	memset(end->buffer + LONG_WRITE, 2, LONG_WRITE);
	for (size_t i = 0, told = false; !completion.status; i++) {
		struct ibv_sge sge = end_sge(end, i % 2 * LONG_WRITE, LONG_WRITE);
		struct ibv_send_wr *bad,
			request = { .sg_list = &sge,
			            .num_sge = 1,
			            .opcode = IBV_WR_RDMA_WRITE,
			            .send_flags = IBV_SEND_SIGNALED,
			            .wr.rdma = { end->peer.buffer, end->peer.rkey } };

		CHECK_EQ(ibv_post_send(end->qp, &request, &bad), 0);
		completion = await_completion(end->cq);
		if (!told && (told = i % 4 == 0 && is_mapped(NULL)))
			say("mapped");
	}
	say(ibv_wc_status_str(completion.status));
	await_private();
}

static bool connect_to_writer(struct end *end)
{
	end->options.size = (size_t)(end->is_server ? 1 : 2) * LONG_WRITE;
	end->options.timeout = 8;
	end_connect(end);
	if (!end->is_server)
		write_until_refused(end);
	return end->is_server;
}

static long count_sleeps(void)
{
	struct rusage usage;

	CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
	return usage.ru_nvcsw;
}

static void writer_stopped(struct end *end)
{
	if (!connect_to_writer(end))
		return;
	/* It keeps the pages in the file, where a late store would show. */
	CHECK(ibv_reg_mr(end->pd, end->buffer, LONG_WRITE, ACCESS_ALL));
	for (bool torn = false; !torn;) {
		await_cue("stopped");
		torn = end->buffer[0] != end->buffer[LONG_WRITE - 1];
		say(torn ? "looked: within a Write" : "looked: between Writes");
	}
	const long sleeps = count_sleeps();

	CHECK_EQ(ibv_dereg_mr(end->mr), 0);
	/* It has seen that the writer is stopped, and has not sat out a timeout. */
	CHECK(count_sleeps() - sleeps < 100);
	memset(end->buffer, 0, LONG_WRITE);
	say("deregistered");
	peer_await_end();
	CHECK(is_mapped(end->buffer));
	for (size_t i = 0; i < LONG_WRITE; i++)
		CHECK_EQ(end->buffer[i], 0);
}

static void end_killed(struct end *end)
{
	if (!connect_to_writer(end))
		return;
	peer_await_end();
	CHECK(is_mapped(end->buffer));
	CHECK_EQ(ibv_dereg_mr(end->mr), 0);
	await_private();
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = { { "deep", deep },
		                                     { "writer-stopped", writer_stopped },
		                                     { "end-killed", end_killed },
		                                     { 0 } };

	return run_scenario(argc, argv, scenarios);
}
