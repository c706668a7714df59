/* Completion channels, when a slow or stopped sender leaves a token that means nothing. */
#include "base/sys.h"
#include "loop/doorbell.h"
#include "support/sim.h"
#include "transport/cq/cq.h"
#include "verbs/verbs.h"

#include <sys/resource.h>

static struct sim *sim;
static struct hca *hca;
static struct channel *channel;
static int fd;
static struct cq *cqs[2];
static struct event_sink sinks[2];

static int start(void **state UNUSED)
{
	sim = sim_start(NULL);
	hca = sim_join(sim, "n1")->hca;
	assert_int_equal(channel_create(hca, 0, &channel, &fd), 0);
	/* So that a read which would block fails instead. */
	assert_int_equal(sys(fcntl, fd, F_SETFL, O_NONBLOCK), 0);
	for (size_t i = 0; i < ARRAY_SIZE(cqs); i++)
		assert_int_equal(cq_create(hca, 0, &(uint32_t){ 4 }, channel, &sinks[i], &cqs[i]),
		                 0);
	return 0;
}

static int stop(void **state UNUSED)
{
	for (size_t i = 0; i < ARRAY_SIZE(cqs); i++)
		assert_int_equal(cq_destroy(cqs[i]), 0);
	channel_destroy(channel);
	sys_close(fd);
	sim_stop(sim);
	return 0;
}

static void write_token(handle_t cq)
{
	assert_true(doorbell_ring(hca->process->loop.doorbells, POOL_CHANNEL,
	                          channel_handle(channel), cq));
}

static void repeat_last_token(const struct cq *cq)
{
	write_token(record_handle(&cq->shared->record));
}

/* NULL if there is none. */
static const struct event_sink *take_event(void)
{
	struct event_sink *sink;
	const int result = channel_take(channel, fd, NULL, &sink);

	assert_true(!result || result == -EAGAIN);
	return result ? NULL : sink;
}

static void check_one_event_for_one_arming(size_t index)
{
	channel_fire(hca, cqs[index]->shared, false);
	assert_null(take_event());
	assert_int_equal(cq_arm(cqs[index], false), 0);
	channel_fire(hca, cqs[index]->shared, false);
	assert_ptr_equal(take_event(), &sinks[index]);
	assert_null(take_event());
}

static void a_repeated_token_is_an_event_only_for_an_armed_cq(void **state UNUSED)
{
	check_one_event_for_one_arming(0);
	repeat_last_token(cqs[0]);
	assert_null(take_event());
	assert_int_equal(cq_arm(cqs[0], false), 0);
	repeat_last_token(cqs[0]);
	assert_ptr_equal(take_event(), &sinks[0]);
	check_one_event_for_one_arming(0);
}

static void a_token_for_a_cq_that_is_gone_does_not_block_the_reader(void **state UNUSED)
{
	assert_int_equal(cq_arm(cqs[1], true), 0);
	write_token(record_handle(&cqs[0]->shared->record) + POOL_CAPACITY);
	assert_ptr_equal(take_event(), &sinks[1]);
	check_one_event_for_one_arming(1);
}

static void events_beyond_the_fifo_are_kept_but_go_with_their_cq(void **state UNUSED)
{
	enum {
		EACH = 9000
	};
	unsigned taken = 0;

	for (unsigned i = 0; i < 2 * EACH; i++) {
		assert_int_equal(cq_arm(cqs[i % 2], false), 0);
		channel_fire(hca, cqs[i % 2]->shared, false);
	}
	assert_int_equal(cq_destroy(cqs[0]), 0);
	assert_int_equal(cq_create(hca, 0, &(uint32_t){ 4 }, channel, &sinks[0], &cqs[0]), 0);
	for (const struct event_sink *sink; (sink = take_event()); taken++)
		assert_ptr_equal(sink, &sinks[1]);
	assert_int_equal(taken, EACH);
}

static void an_event_needs_no_spare_descriptor(void **state UNUSED)
{
	struct rlimit limit;

	assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	assert_int_equal(cq_arm(cqs[0], false), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }), 0);
	channel_fire(hca, cqs[0]->shared, false);
	assert_int_equal(cqs[0]->shared->unwritten, 1);
	sim_settle(sim);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	assert_ptr_equal(take_event(), &sinks[0]);
	check_one_event_for_one_arming(0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(an_event_needs_no_spare_descriptor, start, stop),
		cmocka_unit_test_setup_teardown(
			events_beyond_the_fifo_are_kept_but_go_with_their_cq, start, stop),
		cmocka_unit_test_setup_teardown(a_repeated_token_is_an_event_only_for_an_armed_cq,
		                                start, stop),
		cmocka_unit_test_setup_teardown(
			a_token_for_a_cq_that_is_gone_does_not_block_the_reader, start, stop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
