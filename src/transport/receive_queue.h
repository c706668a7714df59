/* A QP's or a shared receive queue: the owner posts, and responders in any process take. */
#pragma once

#include "base/lock.h"
#include "transport/notice.h"

/* Fetching a slot from another CPU takes as long as several Sends. */
enum {
	RECEIVES_AHEAD = 8
};

struct receive_request {
	_Atomic uint32_t stamp; /* its index plus one, stored last */
	uint32_t count;
	uint64_t wr_id;
	struct ibv_sge list[HCA_MAX_SGE]; /* in the queue, only as many as it allows */
};

struct receive_queue {
	offset_t slots;
	uint32_t mask, stride, max_sge;
	uint32_t capacity; /* of the ring that an adapter would have */
	uint32_t depth;    /* how much of that may be used */
	uint32_t pd;
	bool in_qp;
	/* An SRQ's count; responder/lock.c has the upper half. */
	CACHE_ALIGNED _Atomic uint64_t taken;
	CACHE_ALIGNED _Atomic uint32_t posted;
	uint32_t taken_seen;
};

struct srq_record {
	struct record record;
	struct srq *cookie;
	_Atomic uint64_t limit;      /* how often it has been set, then its value */
	_Atomic uint64_t xrc_domain; /* zero unless senders may name it */
	offset_t cq;                 /* for those */
	_Atomic bool monitored;      /* see transport/tracing.h */
	struct receive_queue queue;
};

struct srq {
	struct hca *hca;
	struct pd *pd;
	struct srq_record *shared;
	struct event_sink *sink;
	struct lock lock;
	void *observed;               /* the observer's */
	uint32_t users, last_warning; /* under the process's lock */
	bool told_of_full;
	/* For XRC */
	struct xrcd *xrcd;
	struct cq *cq;
	struct list link;
};

static inline uint32_t srq_record_number(const struct srq_record *srq)
{
	return record_handle(&srq->record) & QPN_MASK;
}

/* Rounds `capacity` up, as far as `max_depth`. False if shared memory is full. */
bool receive_queue_init(struct hca *hca, struct receive_queue *queue, uint32_t capacity,
                        uint32_t max_depth, uint32_t max_sge, uint32_t pd);
/* With `used` requests not yet given back. Returns 0 or a negative errno. */
int receive_queue_post(const struct fabric *fabric, struct receive_queue *queue,
                       const struct ibv_recv_wr *request, uint32_t used);

static inline struct receive_request *
receive_slot(const struct fabric *fabric, const struct receive_queue *queue, uint32_t index)
{
	return segment_at(&fabric->segment,
	                  queue->slots + (uint64_t)(index & queue->mask) * queue->stride);
}

static inline bool receive_queue_has(const struct fabric *fabric, const struct receive_queue *queue,
                                     uint32_t index)
{
	return likely(queue->capacity && receive_slot(fabric, queue, index)->stamp == index + 1);
}

/* Tells the owner if the queue has just run low. */
void srq_check_limit(struct hca *hca, struct srq_record *srq);
/* In the owner: one event for each setting of the limit, however many senders tell of it. */
void srq_handle_limit(struct srq *srq, uint32_t setting);
