/* Whatever is amiss, a predicted request and one that goes the ordinary way look the same. */
#include "shm/block.h"
#include "support/pair.h"
#include "transport/requester/fast_path.h"
#include "verbs/kernel.h"

#include <string.h>

enum {
	LENGTH = 12,
	ROOM = 8192,
	COMPLETIONS_MAX = 8,
};

/* One Send or Write from a to b, and b's receive for it, before they are posted. */
struct trial {
	struct pair *pair;
	struct qp_record *a, *b;
	struct ibv_sge data[2], room[2];
	struct ibv_send_wr send;
	struct ibv_recv_wr receive;
	bool no_receive;
	offset_t block; /* what b receives into, if not its buffer */
	struct region *block_region;
};

struct end_outcome {
	struct ibv_wc at_once[COMPLETIONS_MAX], later[COMPLETIONS_MAX];
	uint64_t packets, bytes;
	uint32_t events, state, msn;
	uint8_t buffer[ROOM];
};

struct outcome {
	struct end_outcome a, b;
};

enum twist {
	NONE,
	INLINE,
	UNSIGNALLED,
	GATHERED,
	BOUNCED,
	SEVERAL_PACKETS,
	SHARED_QUEUE,
	RECEIVE_IN_SEGMENT,
	PEER_ARMED,
	OVER_WAITING_SEND,
	/* With these, a Write is not predicted, */
	IMMEDIATE,
	BAD_REMOTE_KEY,
	BEYOND_REGION,
	REGION_FORBIDS_WRITES,
	PEER_FORBIDS_WRITES,
	PEER_OF_OTHER_PD,
	/* with these, a Send is not, */
	LONG,
	SCATTERED,
	NO_RECEIVE,
	RECEIVE_WITHOUT_ROOM,
	SHORT_RECEIVE,
	BAD_RECEIVE_KEY,
	RECEIVE_OF_OTHER_PD,
	SHARED_QUEUE_OF_OTHER_PD,
	/* and with the rest, neither is. */
	EMPTY,
	BAD_OWN_KEY,
	OTHER_PARTITION,
	PEER_IN_INIT,
	PEER_IN_RTR,
	PEER_IN_ERROR,
	PEER_OF_OTHER_TYPE,
	PEER_WITH_OTHER_MTU,
	PEER_AT_OTHER_PSN,
	PEER_IN_MID_MESSAGE,
	PEER_RENUMBERED,
	PEER_HEARS_OTHER_LID,
	PEER_ANSWERS_OTHER_QP,
	PEER_ANSWERS_FROM_OTHER_LID,
	PEER_TAKES_ALTERNATE,
	NARROW_PORT,
	CAPTURED,
	REQUESTS_DROPPED,
	ANSWERS_DROPPED,
	RECEIVES_FAILED,
	BEHIND_LOST_WRITE,
	TWISTS
};

static bool is_predicted(enum ibv_wr_opcode opcode, enum twist twist)
{
	return opcode == IBV_WR_SEND ? twist < LONG
	                             : twist < IMMEDIATE || (twist >= LONG && twist < EMPTY);
}

static void fail_receives(struct pair *pair)
{
	const struct fault_rule rule = { .action = FAULT_ERROR,
		                         .value = IBV_WC_LOC_PROT_ERR,
		                         .kind = KIND_RECV,
		                         .from = ports_of_host(pair->b.stack->process.host),
		                         .to = EVERY_PORT,
		                         .count = FAULT_ALWAYS,
		                         .rate = 1 };

	assert_int_equal(faults_add(&pair->sim->fabric, &rule, NULL), 0);
}

static void lose_a_write(struct trial *trial)
{
	trial->b->state = IBV_QPS_INIT;
	end_post(&trial->pair->a, pair_request(trial->pair, IBV_WR_RDMA_WRITE, trial->data, 100));
	trial->b->state = IBV_QPS_RTS;
}

/* Its bytes wait in b's CQ for the place that the request is aimed at. */
static void send_first(struct trial *trial)
{
	struct ibv_sge sge = end_sge(&trial->pair->a, 1000, LENGTH);

	end_post_recv(&trial->pair->b, 6, trial->room[0]);
	end_post(&trial->pair->a, pair_request(trial->pair, IBV_WR_SEND, &sge, 0));
}

