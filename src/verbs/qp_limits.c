/* Which QPs an adapter makes. */
#include "loop/probe.h"
#include "transport/qp.h"
#include "verbs/driver.h"

#include <errno.h>

#define VERB "create_qp"

uint32_t qp_max_inline(const struct adapter_model *model, enum ibv_qp_type type)
{
	return type == IBV_QPT_UD ? model->max_ud_inline_data : model->max_inline_data;
}

/* No query reports this limit, so libraries search for it. */
static int check_inline(struct hca *hca, uint32_t node, const struct qp_setup *setup)
{
	const struct adapter_model *model = adapter_of(hca->fabric, node);
	const uint32_t size = setup->cap.max_inline_data, most = qp_max_inline(model, setup->type);
	const uint64_t topic = (uintptr_t)check_inline;

	if (size <= most) {
		if (size)
			probe_passed(hca->process, topic);
		return 0;
	}
	probe_refused(hca->process, topic,
	              verb_refusal(hca, node, EINVAL, VERB,
	                           adapter_exceeded(model, "max_inline_data", size,
	                                            "limit on inline data", most)));
	return -EINVAL;
}

static const char *missing_transport(const struct adapter_model *model, enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
	case IBV_QPT_UD:
		return NULL;
	case IBV_QPT_UC:
		return adapter_has(model, FEATURE_UC) ? NULL : "UC transport";
	case IBV_QPT_XRC_SEND:
	case IBV_QPT_XRC_RECV:
		return adapter_has(model, FEATURE_XRC) ? NULL : "XRC transport";
	default:
		return "transport of that type: softband has RC, UC, UD and XRC at most";
	}
}

static int check_queues(struct hca *hca, uint32_t node, const struct qp_setup *setup)
{
	const struct adapter_model *model = adapter_of(hca->fabric, node);
	const struct ibv_qp_cap *cap = &setup->cap;
	const char *receive_limit =
		model->max_recv_wr == model->max_qp_wr ? "max_qp_wr" : "max_recv_wr";
	const int result =
		verb_check_limit(hca, node, VERB, "max_send_wr", cap->max_send_wr, "max_qp_wr",
	                         model->max_qp_wr)
			?: verb_check_limit(hca, node, VERB, "max_send_sge", cap->max_send_sge,
	                                    "max_sge", model->max_sge);

	if (result || setup->srq)
		return result;
	return verb_check_limit(hca, node, VERB, "max_recv_wr", cap->max_recv_wr, receive_limit,
	                        model->max_recv_wr)
	               ?: verb_check_limit(hca, node, VERB, "max_recv_sge", cap->max_recv_sge,
	                                   "max_sge", model->max_sge);
}

int qp_check_setup(struct hca *hca, const struct qp_setup *setup)
{
	const uint32_t node = setup->pd     ? setup->pd->node
	                      : setup->xrcd ? setup->xrcd->node
	                                    : hca->fabric->hosts[hca->process->host].first_adapter;
	const struct adapter_model *model = adapter_of(hca->fabric, node);
	const char *missing = missing_transport(model, setup->type);
	const int refusal = verb_permitted(hca, node, VERB);

	if (refusal)
		return refusal;
	if (missing)
		return verb_fail(hca, node,
		                 model->quirks.missing_qp_is_invalid ? EINVAL : EOPNOTSUPP, VERB,
		                 adapter_lacks(model, missing));
	if (setup->type == IBV_QPT_XRC_RECV)
		return setup->xrcd ? 0
		                   : verb_refuse(hca, node, EINVAL, VERB,
		                                 "an XRC target needs an XRC domain");
	if (!setup->pd || !setup->send_cq || !setup->recv_cq || setup->send_cq->hca != hca ||
	    setup->recv_cq->hca != hca || (setup->srq && setup->srq->hca != hca))
		return verb_refuse(hca, node, EINVAL, VERB,
		                   "it needs a PD and both CQs, and they and any SRQ must be this "
		                   "process's own");
	return check_queues(hca, node, setup) ?: check_inline(hca, node, setup);
}
