/* What a QP does on entering a state, whether the program or the transport put it there. */
#include "transport/queued/queued.h"
#include "transport/requester/completer.h"
#include "transport/responder/responder.h"
#include "transport/tracing.h"

static void resume(struct link_flow *flow)
{
	requester_run(container_of(flow, struct qp, flow));
}

uint32_t adapter_requests(const struct adapter_model *model)
{
	uint32_t missing = 0;

	if (model->atomic_cap == IBV_ATOMIC_NONE)
		missing |= 1U << IBV_WR_ATOMIC_CMP_AND_SWP | 1U << IBV_WR_ATOMIC_FETCH_AND_ADD;
	if (!adapter_has(model, FEATURE_ATOMIC_WRITE))
		missing |= 1U << IBV_WR_ATOMIC_WRITE;
	if (!adapter_has(model, FEATURE_WINDOW_1 | FEATURE_WINDOW_2))
		missing |= 1U << IBV_WR_BIND_MW;
	if (!adapter_has(model, FEATURE_INVALIDATION))
		missing |= 1U << IBV_WR_LOCAL_INV | 1U << IBV_WR_SEND_WITH_INV;
	return ~missing;
}

bool qp_can_page(const struct fabric *fabric, const struct qp_record *qp, uint16_t traits,
                 bool responding)
{
	const struct adapter_model *model = adapter_of(fabric, qp->node);
	const uint32_t supported = qp->xrc                  ? model->xrc_odp_caps
	                           : qp->type == IBV_QPT_RC ? model->rc_odp_caps
	                           : qp->type == IBV_QPT_UC ? model->uc_odp_caps
	                                                    : model->ud_odp_caps;

	if (traits & OP_SEND && responding)
		return supported & (qp->srq ? IBV_ODP_SUPPORT_SRQ_RECV : IBV_ODP_SUPPORT_RECV);
	return supported & (traits & OP_SEND    ? IBV_ODP_SUPPORT_SEND
	                    : traits & OP_WRITE ? IBV_ODP_SUPPORT_WRITE
	                    : traits & OP_READ  ? IBV_ODP_SUPPORT_READ
	                                        : IBV_ODP_SUPPORT_ATOMIC);
}

static void note_model(struct qp *qp, const struct adapter_model *model)
{
	qp->requests = adapter_requests(model);
	qp->max_message = model->max_msg_sz;
	qp->restricts_answered = model->errors.misaligned_atomic ||
	                         model->quirks.empty_read_fails ||
	                         model->max_sge_rd < model->max_sge;
	qp->discards_long_datagrams = model->quirks.long_datagram_succeeds;
}

void qp_init(struct qp *qp)
{
	if (qp->pd)
		note_model(qp, adapter_of(qp->hca->fabric, qp->pd->node));
	qp->unplugs_before = qp->hca->fabric->root->unplugs;
	qp->timer.expired = requester_expire;
	qp->flow = (struct link_flow){ .lock = &qp->lock, .resume = resume };
	list_init(&qp->rnr_link);
}

int qp_open_checked(struct qp *qp)
{
	const int result = queued_open_qp(qp);

	return result || !qp->queued ? result : observe(qp->hca, qp_opened, qp);
}

void qp_close_checked(struct qp *qp)
{
	if (qp->observed)
		observe(qp->hca, qp_closed, qp);
	queued_close_qp(qp);
}

void qp_unlink(struct qp *qp)
{
	struct hca *hca = qp->hca;

	list_remove(&qp->link);
	if (hca->process->inherited)
		return;
	qp_close_checked(qp);
	process_cancel_timer(hca->process, &qp->timer);
	pthread_mutex_lock(&hca->rnr.lock);
	list_remove(&qp->rnr_link);
	pthread_mutex_unlock(&hca->rnr.lock);
	flow_call(qp, event, FLOW_CLOSED);
}

void qp_notify(struct qp *qp, enum ibv_event_type event)
{
	notice_send(qp->hca, POOL_QP, &qp->shared->record, NOTICE_EVENT, (int)event);
}

