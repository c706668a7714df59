/* What the transport does when nothing is wrong, in each of the ways that packets can travel. */
#include "support/pair.h"

#include <errno.h>
#include <string.h>

static const uint32_t LENGTHS[] = { 0, 1, 16, 17, 256, 257, 1023, 1024, 1025, 4160, 4161, 100000 };

static struct pair *connected(void **state)
{
	pair_connect(*state);
	return *state;
}

static void sends_of_every_size_arrive(void **state)
{
	struct pair *pair = connected(state);

	/* Twice, since the first of a size finds no bounce buffer in the CQ. */
	for (size_t i = 0; i < 2 * ARRAY_SIZE(LENGTHS); i++) {
		const uint32_t length = LENGTHS[i / 2];
		struct ibv_sge sge = end_sge(&pair->a, 3, length);
		struct ibv_send_wr send = pair_request(pair, IBV_WR_SEND_WITH_IMM, &sge, 0);

		fill_pattern(pair->a.buffer + 3, length, i);
		memset(pair->b.buffer, 0xee, length + 8);
		end_post_recv(&pair->b, i, end_sge(&pair->b, 5, length + 2));
		send.imm_data = htobe32(length);
		end_post(&pair->a, send);
		const struct ibv_wc wc = pair_expect(pair, &pair->b, IBV_WC_SUCCESS);

		assert_int_equal(wc.wr_id, i);
		assert_int_equal(wc.opcode, IBV_WC_RECV);
		assert_int_equal(wc.byte_len, length);
		assert_int_equal(wc.wc_flags, IBV_WC_WITH_IMM);
		assert_int_equal(be32toh(wc.imm_data), length);
		assert_int_equal(wc.qp_num, qp_number(pair->b.qp));
		assert_memory_equal(pair->b.buffer + 5, pair->a.buffer + 3, length);
		assert_int_equal(pair->b.buffer[4] & pair->b.buffer[5 + length], 0xee);
		assert_int_equal(pair_expect(pair, &pair->a, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
	}
}

static void writes_and_reads_of_every_size_agree(void **state)
{
	struct pair *pair = connected(state);

	for (size_t i = 0; i < ARRAY_SIZE(LENGTHS); i++) {
		struct ibv_sge out = end_sge(&pair->a, 0, LENGTHS[i]);
		struct ibv_sge in = end_sge(&pair->a, PAIR_BUFFER / 2, LENGTHS[i]);

		fill_pattern(pair->a.buffer, LENGTHS[i], i);
		end_post(&pair->a, pair_request(pair, IBV_WR_RDMA_WRITE, &out, 7));
		end_post(&pair->a, pair_request(pair, IBV_WR_RDMA_READ, &in, 7));
		assert_int_equal(pair_expect(pair, &pair->a, IBV_WC_SUCCESS).opcode,
		                 IBV_WC_RDMA_WRITE);
		assert_int_equal(pair_expect(pair, &pair->a, IBV_WC_SUCCESS).byte_len, LENGTHS[i]);
		assert_memory_equal(pair->b.buffer + 7, pair->a.buffer, LENGTHS[i]);
		assert_memory_equal(pair->a.buffer + PAIR_BUFFER / 2, pair->a.buffer, LENGTHS[i]);
		assert_int_equal(pair->b.buffer[7 + LENGTHS[i]], 0);
	}
	pair_expect_nothing(pair, &pair->b);
}

static void scatter_lists_are_followed(void **state)
{
	struct pair *pair = connected(state);
	struct ibv_sge from[] = { end_sge(&pair->a, 0, 1000),
		                  { 0, 0, 0 },
		                  end_sge(&pair->a, 5000, 3000) };
	struct ibv_sge to[] = { end_sge(&pair->b, 9000, 10), end_sge(&pair->b, 0, 2990),
		                end_sge(&pair->b, 20000, 5000) };
	struct ibv_recv_wr receive = { .sg_list = to, .num_sge = 3 }, *bad;
	struct ibv_send_wr send = pair_request(pair, IBV_WR_SEND, from, 0);

	fill_pattern(pair->a.buffer, 8000, 1);
	assert_int_equal(qp_post_recv(pair->b.qp, &receive, &bad), 0);
	send.num_sge = 3;
	end_post(&pair->a, send);
	assert_int_equal(pair_expect(pair, &pair->b, IBV_WC_SUCCESS).byte_len, 4000);
	assert_memory_equal(pair->b.buffer + 9000, pair->a.buffer, 10);
	assert_memory_equal(pair->b.buffer, pair->a.buffer + 10, 990);
	assert_memory_equal(pair->b.buffer + 990, pair->a.buffer + 5000, 2000);
	assert_memory_equal(pair->b.buffer + 20000, pair->a.buffer + 7000, 1000);
}

static void inline_data_is_taken_at_once_and_needs_no_key(void **state)
{
	struct pair *pair = connected(state);
	char text[] = "inline bytes, more than sixteen";
	struct ibv_sge sge = { (uintptr_t)text, sizeof(text), 0 };
	struct ibv_send_wr send = pair_request(pair, IBV_WR_SEND, &sge, 0);

	send.send_flags |= IBV_SEND_INLINE;
	end_post(&pair->a, send);
	memset(text, 0, sizeof(text));
	sim_advance(pair->sim, SEC);
	end_post_recv(&pair->b, 0, end_sge(&pair->b, 0, 100));
	pair_expect(pair, &pair->b, IBV_WC_SUCCESS);
	assert_string_equal((const char *)pair->b.buffer, "inline bytes, more than sixteen");
}

static void a_write_with_immediate_takes_a_receive(void **state)
{
	struct pair *pair = connected(state);
	struct ibv_sge sge = end_sge(&pair->a, 0, 3000);

	fill_pattern(pair->a.buffer, 3000, 2);
	end_post(&pair->a, pair_request(pair, IBV_WR_RDMA_WRITE_WITH_IMM, &sge, 0));
	pair_expect_nothing(pair, &pair->a);
	end_post_recv(&pair->b, 9, (struct ibv_sge){ 0 });
	const struct ibv_wc wc = pair_expect(pair, &pair->b, IBV_WC_SUCCESS);

	assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc.byte_len, 3000);
	assert_memory_equal(pair->b.buffer, pair->a.buffer, 3000);
}

static void unsignalled_requests_hold_their_slots_until_a_later_poll(void **state)
{
	struct pair *pair = connected(state);
	struct ibv_sge sge = end_sge(&pair->a, 0, 8);
	struct ibv_send_wr write = pair_request(pair, IBV_WR_RDMA_WRITE, &sge, 0), *bad = NULL;

	for (unsigned i = 1; i <= PAIR_DEPTH; i++) {
		write.wr_id = i;
		write.send_flags = i == PAIR_DEPTH ? IBV_SEND_SIGNALED : 0;
		end_post(&pair->a, write);
	}
	assert_int_equal(qp_post_send(pair->a.qp, &write, &bad), -ENOMEM);
	assert_ptr_equal(bad, &write);
	assert_int_equal(pair_expect(pair, &pair->a, IBV_WC_SUCCESS).wr_id, PAIR_DEPTH);
	pair_expect_nothing(pair, &pair->a);
	end_post(&pair->a, write);
}

static void a_full_queue_remembers_a_signalled_request_that_has_completed(void **state)
{
	struct pair *pair = connected(state);
	struct ibv_sge sge = end_sge(&pair->a, 0, 8);
	struct ibv_send_wr write = pair_request(pair, IBV_WR_RDMA_WRITE, &sge, 0), *bad;

	for (unsigned i = 0; i < PAIR_DEPTH; i++) {
		write.send_flags = i == 1 ? IBV_SEND_SIGNALED : 0;
		end_post(&pair->a, write);
	}
	assert_int_equal(qp_post_send(pair->a.qp, &write, &bad), -ENOMEM);
	pair_expect_why(pair, "poll sooner");
}

static void waiting_sends_keep_their_order_wherever_the_queue_starts(void **state)
{
	struct pair *pair = *state;
	uint64_t next = 0;

	pair->a.attr.rnr_retry = 7;
	pair_connect(pair);
	for (unsigned depth = 1; depth <= PAIR_DEPTH; next += depth++) {
		for (unsigned i = 0; i < depth; i++) {
			struct ibv_sge sge = end_sge(&pair->a, 0, i + 1);
			struct ibv_send_wr send = pair_request(pair, IBV_WR_SEND, &sge, 0);

			send.wr_id = next + i;
			end_post(&pair->a, send);
		}
		for (unsigned i = 0; i < depth; i++) {
			end_post_recv(&pair->b, next + i, end_sge(&pair->b, 0, PAIR_DEPTH));
			const struct ibv_wc received = pair_expect(pair, &pair->b, IBV_WC_SUCCESS);

			assert_int_equal(received.wr_id, next + i);
			assert_int_equal(received.byte_len, i + 1);
			assert_int_equal(pair_expect(pair, &pair->a, IBV_WC_SUCCESS).wr_id,
			                 next + i);
		}
	}
}

static void atomics_return_the_old_value(void **state)
{
	struct pair *pair = connected(state);
	struct ibv_sge first = end_sge(&pair->a, 0, 8), second = end_sge(&pair->a, 8, 8);
	struct ibv_send_wr add = pair_request(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, &first, 0);
	struct ibv_send_wr swap = pair_request(pair, IBV_WR_ATOMIC_CMP_AND_SWP, &second, 0);
	const uint64_t start = 40, results[] = { 40, 42 }, end = 7;

	memcpy(pair->b.buffer, &start, sizeof(start));
	add.wr.atomic.compare_add = 2;
	swap.wr.atomic.compare_add = 42;
	swap.wr.atomic.swap = end;
	end_post(&pair->a, add);
	end_post(&pair->a, swap);
	assert_int_equal(pair_expect(pair, &pair->a, IBV_WC_SUCCESS).opcode, IBV_WC_FETCH_ADD);
	assert_int_equal(pair_expect(pair, &pair->a, IBV_WC_SUCCESS).opcode, IBV_WC_COMP_SWAP);
	assert_memory_equal(pair->a.buffer, results, sizeof(results));
	assert_memory_equal(pair->b.buffer, &end, sizeof(end));
}

/* Leaves "small" waiting in b's CQ, for the start of b's buffer. */
static void send_unpolled(struct pair *pair)
{
	struct ibv_sge sge = end_sge(&pair->a, 0, 6);

	memcpy(pair->a.buffer, "small", 6);
	end_post_recv(&pair->b, 0, end_sge(&pair->b, 0, 6));
	end_post(&pair->a, pair_request(pair, IBV_WR_SEND, &sge, 0));
	pair_expect(pair, &pair->a, IBV_WC_SUCCESS);
}

static void a_waiting_send_does_not_overwrite_a_later_write(void **state)
{
	struct pair *pair = connected(state);
	struct ibv_sge sge = end_sge(&pair->a, 100, 2);

	send_unpolled(pair);
	memcpy(pair->a.buffer + 100, "he", 2);
	end_post(&pair->a, pair_request(pair, IBV_WR_RDMA_WRITE, &sge, 1));
	pair_expect(pair, &pair->a, IBV_WC_SUCCESS);
	pair_expect(pair, &pair->b, IBV_WC_SUCCESS);
	assert_string_equal((const char *)pair->b.buffer, "shell");
}

static void a_waiting_send_is_seen_by_a_later_read(void **state)
{
	struct pair *pair = connected(state);
	struct ibv_sge sge = end_sge(&pair->a, 100, 6);

	send_unpolled(pair);
	end_post(&pair->a, pair_request(pair, IBV_WR_RDMA_READ, &sge, 0));
	pair_expect(pair, &pair->a, IBV_WC_SUCCESS);
	assert_string_equal((const char *)pair->a.buffer + 100, "small");
}

static void a_waiting_send_lands_before_deregistration(void **state)
{
	struct pair *pair = connected(state);

	send_unpolled(pair);
	assert_int_equal(region_deregister(pair->b.region), 0);
	pair->b.region = NULL;
	assert_string_equal((const char *)pair->b.buffer, "small");
	pair->b.buffer[0] = 0;
	pair_expect(pair, &pair->b, IBV_WC_SUCCESS);
	assert_int_equal(pair->b.buffer[0], 0);
}

static void a_waiting_send_lands_before_its_qp_goes(void **state)
{
	struct pair *pair = connected(state);

	send_unpolled(pair);
	pair_remake(pair, IBV_QPT_RC, NULL);
	assert_string_equal((const char *)pair->b.buffer, "small");
	pair_expect_nothing(pair, &pair->b);
}

static void a_reset_qp_can_be_connected_again(void **state)
{
	struct pair *pair = connected(state);
	const struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };

	send_unpolled(pair);
	end_post_recv(&pair->b, 77, end_sge(&pair->b, 500, 6));
	assert_int_equal(qp_modify(pair->a.qp, &reset, IBV_QP_STATE), 0);
	assert_int_equal(qp_modify(pair->b.qp, &reset, IBV_QP_STATE), 0);
	pair_connect(pair);
	send_unpolled(pair);
	assert_int_equal(pair_expect(pair, &pair->b, IBV_WC_SUCCESS).wr_id, 0);
	pair_expect_nothing(pair, &pair->b);
}

