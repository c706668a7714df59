/* A sender that is stopped or killed inside a responder costs only its own message. */
#include "support/pair.h"
#include "transport/responder/responder.h"

#include <stdlib.h>
#include <string.h>

enum {
	STRANGER = 0x7fff, /* no critical section has this handle, as after its thread's death */
	ROOM = 200,
	LENGTH = 100,
	STRANGERS_LENGTH = GRH_SIZE + 7,
	RECEIVES = 5,
};

/* How far the stranger got. */
enum progress {
	LOCKED,
	TOOK_RECEIVE,
	PUSHED,
	COUNTED
};

struct scene {
	struct pair *pair;
	struct ah to_b;
};

static struct scene prepare(struct pair *pair, struct srq *srq)
{
	struct scene scene = { .pair = pair };

	pair_remake(pair, IBV_QPT_UD, srq);
	pair_connect(pair);
	assert_int_equal(
		ah_create(pair->a.stack->hca, &pair->a.pd, &pair->a.attr.ah_attr, &scene.to_b), 0);
	for (uint32_t i = 0; i < RECEIVES; i++) {
		struct ibv_sge room = end_sge(&pair->b, i * ROOM, ROOM);
		struct ibv_recv_wr receive = { .wr_id = i, .sg_list = &room, .num_sge = 1 }, *bad;

		assert_int_equal(srq ? srq_post(srq, &receive, &bad)
		                     : qp_post_recv(pair->b.qp, &receive, &bad),
		                 0);
	}
	return scene;
}

static void push(const struct end *b, const struct responder *responder)
{
	struct completion entry = responder_completion(b->qp->shared, responder, IBV_WC_SUCCESS);

	entry.byte_len = STRANGERS_LENGTH;
	cq_push(b->stack->hca, b->cq->shared, &entry, false);
}

static struct responder *intrude(const struct end *b, enum progress progress)
{
	struct responder *responder = responder_try_lock(b->qp->shared, STRANGER);

	assert_non_null(responder);
	if (progress >= TOOK_RECEIVE)
		assert_true(responder_take_receive(b->stack->hca, b->qp->shared, responder));
	if (progress >= PUSHED)
		push(b, responder);
	if (progress >= COUNTED)
		responder_count(responder);
	return responder;
}

static void revoke_stranger(const struct end *b)
{
	responder_release(responder_lock_as_owner(b->stack->hca, b->qp->shared));
}

static void post_datagram(struct scene *scene, uint64_t seed)
{
	struct pair *pair = scene->pair;
	struct ibv_sge data = end_sge(&pair->a, 0, LENGTH);
	struct ibv_send_wr request = pair_request(pair, IBV_WR_SEND, &data, 0);

	request.wr.ud.ah = &scene->to_b.verbs;
	request.wr.ud.remote_qpn = qp_number(pair->b.qp);
	request.wr.ud.remote_qkey = PAIR_QKEY;
	fill_pattern(pair->a.buffer, LENGTH, seed);
	end_post(&pair->a, request);
}

static void send_datagram(struct scene *scene, uint64_t seed)
{
	post_datagram(scene, seed);
	pair_expect(scene->pair, &scene->pair->a, IBV_WC_SUCCESS);
	sim_settle(scene->pair->sim);
}

static void expect_receive(struct pair *pair, uint64_t wr_id, uint32_t length)
{
	const struct ibv_wc completion = pair_expect(pair, &pair->b, IBV_WC_SUCCESS);

	assert_int_equal(completion.wr_id, wr_id);
	assert_int_equal(completion.byte_len, length);
}

static void expect_last_datagram(struct pair *pair, uint64_t wr_id)
{
	expect_receive(pair, wr_id, GRH_SIZE + LENGTH);
	assert_memory_equal(pair->b.buffer + wr_id * ROOM + GRH_SIZE, pair->a.buffer, LENGTH);
	pair_expect_nothing(pair, &pair->b);
}

