/* The initiator against the target, while the disk, the fabric and the target fail. */
#include "link/fault.h"
#include "link/power.h"
#include "sm/builtin.h"
#include "support/faults.h"
#include "support/srp_rig.h"
#include "ulp/srp/volume.h"

#include <errno.h>
#include <stdlib.h>

#define TIMEOUT (20 * SEC)
#define PENDING 1

static uint8_t buffer[RIG_DISK_SIZE];
static struct srp_rig *rig;
static struct volume *volume;

static void note_done(UNUSED struct volume_request *request)
{
}

static bool is_pending(const struct volume_request *request)
{
	return !list_empty(&request->link) || request->pieces;
}

static void settle(void)
{
	do
		srp_rig_settle(rig);
	while (volume_poll(volume));
}

/* To the next thing that happens, but not beyond `limit`. */
static void step(nsec_t limit)
{
	limit = MIN(limit, srp_initiator_deadline(&volume->initiator));
	if (!sim_step(rig->sim, limit))
		rig->sim->now = MAX(rig->sim->now, limit);
	settle();
}

static int await(const struct volume_request *request, nsec_t duration)
{
	const nsec_t end = rig->sim->now + duration;

	for (settle(); is_pending(request) && rig->sim->now < end;)
		step(end);
	return is_pending(request) ? PENDING : request->result;
}

static struct volume_request request_for(enum volume_verb verb, uint64_t offset, uint64_t length)
{
	return (struct volume_request){ .verb = verb,
		                        .offset = offset,
		                        .length = length,
		                        .bytes = buffer + offset % RIG_DISK_SIZE,
		                        .done = note_done };
}

static int perform(struct volume_request request)
{
	const int result = volume_submit(volume, &request);

	return result ? result : await(&request, 10 * TIMEOUT);
}

static void close_volume(void)
{
	if (volume)
		volume_close(volume);
	free(volume);
	volume = NULL;
}

static int open_volume(const char *target, uint32_t lun)
{
	close_volume();
	volume = calloc(1, sizeof(*volume));
	assert_non_null(volume);
	volume->initiator.waiter = &rig->client;
	volume->initiator.lun = scsi_lun_encode(lun);
	volume->initiator.timeout = TIMEOUT;
	assert_int_equal(
		srp_address_read(&rig->sim->fabric, target, &volume->initiator.address, NULL), 0);
	volume_open(volume);
	return perform(request_for(VOLUME_PING, 0, 0));
}

static int setup(void **state)
{
	srp_rig_setup(state);
	rig = *state;
	return open_volume("n2", 0);
}

static int teardown(void **state)
{
	close_volume();
	return srp_rig_teardown(state);
}

#define assert_says(words) assert_non_null(strstr(volume->why.text, words))

static struct volume_request modelled_write(uint64_t offset, uint64_t length, uint8_t value)
{
	memset(buffer + offset, value, length);
	memset(rig->disk->model + offset, value, length);
	return request_for(VOLUME_WRITE, offset, length);
}

static void set_cable(const char *host, bool plugged)
{
	const struct fabric *fabric = &rig->sim->fabric;

	(plugged ? port_enable
	         : port_disable)(fabric, fabric->hosts[fabric_find_host(fabric, host)].main_port);
	sm_sweep(fabric);
	fabric_changed(fabric);
}

static void every_size_goes_there_and_back(void **state UNUSED)
{
	static const uint32_t BLOCKS[] = { 1, 16, 17, 512, 513, 2049, RIG_DISK_BLOCKS - 1 };
	uint8_t *direct = volume_allocate(volume, RIG_DISK_SIZE);

	for (size_t i = 0; i < ARRAY_SIZE(BLOCKS); i++) {
		struct volume_request write =
			request_for(VOLUME_WRITE, RIG_BLOCK, BLOCKS[i] * RIG_BLOCK);
		struct volume_request read = request_for(VOLUME_READ, 0, RIG_DISK_SIZE);

		(i % 2 ? &write : &read)->bytes = direct;
		memcpy(write.bytes, rig->other->bytes + i, write.length);
		memcpy(rig->disk->model + RIG_BLOCK, write.bytes, write.length);
		assert_int_equal(perform(write), 0);
		assert_int_equal(perform(read), 0);
		assert_disk_as_modelled(rig->disk);
		assert_true(memcmp(read.bytes, rig->disk->model, RIG_DISK_SIZE) == 0);
	}
	assert_int_equal(perform(request_for(VOLUME_READ, 1, RIG_BLOCK)), -EINVAL);
	assert_int_equal(perform(request_for(VOLUME_WRITE, RIG_DISK_SIZE, RIG_BLOCK)), -EINVAL);
	assert_int_equal(perform(request_for(VOLUME_TRIM, RIG_BLOCK, -(uint64_t)RIG_BLOCK)),
	                 -EINVAL);
}