static void a_drained_queue_waits_for_rts(void **state)
{
	struct pair *pair = connected(state);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct ibv_sge sge = end_sge(&pair->a, 0, 8);

	assert_int_equal(qp_modify(pair->a.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY),
	                 0);
	end_post(&pair->a, pair_request(pair, IBV_WR_RDMA_WRITE, &sge, 0));
	pair_expect_nothing(pair, &pair->a);
	assert_int_equal(pair->a.events, 1U << IBV_EVENT_SQ_DRAINED);
	attr.qp_state = IBV_QPS_RTS;
	assert_int_equal(qp_modify(pair->a.qp, &attr, IBV_QP_STATE), 0);
	pair_expect(pair, &pair->a, IBV_WC_SUCCESS);
}

static void a_datagram_comes_after_room_for_the_grh(void **state)
{
	struct pair *pair = *state;
	struct ibv_sge sge = end_sge(&pair->a, 0, 12);
	struct ibv_send_wr send = pair_request(pair, IBV_WR_SEND, &sge, 0);
	struct ah ah;

	pair_remake(pair, IBV_QPT_UD, NULL);
	pair_connect(pair);
	send.wr.ud.ah = &ah.verbs;
	send.wr.ud.remote_qpn = qp_number(pair->b.qp);
	send.wr.ud.remote_qkey = PAIR_QKEY;
	for (unsigned round = 0; round < 4; round++) {
		const bool global = round % 2;

		pair->a.attr.ah_attr.is_global = global;
		assert_int_equal(
			ah_create(pair->a.stack->hca, &pair->a.pd, &pair->a.attr.ah_attr, &ah), 0);
		fill_pattern(pair->a.buffer, 12, round);
		pair->b.buffer[0] = 0;
		end_post_recv(&pair->b, 0, end_sge(&pair->b, 0, 52));
		end_post(&pair->a, send);
		ah_destroy(&ah);
		const struct ibv_wc wc = pair_expect(pair, &pair->b, IBV_WC_SUCCESS);

		assert_int_equal(wc.byte_len, 52);
		assert_int_equal(wc.src_qp, qp_number(pair->a.qp));
		assert_int_equal(wc.slid, pair->b.attr.ah_attr.dlid);
		assert_int_equal(wc.wc_flags, global ? IBV_WC_GRH : 0);
		assert_int_equal(pair->b.buffer[0] >> 4, global ? 6 : 0);
		assert_memory_equal(pair->b.buffer + 40, pair->a.buffer, 12);
	}
}

