/*
 * Verbs for a protocol that would live in the kernel, and whose connections outlive the process
 * that made them. Each connection is an RC QP with a CQ of its own, and buffers in the segment.
 */
#pragma once

#include "verbs/verbs.h"

/*
 * A region that is neither faulted in nor charged to memlock, so that opening one costs no system
 * call and no lock. Returns its key, or zero if there is no room.
 */
uint32_t kernel_region_open(struct hca *hca, const struct pd *pd, const void *address,
                            uint64_t length, unsigned access);
/* A region of the whole segment, for local use, in which an address is an offset. */
uint32_t kernel_region_open_on_segment(struct hca *hca, const struct pd *pd);
/* Waits for the accesses under way. A key of zero is ignored. */
void kernel_region_close(struct hca *hca, uint32_t key);
/*
 * Moves a region that only `qp` uses to a new block, with its bytes and its key, even amid an
 * access by a stopped peer. Returns the block, which the caller frees after closing it; or zero.
 */
offset_t kernel_region_move(struct qp *qp, uint32_t key);
/* For a moved region, after qp_handles_transfer. The new owner calls it again before it adopts. */
void kernel_region_transfer(struct hca *hca, uint32_t key, handle_t from, handle_t to);

void hca_set_completion_hook(struct hca *hca, struct completion_hook *hook);
/* In place of a channel, and for good: it needs no arming. */
void cq_hook(struct cq *cq, offset_t context);

/*
 * Most requests are finished when qp_post_send returns, and their bytes then need no other home.
 * If all are, and no signalled one is waiting to be polled, this frees their slots and is true.
 */
bool qp_retire_sends(struct qp *qp);
/*
 * If qp_retire_sends fails: signals the latest request, and takes `moved`, unless NULL, as the last
 * entry of its list. False if the request has finished meanwhile.
 */
bool qp_prolong_send(struct qp *qp, const struct ibv_sge *moved);

/* What any process can name a connection's objects by. */
struct qp_handles {
	handle_t qp, cq;
	uint32_t region_key; /* of its region on the segment */
};

struct qp_handles qp_handles_of(const struct qp *qp, uint32_t region_key);
/* Whether a completion is waiting. Anyone may ask. */
bool qp_handles_have_completion(const struct fabric *fabric, const struct qp_handles *handles);
/*
 * Whether `dead` was killed at work on the QP, as its helper thread may be at any time. Nobody can
 * go on with such a QP: a packet may be half carried out, and the peer's responder still held.
 */
bool qp_handles_are_torn(const struct hca *hca, const struct qp_handles *handles, handle_t dead);
/*
 * Giving up, which frees the QP's and the CQ's private halves, transferring and adopting need the
 * process's lock. `from` may be dead. Until the new owner adopts them, packets go to its inbox.
 */
void qp_give_up(struct qp *qp);
void qp_handles_transfer(struct hca *hca, const struct qp_handles *handles, handle_t from,
                         handle_t new_owner);
int qp_handles_adopt(struct hca *hca, const struct qp_handles *handles, struct pd *pd,
                     struct qp **qp, struct cq **cq);
