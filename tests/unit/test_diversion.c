/* A stream that has had to go through its peer's inbox leaves it again. */
#include "mem/pin.h"
#include "support/pair.h"
#include "transport/hca.h"

#include <sys/mman.h>

enum {
	MTU = 1024,
	LONG_PACKETS = 64,
	LONG_WRITE = LONG_PACKETS * MTU,
	/* The first, and then as many as make a stream pause. */
	LONG_BEFORE_PAUSE = 1 + 256 / LONG_PACKETS,
	POSTED = 2 * LONG_BEFORE_PAUSE - 1,
};

static uint32_t packets_by_inbox(const struct pair *pair)
{
	return pair->b.stack->process.shared->inbox.head;
}

static void post_write(struct pair *pair, uint32_t length)
{
	struct ibv_sge sge = end_sge(&pair->a, 0, length);

	end_post(&pair->a, pair_request(pair, IBV_WR_RDMA_WRITE, &sge, 0));
}

/* Only the first Write finds the region indirect, as it is while it is being made mappable. */
static void post_stream(struct pair *pair, uint32_t length)
{
	struct memory *memory = &pair->b.stack->hca->memory;
	struct page_change change = { .fate = PAGES_PROTECTED,
		                      .start = (uintptr_t)pair->b.buffer,
		                      .end = (uintptr_t)pair->b.buffer + PAIR_BUFFER,
		                      .protection = PROT_READ | PROT_WRITE };

	fill_pattern(pair->a.buffer, length, 1);
	pins_begin_change(memory, &change);
	post_write(pair, length);
	pins_end_change(memory, &change, true);
	for (int i = 1; i < POSTED; i++)
		post_write(pair, length);
}

static void expect_stream(struct pair *pair, uint32_t length)
{
	for (int i = 0; i < POSTED; i++)
		pair_expect(pair, &pair->a, IBV_WC_SUCCESS);
	assert_memory_equal(pair->a.buffer, pair->b.buffer, length);
}

static void a_reliable_one_at_its_next_request(void **state)
{
	struct pair *pair = *state;

	pair_connect(pair);
	const uint32_t before = packets_by_inbox(pair);

	post_stream(pair, MTU);
	expect_stream(pair, MTU);
	assert_int_equal(packets_by_inbox(pair) - before, 1);
}

/* The peer's memory is closed to the first Write, and open to the rest, as if it were mapped. */
static void a_reliable_one_that_was_refused_after_a_pause(void **state)
{
	struct pair *pair = *state;
	struct memory *memory = &pair->a.stack->hca->memory;

	pair_connect(pair);
	pair->b.stack->process.shared->offers_mapping = true;
	const uint32_t before = packets_by_inbox(pair);

	fill_pattern(pair->a.buffer, LONG_WRITE, 1);
	for (int i = 0; i < POSTED; i++) {
		memory->cross_memory = i > 0;
		post_write(pair, LONG_WRITE);
	}
	expect_stream(pair, LONG_WRITE);
	assert_int_equal(packets_by_inbox(pair) - before, LONG_BEFORE_PAUSE * LONG_PACKETS);
}

static void connect_unreliably(struct pair *pair)
{
	pair_remake(pair, IBV_QPT_UC, NULL);
	pair_connect(pair);
	pair->b.stack->process.shared->offers_mapping = true;
}

static void an_unreliable_one_after_a_pause(void **state)
{
	struct pair *pair = *state;

	connect_unreliably(pair);
	const uint32_t before = packets_by_inbox(pair);

	post_stream(pair, LONG_WRITE);
	expect_stream(pair, LONG_WRITE);
	assert_int_equal(packets_by_inbox(pair) - before, LONG_BEFORE_PAUSE * LONG_PACKETS);
}

static void an_unreliable_one_goes_on_if_its_peer_is_stopped(void **state)
{
	struct pair *pair = *state;
	struct process *sender = &pair->a.stack->process;
	struct ibv_wc completions[POSTED];

	connect_unreliably(pair);
	post_stream(pair, LONG_WRITE);
	assert_int_equal(cq_poll(pair->a.cq, POSTED, completions), LONG_BEFORE_PAUSE);
	pair->sim->now += 10 * MSEC;
	process_service(sender);
	assert_int_equal(cq_poll(pair->a.cq, POSTED, completions), POSTED - LONG_BEFORE_PAUSE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST_IN(a_reliable_one_at_its_next_request, MODE_WHOLE, ""),
		PAIR_TEST_IN(a_reliable_one_that_was_refused_after_a_pause, MODE_WHOLE, ""),
		PAIR_TEST_IN(an_unreliable_one_after_a_pause, MODE_WHOLE, ""),
		PAIR_TEST_IN(an_unreliable_one_goes_on_if_its_peer_is_stopped, MODE_WHOLE, ""),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