static void try_each_progress(struct pair *pair, struct srq *srq, bool polls_first)
{
	for (enum progress progress = LOCKED; progress <= COUNTED; progress++) {
		struct scene scene = prepare(pair, srq);
		const bool arrived = progress >= PUSHED;

		intrude(&pair->b, progress);
		if (arrived && polls_first)
			expect_receive(pair, 0, STRANGERS_LENGTH);
		send_datagram(&scene, progress);
		if (arrived && !polls_first)
			expect_receive(pair, 0, STRANGERS_LENGTH);
		for (uint64_t wr_id = arrived; wr_id < RECEIVES; wr_id++) {
			expect_last_datagram(pair, wr_id);
			send_datagram(&scene, 10 + wr_id);
		}
		pair_expect_nothing(pair, &pair->b);
		ah_destroy(&scene.to_b);
	}
}

static void the_next_datagram_gets_the_next_free_receive(void **state)
{
	try_each_progress(*state, NULL, false);
	try_each_progress(*state, NULL, true);
}

static void so_it_does_from_a_shared_queue(void **state)
{
	struct pair *pair = *state;
	struct ibv_srq_attr attr = { .max_wr = PAIR_DEPTH, .max_sge = 1 };
	struct srq *srq;

	assert_int_equal(srq_create(pair->b.stack->hca, &pair->b.pd, &attr, &pair->b.sink, &srq),
	                 0);
	try_each_progress(pair, srq, false);
	try_each_progress(pair, srq, true);
	pair_remake(pair, IBV_QPT_UD, NULL);
	assert_int_equal(srq_destroy(srq), 0);
}

static void a_completion_that_comes_too_late_is_dropped(void **state)
{
	struct pair *pair = *state;
	struct scene scene = prepare(pair, NULL);
	const struct responder *first = intrude(&pair->b, TOOK_RECEIVE);

	revoke_stranger(&pair->b);
	push(&pair->b, first);
	/* The next revocation must not revive it. */
	intrude(&pair->b, TOOK_RECEIVE);
	send_datagram(&scene, 1);
	expect_last_datagram(pair, 0);
	ah_destroy(&scene.to_b);
}

/* Whether a wrote into b's CQ itself, with no help from b. */
static bool sends_directly(struct scene *scene, uint64_t wr_id)
{
	struct pair *pair = scene->pair;

	post_datagram(scene, wr_id);
	const bool direct = ring_has_news(&pair->sim->fabric.segment, &pair->b.cq->shared->ring);

	pair_expect(pair, &pair->a, IBV_WC_SUCCESS);
	expect_last_datagram(pair, wr_id);
	return direct;
}

static void others_keep_out_until_the_revoked_one_has_left(void **state)
{
	struct pair *pair = *state;
	struct scene scene = prepare(pair, NULL);
	struct stack *stranger = sim_join(pair->sim, "n3");
	struct section *section = section_begin(&stranger->hca->memory, 0);

	section_end(section);
	assert_true(sends_directly(&scene, 0));
	assert_non_null(responder_try_lock(pair->b.qp->shared, record_handle(&section->record)));
	revoke_stranger(&pair->b);
	assert_false(sends_directly(&scene, 1));
	assert_false(sends_directly(&scene, 2));
	sim_kill(pair->sim, stranger);
	assert_false(sends_directly(&scene, 3));
	assert_true(sends_directly(&scene, 4));
	ah_destroy(&scene.to_b);
}

static void a_flush_completes_each_receive_once(void **state)
{
	struct pair *pair = *state;
	struct scene scene = prepare(pair, NULL);
	const struct ibv_qp_attr failed = { .qp_state = IBV_QPS_ERR };
	const struct responder *stranger = intrude(&pair->b, TOOK_RECEIVE);

	assert_int_equal(qp_modify(pair->b.qp, &failed, IBV_QP_STATE), 0);
	push(&pair->b, stranger);
	for (uint64_t wr_id = 0; wr_id < RECEIVES; wr_id++)
		assert_int_equal(pair_expect(pair, &pair->b, IBV_WC_WR_FLUSH_ERR).wr_id, wr_id);
	pair_expect_nothing(pair, &pair->b);
	ah_destroy(&scene.to_b);
}

