/* Making and destroying queue pairs. */
#include "transport/qp.h"

#include "shm/block.h"
#include "transport/queued/queued.h"
#include "transport/tracing.h"
#include "transport/xrc.h"
#include "verbs/driver.h"
#include "verbs/explain_post.h"

#include <errno.h>
#include <stdlib.h>

enum {
	FIRST_QPN = 0x11,
	NUMBERING_TRIES = 16 * INDEX_RUN,
};

uint32_t qp_number(const struct qp *qp)
{
	return qp->shared->qpn;
}

static bool make_queues(struct hca *hca, struct qp_record *qp, const struct qp_setup *setup)
{
	struct ibv_qp_cap *cap = &qp->attr.cap;
	struct requester *requester = &qp->requester;
	const struct adapter_model *model = adapter_of(hca->fabric, qp->node);

	if (qp->xrc_domain)
		return true;
	cap->max_send_sge = MAX(setup->cap.max_send_sge, 1);
	cap->max_recv_sge = setup->srq || qp->xrc ? 0 : MAX(setup->cap.max_recv_sge, 1);
	const size_t room =
		MAX(cap->max_send_sge * sizeof(struct ibv_sge), setup->cap.max_inline_data);

	requester->stride = (uint32_t)align_up(sizeof(struct send_request) + room, CACHE_LINE);
	requester->capacity = 1U << log2_ceil(setup->cap.max_send_wr);
	requester->slots = hca_allocate(hca, (uint64_t)requester->capacity * requester->stride);
	cap->max_send_wr = MIN(requester->capacity, model->max_qp_wr);
	cap->max_inline_data = (uint32_t)MIN(requester->stride - sizeof(struct send_request),
	                                     qp_max_inline(model, setup->type));
	if (!requester->slots ||
	    !receive_queue_init(hca, &qp->receives, setup->srq ? 0 : setup->cap.max_recv_wr,
	                        model->max_recv_wr, cap->max_recv_sge, qp->pd))
		return false;
	qp->receives.in_qp = true;
	cap->max_recv_wr = qp->receives.depth;
	return true;
}

static bool give_number(struct hca *hca, struct qp_record *qp)
{
	for (unsigned tries = 0; tries < NUMBERING_TRIES; tries++) {
		qp->qpn = hca->link.qpn_base |
		          (FIRST_QPN + hca->fabric->nodes[qp->node].next_qpn++ %
		                               (hca->link.qpn_limit - FIRST_QPN));
		if (!qp_lookup(hca, qp->node, qp->qpn) &&
		    index_insert(&hca->qp_index, qp_key(qp->node, qp->qpn),
		                 record_handle(&qp->record))) {
			qp->number = qp->qpn;
			return true;
		}
	}
	return false;
}

static void describe_type(struct qp_record *qp, enum ibv_qp_type type)
{
	const bool xrc = type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;

	qp->type = xrc ? IBV_QPT_RC : (uint8_t)type;
	qp->xrc = xrc ? (uint8_t)type : 0;
	qp->transport = xrc                  ? OPCODE_XRC
	                : type == IBV_QPT_RC ? IBV_OPCODE_RC
	                : type == IBV_QPT_UC ? IBV_OPCODE_UC
	                                     : IBV_OPCODE_UD;
}

static void describe(struct qp *owner, struct qp_record *qp, const struct qp_setup *setup)
{
	const struct segment *segment = &owner->hca->fabric->segment;

	memset((uint8_t *)qp + offsetof(struct qp_record, number), 0,
	       sizeof(*qp) - offsetof(struct qp_record, number));
	describe_type(qp, setup->type);
	if (setup->type == IBV_QPT_XRC_RECV) {
		qp->node = setup->xrcd->node;
		qp->xrc_domain = setup->xrcd->domain;
	} else {
		qp->node = setup->pd->node;
		qp->pd = setup->pd->number;
		qp->send_cq = segment_offset(segment, setup->send_cq->shared);
		qp->recv_cq = segment_offset(segment, setup->recv_cq->shared);
	}
	qp->signal_all = setup->signal_all;
	qp->user_space = setup->user_space;
	qp->srq = setup->srq ? segment_offset(segment, setup->srq->shared) : 0;
	qp->cookie = owner;
	monitor_new(owner->hca->fabric, &qp->monitored);
	owner->receives_posted = qp->receives_polled;
	qp->requester.posted = qp->requester.sending = qp->requester.completed = qp->sends_polled;
	qp->requester.signalled = qp->sends_polled;
	/* Polling does not count a target's receives, and its number may come round again. */
	responder_start(&qp->responders[0],
	                qp->xrc == IBV_QPT_XRC_RECV ? (uint32_t)mix64(record_handle(&qp->record))
	                                            : qp->receives_polled,
	                0);
}

static bool make_record(struct qp *owner, const struct qp_setup *setup)
{
	struct hca *hca = owner->hca;

	if (pool_has_reached(&hca->fabric->segment, POOL_QP, HCA_MAX_QP))
		return false;
	struct qp_record *qp = hca_claim(hca, POOL_QP, sizeof(*qp));

	if (!qp)
		return false;
	describe(owner, qp, setup);
	owner->shared = qp;
	if (make_queues(hca, qp, setup) && qp_open_checked(owner) == 0 &&
	    (!owner->xrcd || xrc_reference_target(owner)) && give_number(hca, qp))
		return true;
	qp_close_checked(owner);
	if (owner->reference)
		xrc_drop_reference(hca->fabric, owner->reference);
	block_free(&hca->fabric->segment, qp->requester.slots);
	block_free(&hca->fabric->segment, qp->receives.slots);
	hca_release(hca, POOL_QP, &qp->record);
	return false;
}

