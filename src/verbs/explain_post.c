#include "verbs/explain_post.h"

#include "loop/probe.h"
#include "transport/explain.h"
#include "verbs/driver.h"

#include <errno.h>

#define ASK_FOR_MORE " Ask for more when creating the QP: the adapter ({title}) allows {most}."

CAUSE(SEND_QUEUE_FULL, "the send queue is full (max_send_wr is {size})", " {cure}");
CAUSE(BATCH_ABOVE_QUEUE, "the batch has more requests than max_send_wr", " Split it.");
CAUSE(NOT_RTS, "the QP is in state {state}",
      " Take it to RTS, or wait for RDMA_CM_EVENT_ESTABLISHED.");
CAUSE(NO_SEND_QUEUE, "the QP has no send queue", " Create it with max_send_wr above 0.");
CAUSE(BAD_OPCODE, "this type of QP does not take opcode {opcode}", " RC takes the most.");
CAUSE(SEND_LIST_TOO_LONG, "num_sge is {count}, but max_send_sge is {limit}", ASK_FOR_MORE);
CAUSE(NO_ADDRESS_HANDLE, "the datagram has no address handle", " Set wr.ud.ah.");
CAUSE(NO_WINDOW, "the bind has no window", " Set bind_mw.mw.");
CAUSE(INLINE_TOO_LONG, "it has {length} bytes inline, but max_inline_data is {limit}",
      ASK_FOR_MORE " Or leave out IBV_SEND_INLINE.");
CAUSE(MISALIGNED_ATOMIC, "the adapter ({title}) takes no atomic for address {address:x}",
      " Align the address to 8 bytes.");
CAUSE(EMPTY_READ, "the adapter ({title}) takes no Read of 0 bytes", " Read at least one.");
CAUSE(NO_RECEIVE_QUEUE, "the QP has no receive queue of its own", " Use ibv_post_srq_recv.");
CAUSE(QP_IS_RESET, "the QP is in state RESET", " Take it to INIT first.");
CAUSE(RECEIVE_LIST_TOO_LONG, "num_sge is {count}, but max_recv_sge is {limit}", ASK_FOR_MORE);
CAUSE(RECEIVE_QUEUE_FULL, "the receive queue is full (max_recv_wr is {size})",
      " A request keeps its place until its completion is polled: poll sooner, or raise "
      "max_recv_wr.");
CAUSE(SRQ_FULL, "the SRQ is full (max_wr is {size})", SEE_LIMITS);
CAUSE(SRQ_LIST_TOO_LONG, "num_sge is {count}, but the SRQ's max_sge is {limit}", SEE_LIMITS);
CAUSE(POSTED_FAULTY, "posted a request, but {reason}", "Correct the request.{reason:cure}");
FAILURE(POST_REFUSED, "{verb}",
        "ibv_{verb} failed with {error:errname} in {program} on {qp}: {reason}.{reason:cure}");
FAILURE(POST_LOST, "{verb}",
        "ibv_{verb} succeeded in {program} on {qp}, but the adapter ({title}) loses the request: "
        "{reason}.{reason:cure}");

/* What is wrong with a request, and what the driver returns for it. */
struct fault {
	int error;
	struct failure reason; /* empty if nothing is wrong */
};

static int refuse(const struct qp *qp, const char *verb, struct fault fault)
{
	const struct fabric *fabric = qp->hca->fabric;
	const struct process *process = qp->hca->process;
	const struct failure name = name_qp(fabric, qp->shared);

	if (fault.error)
		journal_add(fabric, process->host, POST_REFUSED, verb, fault.error,
		            process->shared->program, name, fault.reason);
	else
		journal_add(fabric, process->host, POST_LOST, verb, process->shared->program, name,
		            qp_model(qp)->title, fault.reason);
	return -fault.error;
}

static uint64_t full_topic(const struct qp *qp, bool sends)
{
	return (uint64_t)record_handle(&qp->shared->record) << 1 | sends;
}

/* It moves when the program goes on. Receives are posted ahead, so for them any use will do. */
static uint32_t progress(const struct qp *qp, bool sends)
{
	const struct qp_record *record = qp->shared;

	return record->requester.posted + (sends ? 0 : record->receives_polled);
}

static int refuse_as_full(struct qp *qp, const char *verb, bool sends, struct failure reason)
{
	struct process *process = qp->hca->process;
	struct full_queue *full = &qp->full[sends];
	const int error = qp_model(qp)->errors.full_queue;

	full->progress = progress(qp, sends);
	if (!full->told)
		probe_refused(process, full_topic(qp, sends),
		              failure(POST_REFUSED, verb, error, process->shared->program,
		                      name_qp(qp->hca->fabric, qp->shared), reason));
	full->told = true;
	return -error;
}

