/*
 * Litmus tests: small programs, each run under many seeds. One returns its outcome, and every
 * outcome that an adapter may give must show, and no other. tests/e2e/test_litmus.py has those of
 * the connection manager.
 */
#include "base/sys.h"
#include "mem/pin.h"
#include "support/seeds.h"
#include "transport/qp.h"

#include <string.h>
#include <sys/mman.h>

enum {
	TRIES = 2000,
	LENGTH = 200,
	FLAG = 4096,
	SPARE = 8192,
	OLD = 1,
	NEW = 2,
};

/* Most programs have these two. */
enum outcome {
	IN_ORDER = 1, /* as if each request were carried out in its post */
	OUT_OF_ORDER = 2,
	EITHER = IN_ORDER | OUT_OF_ORDER,
};

typedef enum outcome program_t(struct pair *pair);

static struct variant {
	enum ibv_wr_opcode opcode;
	unsigned flags;
	uint32_t length;
	struct end *from;
	uint32_t data_key, flag_key;
} variant;

static void expect(struct pair *pair, program_t *program, struct variant how, enum outcome allowed)
{
	const uint32_t tries = seeds_wanted(TRIES);
	unsigned seen = 0;

	variant = how;
	for (uint32_t seed = 0; seed < tries; seed++) {
		pair_reseed(pair, seed);
		memset(pair->a.buffer, OLD, LENGTH);
		memset(pair->b.buffer, OLD, LENGTH);
		pair->b.buffer[FLAG] = 0;
		memset(pair->a.buffer + SPARE, NEW, LENGTH);
		seen |= program(pair);
		if (seen & ~allowed)
			fail_msg("seed %u gives a forbidden outcome", seed);
	}
	assert_int_equal(seen, allowed);
}

#define EXPECT(program, allowed, ...)                                                              \
	expect(pair, program, (struct variant){ __VA_ARGS__ }, allowed)

static enum outcome in_order_if(bool condition)
{
	return condition ? IN_ORDER : OUT_OF_ORDER;
}

static struct pair *connected(void **state)
{
	pair_connect(*state);
	return *state;
}

static void succeed(struct pair *pair, struct end *end, int count)
{
	while (count--)
		assert_int_equal(pair_await(pair, end).status, IBV_WC_SUCCESS);
}

struct post {
	enum ibv_wr_opcode opcode;
	uint32_t local, remote, length;
	unsigned flags;
	uint32_t key;
	struct end *from;
};

static void post_as(struct pair *pair, struct post post)
{
	const bool atomic = post.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	struct end *from = post.from ?: &pair->a;
	struct ibv_sge sge = end_sge(from, post.local, atomic ? 8 : post.length ?: LENGTH);
	struct ibv_send_wr request = pair_request(pair, post.opcode, &sge, post.remote);

	request.send_flags |= post.flags;
	if (atomic)
		request.wr.atomic.compare_add = 1;
	else if (post.key)
		request.wr.rdma.rkey = post.key;
	end_post(from, request);
}

#define POST(...) post_as(pair, (struct post){ __VA_ARGS__ })

static void step_until(struct pair *pair, const volatile uint8_t *byte, uint8_t value)
{
	for (int steps = 0; *byte != value; steps++) {
		assert_true(steps < 10000);
		pair_step(pair);
	}
}

static enum outcome reuse_buffer(struct pair *pair)
{
	memset(pair->b.buffer, 0, LENGTH);
	POST(.opcode = IBV_WR_RDMA_WRITE, .length = 64, .flags = variant.flags);
	memset(pair->a.buffer, NEW, LENGTH);
	succeed(pair, &pair->a, 1);
	assert_int_not_equal(pair->b.buffer[63], 0);
	return in_order_if(pair->b.buffer[63] == OLD);
}

static void a_buffer_is_read_at_any_time_unless_inline(void **state)
{
	struct pair *pair = connected(state);

	EXPECT(reuse_buffer, EITHER, 0);
	EXPECT(reuse_buffer, IN_ORDER, .flags = IBV_SEND_INLINE);
}

static enum outcome use_result_early(struct pair *pair)
{
	POST(.opcode = variant.opcode, .local = SPARE);
	sim_settle(pair->sim);
	const bool landed = pair->a.buffer[SPARE] == OLD;

	succeed(pair, &pair->a, 1);
	assert_int_equal(pair->a.buffer[SPARE], OLD);
	return in_order_if(landed);
}