static void durable_requests_end_only_after_the_sync(void **state UNUSED)
{
	static const enum volume_verb VERBS[] = { VOLUME_WRITE, VOLUME_TRIM, VOLUME_ZERO,
		                                  VOLUME_FLUSH };

	for (size_t i = 0; i < ARRAY_SIZE(VERBS); i++) {
		struct volume_request request = request_for(VERBS[i], 0, RIG_BLOCK);

		rig->disk->holding = false;
		assert_int_equal(perform(request_for(VOLUME_WRITE, 0, RIG_BLOCK)), 0);
		rig->disk->holding = request.durable = true;
		assert_int_equal(volume_submit(volume, &request), 0);
		while (rig->disk->unsynced) {
			assert_int_equal(await(&request, SEC), PENDING);
			assert_true(memory_disk_release(rig->disk));
		}
		assert_int_equal(await(&request, 0), 0);
	}
}

static void disk_errors_are_never_successes(void **state UNUSED)
{
	struct volume_request durable = request_for(VOLUME_WRITE, 0, RIG_BLOCK);

	rig->disk->failures[DISK_SYNC] = rig->disk->failures[DISK_READ] = -EIO;
	durable.durable = true;
	assert_int_equal(perform(durable), -EIO);
	assert_int_equal(perform(request_for(VOLUME_FLUSH, 0, 0)), -EIO);
	assert_says("write error (sense 3/0c/00)");
	assert_int_equal(perform(request_for(VOLUME_READ, 0, RIG_DISK_SIZE)), -EIO);
	assert_says("unrecovered read error (sense 3/11/00)");
	rig->disk->failures[DISK_WRITE] = rig->disk->failures[DISK_ZERO] = -ENOSPC;
	assert_int_equal(perform(request_for(VOLUME_WRITE, 0, RIG_DISK_SIZE)), -ENOSPC);
	assert_int_equal(perform(request_for(VOLUME_ZERO, 0, RIG_BLOCK)), -ENOSPC);
	assert_says("the disk is full (sense 7/27/07)");
	assert_int_equal(volume->initiator.logins, 1);
}

static void units_are_told_apart(void **state UNUSED)
{
	rig->other->disk.read_only = true;
	assert_int_equal(open_volume("n2:5555", 1), 0);
	assert_int_equal(perform(request_for(VOLUME_READ, 0, RIG_BLOCK)), 0);
	assert_memory_equal(buffer, rig->other->bytes, RIG_BLOCK);
	assert_int_equal(perform(request_for(VOLUME_WRITE, 0, RIG_BLOCK)), -EROFS);
	assert_int_equal(open_volume("n2", 2), -ENXIO);
	assert_says("no disk at LUN 2");
	assert_int_equal(open_volume("n2:5556", 0), -ECONNREFUSED);
	assert_says("no SRP target listens");
	assert_int_equal(open_volume("id_ext=1,ioc_guid=2,dest=n2:5555", 0), -ECONNREFUSED);
	assert_says("SRP reason 0x00010003: the channel cannot be associated");
}

static void commands_are_reissued_to_a_restarted_target(void **state UNUSED)
{
	struct volume_request write = modelled_write(4096, 1 << 20, 0x31);

	rig->disk->holding = true;
	assert_int_equal(volume_submit(volume, &write), 0);
	assert_int_equal(await(&write, SEC), PENDING);
	srp_rig_kill_target(rig);
	rig->disk->holding = false;
	assert_int_equal(await(&write, TIMEOUT / 2), PENDING);
	srp_rig_start_target(rig, "n2");
	assert_int_equal(await(&write, 2 * SEC), 0);
	assert_disk_as_modelled(rig->disk);
	assert_int_equal(volume->initiator.logins, 2);
}

static void another_disk_gets_nothing_reissued(void **state UNUSED)
{
	srp_rig_kill_target(rig);
	rig->disks[0] = &rig->other->disk;
	srp_rig_start_target(rig, "n2");
	assert_int_equal(perform(request_for(VOLUME_WRITE, 0, RIG_BLOCK)), -EIO);
	assert_says("another disk");
	assert_disk_as_modelled(rig->other);
	rig->disks[0] = &rig->disk->disk;
	assert_int_equal(perform(request_for(VOLUME_WRITE, 0, RIG_BLOCK)), 0);
}

