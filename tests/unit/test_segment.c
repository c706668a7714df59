/* The structures that processes share without locks, and the timers. */
#include "mem/guarded_copy.h"
#include "shm/block.h"
#include "shm/index.h"
#include "support/pair.h"
#include "transport/qp.h"

#include <string.h>

struct item {
	struct ring_slot slot;
	uint64_t value;
};

static int start(void **state)
{
	*state = sim_start(NULL);
	return 0;
}

static int stop(void **state)
{
	sim_stop(*state);
	return 0;
}

static void put(struct sim *sim, struct ring *ring, uint64_t value)
{
	struct ring_claim claim;

	assert_true(
		ring_claim(&sim->fabric.segment, ring, sim->supervisor->process.handle, &claim));
	((struct item *)claim.slot)->value = value;
	assert_true(ring_publish(ring, &claim));
}

static void expect(struct sim *sim, struct ring *ring, uint64_t value)
{
	const struct item *item = (const struct item *)ring_peek(&sim->fabric.segment, ring);

	assert_non_null(item);
	assert_int_equal(item->value, value);
	ring_consume(ring);
}

static void make_ring(struct sim *sim, struct ring *ring)
{
	ring_init(ring, segment_allocate(&sim->fabric.segment, 8 * sizeof(struct item)), 8,
	          sizeof(struct item));
}

static void a_ring_holds_all_but_one_slot(void **state)
{
	struct sim *sim = *state;
	struct ring_claim claim;
	struct ring ring;

	make_ring(sim, &ring);
	for (unsigned lap = 0; lap < 3; lap++) {
		for (uint64_t i = 0; i < 7; i++)
			put(sim, &ring, i);
		assert_false(ring_claim(&sim->fabric.segment, &ring, 0, &claim));
		for (uint64_t i = 0; i < 7; i++)
			expect(sim, &ring, i);
		assert_null(ring_peek(&sim->fabric.segment, &ring));
	}
}

static void a_stopped_writer_blocks_nobody_and_spoils_nothing(void **state)
{
	struct sim *sim = *state;
	const struct stack *stopped = sim_join(sim, "n1");
	struct ring_claim claim;
	struct ring ring;

	make_ring(sim, &ring);
	assert_true(ring_claim(&sim->fabric.segment, &ring, stopped->process.handle, &claim));
	assert_null(ring_peek(&sim->fabric.segment, &ring));
	for (uint64_t i = 0; i < 40; i++) {
		put(sim, &ring, i);
		((struct item *)claim.slot)->value = 999;
		expect(sim, &ring, i);
	}
	assert_false(ring_publish(&ring, &claim));
	assert_int_equal(ring.abandoned, 0);
	for (uint64_t i = 0; i < 40; i++) {
		put(sim, &ring, i);
		expect(sim, &ring, i);
	}
}

static void a_dead_writer_s_slot_comes_back(void **state)
{
	struct sim *sim = *state;
	struct stack *doomed = sim_join(sim, "n1");
	struct ring_claim claim;
	struct ring ring;

	make_ring(sim, &ring);
	assert_true(ring_claim(&sim->fabric.segment, &ring, doomed->process.handle, &claim));
	sim_kill(sim, doomed);
	put(sim, &ring, 5);
	expect(sim, &ring, 5);
	for (uint64_t i = 0; i < 7; i++)
		put(sim, &ring, i);
}

static void so_it_does_when_another_process_has_the_dead_one_s_record(void **state)
{
	struct sim *sim = *state;
	struct stack *writer = sim_join(sim, "n1");
	const uint32_t index = handle_index(writer->process.handle);
	struct ring_claim claim;
	struct ring ring;

	make_ring(sim, &ring);
	for (uint64_t i = 0; i < 40; i++) {
		assert_true(
			ring_claim(&sim->fabric.segment, &ring, writer->process.handle, &claim));
		sim_kill(sim, writer);
		writer = sim_join(sim, "n1");
		assert_int_equal(handle_index(writer->process.handle), index);
		put(sim, &ring, i);
		expect(sim, &ring, i);
		assert_int_equal(ring.abandoned, 0);
	}
}