static void a_result_lands_at_any_time_until_its_completion(void **state)
{
	struct pair *pair = connected(state);

	EXPECT(use_result_early, EITHER, .opcode = IBV_WR_RDMA_READ);
	EXPECT(use_result_early, EITHER, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static enum outcome read_then_overwrite(struct pair *pair)
{
	POST(.opcode = IBV_WR_RDMA_READ);
	POST(.opcode = IBV_WR_RDMA_WRITE, .local = SPARE, .flags = variant.flags);
	succeed(pair, &pair->a, 2);
	assert_int_equal(pair->b.buffer[0], NEW);
	return in_order_if(pair->a.buffer[0] == OLD);
}

static enum outcome send_result_on(struct pair *pair)
{
	POST(.opcode = variant.opcode, .local = SPARE);
	POST(.opcode = IBV_WR_RDMA_WRITE, .local = SPARE, .remote = FLAG, .length = 8,
	     .flags = variant.flags);
	succeed(pair, &pair->a, 2);
	return in_order_if(pair->b.buffer[FLAG] == OLD);
}

static void only_a_fence_waits_for_a_read_or_an_atomic(void **state)
{
	struct pair *pair = connected(state);

	EXPECT(read_then_overwrite, EITHER, 0);
	EXPECT(read_then_overwrite, IN_ORDER, .flags = IBV_SEND_FENCE);
	EXPECT(send_result_on, EITHER, .opcode = IBV_WR_RDMA_READ);
	EXPECT(send_result_on, EITHER, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD);
	EXPECT(send_result_on, IN_ORDER, .opcode = IBV_WR_RDMA_READ, .flags = IBV_SEND_FENCE);
	EXPECT(send_result_on, IN_ORDER, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
	       .flags = IBV_SEND_FENCE);
}

static enum outcome data_then_flag(struct pair *pair)
{
	const bool sends = variant.opcode == IBV_WR_SEND;
	const bool adds = variant.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

	if (sends)
		end_post_recv(&pair->b, 0, end_sge(&pair->b, FLAG, LENGTH));
	POST(.opcode = IBV_WR_RDMA_WRITE, .local = SPARE, .key = variant.data_key);
	POST(.opcode = variant.opcode, .local = adds ? FLAG : 0, .remote = FLAG,
	     .key = variant.flag_key, .from = variant.from);
	if (sends)
		succeed(pair, &pair->b, 1);
	step_until(pair, pair->b.buffer + FLAG, 1);
	const bool has_data = pair->b.buffer[0] == NEW;

	succeed(pair, &pair->a, 2);
	assert_int_equal(pair->b.buffer[0], NEW);
	return in_order_if(has_data);
}

static void queue_pairs_have_no_order_among_them(void **state)
{
	struct pair *pair = connected(state);
	struct end a = pair->a, b = pair->b;

	a.qp = b.qp = NULL;
	end_make_qp(&a, IBV_QPT_RC, NULL);
	end_make_qp(&b, IBV_QPT_RC, NULL);
	end_connect(pair, &a, &b);
	end_connect(pair, &b, &a);
	EXPECT(data_then_flag, EITHER, .opcode = IBV_WR_RDMA_WRITE, .from = &a);
	EXPECT(data_then_flag, IN_ORDER, .opcode = IBV_WR_RDMA_WRITE);
	pair->sim->fabric.root->check.freedoms &= ~(1U << FREEDOM_QP_ORDER);
	EXPECT(data_then_flag, IN_ORDER, .opcode = IBV_WR_RDMA_WRITE, .from = &a);
	assert_int_equal(qp_destroy(a.qp) | qp_destroy(b.qp), 0);
}

static void relaxed_writes_land_in_any_order(void **state)
{
	struct pair *pair = connected(state);
	struct region *region;

	assert_int_equal(region_register(pair->b.stack->hca, &pair->b.pd, pair->b.buffer,
	                                 PAIR_BUFFER, (uintptr_t)pair->b.buffer,
	                                 ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING, &region),
	                 0);
	const uint32_t key = region_key(region);

	EXPECT(data_then_flag, EITHER, .opcode = IBV_WR_RDMA_WRITE, .data_key = key,
	       .flag_key = key);
	EXPECT(data_then_flag, IN_ORDER, .opcode = IBV_WR_RDMA_WRITE, .data_key = key);
	EXPECT(data_then_flag, IN_ORDER, .opcode = IBV_WR_SEND, .data_key = key);
	EXPECT(data_then_flag, IN_ORDER, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .data_key = key);
	assert_int_equal(region_deregister(region), 0);
}

static enum outcome request_and_reply(struct pair *pair)
{
	end_post_recv(&pair->a, 0, end_sge(&pair->a, FLAG, LENGTH));
	end_post_recv(&pair->b, 0, end_sge(&pair->b, FLAG, LENGTH));
	POST(.opcode = IBV_WR_SEND);
	succeed(pair, &pair->b, 1);
	POST(.opcode = IBV_WR_SEND, .from = &pair->b);
	const struct ibv_wc first = pair_await(pair, &pair->a);

	succeed(pair, &pair->a, 1);
	succeed(pair, &pair->b, 1);
	return in_order_if(first.opcode == IBV_WC_SEND);
}

static void a_reply_may_complete_before_its_request(void **state)
{
	struct pair *pair = connected(state);

	EXPECT(request_and_reply, EITHER, 0);
}

static struct channel *channel;
static int channel_fd;

static bool take_event(void)
{
	struct event_sink *sink;

	return channel_take(channel, channel_fd, NULL, &sink) == 0;
}

static bool has_completion(const struct end *end)
{
	return ring_has_news(&end->stack->fabric.segment, &end->cq->shared->ring);
}

/* A completion that comes after the arming always gives its event. */
static enum outcome poll_then_arm(struct pair *pair)
{
	POST(.opcode = IBV_WR_RDMA_WRITE);
	const bool polled = has_completion(&pair->a);

	assert_int_equal(cq_arm(pair->a.cq, false), 0);
	const bool came_between = !polled && has_completion(&pair->a);

	succeed(pair, &pair->a, 1);
	const bool fired = take_event();

	assert_true(fired || polled || came_between);
	POST(.opcode = IBV_WR_RDMA_WRITE);
	succeed(pair, &pair->a, 1);
	assert_int_equal(take_event(), !fired);
	return in_order_if(fired || polled);
}

static enum outcome arm_and_wait(struct pair *pair)
{
	assert_int_equal(cq_arm(pair->a.cq, false), 0);
	const bool uncaused = take_event();

	POST(.opcode = IBV_WR_RDMA_WRITE);
	succeed(pair, &pair->a, 1);
	assert_int_equal(take_event(), !uncaused);
	return in_order_if(!uncaused);
}

static enum outcome arm_then_poll(struct pair *pair)
{
	struct ibv_wc wc;

	POST(.opcode = IBV_WR_RDMA_WRITE);
	assert_int_equal(cq_arm(pair->a.cq, false), 0);
	const bool polled = cq_take(pair->a.cq, 1, &wc), empty_event = polled && take_event();

	if (!empty_event) {
		POST(.opcode = IBV_WR_RDMA_WRITE);
		succeed(pair, &pair->a, 2 - polled);
		assert_true(take_event());
	}
	return in_order_if(!empty_event);
}

static void events_are_missed_and_may_be_empty(void **state)
{
	struct pair *pair = *state;
	struct end *end = &pair->a;
	struct cq *plain = end->cq;

	assert_int_equal(channel_create(end->stack->hca, 0, &channel, &channel_fd), 0);
	assert_int_equal(sys(fcntl, channel_fd, F_SETFL, O_NONBLOCK), 0);
	assert_int_equal(cq_create(end->stack->hca, end->pd.node, &(uint32_t){ 2 * PAIR_DEPTH },
	                           channel, &end->sink, &end->cq),
	                 0);
	end_make_qp(end, IBV_QPT_RC, NULL);
	pair_connect(pair);
	EXPECT(poll_then_arm, EITHER, 0);
	EXPECT(arm_then_poll, EITHER, 0);
	EXPECT(arm_and_wait, IN_ORDER, 0);
	pair->sim->fabric.root->check.freedoms = FREEDOMS_ALL;
	EXPECT(arm_and_wait, EITHER, 0);
	assert_int_equal(qp_destroy(end->qp) | cq_destroy(end->cq), 0);
	end->qp = NULL;
	end->cq = plain;
	channel_destroy(channel);
	sys_close(channel_fd);
}

static void reconnect(struct pair *pair)
{
	const struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };

	assert_int_equal(qp_modify(pair->a.qp, &reset, IBV_QP_STATE), 0);
	assert_int_equal(qp_modify(pair->b.qp, &reset, IBV_QP_STATE), 0);
	sim_settle(pair->sim);
	pair_connect(pair);
}

static enum outcome overlap_reads(struct pair *pair)
{
	const int depth = pair->a.attr.max_rd_atomic;
	int done = 0;
	struct ibv_wc wc = { 0 };

	for (int i = 0; i < 2 * depth; i++) {
		POST(.opcode = variant.opcode, .local = SPARE, .flags = variant.flags);
		if (pair->sim->fabric.root->check.seed % 5 == 0)
			pair_step(pair);
	}
	while (done < 2 * depth && (wc = pair_await(pair, &pair->a)).status == IBV_WC_SUCCESS)
		done++;
	if (done == 2 * depth)
		return IN_ORDER;
	assert_int_equal(wc.status, IBV_WC_REM_INV_REQ_ERR);
	assert_true(done >= pair->b.attr.max_dest_rd_atomic);
	assert_int_equal(end_state(&pair->b), IBV_QPS_ERR);
	reconnect(pair);
	return OUT_OF_ORDER;
}

static void reads_overlap_and_a_smaller_responder_refuses(void **state)
{
	struct pair *pair = connected(state);

	EXPECT(overlap_reads, IN_ORDER, .opcode = IBV_WR_RDMA_READ);
	pair->b.attr.max_dest_rd_atomic = pair->a.attr.max_rd_atomic - 1;
	reconnect(pair);
	EXPECT(overlap_reads, EITHER, .opcode = IBV_WR_RDMA_READ);
	EXPECT(overlap_reads, IN_ORDER, .opcode = IBV_WR_RDMA_READ, .flags = IBV_SEND_FENCE);
	EXPECT(overlap_reads, EITHER, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static enum outcome replace_pages(struct pair *pair)
{
	struct hca *hca = pair->a.stack->hca;
	const size_t size = (size_t)getpagesize();
	uint8_t *page = sys_map_pages(0, size);
	struct page_change change = { .fate = PAGES_UNMAPPED,
		                      .start = (uintptr_t)page,
		                      .end = (uintptr_t)page + size };
	struct region *region;

	assert_int_equal(
		region_register(hca, &pair->a.pd, page, size, (uintptr_t)page, ALL_ACCESS, &region),
		0);
	struct ibv_sge sge = { (uintptr_t)page, LENGTH, region_key(region) };

	end_post(&pair->a, pair_request(pair, IBV_WR_RDMA_READ, &sge, 0));
	pair_step(pair);
	pins_begin_change(hca_memory(hca), &change);
	assert_ptr_equal(sys_map_pages((uintptr_t)page, size), page);
	pins_end_change(hca_memory(hca), &change, true);
	end_post(&pair->a, pair_request(pair, IBV_WR_RDMA_READ, &sge, 0));
	succeed(pair, &pair->a, 2);
	end_post(&pair->a, pair_request(pair, IBV_WR_RDMA_WRITE, &sge, FLAG));
	succeed(pair, &pair->a, 1);
	const bool kept = !page[0] && pair->b.buffer[FLAG] == OLD;

	assert_int_equal(region_deregister(region), 0);
	sys(munmap, page, size);
	return in_order_if(kept);
}

static void a_region_keeps_its_pages(void **state)
{
	struct pair *pair = connected(state);

	EXPECT(replace_pages, IN_ORDER, 0);
}

static enum outcome post_then_fail(struct pair *pair)
{
	POST(.opcode = IBV_WR_RDMA_WRITE, .local = SPARE);
	assert_int_equal(qp_modify(pair->a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
	                           IBV_QP_STATE),
	                 0);
	const enum ibv_wc_status status = pair_await(pair, &pair->a).status;

	assert_int_equal(pair->b.buffer[0], NEW);
	assert_true(status == IBV_WC_SUCCESS || status == IBV_WC_WR_FLUSH_ERR);
	reconnect(pair);
	return in_order_if(status == IBV_WC_SUCCESS);
}

static void an_error_flushes_what_has_not_completed(void **state)
{
	struct pair *pair = connected(state);

	EXPECT(post_then_fail, EITHER, 0);
}

static enum outcome receive_late(struct pair *pair)
{
	const struct requester *requester = &pair->a.qp->shared->requester;
	const nsec_t rnr_time = 10240 * USEC;

	POST(.opcode = IBV_WR_SEND);
	pair_step(pair);
	const nsec_t refused_until = requester->rnr_until;

	end_post_recv(&pair->b, 0, end_sge(&pair->b, FLAG, LENGTH));
	succeed(pair, &pair->b, 1);
	assert_true(pair->sim->now >= refused_until);
	assert_true(!refused_until || pair->sim->now < refused_until + rnr_time);
	succeed(pair, &pair->a, 1);
	return in_order_if(!refused_until);
}

static void an_rnr_wait_lasts_its_whole_timer(void **state)
{
	struct pair *pair = connected(state);
	struct ibv_wc wc;

	EXPECT(receive_late, EITHER, 0);
	POST(.opcode = IBV_WR_SEND);
	sim_advance(pair->sim, 60 * SEC);
	assert_int_equal(cq_poll(pair->a.cq, 1, &wc), 0);
}

static enum outcome kill_peer(struct pair *pair)
{
	struct end peer = { .attr = pair->b.attr, .pd.node = pair->b.pd.node };
	struct hca *hca = (peer.stack = sim_join(pair->sim, "n2"))->hca;
	struct ibv_wc wc;

	assert_int_equal(cq_create(hca, peer.pd.node, &(uint32_t){ 4 }, NULL, NULL, &peer.cq), 0);
	end_make_qp(&peer, IBV_QPT_RC, NULL);
	end_make_qp(&pair->a, IBV_QPT_RC, NULL);
	end_connect(pair, &pair->a, &peer);
	end_connect(pair, &peer, &pair->a);
	end_post_recv(&pair->a, 0, end_sge(&pair->a, FLAG, LENGTH));
	sim_kill(pair->sim, peer.stack);
	sim_advance(pair->sim, 60 * SEC);
	const bool silent = !cq_poll(pair->a.cq, 1, &wc) && !pair->a.events;

	POST(.opcode = IBV_WR_SEND);
	assert_int_equal(pair_await(pair, &pair->a).status, IBV_WC_RETRY_EXC_ERR);
	return in_order_if(silent);
}

static void a_death_is_silent(void **state)
{
	struct pair *pair = *state;

	EXPECT(kill_peer, IN_ORDER, 0);
}

static enum outcome watch_receive_buffer(struct pair *pair)
{
	end_post_recv(&pair->b, 0, end_sge(&pair->b, 0, LENGTH));
	POST(.opcode = IBV_WR_SEND, .local = SPARE, .length = variant.length);
	succeed(pair, &pair->a, 1);
	const bool landed = pair->b.buffer[0] == NEW;

	succeed(pair, &pair->b, 1);
	assert_int_equal(pair->b.buffer[variant.length - 1], NEW);
	return in_order_if(landed);
}

static void only_a_small_send_waits_for_its_poll(void **state)
{
	struct pair *pair = connected(state);

	EXPECT(watch_receive_buffer, OUT_OF_ORDER, .length = 64);
	EXPECT(watch_receive_buffer, IN_ORDER, .length = 65);
	pair->sim->fabric.root->check.freedoms &= ~(1U << FREEDOM_SCATTER_TO_CQE);
	EXPECT(watch_receive_buffer, IN_ORDER, .length = 64);
}

static enum outcome watch_last_byte(struct pair *pair)
{
	POST(.opcode = IBV_WR_RDMA_WRITE, .local = SPARE);
	step_until(pair, pair->b.buffer + LENGTH - 1, NEW);
	const bool whole = pair->b.buffer[0] == NEW;

	succeed(pair, &pair->a, 1);
	step_until(pair, pair->b.buffer, NEW);
	return in_order_if(whole);
}

/* The opcode is that of a further request, or a Write for none. */
static enum outcome trust_completion(struct pair *pair)
{
	POST(.opcode = IBV_WR_RDMA_WRITE, .local = SPARE);
	succeed(pair, &pair->a, 1);
	if (variant.opcode == IBV_WR_SEND)
		end_post_recv(&pair->b, 0, end_sge(&pair->b, FLAG, LENGTH));
	if (variant.opcode != IBV_WR_RDMA_WRITE) {
		POST(.opcode = variant.opcode, .local = FLAG, .remote = FLAG);
		succeed(pair, variant.opcode == IBV_WR_SEND ? &pair->b : &pair->a, 1);
	}
	const bool seen = pair->b.buffer[0] == NEW;

	if (variant.opcode == IBV_WR_SEND)
		succeed(pair, &pair->a, 1);
	step_until(pair, pair->b.buffer, NEW);
	return in_order_if(seen);
}

static void be_pedantic(struct pair *pair, uint32_t freedoms)
{
	pair->sim->fabric.root->check.freedoms = FREEDOMS_USUAL | freedoms;
}

static void only_pedantic_writes_are_torn_or_unseen(void **state)
{
	struct pair *pair = connected(state);

	EXPECT(watch_last_byte, IN_ORDER, 0);
	EXPECT(trust_completion, IN_ORDER, .opcode = IBV_WR_RDMA_WRITE);
	be_pedantic(pair, FREEDOMS_ALL);
	EXPECT(watch_last_byte, EITHER, 0);
	EXPECT(trust_completion, EITHER, .opcode = IBV_WR_RDMA_WRITE);
	EXPECT(trust_completion, IN_ORDER, .opcode = IBV_WR_RDMA_READ);
	EXPECT(trust_completion, IN_ORDER, .opcode = IBV_WR_SEND);
}

static struct ah ah;
static uint32_t receives_posted;

/* Two messages, which differ in length. */
static enum outcome send_unreliably(struct pair *pair)
{
	struct ibv_wc arrived[2];

	for (; receives_posted < 2; receives_posted++)
		end_post_recv(&pair->b, 0, end_sge(&pair->b, FLAG, 2 * LENGTH));
	for (uint32_t length = 1; length <= 2; length++) {
		struct ibv_sge sge = end_sge(&pair->a, 0, length);
		struct ibv_send_wr request = pair_request(pair, IBV_WR_SEND, &sge, 0);

		request.wr.ud =
			(typeof(request.wr.ud)){ &ah.verbs, qp_number(pair->b.qp), PAIR_QKEY };
		end_post(&pair->a, request);
	}
	succeed(pair, &pair->a, 2);
	sim_advance(pair->sim, 100 * MSEC);
	const int count = cq_poll(pair->b.cq, 2, arrived);

	receives_posted -= (uint32_t)count;
	return in_order_if(count == 2 && arrived[0].byte_len < arrived[1].byte_len);
}

static void check_unreliable(struct pair *pair, enum ibv_qp_type type)
{
	pair_remake(pair, type, NULL);
	pair_connect(pair);
	receives_posted = 0;
	assert_int_equal(ah_create(pair->a.stack->hca, &pair->a.pd, &pair->a.attr.ah_attr, &ah), 0);
	be_pedantic(pair, 0);
	EXPECT(send_unreliably, IN_ORDER, 0);
	be_pedantic(pair, 1U << FREEDOM_LOSS);
	EXPECT(send_unreliably, EITHER, 0);
	be_pedantic(pair, 1U << FREEDOM_DATAGRAM_ORDER);
	EXPECT(send_unreliably, type == IBV_QPT_UD ? EITHER : IN_ORDER, 0);
	ah_destroy(&ah);
}

static void only_pedantic_messages_are_lost_or_reordered(void **state)
{
	check_unreliable(*state, IBV_QPT_UD);
	check_unreliable(*state, IBV_QPT_UC);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CHECKED_TEST(a_buffer_is_read_at_any_time_unless_inline),
		CHECKED_TEST(a_result_lands_at_any_time_until_its_completion),
		CHECKED_TEST(only_a_fence_waits_for_a_read_or_an_atomic),
		CHECKED_TEST(queue_pairs_have_no_order_among_them),
		CHECKED_TEST(relaxed_writes_land_in_any_order),
		CHECKED_TEST(a_reply_may_complete_before_its_request),
		CHECKED_TEST(events_are_missed_and_may_be_empty),
		CHECKED_TEST(reads_overlap_and_a_smaller_responder_refuses),
		CHECKED_TEST(a_region_keeps_its_pages),
		CHECKED_TEST(an_error_flushes_what_has_not_completed),
		CHECKED_TEST(an_rnr_wait_lasts_its_whole_timer),
		CHECKED_TEST(a_death_is_silent),
		CHECKED_TEST(only_a_small_send_waits_for_its_poll),
		CHECKED_TEST(only_pedantic_writes_are_torn_or_unseen),
		CHECKED_TEST(only_pedantic_messages_are_lost_or_reordered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
