#include "transport/explain.h"
#include "link/fault_names.h"
#include "subnet/name.h"

static const char *const STATUSES[] = {
	[IBV_WC_LOC_LEN_ERR] = "local length error",
	[IBV_WC_LOC_QP_OP_ERR] = "local QP operation error",
	[IBV_WC_LOC_PROT_ERR] = "local protection error",
	[IBV_WC_WR_FLUSH_ERR] = "work request flushed",
	[IBV_WC_MW_BIND_ERR] = "memory window bind error",
	[IBV_WC_BAD_RESP_ERR] = "bad response",
	[IBV_WC_LOC_ACCESS_ERR] = "local access error",
	[IBV_WC_REM_INV_REQ_ERR] = "remote invalid request",
	[IBV_WC_REM_ACCESS_ERR] = "remote access error",
	[IBV_WC_REM_OP_ERR] = "remote operation error",
	[IBV_WC_RETRY_EXC_ERR] = "retry exceeded",
	[IBV_WC_RNR_RETRY_EXC_ERR] = "RNR retry exceeded",
	[IBV_WC_REM_ABORT_ERR] = "remote aborted",
	[IBV_WC_FATAL_ERR] = "fatal error",
	[IBV_WC_RESP_TIMEOUT_ERR] = "response timeout",
	[IBV_WC_GENERAL_ERR] = "general error",
};

static bool is_named(enum ibv_wc_status status)
{
	return status < ARRAY_SIZE(STATUSES) && STATUSES[status];
}

const char *status_kind(enum ibv_wc_status status)
{
	return is_named(status) ? vocabulary_word(&fault_statuses, status) : "completion_error";
}

struct failure name_qp(const struct fabric *fabric, const struct qp_record *qp)
{
	return failure(QP_NAME, name_node(fabric, qp->node), qp->qpn);
}

const char *name_state(enum ibv_qp_state state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return state < ARRAY_SIZE(names) ? names[state] : "an unknown state";
}

const char *name_request(enum ibv_wr_opcode opcode)
{
	switch (opcode) {
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return "a Write";
	case IBV_WR_ATOMIC_WRITE:
		return "an atomic write";
	case IBV_WR_RDMA_READ:
		return "a Read";
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return "an atomic";
	default:
		return "a Send";
	}
}

const char *name_access(unsigned access)
{
	if (access & IBV_ACCESS_REMOTE_ATOMIC)
		return "IBV_ACCESS_REMOTE_ATOMIC";
	if (access & IBV_ACCESS_REMOTE_WRITE)
		return "IBV_ACCESS_REMOTE_WRITE";
	return access & IBV_ACCESS_REMOTE_READ ? "IBV_ACCESS_REMOTE_READ"
	                                       : "IBV_ACCESS_LOCAL_WRITE";
}

struct failure access_fault(const struct fabric *fabric, struct domain domain,
                            const struct ibv_sge *range, unsigned access)
{
	const struct region_record *region = region_at_key(fabric, range->lkey);

	switch (region_check(region, domain, range, access)) {
	case ACCESS_OTHER_PD:
		return failure(REGION_OTHER_PD, range->lkey);
	case ACCESS_NOT_PERMITTED:
		return failure(REGION_DENIES, range->lkey, name_access(access));
	case ACCESS_OUT_OF_BOUNDS:
		return failure(OUTSIDE_REGION, range->length, range->addr, range->lkey,
		               region->length, region->iova);
	default:
		return failure(UNKNOWN_KEY, range->lkey);
	}
}

/* A delayed packet arrives after its sender has moved on, and so brings back no cause. */
static struct failure cause_of_silence(const struct qp *qp, bool timed_out)
{
	const struct qp_record *record = qp->shared;
	const struct failure peer = name_target(qp->hca->fabric, record->port, &record->address);

	if (record->requester.route.external && qp->hca->link.type)
		return failure(*qp->hca->link.type->no_answer, peer, record->dest_qp, record->mtu);
	if (timed_out && record->requester.route.delays)
		return failure(ANSWER_DELAYED, peer, record->dest_qp, record->attr.retry_cnt + 1U,
		               ib_time(record->attr.timeout));
	return failure(NO_ANSWER, peer, record->dest_qp);
}

static void report_request(const struct qp *qp, struct failure outcome, bool timed_out)
{
	const struct fabric *fabric = qp->hca->fabric;

	journal_add(fabric, fabric->nodes[qp->shared->node].host, REQUEST_FAILED, outcome,
	            name_qp(fabric, qp->shared),
	            qp->why.size ? qp->why : cause_of_silence(qp, timed_out));
}

void report_failed_send(struct qp *qp, enum ibv_wc_status status)
{
	report_request(qp,
	               is_named(status) ? failure(BAD_STATUS, status_kind(status), STATUSES[status])
	                                : failure(UNNAMED_STATUS, status),
	               status == IBV_WC_RETRY_EXC_ERR);
}

void report_lost_packet(const struct qp *qp)
{
	report_request(
		qp, failure(*(qp->shared->type == IBV_QPT_RC ? &BEING_RETRIED : &SILENTLY_DROPPED)),
		false);
}

void report_refusal(const struct fabric *fabric, const struct qp_record *qp,
                    const struct packet *packet, struct failure cause, struct failure outcome)
{
	const uint32_t sender = qp->type == IBV_QPT_UD ? packet->source_qp : qp->dest_qp;

	journal_add(fabric, fabric->nodes[qp->node].host, REQUEST_FAILED, outcome,
	            failure(QP_NAME, name_sender(fabric, qp->port, &packet->address), sender),
	            cause);
}
