/* The requester's other half: it takes responses, completes requests and decides on retries. */
#pragma once

#include "subnet/counters.h"
#include "transport/delivery.h"

/* All of these want the QP's lock. */

/* It only changes state, since a peer's responder may be held: requester_run acts on that. */
void completer_receive(struct delivery *delivery, struct qp *qp, const struct packet *packet);
/* Everything before `psn` has arrived. */
void requester_advance(struct qp *qp, uint64_t psn);
/* Completes the oldest request. */
void requester_complete(struct qp *qp, enum ibv_wc_status status);
void requester_flush(struct qp *qp);
/* Goes back to the first packet not acknowledged; `requester_retry` also counts that. */
void requester_rewind(struct requester *requester);
void requester_retry(struct qp *qp);

static inline uint16_t request_traits(const struct send_request *request)
{
	static const uint16_t traits[] = {
		[IBV_WR_RDMA_WRITE] = OP_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = OP_WRITE | OP_IMMEDIATE,
		[IBV_WR_SEND] = OP_SEND,
		[IBV_WR_SEND_WITH_IMM] = OP_SEND | OP_IMMEDIATE,
		[IBV_WR_RDMA_READ] = OP_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = OP_ATOMIC,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = OP_ATOMIC,
		[IBV_WR_SEND_WITH_INV] = OP_SEND | OP_INVALIDATE,
		[IBV_WR_ATOMIC_WRITE] = OP_WRITE,
	};

	return traits[request->opcode];
}

/* Explains the refusal of one of a request's own keys. */
void requester_explain_keys(struct qp *qp, const struct send_request *request,
                            const struct extents *extents, unsigned access);
void requester_explain_pages(struct qp *qp, const struct send_request *request);
/* For extents with an on-demand region. It explains a failure. */
COLD bool request_page_in(struct qp *qp, const struct send_request *request,
                          const struct extents *extents, bool writable);

/* Checks and finds a stretch of the request's own memory. */
static inline bool request_resolve(struct qp *qp, const struct send_request *request,
                                   uint32_t offset, uint32_t length, struct extents *extents)
{
	const unsigned access =
		request_traits(request) & (OP_READ | OP_ATOMIC) ? IBV_ACCESS_LOCAL_WRITE : 0;

	if (request->flags & IBV_SEND_INLINE) {
		extents->access = 0;
		extents->count = length > 0;
		extents->length = length;
		extents->parts[0] = (struct iovec){ (uint8_t *)request->list + offset, length };
		return true;
	}
	if (likely(extents_resolve(qp->hca->fabric, qp_domain(qp),
	                           (struct stretch){ request->list, offset, length }, access,
	                           extents)))
		return likely(!(extents->access & IBV_ACCESS_ON_DEMAND)) ||
		       request_page_in(qp, request, extents, access);
	requester_explain_keys(qp, request, extents, access);
	return false;
}

static inline void requester_count(const struct qp *qp, enum hw_counter counter)
{
	hw_count(qp->hca->fabric, qp->shared->port, counter);
}
