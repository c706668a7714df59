#include "pair.h"

#include "report/journal.h"
#include "transport/qp.h"

#include <stdlib.h>
#include <string.h>

const enum carriage_mode PAIR_MODES[3] = { MODE_WHOLE, MODE_CUT, MODE_INBOX };

void fill_pattern(uint8_t *bytes, size_t length, uint64_t seed)
{
	for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
		const uint64_t word = mix64(seed << 32 | at);

		memcpy(bytes + at, &word, MIN(sizeof(word), length - at));
	}
}

static void note_event(struct event_sink *sink, enum ibv_event_type event, UNUSED uint8_t port)
{
	container_of(sink, struct end, sink)->events |= 1U << event;
}

void end_make_qp(struct end *end, enum ibv_qp_type type, struct srq *srq)
{
	struct qp_setup setup = {
		.type = type,
		.pd = &end->pd,
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.srq = srq,
		.cap = { PAIR_DEPTH, PAIR_DEPTH, PAIR_SGE, PAIR_SGE, 64 },
		.sink = &end->sink,
	};

	if (end->qp)
		assert_int_equal(qp_destroy(end->qp), 0);
	assert_int_equal(qp_create(end->stack->hca, &setup, &end->qp), 0);
}

void end_open(struct sim *sim, struct end *end, const char *host)
{
	uint32_t entries = 2 * PAIR_DEPTH;

	end->stack = sim_join(sim, host);
	end->sink.raise = note_event;
	end->buffer = aligned_alloc(4096, PAIR_BUFFER);
	assert_non_null(end->buffer);
	memset(end->buffer, 0, PAIR_BUFFER);
	struct hca *hca = end->stack->hca;

	assert_int_equal(
		pd_alloc(hca, sim->fabric.hosts[end->stack->process.host].first_adapter, &end->pd),
		0);
	assert_int_equal(cq_create(hca, end->pd.node, &entries, NULL, &end->sink, &end->cq), 0);
	assert_int_equal(region_register(hca, &end->pd, end->buffer, PAIR_BUFFER,
	                                 (uintptr_t)end->buffer, ALL_ACCESS, &end->region),
	                 0);
	end->key = region_key(end->region);
	end->attr = (struct ibv_qp_attr){
		.path_mtu = IBV_MTU_1024,
		.qkey = PAIR_QKEY,
		/* So that every test crosses the wrap. */
		.rq_psn = 0xfffffe,
		.sq_psn = 0xfffffe,
		.qp_access_flags = ALL_ACCESS,
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 20,
		.port_num = 1,
		.timeout = 12,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
}

void pair_add_fault(struct pair *pair, enum fault_action action, enum fault_kind kind, double rate)
{
	const struct fault_rule rule = {
		.action = action,
		.kind = kind,
		.from = EVERY_PORT,
		.to = EVERY_PORT,
		.count = FAULT_ALWAYS,
		.seed = action + 1,
		.rate = rate,
	};

	assert_int_equal(faults_add(&pair->sim->fabric, &rule, NULL), 0);
}

static int set_up(void **state, struct check_terms terms)
{
	struct pair *pair = calloc(1, sizeof(*pair));

	if (!pair)
		return -1;
	pair->mode = *(const enum carriage_mode *)*state;
	pair->sim = sim_start(NULL);
	pair->sim->fabric.root->check = terms;
	setenv("SOFTBAND_CROSS_MEMORY", pair->mode == MODE_INBOX ? "off" : "on", 1);
	end_open(pair->sim, &pair->a, "n1");
	end_open(pair->sim, &pair->b, "n2");
	pair_remake(pair, IBV_QPT_RC, NULL);
	/* A rule that could strike is enough to make the packets real. */
	if (pair->mode == MODE_CUT)
		pair_add_fault(pair, FAULT_DROP, KIND_ANY, 1e-15);
	*state = pair;
	return 0;
}

int pair_setup(void **state)
{
	return set_up(state, (struct check_terms){ 0 });
}

int pair_setup_checked(void **state)
{
	return set_up(state,
	              (struct check_terms){ .on = true, .freedoms = FREEDOMS_USUAL, .seed = 1 });
}

void end_close(struct end *end)
{
	if (end->qp)
		assert_int_equal(qp_destroy(end->qp), 0);
	if (end->region)
		assert_int_equal(region_deregister(end->region), 0);
	assert_int_equal(cq_destroy(end->cq), 0);
	assert_int_equal(pd_dealloc(&end->pd), 0);
	free(end->buffer);
}

int pair_teardown(void **state)
{
	struct pair *pair = *state;

	end_close(&pair->a);
	end_close(&pair->b);
	for (enum pool_id pool = 0; pool < ALL_POOLS; pool++)
		/* The subnet administrator keeps its agents. */
		if (pool != POOL_PROCESS && pool != POOL_SECTION && pool != POOL_MAD_AGENT)
			assert_int_equal(pool_live_count(&pair->sim->fabric.segment, pool), 0);
	sim_stop(pair->sim);
	free(pair);
	return 0;
}

void pair_remake(struct pair *pair, enum ibv_qp_type type, struct srq *srq)
{
	pair->type = type;
	pair->srq = srq;
	end_make_qp(&pair->a, type, NULL);
	end_make_qp(&pair->b, type, srq);
}

void end_connect(struct pair *pair, struct end *end, const struct end *peer)
{
	const struct fabric *fabric = &pair->sim->fabric;
	const bool connected = pair->type != IBV_QPT_UD, reliable = pair->type == IBV_QPT_RC;
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		                 (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY),
		[IBV_QPS_RTR] =
			(connected ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN
		                   : 0) |
			(reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN |
		                (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		                                    IBV_QP_MAX_QP_RD_ATOMIC
		                          : 0),
	};

	end->attr.dest_qp_num = qp_number(peer->qp);
	end->attr.ah_attr.port_num = 1;
	end->attr.ah_attr.dlid = fabric->ports[fabric->nodes[peer->pd.node].first_port + 1].lid;
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		end->attr.qp_state = state;
		assert_int_equal(qp_modify(end->qp, &end->attr, IBV_QP_STATE | masks[state]), 0);
	}
}

