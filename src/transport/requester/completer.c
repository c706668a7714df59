#include "transport/requester/completer.h"

#include "transport/explain.h"
#include "transport/queued/queued.h"
#include "transport/responder/checks.h"
#include "transport/tracing.h"

/*
 * A receiver on hardware has microseconds in which to post, and credits hold its peer back. Ours
 * may simply have lost its CPU, so for this long after an RNR NAK a receive is used as it appears.
 */
#define EAGER_TIME (8 * MSEC)
/* After this long, the user is told of a wait for a receive, which may never end in an error. */
#define LONG_RNR_WAIT SEC

COLD void requester_explain_keys(struct qp *qp, const struct send_request *request,
                                 const struct extents *extents, unsigned access)
{
	qp->why = failure(BAD_LKEY, name_request(request->opcode),
	                  access_fault(qp->hca->fabric, qp_domain(qp), &extents->refused, access));
}

COLD void requester_explain_pages(struct qp *qp, const struct send_request *request)
{
	qp->why = failure(NO_LOCAL_PAGE, name_request(request->opcode));
}

bool request_page_in(struct qp *qp, const struct send_request *request,
                     const struct extents *extents, bool writable)
{
	if (!qp_can_page(qp->hca->fabric, qp->shared, request_traits(request), false))
		qp->why = failure(NO_LOCAL_PAGING, name_request(request->opcode),
		                  qp_model(qp)->title);
	else if (extents_page_in(extents, writable))
		return true;
	else
		requester_explain_pages(qp, request);
	return false;
}

static COLD void show_completion(struct qp *qp, uint32_t index, enum ibv_wc_status status)
{
	trace_send_completed(qp, index, status);
	observe(qp->hca, send_completes, qp, index, status);
}

static COLD void count_failure(const struct qp *qp, enum ibv_wc_status status)
{
	static const uint8_t counters[] = {
		[IBV_WC_WR_FLUSH_ERR] = HW_REQ_CQE_FLUSH_ERROR,
		[IBV_WC_REM_INV_REQ_ERR] = HW_REQ_REMOTE_INVALID_REQUEST,
		[IBV_WC_REM_ACCESS_ERR] = HW_REQ_REMOTE_ACCESS_ERRORS,
		[IBV_WC_RETRY_EXC_ERR] = HW_REQ_TRANSPORT_RETRIES_EXCEEDED,
		[IBV_WC_RNR_RETRY_EXC_ERR] = HW_REQ_RNR_RETRIES_EXCEEDED,
	};

	requester_count(qp, HW_REQ_CQE_ERROR);
	if (status < ARRAY_SIZE(counters) && counters[status])
		requester_count(qp, counters[status]);
}