static void twist_request(struct trial *trial, enum twist twist)
{
	if (twist == IMMEDIATE) {
		trial->send.opcode = trial->send.opcode == IBV_WR_SEND ? IBV_WR_SEND_WITH_IMM
		                                                       : IBV_WR_RDMA_WRITE_WITH_IMM;
		trial->send.imm_data = htobe32(77);
	}
	if (twist == INLINE || twist == UNSIGNALLED)
		trial->send.send_flags = twist == INLINE ? IBV_SEND_INLINE | IBV_SEND_SIGNALED : 0;
	if (twist == BOUNCED || twist == EMPTY)
		trial->data[0].length = twist == BOUNCED ? 200 : 0;
	if (twist == SEVERAL_PACKETS || twist == PEER_WITH_OTHER_MTU || twist == NARROW_PORT)
		trial->data[0].length = 3000;
	if (twist == LONG)
		trial->data[0].length = trial->room[0].length = ROOM - 100;
	if (twist == BEYOND_REGION)
		trial->send.wr.rdma.remote_addr += PAIR_BUFFER - LENGTH + 1;
	if (twist == SCATTERED || twist == SHORT_RECEIVE)
		trial->room[0].length = LENGTH - 1;
	trial->send.num_sge += twist == GATHERED;
	trial->receive.num_sge += (twist == SCATTERED) - (twist == RECEIVE_WITHOUT_ROOM);
	trial->no_receive = twist == NO_RECEIVE;
	trial->data[0].lkey += twist == BAD_OWN_KEY;
	trial->room[0].lkey += twist == BAD_RECEIVE_KEY;
	trial->send.wr.rdma.rkey += twist == BAD_REMOTE_KEY;
}

static void twist_peer(struct qp_record *peer, enum twist twist)
{
	struct responder *responder = &peer->responders[peer->current];

	if (twist == PEER_IN_INIT || twist == PEER_IN_ERROR)
		peer->state = twist == PEER_IN_INIT ? IBV_QPS_INIT : IBV_QPS_ERR;
	if (twist == PEER_IN_RTR)
		peer->state = IBV_QPS_RTR;
	if (twist == PEER_OF_OTHER_TYPE)
		peer->transport = IBV_OPCODE_UC;
	if (twist == PEER_WITH_OTHER_MTU)
		peer->mtu = 512;
	if (twist == PEER_IN_MID_MESSAGE)
		responder->message = OP_WRITE;
	if (twist == PEER_ARMED || twist == PEER_TAKES_ALTERNATE) {
		peer->attr.path_mig_state = IBV_MIG_ARMED;
		peer->attr.alt_ah_attr = peer->attr.ah_attr;
		peer->attr.alt_port_num = peer->attr.port_num;
	}
	if (twist == PEER_FORBIDS_WRITES)
		peer->attr.qp_access_flags &= ~(unsigned)IBV_ACCESS_REMOTE_WRITE;
	peer->pd += twist == PEER_OF_OTHER_PD;
	responder->expected_psn += twist == PEER_AT_OTHER_PSN;
	peer->receives.pd += twist == RECEIVE_OF_OTHER_PD;
	peer->attr.pkey_index += twist == OTHER_PARTITION;
	peer->number += twist == PEER_RENUMBERED;
	peer->address.dlid += twist == PEER_HEARS_OTHER_LID ? 2 : 0;
	peer->address.slid += twist == PEER_ANSWERS_FROM_OTHER_LID || twist == PEER_TAKES_ALTERNATE;
	peer->dest_qp += twist == PEER_ANSWERS_OTHER_QP;
}

static void twist_fabric(struct trial *trial, enum twist twist)
{
	if (twist == NARROW_PORT)
		sim_set(trial->pair->sim, "n2", "port.mtu=512");
	if (twist == REQUESTS_DROPPED)
		pair_add_fault(trial->pair, FAULT_DROP,
		               trial->send.opcode == IBV_WR_SEND ? KIND_SEND : KIND_WRITE, 1);
	if (twist == ANSWERS_DROPPED)
		pair_add_fault(trial->pair, FAULT_DROP, KIND_ACK, 1);
	if (twist == REGION_FORBIDS_WRITES)
		region_at_key(&trial->pair->sim->fabric, trial->pair->b.key)->access &=
			~(unsigned)IBV_ACCESS_REMOTE_WRITE;
	if (twist == CAPTURED) {
		trial->pair->sim->fabric.root->capturing = true;
		trial->pair->sim->fabric.root->link_epoch++;
	}
	if (twist == SHARED_QUEUE_OF_OTHER_PD)
		trial->pair->srq->shared->queue.pd++;
	if (twist == RECEIVES_FAILED)
		fail_receives(trial->pair);
	if (twist == BEHIND_LOST_WRITE)
		lose_a_write(trial);
}