static void a_sender_that_wakes_after_the_flush_does_not_undo_it(void **state)
{
	struct pair *pair = *state;
	const struct ibv_qp_attr failed = { .qp_state = IBV_QPS_ERR };

	pair_connect(pair);
	for (uint64_t i = 0; i < RECEIVES; i++)
		end_post_recv(&pair->b, i, end_sge(&pair->b, 0, ROOM));
	struct responder *stranger = intrude(&pair->b, TOOK_RECEIVE);

	assert_int_equal(qp_modify(pair->b.qp, &failed, IBV_QP_STATE), 0);
	assert_true(responder_is_revoked(pair->b.qp->shared, stranger));
	push(&pair->b, stranger);
	responder_count(stranger);
	responder_advance(stranger, stranger->expected_psn + 1, true);
	responder_release(stranger);
	end_post_recv(&pair->b, RECEIVES, end_sge(&pair->b, 0, ROOM));
	/* One entry for each receive, and the stranger's, which a poll drops. */
	const struct ring *ring = &pair->b.cq->shared->ring;

	assert_int_equal(ring->tail - ring->head, RECEIVES + 2);
	for (uint64_t wr_id = 0; wr_id <= RECEIVES; wr_id++)
		assert_int_equal(pair_expect(pair, &pair->b, IBV_WC_WR_FLUSH_ERR).wr_id, wr_id);
	pair_expect_nothing(pair, &pair->b);
}

static void a_shared_queue_s_limit_gives_one_event_however_many_tell(void **state)
{
	struct pair *pair = *state;
	struct ibv_srq_attr attr = { .max_wr = PAIR_DEPTH, .max_sge = 1, .srq_limit = 1 };
	struct srq *srq;

	assert_int_equal(srq_create(pair->b.stack->hca, &pair->b.pd, &attr, &pair->b.sink, &srq),
	                 0);
	for (unsigned setting = 0; setting < 2; setting++) {
		assert_int_equal(srq_modify(srq, &attr, IBV_SRQ_LIMIT), 0);
		const uint64_t armed = srq->shared->limit;

		for (unsigned sender = 0; sender < 2; sender++) {
			pair->b.events = 0;
			srq->shared->limit = armed;
			srq_check_limit(pair->a.stack->hca, srq->shared);
			sim_settle(pair->sim);
			assert_int_equal(pair->b.events,
			                 sender ? 0 : 1U << IBV_EVENT_SRQ_LIMIT_REACHED);
		}
	}
	assert_int_equal(srq_destroy(srq), 0);
}

static void a_qp_that_its_killed_peer_failed_is_flushed(void **state)
{
	struct pair *pair = *state;
	struct end doomed = { 0 };

	end_open(pair->sim, &doomed, "n3");
	end_make_qp(&doomed, IBV_QPT_RC, NULL);
	end_connect(pair, &doomed, &pair->b);
	end_connect(pair, &pair->b, &doomed);
	end_post_recv(&pair->b, 0, end_sge(&pair->b, 0, ROOM));
	intrude(&pair->b, TOOK_RECEIVE);
	pair->b.qp->shared->state = IBV_QPS_ERR;
	assert_int_equal(region_deregister(doomed.region), 0);
	free(doomed.buffer);
	sim_kill(pair->sim, doomed.stack);
	pair_expect(pair, &pair->b, IBV_WC_WR_FLUSH_ERR);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(the_next_datagram_gets_the_next_free_receive),
		PAIR_TEST(so_it_does_from_a_shared_queue),
		PAIR_TEST(a_completion_that_comes_too_late_is_dropped),
		PAIR_TEST_IN(others_keep_out_until_the_revoked_one_has_left, MODE_WHOLE, ""),
		PAIR_TEST(a_flush_completes_each_receive_once),
		PAIR_TEST(a_sender_that_wakes_after_the_flush_does_not_undo_it),
		PAIR_TEST_IN(a_shared_queue_s_limit_gives_one_event_however_many_tell, MODE_WHOLE,
		             ""),
		PAIR_TEST_IN(a_qp_that_its_killed_peer_failed_is_flushed, MODE_WHOLE, ""),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
