/* What moves each of hw_counters, and how a counter saturates, is cleared and is forced. */
#include "subnet/counters.h"
#include "support/faults.h"
#include "support/pair.h"

static const struct counter *named(const char *name)
{
	counters_for_each(counter)
		if (counter_has_name(counter, name))
			return counter;
	fail_msg("no counter is named %s", name);
	return NULL;
}

static uint32_t port_of(const struct end *end)
{
	return adapter_port(&end->stack->fabric, end->pd.node, 1);
}

static uint64_t count(const struct end *end, const char *name)
{
	hca_settle_counters(&end->stack->fabric);
	return counter_read(&end->stack->fabric, port_of(end), named(name));
}

static void request(struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge sge = end_sge(&pair->a, 0, length);

	end_post(&pair->a, pair_request(pair, opcode, &sge, 0));
}

static void complete(struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length)
{
	request(pair, opcode, length);
	pair_expect(pair, &pair->a, IBV_WC_SUCCESS);
}

static void drop_once(struct pair *pair, enum fault_kind kind, uint64_t after)
{
	fault_everywhere(&pair->a.stack->fabric,
	                 (struct fault_rule){ FAULT_DROP, .kind = kind, .after = after, .count = 1,
	                                      .rate = 1 });
}

static void good_traffic_counts_requests_and_no_error(void **state)
{
	struct pair *pair = *state;

	pair_connect(pair);
	for (int i = 0; i < 3; i++)
		complete(pair, IBV_WR_RDMA_WRITE, 10000);
	for (int i = 0; i < 2; i++)
		complete(pair, IBV_WR_RDMA_READ, 10000);
	complete(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	end_post_recv(&pair->b, 1, end_sge(&pair->b, 0, 64));
	complete(pair, IBV_WR_SEND, 64);
	assert_int_equal(count(&pair->b, "rx_write_requests"), 3);
	assert_int_equal(count(&pair->b, "rx_read_requests"), 2);
	assert_int_equal(count(&pair->b, "rx_atomic_requests"), 1);
	counters_for_each(counter) {
		if (counter->attribute != HW_COUNTERS_ONLY)
			continue;
		assert_int_equal(count(&pair->a, counter->name), 0);
		if (counter->source >= HW_REQUEST_KINDS)
			assert_int_equal(count(&pair->b, counter->name), 0);
	}
}

static void a_lost_acknowledgement_is_a_timeout_and_a_duplicate(void **state)
{
	struct pair *pair = *state;

	pair_connect(pair);
	drop_once(pair, KIND_ACK, 0);
	complete(pair, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(count(&pair->a, "local_ack_timeout_err"), 1);
	assert_int_equal(count(&pair->b, "duplicate_request"), 1);
	assert_int_equal(count(&pair->b, "rx_write_requests"), 1);
}

static void a_lost_request_is_a_sequence_error(void **state)
{
	struct pair *pair = *state;

	pair->a.attr.path_mtu = pair->b.attr.path_mtu = IBV_MTU_1024;
	pair_connect(pair);
	drop_once(pair, KIND_WRITE, 0);
	complete(pair, IBV_WR_RDMA_WRITE, 2048);
	assert_int_equal(count(&pair->b, "out_of_sequence"), 1);
	assert_int_equal(count(&pair->a, "packet_seq_err"), 1);
	assert_int_equal(count(&pair->a, "local_ack_timeout_err"), 0);
}

static void a_lost_response_is_an_implied_nak(void **state)
{
	struct pair *pair = *state;

	pair->a.attr.path_mtu = pair->b.attr.path_mtu = IBV_MTU_1024;
	pair_connect(pair);
	drop_once(pair, KIND_READ, 1);
	complete(pair, IBV_WR_RDMA_READ, 2048);
	assert_int_equal(count(&pair->a, "implied_nak_seq_err"), 1);
	assert_int_equal(count(&pair->a, "packet_seq_err"), 0);
}

static void a_missing_receive_is_counted_at_both_ends(void **state)
{
	struct pair *pair = *state;

	pair->a.attr.rnr_retry = 2;
	pair_connect(pair);
	request(pair, IBV_WR_SEND, 8);
	pair_expect(pair, &pair->a, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_int_equal(count(&pair->b, "out_of_buffer"), 3);
	assert_int_equal(count(&pair->a, "rnr_nak_retry_err"), 2);
	assert_int_equal(count(&pair->a, "req_rnr_retries_exceeded"), 1);
}

static void a_refusal_and_its_flushes_are_counted(void **state)
{
	struct pair *pair = *state;

	pair_connect(pair);
	end_post_recv(&pair->b, 1, end_sge(&pair->b, 0, 64));
	pair->b.key++;
	request(pair, IBV_WR_RDMA_WRITE, 8);
	pair_expect(pair, &pair->a, IBV_WC_REM_ACCESS_ERR);
	request(pair, IBV_WR_RDMA_WRITE, 8);
	pair_expect(pair, &pair->a, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(count(&pair->a, "req_remote_access_errors"), 1);
	assert_int_equal(count(&pair->a, "req_cqe_flush_error"), 1);
	assert_int_equal(count(&pair->a, "req_cqe_error"), 2);
	assert_int_equal(count(&pair->b, "resp_remote_access_errors"), 1);
	assert_int_equal(count(&pair->b, "resp_cqe_flush_error"), 1);
}

static void a_forced_counter_counts_on_and_stops_at_its_limit(void **state)
{
	struct pair *pair = *state;
	const struct fabric *fabric = &pair->a.stack->fabric;
	const struct counter *packets = named("PortCounters.PortXmitPkts");

	pair_connect(pair);
	complete(pair, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(count(&pair->a, "PortCounters.PortXmitPkts"), 1);
	assert_true(counter_force(fabric, port_of(&pair->a), packets, UINT32_MAX - 2));
	for (uint64_t sent = 1; sent <= 3; sent++) {
		complete(pair, IBV_WR_RDMA_WRITE, 8);
		assert_int_equal(count(&pair->a, "PortCounters.PortXmitPkts"),
		                 MIN(UINT32_MAX - 2 + sent, UINT32_MAX));
	}
	assert_int_equal(count(&pair->a, "port_xmit_packets"), 4);
	counter_restore(fabric, port_of(&pair->a), packets);
	assert_int_equal(count(&pair->a, "PortCounters.PortXmitPkts"), 4);
	assert_true(counter_force(fabric, port_of(&pair->a), packets, 9));
	assert_true(counter_clear(fabric, port_of(&pair->a), packets));
	assert_int_equal(count(&pair->a, "PortCounters.PortXmitPkts"), 0);
}

static void hw_counters_wrap(void **state)
{
	struct pair *pair = *state;

	pair_connect(pair);
	assert_true(counter_force(&pair->b.stack->fabric, port_of(&pair->b),
	                          named("rx_write_requests"), UINT32_MAX));
	complete(pair, IBV_WR_RDMA_WRITE, 8);
	complete(pair, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(count(&pair->b, "rx_write_requests"), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(good_traffic_counts_requests_and_no_error),
		PAIR_TEST(a_lost_acknowledgement_is_a_timeout_and_a_duplicate),
		PAIR_TEST(a_lost_request_is_a_sequence_error),
		PAIR_TEST(a_lost_response_is_an_implied_nak),
		PAIR_TEST(a_missing_receive_is_counted_at_both_ends),
		PAIR_TEST(a_refusal_and_its_flushes_are_counted),
		PAIR_TEST(a_forced_counter_counts_on_and_stops_at_its_limit),
		PAIR_TEST(hw_counters_wrap),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