void requester_complete(struct qp *qp, enum ibv_wc_status status)
{
	static const uint8_t opcodes[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_SEND] = IBV_WC_SEND,
		[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
		[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
		[IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
		[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
		[IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
		[IBV_WR_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
	};
	const uint32_t index = qp->shared->requester.completed;
	const struct send_request *request = send_slot(qp, index);

	if (unlikely(qp->shared->monitored))
		show_completion(qp, index, status);
	/* qp_retire_sends reads it without the lock. */
	__atomic_store_n(&qp->shared->requester.completed, index + 1, __ATOMIC_RELEASE);
	if (unlikely(status != IBV_WC_SUCCESS))
		count_failure(qp, status);
	else if (!(request->flags & IBV_SEND_SIGNALED))
		return;
	qp->shared->requester.signalled = index + 1;
	const struct completion entry = {
		.wr_id = request->wr_id,
		.byte_len = request->length,
		.qp_index = qp_index(qp->shared),
		.sequence = index,
		.status = (uint8_t)status,
		.opcode = opcodes[request->opcode],
	};

	cq_push(qp->hca, qp->send_cq->shared, &entry, false);
}

void requester_flush(struct qp *qp)
{
	struct requester *requester = &qp->shared->requester;

	if (unlikely(qp->queued))
		queued_forget(qp);
	while (requester->completed != requester->posted)
		requester_complete(qp, IBV_WC_WR_FLUSH_ERR);
	requester->acked_psn = requester->high_psn = requester->posted_psn;
	requester_rewind(requester);
	requester->failure = 0;
	requester->draining = false;
	requester->rnr_until = requester->ack_deadline = requester->orphan_deadline = 0;
	flow_call(qp, event, FLOW_PAUSED);
	flow_call(qp, settle, qp_flight(qp->shared));
}

void requester_rewind(struct requester *requester)
{
	requester->send_psn = requester->acked_psn;
	requester->sending = requester->completed;
	requester->reads = 0;
}

void requester_retry(struct qp *qp)
{
	struct requester *requester = &qp->shared->requester;

	if (requester->retries_left)
		requester->retries_left--;
	else
		requester->failure = IBV_WC_RETRY_EXC_ERR;
	requester->rewound = true;
	requester->ack_deadline = 0;
	flow_call(qp, event, FLOW_LOST);
	requester_rewind(requester);
}

void requester_advance(struct qp *qp, uint64_t psn)
{
	struct qp_record *record = qp->shared;
	struct requester *requester = &record->requester;

	if (psn <= requester->acked_psn)
		return;
	const uint64_t packets = psn - requester->acked_psn;

	requester->acked_psn = psn;
	if (unlikely(requester->route.external))
		flow_call(qp, acknowledged, psn, packets);
	requester->retries_left = record->attr.retry_cnt;
	requester->rnr_retries_left = record->attr.rnr_retry;
	requester->rewound = false;
	requester->ack_deadline = requester->rnr_until = 0;
	while (requester->completed != requester->posted) {
		const struct send_request *request = send_slot(qp, requester->completed);

		if (request->first_psn + request->packets > psn)
			break;
		requester_complete(qp, IBV_WC_SUCCESS);
	}
	if (unlikely(requester->send_psn < psn))
		requester_rewind(requester);
}

/* Takes everything before `psn` as acknowledged. False if a Read or an atomic lacks its answer. */
static bool acknowledge(struct qp *qp, uint64_t psn)
{
	struct requester *requester = &qp->shared->requester;

	while (requester->acked_psn < psn) {
		const struct send_request *request = send_slot(qp, requester->completed);

		if (request_traits(request) & (OP_READ | OP_ATOMIC))
			return false;
		requester_advance(qp, MIN(psn, request->first_psn + request->packets));
	}
	return true;
}

static COLD void see_gap(struct delivery *delivery, struct qp *qp, enum hw_counter counter)
{
	requester_count(qp, counter);
	if (!qp->shared->requester.rewound)
		requester_retry(qp);
	delivery->interrupted = true;
}

static nsec_t rnr_time(unsigned code)
{
	/* 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12 ms and so on; zero comes after 31. */
	const unsigned step = code ? code : 32;

	return 10 * USEC * (step == 1 ? 1 : (uint64_t)(2 + step % 2) << (step / 2 - 1));
}

static COLD void wait_for_receiver(struct qp *qp, unsigned timer)
{
	struct qp_record *record = qp->shared;
	struct requester *requester = &record->requester;
	const struct fabric *fabric = qp->hca->fabric;
	const nsec_t now = process_now(qp->hca->process);

	if (requester->rnr_until)
		return;
	if (!requester->rnr_retries_left) {
		const struct failure peer = name_target(fabric, record->port, &record->address);

		qp->why = record->attr.rnr_retry ? failure(RNR_RETRIES_USED, peer, record->dest_qp,
		                                           record->attr.rnr_retry, rnr_time(timer))
		                                 : failure(RNR_NOT_RETRIED, peer, record->dest_qp);
		requester->failure = IBV_WC_RNR_RETRY_EXC_ERR;
		return;
	}
	requester_count(qp, HW_RNR_NAK_RETRY_ERR);
	if (record->attr.rnr_retry != RNR_RETRY_FOR_EVER)
		requester->rnr_retries_left--;
	if (requester->rnr_psn != requester->acked_psn || !requester->eager_until) {
		requester->eager_until = now + (qp->queued ? 0 : EAGER_TIME);
		qp->told_of_rnr_wait = false;
	} else if (now > requester->eager_until + LONG_RNR_WAIT && !qp->told_of_rnr_wait) {
		qp->told_of_rnr_wait = true;
		journal_add(fabric, fabric->nodes[record->node].host, LONG_WAIT_FOR_RECEIVE,
		            name_qp(fabric, record),
		            name_target(fabric, record->port, &record->address), record->dest_qp,
		            record->attr.rnr_retry);
	}
	requester->rnr_psn = requester->acked_psn;
	requester->rnr_until = now + rnr_time(timer);
	requester->ack_deadline = 0;
	flow_call(qp, event, FLOW_PAUSED);
	requester->retries_left = record->attr.retry_cnt;
	requester_rewind(requester);
}

static COLD void take_nak(struct delivery *delivery, struct qp *qp, uint8_t syndrome)
{
	struct requester *requester = &qp->shared->requester;

	if (syndrome == SYNDROME_NAK_SEQUENCE) {
		see_gap(delivery, qp, HW_PACKET_SEQ_ERR);
		return;
	}
	if (!delivery->explained)
		qp->why.size = 0;
	requester->failure = syndrome == SYNDROME_NAK_INVALID_REQUEST ? IBV_WC_REM_INV_REQ_ERR
	                     : syndrome == SYNDROME_NAK_ACCESS        ? IBV_WC_REM_ACCESS_ERR
	                     : syndrome == SYNDROME_NAK_OPERATION     ? IBV_WC_REM_OP_ERR
	                                                              : IBV_WC_BAD_RESP_ERR;
}

static COLD void reject_response(struct qp *qp, const struct packet *packet)
{
	const struct qp_record *record = qp->shared;

	qp->why = failure(BAD_RESPONSE, record->mtu,
	                  name_target(qp->hca->fabric, record->port, &record->address),
	                  record->dest_qp, packet_largest(packet));
	qp->shared->requester.failure = IBV_WC_BAD_RESP_ERR;
}

/* Stores a Read's data or an atomic's result. True if it is done. */
static bool store_response(struct delivery *delivery, struct qp *qp,
                           const struct send_request *request, uint32_t offset,
                           const struct payload *data)
{
	struct requester *requester = &qp->shared->requester;
	struct extents extents;

	if (!request_resolve(qp, request, offset, data->length, &extents)) {
		requester->failure = IBV_WC_LOC_PROT_ERR;
		delivery->interrupted = true;
		return false;
	}
	observe(qp->hca, result_lands, qp, requester->completed);
	const enum copy_result result = memory_store(
		&(struct address_space){ .memory = &qp->hca->memory }, &extents, data, false);

	if (unlikely(result == COPY_FAULT)) {
		qp->why = failure(NO_PAGE_FOR_READ);
		requester->failure = IBV_WC_REM_OP_ERR;
	} else if (unlikely(result == COPY_AGAIN || result == COPY_REFUSED)) {
		delivery->verdict = VERDICT_AGAIN;
	}
	return result == COPY_DONE;
}

static void take_data(struct delivery *delivery, struct qp *qp, const struct packet *packet)
{
	struct qp_record *record = qp->shared;
	struct requester *requester = &record->requester;
	const struct send_request *request = send_slot(qp, requester->completed);
	const uint16_t traits = opcode_traits[packet->opcode];
	const uint32_t offset = (uint32_t)(requester->acked_psn - request->first_psn) * record->mtu;
	const struct iovec original = { (void *)&packet->original, sizeof(packet->original) };
	const struct payload data =
		traits & OP_ATOMIC ? (struct payload){ &original, 1, sizeof(uint64_t), NULL }
				   : packet->payload;
	const uint32_t left = request->length - offset;

	if (unlikely(request->opcode == IBV_WR_ATOMIC_WRITE) && !data.length) {
		requester_advance(qp, requester->acked_psn + 1);
		return;
	}
	if (unlikely(!(traits & request_traits(request) & (OP_READ | OP_ATOMIC)) ||
	             !packet_suits_mtu(packet, record->mtu) || data.length > left ||
	             (data.length < left && (data.length % record->mtu || !data.length)))) {
		reject_response(qp, packet);
		return;
	}
	if (!store_response(delivery, qp, request, offset, &data))
		return;
	if (traits & OP_LAST && requester->reads)
		requester->reads--;
	requester_advance(qp, requester->acked_psn + packet_count(packet));
}

void completer_receive(struct delivery *delivery, struct qp *qp, const struct packet *packet)
{
	struct qp_record *record = qp->shared;
	struct requester *requester = &record->requester;
	const uint64_t psn =
		requester->acked_psn + ((packet->psn - requester->acked_psn) & PSN_MASK);
	const bool data = opcode_traits[packet->opcode] & (OP_READ | OP_ATOMIC);
	const unsigned kind = data ? SYNDROME_ACK : packet->syndrome & SYNDROME_KIND;

	if (unlikely(psn >= requester->high_psn || requester->failure ||
	             record->type != IBV_QPT_RC ||
	             !qp_hears(qp->hca->fabric, record, &packet->address)))
		return;
	if (unlikely(qp->queued) &&
	    (queued_holds_answer(qp, packet, psn + packet_count(packet)) || requester->failure))
		return;
	if (unlikely(!acknowledge(qp, psn + (!data && kind == SYNDROME_ACK))))
		see_gap(delivery, qp, HW_IMPLIED_NAK_SEQ_ERR);
	else if (data)
		take_data(delivery, qp, packet);
	else if (unlikely(kind == SYNDROME_RNR))
		wait_for_receiver(qp, packet->syndrome & SYNDROME_VALUE);
	else if (unlikely(kind != SYNDROME_ACK))
		take_nak(delivery, qp, packet->syndrome);
}
