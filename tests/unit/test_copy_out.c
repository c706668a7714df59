/* Payloads that wait in a CQ, and senders that are stopped or killed round them. */
#include "base/sys.h"
#include "support/pair.h"
#include "transport/responder/responder.h"

#include <string.h>

enum {
	LENGTH = CQ_LAZY_MAX + 1,
	FLAG_AT = 4096,
};

/* True if it has reached the buffer. Its completion is left in b's CQ. */
static bool send_one(struct pair *pair, uint64_t seed)
{
	struct ibv_sge data = end_sge(&pair->a, 0, LENGTH);

	fill_pattern(pair->a.buffer, LENGTH, seed);
	end_post_recv(&pair->b, 0, end_sge(&pair->b, 0, LENGTH));
	end_post(&pair->a, pair_request(pair, IBV_WR_SEND, &data, 0));
	pair_expect(pair, &pair->a, IBV_WC_SUCCESS);
	return memcmp(pair->a.buffer, pair->b.buffer, LENGTH) == 0;
}

/* Streams until a payload is left waiting, and returns how many came before it. */
static unsigned stream_until_one_waits(struct pair *pair)
{
	unsigned count = 0;

	for (; send_one(pair, count); count++) {
		assert_true(count < 1000);
		pair_expect(pair, &pair->b, IBV_WC_SUCCESS);
	}
	return count;
}

static void expect_copied_once(struct pair *pair)
{
	assert_memory_equal(pair->a.buffer, pair->b.buffer, LENGTH);
	memset(pair->b.buffer, 0, LENGTH);
	pair_expect(pair, &pair->b, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer, (uint8_t[LENGTH]){ 0 }, LENGTH);
}

static void none_waits_in_sparse_traffic(void **state)
{
	struct pair *pair = *state;

	pair_connect(pair);
	for (unsigned i = 0; i < 300; i++) {
		assert_true(send_one(pair, i));
		pair_expect(pair, &pair->b, IBV_WC_SUCCESS);
		sim_advance(pair->sim, MSEC);
	}
}

static void one_lands_soon_after_polling_stops_and_then_fewer_wait(void **state)
{
	struct pair *pair = *state;

	pair_connect(pair);
	const unsigned first = stream_until_one_waits(pair);

	sim_advance(pair->sim, 4 * MSEC);
	expect_copied_once(pair);
	assert_int_equal(stream_until_one_waits(pair), 2 * first);
}

static void a_sender_lands_it_before_its_write_or_atomic(void **state)
{
	struct pair *pair = *state;
	struct ibv_sge word = end_sge(&pair->a, FLAG_AT, 8);

	pair_connect(pair);
	stream_until_one_waits(pair);
	end_post(&pair->a, pair_request(pair, IBV_WR_RDMA_WRITE, &word, FLAG_AT));
	expect_copied_once(pair);
	pair_expect(pair, &pair->a, IBV_WC_SUCCESS);
	assert_false(send_one(pair, 1));
	end_post(&pair->a, pair_request(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, &word, FLAG_AT));
	expect_copied_once(pair);
}

static void a_dead_sender_does_not_keep_the_readers_lock(void **state)
{
	struct pair *pair = *state;

	pair_connect(pair);
	stream_until_one_waits(pair);
	pair->b.cq->shared->reader = UINT64_C(0x7fff)
	                             << 32; /* no critical section has that handle */
	pair_expect(pair, &pair->b, IBV_WC_SUCCESS);
	assert_memory_equal(pair->a.buffer, pair->b.buffer, LENGTH);
}

/* A sender that is inside b, and has done nothing yet. */
static struct stack *intruder(struct pair *pair)
{
	struct stack *stack = sim_join(pair->sim, "n3");

	assert_non_null(section_begin(&stack->hca->memory, pair->b.stack->process.handle));
	return stack;
}

static void a_sender_killed_after_its_completion_loses_no_event(void **state)
{
	struct pair *pair = *state;
	struct hca *hca = pair->b.stack->hca;
	struct event_sink sinks[2], *sink;
	struct channel *channel;
	struct cq *cqs[2];
	int fd;

	assert_int_equal(channel_create(hca, 0, &channel, &fd), 0);
	assert_int_equal(sys(fcntl, fd, F_SETFL, O_NONBLOCK), 0);
	struct stack *doomed = intruder(pair);

	for (size_t i = 0; i < 2; i++) {
		assert_int_equal(cq_create(hca, pair->b.pd.node, &(uint32_t){ 4 }, channel,
		                           &sinks[i], &cqs[i]),
		                 0);
		/* Added while the CQ is not armed, it leaves what a kill before the firing does. */
		cq_push(i ? doomed->hca : hca, cqs[i]->shared, &(struct completion){ 0 }, false);
		assert_int_equal(cq_arm(cqs[i], false), 0);
	}
	assert_int_equal(channel_take(channel, fd, NULL, &sink), -EAGAIN);
	sim_kill(pair->sim, doomed);
	sim_settle(pair->sim);
	assert_int_equal(channel_take(channel, fd, NULL, &sink), 0);
	assert_ptr_equal(sink, &sinks[1]);
	assert_int_equal(channel_take(channel, fd, NULL, &sink), -EAGAIN);
	for (size_t i = 0; i < 2; i++)
		assert_int_equal(cq_destroy(cqs[i]), 0);
	channel_destroy(channel);
	sys_close(fd);
}

static void nor_does_one_killed_after_an_overrun_or_a_refusal(void **state)
{
	struct pair *pair = *state;

	pair_connect(pair);
	pair->b.events = 0;
	pair->b.qp->shared->refusal = 1 << 8 | IBV_EVENT_QP_ACCESS_ERR;
	pair->b.qp->shared->state = IBV_QPS_ERR;
	pair->b.cq->shared->overrun = true;
	for (unsigned kills = 0; kills < 2; kills++, pair->b.events = 0) {
		sim_kill(pair->sim, intruder(pair));
		sim_settle(pair->sim);
		assert_int_equal(pair->b.events,
		                 kills ? 0
		                       : 1U << IBV_EVENT_QP_ACCESS_ERR | 1U << IBV_EVENT_CQ_ERR);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST_IN(none_waits_in_sparse_traffic, MODE_WHOLE, ""),
		PAIR_TEST_IN(one_lands_soon_after_polling_stops_and_then_fewer_wait, MODE_WHOLE,
		             ""),
		PAIR_TEST_IN(a_sender_lands_it_before_its_write_or_atomic, MODE_WHOLE, ""),
		PAIR_TEST_IN(a_dead_sender_does_not_keep_the_readers_lock, MODE_WHOLE, ""),
		PAIR_TEST_IN(a_sender_killed_after_its_completion_loses_no_event, MODE_WHOLE, ""),
		PAIR_TEST_IN(nor_does_one_killed_after_an_overrun_or_a_refusal, MODE_WHOLE, ""),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
