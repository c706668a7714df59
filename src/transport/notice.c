#include "transport/notice.h"

#include "subnet/settings.h"
#include "transport/xrc.h"

#include <string.h>

/* Time for the CM's disconnect, and the program's own answer to it, to come first. */
#define ORPHAN_GRACE SEC

void notice_post(struct hca *hca, handle_t process, struct notice notice)
{
	process_post(hca->process, process,
	             &(struct message){ MESSAGE_ADAPTER_NOTICE, 0, (const uint8_t *)&notice,
	                                sizeof(notice) });
}

NEVER_INLINE void notice_send(struct hca *hca, enum pool_id pool, const struct record *object,
                              enum notice_kind kind, int event)
{
	if (pool != POOL_QP || !((const struct qp_record *)object)->xrc_domain) {
		notice_post(hca, record_owner(object),
		            (struct notice){ kind, pool, record_handle(object), event });
		return;
	}
	pool_for_each(struct xrc_reference, reference, &hca->fabric->segment, POOL_XRC_REFERENCE)
		if (reference->domain && reference->qp == record_handle(object))
			notice_post(hca, record_owner(&reference->record),
			            (struct notice){ kind, POOL_XRC_REFERENCE,
			                             record_handle(&reference->record), event });
}

bool qp_force_error(struct qp *qp)
{
	qp_lock(qp);
	const bool running = qp->shared->state != IBV_QPS_RESET && qp->shared->state != IBV_QPS_ERR;

	if (running)
		qp_fail(qp);
	qp_unlock(qp);
	return running;
}

void qp_handle_failure(struct qp *qp)
{
	const uint32_t refusal = qp->shared->refusal;

	qp_lock(qp);
	if (qp->shared->state == IBV_QPS_ERR)
		qp_fail(qp);
	qp_unlock(qp);
	if (refusal != qp->refusal_heard)
		event_raise(qp->sink, (enum ibv_event_type)(refusal & UINT8_MAX));
	qp->refusal_heard = refusal;
}

static void notice_for_qp(struct qp *qp, const struct notice *notice)
{
	if (notice->kind == NOTICE_EVENT) {
		event_raise(qp->sink, (enum ibv_event_type)notice->event);
	} else if (notice->kind == NOTICE_QP_FAILED || qp->shared->state == IBV_QPS_ERR) {
		qp_handle_failure(qp);
	} else if (setting_get(port_host(qp->hca->fabric, qp->shared->port), SETTING_PEER_DEATH)) {
		qp_lock(qp);
		qp->shared->requester.orphan_deadline =
			process_now(qp->hca->process) + ORPHAN_GRACE;
		requester_schedule(qp);
		qp_unlock(qp);
	}
}

void cq_handle_overrun(struct cq *cq)
{
	if (cq->told_of_overrun)
		return;
	cq->told_of_overrun = true;
	observe(cq->hca, cq_overran, cq);
	event_raise(cq->sink, IBV_EVENT_CQ_ERR);
	list_for_each(struct qp, qp, &cq->hca->qps, link)
		if ((qp->send_cq == cq || qp->recv_cq == cq) && qp_force_error(qp))
			event_raise(qp->sink, IBV_EVENT_QP_FATAL);
	list_for_each(struct srq, srq, &cq->hca->xrc_srqs, link)
		if (srq->cq == cq && atomic_exchange(&srq->shared->xrc_domain, 0))
			event_raise(srq->sink, IBV_EVENT_SRQ_ERR);
}

void notice_receive(struct message_handler *handler, const struct message *message)
{
	struct hca *hca = container_of(handler, struct hca, notices);
	struct notice notice;

	memcpy(&notice, message->bytes, sizeof(notice));
	if (notice.kind == NOTICE_SENDER_DIED) {
		hca_recover(hca, notice.handle);
		return;
	}
	struct record *record = hca_find(hca, notice.pool, notice.handle);

	if (!record || record_owner(record) != hca->process->handle)
		return;
	if (notice.pool == POOL_QP) {
		struct qp *qp = ((struct qp_record *)record)->cookie;

		if (qp)
			notice_for_qp(qp, &notice);
	} else if (notice.pool == POOL_XRC_REFERENCE) {
		notice_for_qp(((struct xrc_reference *)record)->cookie, &notice);
	} else if (notice.pool == POOL_CQ) {
		struct cq *cq = ((struct cq_record *)record)->cookie;

		if (cq && notice.kind == NOTICE_OVERRUN)
			cq_handle_overrun(cq);
		else if (cq)
			cq_copy_out_all(cq);
	} else if (notice.pool == POOL_CHANNEL) {
		channels_top_up(hca);
	} else {
		struct srq *srq = ((struct srq_record *)record)->cookie;

		if (srq)
			srq_handle_limit(srq, (uint32_t)notice.event);
	}
}

/* clang-format off */
const struct setting_definition transport_settings[] = {
	{ SETTING_PEER_DEATH, "peer.death", TAKES_WORD, false, "error or silent",
	  .words = { { "error", true }, { "silent", false } } },
	{ 0 },
};
/* clang-format on */