static void a_response_lost_with_the_dreq_is_noticed(void **state UNUSED)
{
	struct volume_request write = modelled_write(0, RIG_BLOCK, 0x32);

	rig->disk->holding = true;
	assert_int_equal(volume_submit(volume, &write), 0);
	settle();
	set_cable("n2", false);
	rig->disk->holding = false;
	memory_disk_release(rig->disk);
	assert_int_equal(await(&write, 5 * SEC), PENDING);
	set_cable("n2", true);
	assert_int_equal(await(&write, SEC), 0);
	assert_disk_as_modelled(rig->disk);
}

static void timeout_ends_and_starts_afresh(void **state UNUSED)
{
	nsec_t start = rig->sim->now;

	srp_rig_kill_target(rig);
	assert_int_equal(perform(request_for(VOLUME_READ, 0, RIG_DISK_SIZE)), -ETIMEDOUT);
	assert_in_range(rig->sim->now - start, TIMEOUT, TIMEOUT + SEC);
	assert_true(srp_rig_explained(rig, "no response for 20s; lastly, no SRP target listens"));

	srp_rig_start_target(rig, "n2");
	assert_int_equal(perform(request_for(VOLUME_READ, 0, RIG_BLOCK)), 0);
	rig->disk->holding = true;
	start = rig->sim->now;
	assert_int_equal(perform(request_for(VOLUME_READ, 0, RIG_BLOCK)), -ETIMEDOUT);
	assert_in_range(rig->sim->now - start, TIMEOUT, TIMEOUT + SEC);
}

static void a_twin_ends_the_fight(void **state UNUSED)
{
	struct volume *first = volume;

	volume = NULL;
	assert_int_equal(open_volume("n2", 0), 0);
	struct volume *second = volume;

	volume = first;
	assert_int_equal(perform(request_for(VOLUME_READ, 0, RIG_BLOCK)), -EIO);
	assert_says("another initiator has logged in");
	close_volume();
	volume = second;
	assert_int_equal(perform(request_for(VOLUME_READ, 0, RIG_BLOCK)), 0);
	assert_int_equal(volume->initiator.logins, 1);
}

static void our_own_late_login_is_no_twin(void **state UNUSED)
{
	const struct fault_rule late = { .action = FAULT_DELAY,
		                         .value = 1500 * MSEC,
		                         .kind = KIND_CM_REQ,
		                         .from = EVERY_PORT,
		                         .to = EVERY_PORT,
		                         .count = 1,
		                         .rate = 1 };

	srp_rig_kill_target(rig);
	srp_rig_start_target(rig, "n2");
	assert_int_equal(faults_add(&rig->sim->fabric, &late, NULL), 0);
	assert_int_equal(perform(modelled_write(0, RIG_BLOCK, 1)), 0);
	for (const nsec_t end = rig->sim->now + 2 * SEC; rig->sim->now < end;)
		step(end);
	assert_int_equal(perform(modelled_write(0, RIG_BLOCK, 2)), 0);
	assert_int_equal(volume->initiator.logins, 3);
	assert_int_equal(volume->initiator.unanswered_logins, 0);
	assert_disk_as_modelled(rig->disk);
}

static void a_long_queue_times_out_together(void **state UNUSED)
{
	struct volume_request requests[12];

	srp_rig_kill_target(rig);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		requests[i] = request_for(VOLUME_READ, 0, RIG_DISK_SIZE);
		assert_int_equal(volume_submit(volume, &requests[i]), 0);
	}
	assert_int_equal(await(&requests[0], TIMEOUT + SEC), -ETIMEDOUT);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		assert_int_equal(await(&requests[i], 0), -ETIMEDOUT);
}

static void a_buffer_that_cannot_be_had_is_an_error(void **state UNUSED)
{
	sim_set(rig->sim, "n1", "memlock=200K");
	assert_int_equal(perform(request_for(VOLUME_READ, 0, RIG_DISK_SIZE)), -ENOMEM);
	sim_set(rig->sim, "n1", "memlock=unlimited");
	sim_set(rig->sim, "n2", "memlock=1200K");
	assert_int_equal(perform(request_for(VOLUME_READ, 0, RIG_DISK_SIZE)), -EIO);
	assert_int_equal(perform(request_for(VOLUME_READ, 0, RIG_BLOCK)), 0);
}

