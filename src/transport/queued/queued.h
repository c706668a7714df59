/*
 * The queued link, on which `softband check` runs the transport: requests wait before they leave,
 * and answers before they land. It sits between the requester and whichever link carries the
 * packets. `hca->queued` and `qp->queued` are NULL on a fabric that is not checked, and nothing
 * here may be called then, unless it says so.
 */
#pragma once

#include "base/call_stack.h"
#include "report/freedom.h"
#include "transport/delivery.h"

/* On any fabric. Opening returns 0 or -ENOMEM. */
int queued_open(struct hca *hca);
void queued_close(struct hca *hca);
int queued_open_qp(struct qp *qp);
void queued_close_qp(struct qp *qp);

/* The requester's calls, under the QP's lock. */

void queued_posted(struct qp *qp, uint32_t index, const struct call_stack *stack);
/* For the next request, before its first packet has ever left. */
NEVER_INLINE bool queued_may_start(struct qp *qp, const struct send_request *request);
/* Outside any critical section, just before that packet or a repeat of it. */
NEVER_INLINE void queued_start(struct qp *qp, const struct send_request *request);
/* Whether an unreliable packet is lost or delayed, and so is not to be sent now. */
bool queued_takes_packet(struct qp *qp, const struct packet *packet);
/* Whether the answer, which reaches up to `end_psn`, is kept for later. If not, none is. */
bool queued_holds_answer(struct qp *qp, const struct packet *answer, uint64_t end_psn);
/* The first PSN that has no answer, held or not. */
NEVER_INLINE uint64_t queued_answered_psn(const struct qp *qp);
void queued_land_answers(struct qp *qp);
/* That takes hardware far longer than a request, so the held ones leave first, if only to be
 * flushed. */
void queued_before_state(struct qp *qp, enum ibv_qp_state state);
/* The QP's requests are being flushed or forgotten. */
NEVER_INLINE void queued_forget(struct qp *qp);

/* For the responder, in the sender's thread: whether a Write's bytes are kept, to land later. */
bool queued_holds_write(struct qp *sender, struct address_space *space, struct extents *to,
                        const struct packet *packet);

/* The verbs' calls, under none of the queues' locks. Any may pause. */

void queued_before_poll(struct hca *hca);
void queued_polled(struct cq *cq, int count);
/* A thread is going to sleep until it has an event. */
void queued_before_sleep(struct hca *hca);
/* Calls `arm` at a bad moment. */
void queued_arm(struct cq *cq, void (*arm)(struct cq *cq, bool solicited_only),
                bool solicited_only);
/* `qp` is NULL for an SRQ's. */
NEVER_INLINE void queued_before_receive(struct hca *hca, struct qp *qp,
                                        const struct receive_queue *queue,
                                        const struct call_stack *stack);