static void an_unreliable_connection_drops_what_finds_no_receive(void **state)
{
	struct pair *pair = *state;
	struct ibv_sge sge = end_sge(&pair->a, 0, 5000);

	pair_remake(pair, IBV_QPT_UC, NULL);
	pair_connect(pair);
	end_post(&pair->a, pair_request(pair, IBV_WR_SEND, &sge, 0));
	pair_expect(pair, &pair->a, IBV_WC_SUCCESS);
	pair_expect_why(pair, "had no receive posted");
	fill_pattern(pair->a.buffer, 5000, 3);
	end_post_recv(&pair->b, 0, end_sge(&pair->b, 0, 5000));
	end_post(&pair->a, pair_request(pair, IBV_WR_SEND, &sge, 0));
	pair_expect(pair, &pair->b, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer, pair->a.buffer, 5000);
}

static void a_shared_queue_warns_when_it_runs_low(void **state)
{
	struct pair *pair = *state;
	struct ibv_srq_attr attr = { .max_wr = 4, .max_sge = 1, .srq_limit = 2 };
	struct ibv_sge to = end_sge(&pair->b, 0, 8), from = end_sge(&pair->a, 0, 8);
	struct ibv_recv_wr receive = { .sg_list = &to, .num_sge = 1 }, *bad;
	struct srq *srq;

	assert_int_equal(srq_create(pair->b.stack->hca, &pair->b.pd, &attr, &pair->b.sink, &srq),
	                 0);
	pair_remake(pair, IBV_QPT_RC, srq);
	pair_connect(pair);
	for (receive.wr_id = 0; receive.wr_id < 5; receive.wr_id++)
		assert_int_equal(srq_post(srq, &receive, &bad), receive.wr_id < 4 ? 0 : -ENOMEM);
	assert_int_equal(srq_modify(srq, &attr, IBV_SRQ_LIMIT), 0);
	for (unsigned i = 0; i < 3; i++) {
		assert_int_equal(pair->b.events, 0);
		end_post(&pair->a, pair_request(pair, IBV_WR_SEND, &from, 0));
		assert_int_equal(pair_expect(pair, &pair->b, IBV_WC_SUCCESS).wr_id, i);
	}
	assert_int_equal(pair->b.events, 1U << IBV_EVENT_SRQ_LIMIT_REACHED);
	assert_int_equal(srq_destroy(srq), -EBUSY);
	pair_remake(pair, IBV_QPT_RC, NULL);
	assert_int_equal(srq_destroy(srq), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(sends_of_every_size_arrive),
		PAIR_TEST(writes_and_reads_of_every_size_agree),
		PAIR_TEST(scatter_lists_are_followed),
		PAIR_TEST(inline_data_is_taken_at_once_and_needs_no_key),
		PAIR_TEST(a_write_with_immediate_takes_a_receive),
		PAIR_TEST(unsignalled_requests_hold_their_slots_until_a_later_poll),
		PAIR_TEST(a_full_queue_remembers_a_signalled_request_that_has_completed),
		PAIR_TEST(waiting_sends_keep_their_order_wherever_the_queue_starts),
		PAIR_TEST(atomics_return_the_old_value),
		PAIR_TEST(a_waiting_send_does_not_overwrite_a_later_write),
		PAIR_TEST(a_waiting_send_is_seen_by_a_later_read),
		PAIR_TEST(a_waiting_send_lands_before_deregistration),
		PAIR_TEST(a_waiting_send_lands_before_its_qp_goes),
		PAIR_TEST(a_reset_qp_can_be_connected_again),
		PAIR_TEST(a_drained_queue_waits_for_rts),
		PAIR_TEST(a_datagram_comes_after_room_for_the_grh),
		PAIR_TEST(an_unreliable_connection_drops_what_finds_no_receive),
		PAIR_TEST(a_shared_queue_warns_when_it_runs_low),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