static void add_fault(enum fault_action action, double rate, uint64_t seed)
{
	fault_everywhere(&rig->sim->fabric,
	                 (struct fault_rule){ .action = action, .seed = seed, .rate = rate });
}

static void cause_mishap(uint64_t random)
{
	if (random % 23 == 0) {
		srp_rig_kill_target(rig);
		srp_rig_start_target(rig, "n2");
	} else if (random % 23 == 1) {
		const nsec_t end = rig->sim->now + (random >> 8) % (2 * SEC);

		set_cable(random >> 7 & 1 ? "n1" : "n2", false);
		while (rig->sim->now < end)
			step(end);
		set_cable(random >> 7 & 1 ? "n1" : "n2", true);
	}
}

static void no_write_is_lost_in_a_storm(void **state UNUSED)
{
	enum {
		LANES = 8,
		LANE_BLOCKS = 48
	};
	struct volume_request writes[LANES];

	add_fault(FAULT_DROP, 0.03, 1);
	add_fault(FAULT_DUPLICATE, 0.02, 2);
	add_fault(FAULT_REORDER, 0.02, 3);
	rig->disk->holding = true;
	for (uint64_t round = 0, random = 0; round < 40; round++) {
		for (size_t i = 0; i < LANES; i++) {
			random = mix64(random);
			writes[i] = modelled_write(i * LANE_BLOCKS * RIG_BLOCK,
			                           (1 + random % LANE_BLOCKS) * RIG_BLOCK,
			                           (uint8_t)(random >> 32));
			assert_int_equal(volume_submit(volume, &writes[i]), 0);
		}
		for (size_t i = 0; i < LANES; i++) {
			while (await(&writes[i], 20 * MSEC) == PENDING)
				if (memory_disk_release(rig->disk))
					cause_mishap(random = mix64(random));
			if (writes[i].result)
				fail_msg("round %d: %s", (int)round, volume->why.text);
		}
		assert_disk_as_modelled(rig->disk);
	}
	assert_true(volume->initiator.logins > 10);
}

#define HOSTS "Hca 1 \"n1 mlx5_0\"\nHca 1 \"n1 mlx5_1\"\nHca 1 \"n2 mlx5_0\"\nHca 1 \"n2 mlx5_1\"\n"
#define RAIL(name) "Switch 4 \"rail of " name "\"\n[1] \"n1 " name "\"[1]\n[2] \"n2 " name "\"[1]\n"

static char TWO_RAILS[] = RAIL("mlx5_0") RAIL("mlx5_1") HOSTS;
static char ONE_SWITCH[] = RAIL("mlx5_0") "[3] \"n1 mlx5_1\"[1]\n[4] \"n2 mlx5_1\"[1]\n" HOSTS;

static struct selection named(const char *name)
{
	struct selection ports;

	assert_int_equal(selection_lookup(&rig->sim->fabric, name, &ports, NULL), 0);
	return ports;
}

static void set_port(const char *name, bool up)
{
	const struct fabric *fabric = &rig->sim->fabric;

	(up ? port_enable : port_disable)(fabric, adapter_port(fabric, named(name).node, 1));
	sm_sweep(fabric);
	fabric_changed(fabric);
}

static void add_rule_from(const char *name, enum fault_action action, nsec_t delay)
{
	const struct fault_rule rule = {
		action,   delay, .from = named(name), .to = EVERY_PORT, .count = FAULT_ALWAYS,
		.rate = 1
	};

	assert_int_equal(faults_add(&rig->sim->fabric, &rule, NULL), 0);
}

static void write_both_ways(uint8_t *direct, uint8_t value, const char *expected_adapter)
{
	enum {
		SIZE = 600 * RIG_BLOCK
	};
	struct volume_request unbuffered = modelled_write(SIZE, SIZE, value);

	unbuffered.bytes = memset(direct, value, SIZE);
	assert_int_equal(volume_submit(volume, &unbuffered), 0);
	assert_int_equal(perform(modelled_write(0, SIZE, value)), 0);
	assert_int_equal(await(&unbuffered, TIMEOUT), 0);
	assert_disk_as_modelled(rig->disk);
	assert_int_equal(volume->initiator.pd.node, named(expected_adapter).node);
}