void review_full_queues(const struct qp *qp)
{
	for (int sends = false; sends <= true; sends++)
		if (qp->full[sends].told && qp->full[sends].progress != progress(qp, sends))
			probe_passed(qp->hca->process, full_topic(qp, sends));
}

static bool has_signalled_request(const struct qp *qp)
{
	const struct requester *requester = &qp->shared->requester;

	for (uint32_t index = requester->completed; index != requester->posted; index++)
		if (send_slot(qp, index)->flags & IBV_SEND_SIGNALED)
			return true;
	return (int32_t)(requester->signalled - qp->shared->sends_polled) > 0;
}

static struct failure full_send_queue(const struct qp *qp)
{
	return failure(SEND_QUEUE_FULL, qp->shared->attr.cap.max_send_wr,
	               has_signalled_request(qp)
	                       ? "A request keeps its place until its completion, or a later one, "
	                         "is polled: poll sooner, or raise max_send_wr."
	                       : "None of its requests is signalled, so it will never drain: set "
	                         "IBV_SEND_SIGNALED on some, and poll their completions.");
}

static struct fault long_list(const struct qp *qp, uint64_t count)
{
	const struct adapter_model *model = qp_model(qp);

	return (struct fault){ model->errors.send_sges,
		               failure(SEND_LIST_TOO_LONG, count, qp->shared->attr.cap.max_send_sge,
		                       model->title, model->max_sge) };
}

static struct fault long_inline(const struct qp *qp, uint64_t length)
{
	const struct adapter_model *model = qp_model(qp);
	const struct qp_record *record = qp->shared;

	return (struct fault){ model->errors.inline_data,
		               failure(INLINE_TOO_LONG, length, record->attr.cap.max_inline_data,
		                       model->title,
		                       record->type == IBV_QPT_UD ? model->max_ud_inline_data
		                                                  : model->max_inline_data) };
}

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static uint64_t length_of(const struct ibv_send_wr *wr)
{
	uint64_t length = 0;

	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	return length;
}

static bool has_long_read_list(const struct adapter_model *model, const struct ibv_send_wr *wr)
{
	return model->max_sge_rd && (uint32_t)wr->num_sge > model->max_sge_rd;
}

bool breaks_model_rule(const struct qp *qp, const struct ibv_send_wr *wr)
{
	const struct adapter_model *model = qp_model(qp);

	if (is_atomic(wr->opcode))
		return model->errors.misaligned_atomic &&
		       wr->wr.atomic.remote_addr % sizeof(uint64_t);
	return has_long_read_list(model, wr) || (model->quirks.empty_read_fails && !length_of(wr));
}

static struct fault broken_model_rule(const struct adapter_model *model,
                                      const struct ibv_send_wr *wr)
{
	if (is_atomic(wr->opcode))
		return (struct fault){ model->errors.misaligned_atomic,
			               failure(MISALIGNED_ATOMIC, model->title,
			                       wr->wr.atomic.remote_addr) };
	if (has_long_read_list(model, wr))
		return (struct fault){ 0, adapter_exceeded(model, "the Read's num_sge",
			                                   (uint32_t)wr->num_sge, "max_sge_rd",
			                                   model->max_sge_rd) };
	return (struct fault){ 0, failure(EMPTY_READ, model->title) };
}

static bool is_among(uint32_t requests, enum ibv_wr_opcode opcode)
{
	return (unsigned)opcode <= IBV_WR_ATOMIC_WRITE && requests & 1U << opcode;
}

struct failure missing_request(const struct adapter_model *model, enum ibv_wr_opcode opcode)
{
	return adapter_lacks(model, is_atomic(opcode)               ? "atomics"
	                            : opcode == IBV_WR_ATOMIC_WRITE ? "atomic write"
	                            : opcode == IBV_WR_BIND_MW      ? "memory windows"
	                                                            : "invalidation of keys");
}

static struct fault fault_in_send(const struct qp *qp, const struct ibv_send_wr *wr)
{
	const struct qp_record *record = qp->shared;
	const struct adapter_model *model = qp_model(qp);
	const struct post_errors *errors = &model->errors;
	const enum ibv_wr_opcode opcode = wr->opcode;

