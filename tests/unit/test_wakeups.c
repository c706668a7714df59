/*
 * A waker rings a sleeper's doorbell, and then disarms its event count. If it is stopped between
 * the two, the sleeper's record may have a new owner by the time that it goes on. The linker sends
 * doorbell_ring here, so that a test can act at that point.
 */
#include "loop/inbox.h"
#include "support/sim.h"
#include "ulp/sdp/wait.h"

#include <errno.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

bool __real_doorbell_ring(struct doorbells *, enum pool_id, handle_t, uint64_t);
bool __wrap_doorbell_ring(struct doorbells *doorbells, enum pool_id pool, handle_t handle,
                          uint64_t token);

static void (*while_stopped)(void);
static struct sim *sim;
static struct stack *waker, *sleeper;
static struct sdp_waiter waiter;

bool __wrap_doorbell_ring(struct doorbells *doorbells, enum pool_id pool, handle_t handle,
                          uint64_t token)
{
	const bool rung = __real_doorbell_ring(doorbells, pool, handle, token);
	void (*const act)(void) = while_stopped;

	while_stopped = NULL;
	if (act)
		act();
	return rung;
}

static void check_next_sleeper_is_woken(void (*wake)(void), void (*replace)(void), const int *fd)
{
	while_stopped = replace;
	wake();
	assert_null(while_stopped);
	assert_int_equal(poll(&(struct pollfd){ *fd, POLLIN, 0 }, 1, 0), 0);
	wake();
	assert_int_equal(poll(&(struct pollfd){ *fd, POLLIN, 0 }, 1, 0), 1);
}

static void open_waiter(void)
{
	assert_int_equal(sdp_waiter_open(sleeper->sdp, &waiter), 0);
	sdp_waiter_arm(&waiter);
}

static void replace_waiter(void)
{
	const struct waiter_record *record = waiter.shared;

	sdp_waiter_close(&waiter);
	open_waiter();
	assert_ptr_equal(waiter.shared, record);
}

static void wake_waiter(void)
{
	event_count_ring(&waiter.shared->changes, waker->process.loop.doorbells, POOL_SDP_WAITER,
	                 waiter.handle);
}

static void a_late_waker_leaves_the_next_waiter_armed(void **state UNUSED)
{
	open_waiter();
	check_next_sleeper_is_woken(wake_waiter, replace_waiter, &waiter.fd);
	sdp_waiter_close(&waiter);
}

static int helper_fd;

static void replace_process(void)
{
	const uint32_t index = handle_index(sleeper->process.handle);

	sim_kill(sim, sleeper);
	sleeper = sim_join(sim, "n1");
	assert_int_equal(handle_index(sleeper->process.handle), index);
	process_idle(&sleeper->process);
	helper_fd = process_doorbell(&sleeper->process);
}

static void wake_helper(void)
{
	process_wake_helper(&waker->process, sleeper->process.shared);
}

static void a_late_waker_leaves_the_next_helper_armed(void **state UNUSED)
{
	process_idle(&sleeper->process);
	check_next_sleeper_is_woken(wake_helper, replace_process, &helper_fd);
}

static void a_ring_at_the_descriptor_limit_leaves_none_free(void **state UNUSED)
{
	enum {
		LIMIT = 512,
		DOORBELLS = 4
	};
	struct doorbells *doorbells = doorbells_open(&waker->fabric);
	int spare[LIMIT], count = 0;
	struct rlimit old;

	for (handle_t index = 0; index < DOORBELLS; index++)
		close(doorbell_open(&waker->fabric, POOL_CHANNEL, index, 0));
	for (handle_t index = 1; index < DOORBELLS; index++)
		assert_true(doorbell_ring(doorbells, POOL_CHANNEL, index, 0));
	getrlimit(RLIMIT_NOFILE, &old);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LIMIT, old.rlim_max }), 0);
	while ((spare[count] = dup(STDERR_FILENO)) >= 0)
		count++;

	const int full = errno;
	const bool rung = doorbell_ring(doorbells, POOL_CHANNEL, 0, 0);
	const int extra = dup(STDERR_FILENO);

	while (count)
		close(spare[--count]);
	setrlimit(RLIMIT_NOFILE, &old);
	doorbells_close(doorbells);
	assert_int_equal(full, EMFILE);
	assert_true(rung);
	assert_int_equal(extra, -1);
}

static int start(void **state UNUSED)
{
	sim = sim_start(NULL);
	waker = sim_join(sim, "n2");
	sleeper = sim_join(sim, "n1");
	return 0;
}

static int stop(void **state UNUSED)
{
	sim_stop(sim);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_late_waker_leaves_the_next_waiter_armed, start,
		                                stop),
		cmocka_unit_test_setup_teardown(a_late_waker_leaves_the_next_helper_armed, start,
		                                stop),
		cmocka_unit_test_setup_teardown(a_ring_at_the_descriptor_limit_leaves_none_free,
		                                start, stop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