static void it_goes_on_over_the_other_rail_and_back(void **state UNUSED)
{
	static const char *const TARGETS[] = { "n2", "n2:5555" };

	for (size_t i = 0; i < ARRAY_SIZE(TARGETS); i++) {
		assert_int_equal(open_volume(TARGETS[i], 0), 0);
		uint8_t *direct = volume_allocate(volume, RIG_DISK_SIZE);
		const nsec_t start = rig->sim->now;

		write_both_ways(direct, 1, "n1/mlx5_0");
		set_port("n1/mlx5_0", false);
		write_both_ways(direct, 2, "n1/mlx5_1");
		assert_true(rig->sim->now - start < SEC);
		set_port("n1/mlx5_0", true);
		add_rule_from("n1/mlx5_1", FAULT_DROP, 0);
		write_both_ways(direct, 3, "n1/mlx5_0");
		faults_clear(&rig->sim->fabric);
		assert_int_equal(volume->initiator.logins, 3);
	}
}

static void a_first_login_finds_the_rail_that_works(void **state UNUSED)
{
	set_port("n2/mlx5_0", false);
	assert_int_equal(open_volume("n2", 0), 0);
	assert_int_equal(volume->initiator.path.target,
	                 adapter_port(&rig->sim->fabric, named("n2/mlx5_1").node, 1));
	set_port("n2/mlx5_0", true);
	add_rule_from("n1/mlx5_0", FAULT_DROP, 0);
	assert_int_equal(open_volume("n2", 0), 0);
	assert_int_equal(volume->initiator.pd.node, named("n1/mlx5_1").node);
	set_port("n2/mlx5_0", false);
	set_port("n2/mlx5_1", false);
	assert_int_equal(open_volume("n2", 0), -ENOTCONN);
}

static void a_write_that_lingers_on_the_old_rail_never_lands(void **state UNUSED)
{
	const nsec_t end = rig->sim->now + 2 * TIMEOUT;

	add_rule_from("n1/mlx5_0", FAULT_DELAY,
	              13 * SEC); /* less than the target's keepalive takes */
	assert_int_equal(perform(modelled_write(0, RIG_BLOCK, 1)), 0);
	assert_int_equal(volume->initiator.pd.node, named("n1/mlx5_1").node);
	assert_int_equal(perform(modelled_write(0, RIG_BLOCK, 2)), 0);
	assert_true(rig->sim->now < end - 2 * TIMEOUT + 13 * SEC);
	while (rig->sim->now < end)
		step(end);
	assert_disk_as_modelled(rig->disk);
}

static void a_write_on_the_disk_ends_before_the_new_rail_is_served(void **state UNUSED)
{
	struct volume_request write = modelled_write(0, RIG_BLOCK, 1);

	rig->disk->holding = true;
	assert_int_equal(volume_submit(volume, &write), 0);
	assert_int_equal(await(&write, MSEC), PENDING);
	rig->disk->holding = false;
	set_port("n1/mlx5_0", false);
	assert_int_equal(await(&write, 3 * SEC), PENDING);
	assert_int_equal(volume->initiator.pd.node, named("n1/mlx5_1").node);
	assert_true(memory_disk_release(rig->disk));
	assert_int_equal(await(&write, SEC), 0);
	assert_disk_as_modelled(rig->disk);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)
#define TEST_ON(topology, test)                                                                    \
	cmocka_unit_test_prestate_setup_teardown(test, setup, teardown, topology)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_size_goes_there_and_back),
		TEST(durable_requests_end_only_after_the_sync),
		TEST(disk_errors_are_never_successes),
		TEST(units_are_told_apart),
		TEST(commands_are_reissued_to_a_restarted_target),
		TEST(another_disk_gets_nothing_reissued),
		TEST(a_response_lost_with_the_dreq_is_noticed),
		TEST(timeout_ends_and_starts_afresh),
		TEST(a_twin_ends_the_fight),
		TEST(our_own_late_login_is_no_twin),
		TEST(a_long_queue_times_out_together),
		TEST(a_buffer_that_cannot_be_had_is_an_error),
		TEST(no_write_is_lost_in_a_storm),
		TEST_ON(TWO_RAILS, it_goes_on_over_the_other_rail_and_back),
		TEST_ON(ONE_SWITCH, it_goes_on_over_the_other_rail_and_back),
		TEST_ON(TWO_RAILS, a_first_login_finds_the_rail_that_works),
		TEST_ON(TWO_RAILS, a_write_that_lingers_on_the_old_rail_never_lands),
		TEST_ON(TWO_RAILS, a_write_on_the_disk_ends_before_the_new_rail_is_served),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
