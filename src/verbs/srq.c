/* Shared receive queues. */
#include "loop/points/points.h"
#include "mem/grace.h"
#include "transport/qp.h"
#include "transport/queued/queued.h"
#include "transport/tracing.h"
#include "verbs/driver.h"
#include "verbs/explain_post.h"

#include <errno.h>
#include <stdlib.h>

static struct srq_record *make_record(struct hca *hca, const struct pd *pd,
                                      const struct ibv_srq_attr *attr)
{
	if (pool_has_reached(&hca->fabric->segment, POOL_SRQ, HCA_MAX_SRQ))
		return NULL;
	struct srq_record *record = hca_claim(hca, POOL_SRQ, sizeof(*record));

	if (!record || receive_queue_init(hca, &record->queue, attr->max_wr,
	                                  adapter_of(hca->fabric, pd->node)->max_srq_wr,
	                                  attr->max_sge, pd->number))
		return record;
	hca_release(hca, POOL_SRQ, &record->record);
	return NULL;
}

static int check_attr(struct hca *hca, uint32_t node, const struct ibv_srq_attr *attr)
{
	const struct adapter_model *model = adapter_of(hca->fabric, node);
	const char *verb = "create_srq";

	if (model->max_srq && !attr->max_wr)
		return verb_refuse(hca, node, EINVAL, verb, "max_wr must be from 1 to max_srq_wr");
	return verb_check_feature(hca, node, verb, model->max_srq, "shared receive queues")
	       ?: verb_check_limit(hca, node, verb, "max_wr", attr->max_wr, "max_srq_wr", model->max_srq_wr)
	       ?: verb_check_limit(hca, node, verb, "max_sge", attr->max_sge, "max_srq_sge", model->max_srq_sge);
}

int srq_create(struct hca *hca, struct pd *pd, struct ibv_srq_attr *attr, struct event_sink *sink,
               struct srq **result)
{
	const int refusal =
		verb_permitted(hca, pd->node, "create_srq") ?: check_attr(hca, pd->node, attr);

	if (refusal)
		return refusal;
	attr->max_sge = MAX(attr->max_sge, 1);
	struct srq *srq = malloc(sizeof(*srq));
	struct srq_record *record = srq ? make_record(hca, pd, attr) : NULL;

	if (!record) {
		free(srq);
		return verb_refuse(hca, pd->node, ENOMEM, "create_srq",
		                   "the fabric has max_srq SRQs, or shared memory is full");
	}
	*srq = (struct srq){ .hca = hca, .pd = pd, .shared = record, .sink = sink };
	record->xrc_domain = 0;
	record->limit = 0;
	monitor_new(hca->fabric, &record->monitored);
	record->cookie = srq;
	observe(hca, srq_opened, srq, attr->max_wr);
	attr->max_wr = srq->shared->queue.depth;
	pd->users++;
	*result = srq;
	return 0;
}

uint32_t srq_join_xrcd(struct srq *srq, struct xrcd *xrcd, struct cq *cq)
{
	struct hca *hca = srq->hca;

	srq->xrcd = xrcd;
	srq->cq = cq;
	xrcd->users++;
	process_lock(hca->process);
	cq->users++;
	if (!cq->xrc_latest)
		cq->xrc_latest = calloc(CQ_XRC_MEMORY, sizeof(*cq->xrc_latest));
	list_append(&hca->xrc_srqs, &srq->link);
	process_unlock(hca->process);
	srq->shared->cq = segment_offset(&hca->fabric->segment, cq->shared);
	srq->shared->xrc_domain = xrcd->domain;
	return srq_record_number(srq->shared);
}

int srq_modify(struct srq *srq, const struct ibv_srq_attr *attr, int mask)
{
	if (srq->hca->process->defunct)
		return -EIO;
	if (mask & IBV_SRQ_MAX_WR)
		return verb_refuse(srq->hca, srq->pd->node, EOPNOTSUPP, "modify_srq",
		                   "an SRQ cannot be resized");
	if (mask & ~IBV_SRQ_LIMIT || (mask && attr->srq_limit > srq->shared->queue.depth))
		return verb_refuse(
			srq->hca, srq->pd->node, EINVAL, "modify_srq",
			"it takes IBV_SRQ_LIMIT, with an srq_limit within the queue's depth");
	if (mask)
		srq->shared->limit = ((srq->shared->limit >> 32) + 1) << 32 | attr->srq_limit;
	return 0;
}

void srq_query(const struct srq *srq, struct ibv_srq_attr *attr)
{
	const struct srq_record *record = srq->shared;

	*attr = (struct ibv_srq_attr){ srq->shared->queue.depth, record->queue.max_sge,
		                       (uint32_t)record->limit };
}

int srq_destroy(struct srq *srq)
{
	struct hca *hca = srq->hca;

	process_lock(hca->process);
	const bool busy = srq->users;

	if (!busy && !hca->process->inherited) {
		observe(hca, srq_closed, srq);
		srq->shared->xrc_domain = 0;
		srq->shared->cookie = NULL;
		trace_note(hca->process, .kind = TRACE_SRQ_CLOSED, .node = srq->pd->node,
		           .srq = srq_record_number(srq->shared), .shared = true);
		free_after_grace_period(
			&hca->memory,
			&(struct deferred_free){ POOL_SRQ, &srq->shared->record,
		                                 .blocks = { srq->shared->queue.slots } });
	}
	if (srq->xrcd) {
		srq->xrcd->users--;
		srq->cq->users--;
		list_remove(&srq->link);
	}
	process_unlock(hca->process);
	if (busy)
		return -EBUSY;
	srq->pd->users--;
	free(srq);
	return 0;
}

int srq_post(struct srq *srq, struct ibv_recv_wr *requests, struct ibv_recv_wr **bad)
{
	struct receive_queue *queue = &srq->shared->queue;
	int result = 0;

	if (unlikely(srq->hca->process->defunct)) {
		*bad = requests;
		return -EIO;
	}
	const bool monitored = srq->shared->monitored;
	const struct call_stack *stack =
		unlikely(monitored) && srq->hca->queued ? call_stack_here() : NULL;

	if (unlikely(stack) &&
	    (result = points_fail(srq->hca->process, POINT_VERB, "post_srq_recv", ENOMEM))) {
		*bad = requests;
		return result;
	}
	if (unlikely(stack) && RACY_READ(srq->users))
		queued_before_receive(srq->hca, NULL, queue, stack);
	lock_acquire(&srq->lock);
	for (; requests && !result; requests = requests->next) {
		if (queue->posted - queue->taken_seen >= queue->depth)
			queue->taken_seen = receive_queue_taken(queue);
		if (unlikely(monitored))
			trace_receive_posting(NULL, srq, requests,
			                      queue->posted - queue->taken_seen);
		result = receive_queue_post(srq->hca->fabric, queue, requests,
		                            queue->posted - queue->taken_seen);
		if (unlikely(result)) {
			*bad = requests;
			result = refuse_shared_receive(srq, requests, result);
		} else if (unlikely(monitored)) {
			observe(srq->hca, receive_posted, NULL, srq, requests, stack);
		}
	}
	lock_release(&srq->lock);
	return result;
}