static void share_queue(struct pair *pair)
{
	struct ibv_srq_attr attr = { .max_wr = PAIR_DEPTH, .max_sge = 1 };
	struct srq *srq;

	assert_int_equal(srq_create(pair->b.stack->hca, &pair->b.pd, &attr, &pair->b.sink, &srq),
	                 0);
	pair_remake(pair, IBV_QPT_RC, srq);
}

static void receive_in_segment(struct trial *trial)
{
	const struct fabric *fabric = &trial->pair->sim->fabric;
	struct end *b = &trial->pair->b;

	trial->block = block_allocate(&fabric->segment, ROOM, b->stack->process.handle);
	uint8_t *bytes = segment_at(&b->stack->hca->fabric->segment, trial->block);

	assert_int_equal(region_register(b->stack->hca, &b->pd, bytes, ROOM, (uintptr_t)bytes,
	                                 ALL_ACCESS, &trial->block_region),
	                 0);
	trial->room[0] =
		(struct ibv_sge){ (uintptr_t)bytes, ROOM, region_key(trial->block_region) };
	trial->send.wr.rdma.remote_addr = trial->room[0].addr;
	trial->send.wr.rdma.rkey = trial->room[0].lkey;
}

static void post_receive(struct pair *pair, struct ibv_recv_wr *receive)
{
	struct ibv_recv_wr *bad;

	assert_int_equal(pair->srq ? srq_post(pair->srq, receive, &bad)
	                           : qp_post_recv(pair->b.qp, receive, &bad),
	                 0);
}

/* Teaches a who its peer is, and b's CQ to bounce buffer both sizes. */
static void warm_up(struct pair *pair)
{
	for (unsigned i = 0; i < 70; i++) {
		struct ibv_sge sge = end_sge(&pair->a, 0, i % 2 ? 200 : 3000);
		struct ibv_sge room = end_sge(&pair->b, ROOM, ROOM);

		post_receive(pair, &(struct ibv_recv_wr){ .sg_list = &room, .num_sge = 1 });
		end_post(&pair->a, pair_request(pair, IBV_WR_SEND, &sge, 0));
		pair_expect(pair, &pair->a, IBV_WC_SUCCESS);
		pair_expect(pair, &pair->b, IBV_WC_SUCCESS);
	}
}

static void prepare(struct trial *trial, enum ibv_wr_opcode opcode, enum twist twist)
{
	void *state = (void *)&PAIR_MODES[MODE_WHOLE];

	assert_int_equal(pair_setup(&state), 0);
	struct pair *pair = state;

	if (twist == SHARED_QUEUE || twist == SHARED_QUEUE_OF_OTHER_PD)
		share_queue(pair);
	pair_connect(pair);
	fill_pattern(pair->a.buffer, ROOM, 1);
	warm_up(pair);
	*trial = (struct trial){
		.pair = pair,
		.a = pair->a.qp->shared,
		.b = pair->b.qp->shared,
		.data = { end_sge(&pair->a, 8, LENGTH), end_sge(&pair->a, 100, 3) },
		.room = { end_sge(&pair->b, 0, ROOM / 2), end_sge(&pair->b, ROOM / 2, 100) },
		.send = pair_request(pair, opcode, trial->data, 0),
		.receive = { .wr_id = 5, .sg_list = trial->room, .num_sge = 1 },
	};
	twist_request(trial, twist);
	if (twist == RECEIVE_IN_SEGMENT)
		receive_in_segment(trial);
	if (twist == OVER_WAITING_SEND)
		send_first(trial);
	if (!trial->no_receive)
		post_receive(pair, &trial->receive);
	twist_peer(trial->b, twist);
	twist_fabric(trial, twist);
}