static void count_uses(struct qp *qp, int change)
{
	if (qp->xrcd) {
		qp->xrcd->users += (uint32_t)change;
		return;
	}
	qp->pd->users += (uint32_t)change;
	qp->send_cq->users += (uint32_t)change;
	qp->recv_cq->users += (uint32_t)change;
	if (qp->srq)
		qp->srq->users += (uint32_t)change;
}

/* Clears what its type does not have, which programs leave unset. */
static void trim_setup(struct qp_setup *setup)
{
	if (setup->type == IBV_QPT_XRC_RECV) {
		*setup = (struct qp_setup){ .type = setup->type,
			                    .xrcd = setup->xrcd,
			                    .sink = setup->sink };
		return;
	}
	setup->xrcd = NULL;
	if (setup->type == IBV_QPT_XRC_SEND) {
		setup->recv_cq = setup->send_cq;
		setup->srq = NULL;
		setup->cap.max_recv_wr = setup->cap.max_recv_sge = 0;
	}
}

static struct qp *make_private_part(struct hca *hca, const struct qp_setup *setup)
{
	struct qp *qp = malloc(sizeof(*qp));

	if (!qp)
		return NULL;
	*qp = (struct qp){
		.hca = hca,
		.pd = setup->pd,
		.xrcd = setup->xrcd,
		.send_cq = setup->send_cq,
		.recv_cq = setup->recv_cq,
		.srq = setup->srq,
		.sink = setup->sink,
	};
	qp_init(qp);
	return qp;
}

int qp_create(struct hca *hca, struct qp_setup *setup, struct qp **result)
{
	trim_setup(setup);
	const int refusal = qp_check_setup(hca, setup);

	if (refusal)
		return refusal;
	struct qp *qp = make_private_part(hca, setup);

	if (!qp)
		return -ENOMEM;
	process_lock(hca->process);
	const bool made = make_record(qp, setup);

	if (made) {
		count_uses(qp, 1);
		list_append(&hca->qps, &qp->link);
	}
	process_unlock(hca->process);
	if (!made) {
		free(qp);
		return verb_refuse(hca, setup->xrcd ? setup->xrcd->node : setup->pd->node, ENOMEM,
		                   "create_qp",
		                   "the fabric has max_qp QPs, or shared memory is full");
	}
	setup->cap = qp->shared->attr.cap;
	*result = qp;
	return 0;
}

static void withdraw(struct qp *qp)
{
	struct hca *hca = qp->hca;
	struct qp_record *record = qp->shared;

	qp_lock(qp);
	if (unlikely(qp->queued))
		queued_before_state(qp, IBV_QPS_RESET);
	record->number = 0;
	index_remove(&hca->qp_index, qp_key(record->node, record->qpn),
	             record_handle(&record->record));
	qp_reset(qp);
	record->cookie = NULL;
	qp_unlock(qp);
	free_after_grace_period(&hca->memory,
	                        &(struct deferred_free){ POOL_QP, &record->record,
	                                                 .blocks = { record->requester.slots,
	                                                             record->receives.slots } });
}

int qp_destroy(struct qp *qp)
{
	struct process *process = qp->hca->process;

	review_full_queues(qp);
	qp_detach_all(qp);
	process_lock(process);
	if (!process->inherited && (!qp->reference || xrc_release_target(qp)))
		withdraw(qp);
	count_uses(qp, -1);
	qp_unlink(qp);
	process_unlock(process);
	free(qp);
	return 0;
}

static int refuse_opening(struct hca *hca, const struct xrcd *xrcd)
{
	return verb_refuse(hca, xrcd->node, EINVAL, "open_qp",
	                   "the XRC domain has no target QP with that number");
}

int qp_open(struct hca *hca, struct xrcd *xrcd, uint32_t number, struct event_sink *sink,
            struct qp **result)
{
	const int refusal = verb_permitted(hca, xrcd->node, "open_qp");
	struct qp_record *record = qp_lookup(hca, xrcd->node, number);

	if (!record || record->xrc_domain != xrcd->domain || refusal)
		return refusal ?: refuse_opening(hca, xrcd);
	struct qp *qp = make_private_part(hca, &(struct qp_setup){ .xrcd = xrcd, .sink = sink });

	if (!qp)
		return -ENOMEM;
	qp->shared = record;
	qp->refusal_heard = record->refusal;
	process_lock(hca->process);
	const bool held = xrc_reference_target(qp);
	/* Its last holder may have let go meanwhile. */
	const bool lives = held && qp_is(record, xrcd->node, number);

	if (lives) {
		count_uses(qp, 1);
		list_append(&hca->qps, &qp->link);
		*result = qp;
	} else if (held) {
		xrc_drop_reference(hca->fabric, qp->reference);
	}
	process_unlock(hca->process);
	if (lives)
		return 0;
	free(qp);
	return held ? refuse_opening(hca, xrcd)
	            : verb_refuse(hca, xrcd->node, ENOMEM, "open_qp", "shared memory is full");
}