void pair_connect(struct pair *pair)
{
	end_connect(pair, &pair->a, &pair->b);
	end_connect(pair, &pair->b, &pair->a);
	/* As after a first message, so that each test's own meets the prediction too. */
	pair->a.qp->peer = pair->b.qp->shared;
}

struct ibv_sge end_sge(const struct end *end, uint32_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->buffer + offset, length, end->key };
}

void end_post_recv(struct end *end, uint64_t wr_id, struct ibv_sge sge)
{
	struct ibv_recv_wr request = { .wr_id = wr_id, .sg_list = &sge, .num_sge = 1 }, *bad;

	assert_int_equal(qp_post_recv(end->qp, &request, &bad), 0);
}

struct ibv_send_wr pair_request(const struct pair *pair, enum ibv_wr_opcode opcode,
                                struct ibv_sge *sge, uint32_t remote_offset)
{
	struct ibv_send_wr request = {
		.sg_list = sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
	};
	const uint64_t address = (uintptr_t)pair->b.buffer + remote_offset;

	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.wr.atomic.remote_addr = address;
		request.wr.atomic.rkey = pair->b.key;
	} else {
		request.wr.rdma.remote_addr = address;
		request.wr.rdma.rkey = pair->b.key;
	}
	return request;
}

void end_post(struct end *end, struct ibv_send_wr request)
{
	struct ibv_send_wr *bad;

	assert_int_equal(qp_post_send(end->qp, &request, &bad), 0);
}

enum ibv_qp_state end_state(struct end *end)
{
	struct ibv_qp_attr attr;

	qp_query(end->qp, &attr);
	return attr.qp_state;
}

struct ibv_wc pair_expect(struct pair *pair, struct end *end, enum ibv_wc_status status)
{
	const nsec_t limit = pair->sim->now + 60 * SEC;
	struct ibv_wc wc;

	sim_settle(pair->sim);
	for (bool running = true; cq_poll(end->cq, 1, &wc) != 1;
	     running = sim_step(pair->sim, limit))
		if (!running)
			fail_msg("no completion came");
	assert_int_equal(wc.status, status);
	return wc;
}

void pair_expect_nothing(struct pair *pair, struct end *end)
{
	struct ibv_wc wc;

	sim_settle(pair->sim);
	assert_int_equal(cq_poll(end->cq, 1, &wc), 0);
}

void pair_expect_why(const struct pair *pair, const char *words)
{
	static struct journal_entry entries[JOURNAL_ENTRIES];
	const size_t count = journal_read(pair->sim->fabric.segment.journal, entries);

	for (size_t i = 0; i < count; i++)
		if (strstr(entries[i].words.text, words))
			return;
	fail_msg("'%s' is not in the journal, which ends: %s", words,
	         count ? entries[count - 1].words.text : "(empty)");
}