static void a_freed_handle_finds_nothing_and_its_record_is_reused(void **state)
{
	const struct fabric *fabric = &((struct sim *)*state)->fabric;
	struct record *first = pool_claim(&fabric->segment, POOL_SRQ, 100, 7);
	const handle_t old = record_handle(first);
	struct index index;
	unsigned found = 0;

	assert_int_equal(index_open(&index, &fabric->segment, AREA_QP_INDEX, POOL_SRQ, 1), 0);
	assert_true(index_insert(&index, 1, old));
	assert_ptr_equal(pool_find(&fabric->segment, POOL_SRQ, old), first);
	pool_release(&fabric->segment, POOL_SRQ, first);
	assert_ptr_equal(pool_claim(&fabric->segment, POOL_SRQ, 100, 7), first);
	assert_null(pool_find(&fabric->segment, POOL_SRQ, old));
	assert_null(pool_find(&fabric->segment, POOL_SRQ, UINT32_MAX));
	for (unsigned i = 0; i <= INDEX_WAYS; i++)
		assert_int_equal(
			index_insert(&index, 1,
		                     record_handle(pool_claim(&fabric->segment, POOL_SRQ, 100, 7))),
			i < INDEX_WAYS);
	index_for_each(struct record, record, &index, 1)
		found += record != first;
	assert_int_equal(found, INDEX_WAYS);
}

static void numbering_gets_past_a_full_stretch_of_the_index(void **state)
{
	struct pair *pair = *state;
	const struct fabric *fabric = &pair->sim->fabric;
	const uint32_t last = qp_number(pair->a.qp), stretch = 3 * INDEX_RUN;
	const handle_t stranger = 7;

	for (unsigned way = 0; way < INDEX_WAYS; way++) {
		const struct record *record =
			pool_claim(&fabric->segment, POOL_QP, sizeof(struct qp_record), stranger);

		for (uint32_t number = last + 1; number <= last + stretch; number++)
			index_insert(&pair->a.stack->hca->qp_index, qp_key(pair->a.pd.node, number),
			             record_handle(record));
	}
	end_make_qp(&pair->a, IBV_QPT_RC, NULL);
	assert_int_equal(qp_number(pair->a.qp), last + stretch + 1);
	pool_release_owned(&fabric->segment, POOL_QP, stranger);
}

static void churn_does_not_grow_a_pool(void **state)
{
	const struct fabric *fabric = &((struct sim *)*state)->fabric;
	struct record *held[1000];

	for (size_t i = 0; i < ARRAY_SIZE(held); i++)
		held[i] = pool_claim(&fabric->segment, POOL_SRQ, 100, 7);
	for (uint64_t i = 0; i < 50000; i++) {
		struct record **record = &held[mix64(i) % ARRAY_SIZE(held)];

		pool_release(&fabric->segment, POOL_SRQ, *record);
		*record = pool_claim(&fabric->segment, POOL_SRQ, 100, 7);
	}
	assert_int_equal(pool_live_count(&fabric->segment, POOL_SRQ), ARRAY_SIZE(held));
	assert_in_range(pool_size(&fabric->segment, POOL_SRQ), 1000, 1400);
}

static void a_dead_process_s_large_blocks_give_their_memory_back(void **state)
{
	struct sim *sim = *state;
	struct stack *process = sim_join(sim, "n1");
	const uint64_t before = segment_bytes_used(&sim->fabric.segment);
	const offset_t block =
		block_allocate(&sim->fabric.segment, 3 << 20, process->process.handle);

	memset(segment_at(&sim->fabric.segment, block), 1, 3 << 20);
	assert_true(segment_bytes_used(&sim->fabric.segment) >= before + (3 << 20));
	sim_kill(sim, process);
	assert_true(segment_bytes_used(&sim->fabric.segment) < before + (1 << 17));
	assert_int_equal(block_allocate(&sim->fabric.segment, 3 << 20, 7), block);
	assert_int_equal(sim->fabric.segment.base[block + 12345], 0);
	assert_int_equal(block_allocate(&sim->fabric.segment, UINT64_C(1) << 40, 7), 0);
}

struct counter {
	struct message_handler handler;
	uint32_t next;
};

static void count(struct message_handler *handler, const struct message *message)
{
	assert_int_equal(message->argument, container_of(handler, struct counter, handler)->next++);
}