void qp_fail(struct qp *qp)
{
	struct qp_record *record = qp->shared;

	if (unlikely(qp->queued))
		queued_land_answers(qp);
	record->state = IBV_QPS_ERR;
	requester_flush(qp);
	struct responder *responder = responder_lock_as_owner(qp->hca, record);

	responder_flush(qp->hca, record, responder);
	responder_release(responder);
	if (qp->srq && !qp->last_wqe_raised)
		qp_notify(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
	qp->last_wqe_raised = true;
}

static void enter_reset(struct qp *qp)
{
	if (unlikely(qp->queued))
		queued_forget(qp);
	if (unlikely(qp->observed))
		observe(qp->hca, qp_resets, qp);
	qp->shared->state = IBV_QPS_RESET;
}

void qp_halt(struct qp *qp)
{
	enter_reset(qp);
	qp->shared->requester.completed = qp->shared->requester.posted;
	requester_flush(qp);
}

/* Makes stale every entry before `sequence`. */
static void forget_completions(struct cq *cq, _Atomic uint32_t *polled, uint32_t sequence)
{
	if (!cq)
		return;
	cq_lock(cq);
	*polled = sequence;
	cq_unlock(cq);
	cq_purge(cq);
}

static void reset_requester(struct qp *qp)
{
	struct requester *requester = &qp->shared->requester;
	const uint32_t posted = requester->posted;

	route_settle(qp->hca->fabric, &requester->route);
	flow_call(qp, event, FLOW_CLOSED);
	memset(&requester->posted, 0,
	       offsetof(struct requester, route) - offsetof(struct requester, posted));
	requester->posted = requester->sending = requester->completed = posted;
	requester->signalled = posted;
	forget_completions(qp->send_cq, &qp->shared->sends_polled, posted);
}

static void reset_responder(struct qp *qp)
{
	struct qp_record *record = qp->shared;
	struct responder *responder = responder_lock_as_owner(qp->hca, record);
	const uint32_t sequence = responder->receives + LATE_COMPLETIONS_MAX;

	if (qp->recv_cq && responder->receives != record->receives_polled)
		cq_copy_out_all(qp->recv_cq);
	route_settle(qp->hca->fabric, &responder->route);
	lock_acquire(&qp->receive_lock);
	responder_start(responder, sequence, record->receives.posted);
	forget_completions(qp->recv_cq, &record->receives_polled, sequence);
	qp->receives_posted = sequence;
	lock_release(&qp->receive_lock);
	responder_release(responder);
}

void qp_reset(struct qp *qp)
{
	struct qp_record *record = qp->shared;

	enter_reset(qp);
	record->excess_read = 0;
	reset_requester(qp);
	reset_responder(qp);
	trace_qp(qp, record->number ? TRACE_QP_RESET : TRACE_QP_CLOSED);
	record->attr = (struct ibv_qp_attr){ .cap = record->attr.cap };
	qp->last_wqe_raised = false;
	qp->why.size = 0;
}

void qp_apply_path(const struct fabric *fabric, struct qp_record *qp)
{
	const struct ibv_qp_attr *attr = &qp->attr;

	qp->port = adapter_port(fabric, qp->node, attr->port_num);
	qp->dest_qp = attr->dest_qp_num;
	qp->mtu = qp->type == IBV_QPT_UD ? MTU_MAX : mtu_from_code(attr->path_mtu);
	qp->address = address_from_attr(fabric, qp->port, &attr->ah_attr);
}

void qp_migrate(struct qp *qp)
{
	struct qp_record *record = qp->shared;
	struct ibv_qp_attr *attr = &record->attr;
	struct responder *responder = responder_lock_as_owner(qp->hca, record);

	attr->ah_attr = attr->alt_ah_attr;
	attr->port_num = attr->alt_port_num;
	attr->pkey_index = attr->alt_pkey_index;
	attr->timeout = attr->alt_timeout;
	attr->path_mig_state = IBV_MIG_MIGRATED;
	qp_apply_path(qp->hca->fabric, record);
	responder_release(responder);
	record->requester.retries_left = attr->retry_cnt;
	qp_notify(qp, IBV_EVENT_PATH_MIG);
}
