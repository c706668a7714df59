/*
 * The receiving half of a QP. It runs in the sender's process as readily as in the owner's, so it
 * touches only the segment and goes through mem/access.h for the owner's memory.
 */
#pragma once

#include "mem/access.h"
#include "transport/delivery.h"

enum verdict responder_receive(struct delivery *delivery, struct qp_record *qp, uint32_t port,
                               const struct packet *packet);

/* lock.c: the lock, and the receive request in hand */

/* For a new life of the QP. The receive at `index` of its own queue is to get `sequence`. */
void responder_start(struct responder *responder, uint32_t sequence, uint32_t index);
/* NULL if the holder takes too long. */
struct responder *responder_lock_slowly(struct qp_record *qp, const struct section *section,
                                        bool waits_long);
/* For the owner, under the QP's lock. It never fails: a stopped or dead holder is revoked. */
struct responder *responder_lock_as_owner(struct hca *hca, struct qp_record *qp);

static inline void responder_release(struct responder *responder)
{
	atomic_store_explicit(&responder->lock, 0, memory_order_release);
}

static inline bool responder_is_revoked(const struct qp_record *qp,
                                        const struct responder *responder)
{
	return responder != &qp->responders[qp->current];
}

/* While a revoked holder is still stopped, a second one could not be revoked. */
static inline bool responder_has_spare(const struct qp_record *qp)
{
	return !qp->responders[!qp->current].lock;
}

/* NULL if another holds it. */
static inline struct responder *responder_try_lock(struct qp_record *qp, handle_t holder)
{
	struct responder *responder = &qp->responders[qp->current];
	handle_t nobody = 0;

	if (unlikely(!atomic_compare_exchange_strong(&responder->lock, &nobody, holder)))
		return NULL;
	if (likely(!responder_is_revoked(qp, responder)))
		return responder;
	responder_release(responder);
	return NULL;
}

/* A packet that ends before `psn` has been carried out. */
static inline void responder_advance(struct responder *responder, uint32_t psn, bool last)
{
	responder->expected_psn = psn & PSN_MASK;
	responder->msn = (responder->msn + last) & PSN_MASK;
	responder->nak_sent = false;
	atomic_store_explicit(&responder->steps, responder->steps + 1, memory_order_release);
}

COLD void responder_adopt(struct responder *responder, const struct responder *revoked);

/*
 * A connection's sender that was revoked may have gone on to finish its packet, and will send it
 * again. Its progress is taken over, so that the repeat is seen as one.
 */
static inline void responder_catch_up(const struct qp_record *qp, struct responder *responder)
{
	const struct responder *spare = &qp->responders[responder == qp->responders];

	if (unlikely(spare->steps == responder->steps + 1) && qp->type != IBV_QPT_UD)
		responder_adopt(responder, spare);
}

/* Makes `held` valid, unless no receive is posted. */
bool responder_take_receive(struct hca *hca, struct qp_record *qp, struct responder *responder);
/* A completion for the request in hand; responder_count lets go of it once that is in the CQ. */
static inline struct completion responder_completion(const struct qp_record *qp,
                                                     const struct responder *responder,
                                                     enum ibv_wc_status status)
{
	return (struct completion){
		.wr_id = responder->held.wr_id,
		.qp_index = unlikely(qp->xrc) ? qp->qpn : qp_index(qp),
		.flags = unlikely(qp->xrc) ? COMPLETION_OF_XRC : 0,
		.sequence = responder->receives,
		.status = (uint8_t)status,
		.opcode = IBV_WC_RECV,
	};
}

static inline void responder_count(struct responder *responder)
{
	atomic_store_explicit(&responder->receives, responder->receives + 1, memory_order_release);
}

static inline bool responder_holds_receive(const struct responder *responder)
{
	return responder->holding_for == responder->receives;
}

/* Copies out the waiting payloads that must come before a request. False if we cannot. */
bool responder_copy_out_earlier(const struct address_space *space, const struct qp_record *qp,
                                struct responder *responder, bool writes,
                                const struct extents *extents);
void responder_fail_receive(struct hca *hca, struct qp_record *qp, struct responder *responder,
                            enum ibv_wc_status status);
void responder_flush(struct hca *hca, struct qp_record *qp, struct responder *responder);