static void finish(struct trial *trial)
{
	struct pair *pair = trial->pair;
	void *state = pair;

	if (trial->block_region)
		assert_int_equal(region_deregister(trial->block_region), 0);
	block_free(&pair->sim->fabric.segment, trial->block);
	if (pair->srq) {
		end_make_qp(&pair->b, IBV_QPT_RC, NULL);
		assert_int_equal(srq_destroy(pair->srq), 0);
	}
	pair_teardown(&state);
}

static void poll_into(struct end *end, struct ibv_wc *completions)
{
	struct ibv_wc polled[COMPLETIONS_MAX];
	const int count = cq_take(end->cq, COMPLETIONS_MAX, polled);

	/* One by one, for their padding. */
	for (int i = 0; i < count; i++) {
		completions[i].wr_id = polled[i].wr_id + 1;
		completions[i].status = polled[i].status;
		completions[i].opcode = polled[i].opcode;
		completions[i].byte_len = polled[i].byte_len;
		completions[i].imm_data = polled[i].imm_data;
		completions[i].wc_flags = polled[i].wc_flags;
	}
}

static void note_outcome(struct end *end, struct end_outcome *outcome)
{
	const struct qp_record *qp = end->qp->shared;
	const struct responder *responder = &qp->responders[qp->current];

	poll_into(end, outcome->later);
	outcome->packets = qp->requester.route.packets + responder->route.packets;
	outcome->bytes = qp->requester.route.bytes + responder->route.bytes;
	outcome->events = end->events;
	outcome->state = qp->state;
	outcome->msn = responder->msn;
	memcpy(outcome->buffer, end->buffer, ROOM);
}

static void run(enum ibv_wr_opcode opcode, enum twist twist, bool guesses_peer,
                struct outcome *outcome)
{
	struct trial trial;

	prepare(&trial, opcode, twist);
	struct pair *pair = trial.pair;

	memset(outcome, 0, sizeof(*outcome));
	if (!guesses_peer)
		pair->a.qp->peer = NULL;
	end_post(&pair->a, trial.send);
	poll_into(&pair->a, outcome->a.at_once);
	poll_into(&pair->b, outcome->b.at_once);
	sim_advance(pair->sim, 300 * MSEC);
	note_outcome(&pair->a, &outcome->a);
	note_outcome(&pair->b, &outcome->b);
	if (trial.block)
		memcpy(outcome->b.buffer, segment_at(&pair->sim->fabric.segment, trial.block),
		       ROOM);
	finish(&trial);
}

static void no_program_can_tell(void **state)
{
	const enum ibv_wr_opcode opcode = *(const enum ibv_wr_opcode *)*state;
	static struct outcome predicted, ordinary;

	for (enum twist twist = NONE; twist < TWISTS; twist++) {
		run(opcode, twist, true, &predicted);
		run(opcode, twist, false, &ordinary);
		if (memcmp((const uint8_t *)&predicted, (const uint8_t *)&ordinary,
		           sizeof(ordinary)) != 0)
			fail_msg("twist %d has two outcomes", twist);
	}
}

static void only_plain_ones_are_predicted(void **state)
{
	const enum ibv_wr_opcode opcode = *(const enum ibv_wr_opcode *)*state;

	for (enum twist twist = NONE; twist < TWISTS; twist++) {
		struct trial trial;

		prepare(&trial, opcode, twist);
		struct qp *qp = trial.pair->a.qp;
		struct requester *requester = &trial.a->requester;

		/* A draining QP queues the request, and keeps its route up to date. */
		trial.a->state = IBV_QPS_SQD;
		end_post(&trial.pair->a, trial.send);
		trial.a->state = IBV_QPS_RTS;
		struct section *section = section_begin(&qp->hca->memory, 0);

		if (fast_path_transmit(qp, send_slot(qp, requester->sending), section) !=
		    is_predicted(opcode, twist))
			fail_msg("twist %d is misjudged", twist);
		section_end(section);
		finish(&trial);
	}
}

int main(void)
{
	enum ibv_wr_opcode send = IBV_WR_SEND, write = IBV_WR_RDMA_WRITE;
	const struct CMUnitTest tests[] = {
		{ "no program can tell, of Sends", no_program_can_tell, .initial_state = &send },
		{ "no program can tell, of Writes", no_program_can_tell, .initial_state = &write },
		{ "only plain Sends are predicted", only_plain_ones_are_predicted,
		  .initial_state = &send },
		{ "only plain Writes are predicted", only_plain_ones_are_predicted,
		  .initial_state = &write },
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
