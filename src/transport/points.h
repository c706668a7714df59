/* The failure points of work requests: see loop/points/points.h. */
#pragma once

#include "transport/qp.h"

/* Before a post, under none of the QP's locks. Returns 0, or the error that the post is to give. */
NEVER_INLINE int points_before_send(struct qp *qp, const struct ibv_send_wr *requests);
/* As the QP's next request is about to leave: the status that it is to fail with, or zero. */
NEVER_INLINE enum ibv_wc_status points_request_status(struct qp *qp);
/* Likewise for a receive that has just been taken. */
enum ibv_wc_status points_receive_status(const struct fabric *fabric, const struct qp_record *qp);

/* The process that has QP `number` at `dlid`, or zero. */
handle_t points_find_peer(const struct hca *hca, uint32_t port, uint16_t dlid, uint32_t number);