static void a_burst_beyond_the_inbox_arrives_in_order(void **state)
{
	struct sim *sim = *state;
	struct process *from = &sim_join(sim, "n1")->process, *to = &sim_join(sim, "n2")->process;
	struct counter counter = { { count }, 0 };

	process_set_handler(to, MESSAGE_CM_NOTICE, &counter.handler);
	for (uint32_t i = 0; i < 1000; i++)
		assert_true(process_post(from, to->handle,
		                         &(struct message){ MESSAGE_CM_NOTICE, i, NULL, 0 }));
	assert_true(process_is_behind(from, to->handle));
	sim_advance(sim, SEC);
	assert_int_equal(counter.next, 1000);
	assert_false(process_is_behind(from, to->handle));
}

static void another_build_s_segment_is_refused(void **state)
{
	struct sim *sim = *state;
	struct fabric other;
	struct error err;

	sim->fabric.root->tables.header.build[0] ^= 1;
	assert_int_not_equal(fabric_open(&other, sim->directory, &err), 0);
	assert_non_null(strstr(err.text, "another build"));
}

static void cancelled_timers_ring_for_the_helper_once(void **state)
{
	struct sim *sim = *state;
	struct process *process = &sim_join(sim, "n1")->process;
	struct timer timer = { 0 };
	unsigned rings = 0;

	for (unsigned i = 0; i < 10; i++, sim->now += MSEC) {
		process_idle(process);
		process_set_timer(process, &timer, sim->now + SEC);
		process_cancel_timer(process, &timer);
		rings += !(process->shared->helper.state & 1);
		process_woken(process);
	}
	assert_int_equal(rings, 1);
	assert_int_equal(process_idle(process), SEC - 10 * MSEC);
	sim->now += SEC;
	assert_int_equal(process_idle(process), NEVER);
}

static void timers_come_in_order(UNUSED void **state)
{
	static struct timer timers[200];
	struct timer_heap heap = { NULL };

	for (uint64_t step = 0; step < 20000; step++) {
		const uint64_t random = mix64(step);
		nsec_t earliest = NEVER;

		if (random % 4 == 0 && heap.first)
			timer_cancel(&heap, heap.first);
		else
			timer_set(&heap, &timers[(random >> 8) % ARRAY_SIZE(timers)],
			          random % 8 == 1 ? NEVER : (random >> 32) % 1000);
		for (size_t i = 0; i < ARRAY_SIZE(timers); i++)
			earliest = timers[i].armed ? MIN(earliest, timers[i].deadline) : earliest;
		assert_int_equal(heap.first ? heap.first->deadline : NEVER, earliest);
	}
}

static void the_guarded_copy_copies_until_cancelled(UNUSED void **state)
{
	const _Atomic uint32_t flag = 5;
	uint8_t from[320], to[320];

	if (!guarded_copy_works())
		skip();
	fill_pattern(from, sizeof(from), 1);
	for (size_t body = 0; body < 300; body++) {
		const size_t tail = (1U << body % 5) / 2;

		memset(to, 0, sizeof(to));
		assert_false(guarded_copy(to, from, body, tail, &flag, 5));
		assert_int_equal(to[0], 0);
		assert_true(guarded_copy(to, from, body, tail, &flag, 7));
		assert_memory_equal(to, from, body + tail);
		assert_int_equal(to[body + tail], 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_ring_holds_all_but_one_slot, start, stop),
		cmocka_unit_test_setup_teardown(a_stopped_writer_blocks_nobody_and_spoils_nothing,
		                                start, stop),
		cmocka_unit_test_setup_teardown(a_dead_writer_s_slot_comes_back, start, stop),
		cmocka_unit_test_setup_teardown(
			so_it_does_when_another_process_has_the_dead_one_s_record, start, stop),
		cmocka_unit_test_setup_teardown(
			a_freed_handle_finds_nothing_and_its_record_is_reused, start, stop),
		PAIR_TEST_IN(numbering_gets_past_a_full_stretch_of_the_index, MODE_WHOLE, ""),
		cmocka_unit_test_setup_teardown(churn_does_not_grow_a_pool, start, stop),
		cmocka_unit_test_setup_teardown(
			a_dead_process_s_large_blocks_give_their_memory_back, start, stop),
		cmocka_unit_test_setup_teardown(a_burst_beyond_the_inbox_arrives_in_order, start,
		                                stop),
		cmocka_unit_test_setup_teardown(another_build_s_segment_is_refused, start, stop),
		cmocka_unit_test_setup_teardown(cancelled_timers_ring_for_the_helper_once, start,
		                                stop),
		cmocka_unit_test(timers_come_in_order),
		cmocka_unit_test(the_guarded_copy_copies_until_cancelled),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
