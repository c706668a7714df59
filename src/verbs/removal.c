/*
 * An adapter that leaves its host. As on Linux, a program's QPs stop without flushing, whereas
 * those of the kernel's protocols fail. Neither works again when the adapter returns.
 */
#include "transport/qp.h"
#include "verbs/driver.h"

void hca_disable_user_qps(const struct fabric *fabric, uint32_t node)
{
	pool_for_each(struct qp_record, qp, &fabric->segment, POOL_QP)
		if (qp->number && qp->node == node && qp->user_space)
			qp->state = IBV_QPS_RESET;
}

bool qp_has_lost_adapter(const struct qp *qp)
{
	return adapter_left_since(qp->hca->fabric, qp->shared->node, qp->unplugs_before);
}

/* A protocol's datagram QP has no connection to lose, and goes on as after a link's return. */
static void stop(struct qp *qp)
{
	qp->told_of_removal = true;
	if (qp->shared->user_space) {
		qp_lock(qp);
		qp_halt(qp);
		qp_unlock(qp);
	} else if (qp->shared->type != IBV_QPT_UD) {
		qp_force_error(qp);
	}
}

void adapters_report_removed(struct hca *hca)
{
	if (likely(!hca->fabric->root->unplugs))
		return;
	list_for_each(struct qp, qp, &hca->qps, link)
		if (!qp->told_of_removal && qp_has_lost_adapter(qp))
			stop(qp);
	list_for_each(struct device_watch, watch, &driver_of(hca)->watches, link) {
		if (!adapter_left_since(hca->fabric, watch->node, watch->unplugs_before))
			continue;
		event_raise(&watch->sink, IBV_EVENT_DEVICE_FATAL);
		/* That was its last event. */
		list_remove(&watch->link);
	}
}