	if (!record->requester.capacity)
		return (struct fault){ EINVAL, failure(NO_SEND_QUEUE) };
	if (!is_among(qp_type_requests(IBV_QPT_RC), opcode))
		return (struct fault){ errors->unknown_opcode, failure(BAD_OPCODE, opcode) };
	if (!is_among(qp->requests, opcode))
		return (struct fault){ is_atomic(opcode) ? errors->missing_atomic
			                                 : errors->unknown_opcode,
			               missing_request(model, opcode) };
	if (!is_among(qp_type_requests(record->type), opcode))
		return (struct fault){ errors->wrong_opcode, failure(BAD_OPCODE, opcode) };
	if ((uint32_t)wr->num_sge > record->attr.cap.max_send_sge)
		return long_list(qp, (uint32_t)wr->num_sge);
	if (record->type == IBV_QPT_UD && !wr->wr.ud.ah)
		return (struct fault){ EINVAL, failure(NO_ADDRESS_HANDLE) };
	if (opcode == IBV_WR_BIND_MW || opcode == IBV_WR_LOCAL_INV) {
		if (opcode == IBV_WR_BIND_MW && !wr->bind_mw.mw)
			return (struct fault){ EINVAL, failure(NO_WINDOW) };
	} else if (opcode == IBV_WR_RDMA_READ || is_atomic(opcode)) {
		if (breaks_model_rule(qp, wr))
			return broken_model_rule(model, wr);
	} else if (wr->send_flags & IBV_SEND_INLINE &&
	           length_of(wr) > record->attr.cap.max_inline_data) {
		return long_inline(qp, length_of(wr));
	}
	return (struct fault){ 0 };
}

int refuse_send(struct qp *qp, const struct ibv_send_wr *wr, const char *verb)
{
	const struct qp_record *record = qp->shared;
	const struct fault fault = fault_in_send(qp, wr);

	if (fault.error)
		return refuse(qp, verb, fault);
	/* With no other fault it was full, even if another thread has polled since. */
	if (!fault.reason.size ||
	    record->requester.posted - record->sends_polled >= record->attr.cap.max_send_wr)
		return refuse_as_full(qp, verb, true, full_send_queue(qp));
	qp->why = failure(POSTED_FAULTY, fault.reason);
	return 0;
}

int refuse_early_send(const struct qp *qp, const char *verb)
{
	if (qp_has_lost_adapter(qp))
		return -EIO;
	return refuse(qp, verb,
	              (struct fault){ qp_model(qp)->errors.send_before_rts,
	                              failure(NOT_RTS, name_state(qp->shared->state)) });
}

int refuse_batch(const struct qp *qp, enum batch_fault fault, uint64_t amount)
{
	if (fault == BATCH_TOO_LONG)
		return refuse(qp, "wr_complete",
		              (struct fault){ qp_model(qp)->errors.full_queue,
		                              failure(BATCH_ABOVE_QUEUE) });
	return refuse(qp, "wr_complete",
	              fault == BATCH_LIST_TOO_LONG ? long_list(qp, amount)
	                                           : long_inline(qp, amount));
}

static struct fault fault_in_receive(const struct qp *qp, const struct ibv_recv_wr *wr)
{
	const struct adapter_model *model = qp_model(qp);

	if (qp->srq || qp->shared->xrc)
		return (struct fault){ EINVAL, failure(NO_RECEIVE_QUEUE) };
	if (qp->shared->state == IBV_QPS_RESET)
		return (struct fault){ model->errors.receive_in_reset, failure(QP_IS_RESET) };
	return (struct fault){ model->errors.receive_sges,
		               failure(RECEIVE_LIST_TOO_LONG, wr->num_sge,
		                       qp->shared->receives.max_sge, model->title,
		                       model->max_sge) };
}

int refuse_receive(struct qp *qp, const struct ibv_recv_wr *wr, int error)
{
	if (qp_has_lost_adapter(qp))
		return -EIO;
	if (error != -ENOMEM)
		return refuse(qp, "post_recv", fault_in_receive(qp, wr));
	return refuse_as_full(qp, "post_recv", false,
	                      failure(RECEIVE_QUEUE_FULL, qp->shared->receives.depth));
}

int refuse_shared_receive(struct srq *srq, const struct ibv_recv_wr *wr, int error)
{
	const struct receive_queue *queue = &srq->shared->queue;
	const struct post_errors *errors = &adapter_of(srq->hca->fabric, srq->pd->node)->errors;

	if (error != -ENOMEM)
		return verb_fail(srq->hca, srq->pd->node, errors->receive_sges, "post_srq_recv",
		                 failure(SRQ_LIST_TOO_LONG, wr->num_sge, queue->max_sge));
	if (srq->told_of_full)
		return -errors->full_queue;
	srq->told_of_full = true;
	return verb_fail(srq->hca, srq->pd->node, errors->full_queue, "post_srq_recv",
	                 failure(SRQ_FULL, queue->depth));
}
