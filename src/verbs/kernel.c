#include "verbs/kernel.h"

#include "mem/access.h"
#include "shm/block.h"
#include "transport/requester/completer.h"
#include "transport/responder/responder.h"
#include "transport/tracing.h"

#include <errno.h>
#include <stdlib.h>

/* Where the segment's region starts: zero would mean that it is not in the segment. */
enum {
	SEGMENT_REGION_START = CACHE_LINE
};

static uint32_t open_region(struct hca *hca, const struct region_record *wanted)
{
	struct region_record *record = hca_claim(hca, POOL_REGION, sizeof(*record));
	const size_t start = sizeof(record->record);

	if (!record)
		return 0;
	memcpy((uint8_t *)record + start, (const uint8_t *)wanted + start, sizeof(*record) - start);
	record->key = region_make_key(&hca->memory, record);
	return record->key;
}

uint32_t kernel_region_open(struct hca *hca, const struct pd *pd, const void *address,
                            uint64_t length, unsigned access)
{
	return open_region(hca, &(struct region_record){ .pd = pd->number,
	                                                 .access = access,
	                                                 .iova = (uintptr_t)address,
	                                                 .address = (uintptr_t)address,
	                                                 .length = length });
}

static uint64_t segment_region_address(const struct hca *hca)
{
	return (uintptr_t)segment_at(&hca->fabric->segment, SEGMENT_REGION_START);
}

uint32_t kernel_region_open_on_segment(struct hca *hca, const struct pd *pd)
{
	return open_region(hca, &(struct region_record){ .pd = pd->number,
	                                                 .access = IBV_ACCESS_LOCAL_WRITE,
	                                                 .iova = SEGMENT_REGION_START,
	                                                 .in_segment = SEGMENT_REGION_START,
	                                                 .address = segment_region_address(hca),
	                                                 .length = INT64_MAX });
}

void kernel_region_close(struct hca *hca, uint32_t key)
{
	if (!key)
		return;
	struct region_record *record = region_at_key(hca->fabric, key);

	record->key = 0;
	grace_period_wait_own(&hca->memory);
	pool_release(&hca->fabric->segment, POOL_REGION, &record->record);
}

offset_t kernel_region_move(struct qp *qp, uint32_t key)
{
	struct hca *hca = qp->hca;
	const struct segment *segment = &hca->fabric->segment;
	struct region_record *record = region_at_key(hca->fabric, key);
	const offset_t block =
		pages_populate(record->address, record->length, false)
			? 0
			: block_allocate_unzeroed(segment, record->length, hca->process->handle);

	if (!block)
		return 0;
	qp_lock(qp);
	struct responder *responder = responder_lock_as_owner(hca, qp->shared);

	grace_period_wait_own(&hca->memory);
	memory_load_inline(segment_at(segment, block), record->address, record->length);
	record->address = (uintptr_t)segment_at(segment, block);
	record->in_segment = block;
	responder_release(responder);
	qp_unlock(qp);
	return block;
}

void kernel_region_transfer(struct hca *hca, uint32_t key, handle_t from, handle_t to)
{
	struct region_record *record = region_at_key(hca->fabric, key);

	block_transfer(&hca->fabric->segment, record->in_segment, from, to);
	pool_transfer(&record->record, from, to);
	if (to == hca->process->handle)
		record->address = (uintptr_t)segment_at(&hca->fabric->segment, record->in_segment);
}

void hca_set_completion_hook(struct hca *hca, struct completion_hook *hook)
{
	hca->completion_hook = hook;
}

void cq_hook(struct cq *cq, offset_t context)
{
	cq->shared->hook_context = context;
	cq->shared->arm = ARMED_FOR_ANY;
}

bool qp_retire_sends(struct qp *qp)
{
	struct qp_record *record = qp->shared;
	const uint32_t posted = record->requester.posted;

	/* A request that fails is counted only after the state has changed. */
	if (__atomic_load_n(&record->requester.completed, __ATOMIC_ACQUIRE) != posted ||
	    record->state != IBV_QPS_RTS)
		return false;
	atomic_store_explicit(&record->sends_polled, posted, memory_order_relaxed);
	return true;
}

bool qp_prolong_send(struct qp *qp, const struct ibv_sge *moved)
{
	const struct requester *requester = &qp->shared->requester;

	qp_lock(qp);
	struct send_request *request = send_slot(qp, requester->posted - 1);
	const bool unfinished = requester->completed != requester->posted;
	const bool failed = qp->shared->state != IBV_QPS_RTS;

	if (unfinished) {
		request->flags |= IBV_SEND_SIGNALED;
		if (moved)
			request->list[request->count - 1] = *moved;
	}
	qp_unlock(qp);
	return unfinished || failed;
}

struct qp_handles qp_handles_of(const struct qp *qp, uint32_t region_key)
{
	return (struct qp_handles){ record_handle(&qp->shared->record),
		                    record_handle(&qp->recv_cq->shared->record), region_key };
}

bool qp_handles_have_completion(const struct fabric *fabric, const struct qp_handles *handles)
{
	const struct cq_record *cq = pool_find(&fabric->segment, POOL_CQ, RACY_READ(handles->cq));

	return cq && RACY_READ(ring_has_news(&fabric->segment, &cq->ring));
}

bool qp_handles_are_torn(const struct hca *hca, const struct qp_handles *handles, handle_t dead)
{
	const struct qp_record *qp = hca_find(hca, POOL_QP, handles->qp);

	if (!qp)
		return false;
	const struct section *holder =
		hca_find(hca, POOL_SECTION, qp->responders[qp->current].lock);

	return qp->requester.locked || (holder && record_owner(&holder->record) == dead);
}

void qp_give_up(struct qp *qp)
{
	trace_qp(qp, TRACE_QP_CLOSED);
	qp_unlink(qp);
	qp->pd->users--;
	list_remove(&qp->recv_cq->link);
	free(qp->recv_cq);
	free(qp);
}

void qp_handles_transfer(struct hca *hca, const struct qp_handles *handles, handle_t from,
                         handle_t new_owner)
{
	const struct segment *segment = &hca->fabric->segment;
	struct qp_record *qp = hca_find(hca, POOL_QP, handles->qp);
	struct cq_record *cq = hca_find(hca, POOL_CQ, handles->cq);

	if (!qp || !cq)
		return;
	/* The responder stays held until adoption, which changes its buffers' addresses. */
	if (qp->cookie)
		responder_lock_as_owner(hca, qp);
	qp->cookie = NULL;
	cq->cookie = NULL;
	block_transfer(segment, qp->requester.slots, from, new_owner);
	block_transfer(segment, qp->receives.slots, from, new_owner);
	block_transfer(segment, cq->ring.slots, from, new_owner);
	for (unsigned bounce = 0; bounce < CQ_BOUNCE_SIZES; bounce++)
		block_transfer(segment, cq->bounce_buffers[bounce], from, new_owner);
	pool_transfer(&region_at_key(hca->fabric, handles->region_key)->record, from, new_owner);
	pool_transfer(&cq->record, from, new_owner);
	pool_transfer(&qp->record, from, new_owner);
	/* A sender that is waiting for the responder still takes it to be the last owner's. */
	grace_period_wait(&hca->memory, from);
}

/* What was in flight is sent again, since its answers may have gone to the last owner. */
static void resume(struct qp *qp)
{
	struct qp_record *record = qp->shared;

	responder_release(&record->responders[record->current]);
	qp_lock(qp);
	if (record->state == IBV_QPS_ERR) {
		qp_fail(qp);
	} else {
		requester_rewind(&record->requester);
		requester_run(qp);
	}
	qp_unlock(qp);
}

int qp_handles_adopt(struct hca *hca, const struct qp_handles *handles, struct pd *pd,
                     struct qp **adopted_qp, struct cq **adopted_cq)
{
	struct qp_record *record = hca_find(hca, POOL_QP, handles->qp);
	struct cq_record *cq_record = hca_find(hca, POOL_CQ, handles->cq);

	if (!record || !cq_record || record_owner(&record->record) != hca->process->handle)
		return -EINVAL;
	struct qp *qp = malloc(sizeof(*qp));
	struct cq *cq = malloc(sizeof(*cq));

	if (!qp || !cq) {
		free(qp);
		free(cq);
		return -ENOMEM;
	}
	const struct responder *responder = &record->responders[record->current];

	*cq = (struct cq){ .hca = hca, .node = record->node, .shared = cq_record, .users = 2 };
	*qp = (struct qp){
		.hca = hca,
		.shared = record,
		.pd = pd,
		.send_cq = cq,
		.recv_cq = cq,
		.refusal_heard = record->refusal,
		.receives_posted = record->receives.posted + responder->receive_offset,
	};
	qp_init(qp);
	if (qp_open_checked(qp)) {
		qp_close_checked(qp);
		free(qp);
		free(cq);
		return -ENOMEM;
	}
	pd->users++;
	list_append(&hca->qps, &qp->link);
	list_append(&hca->cqs, &cq->link);
	region_at_key(hca->fabric, handles->region_key)->address = segment_region_address(hca);
	cq_record->reader = 0; /* its last owner may have died polling */
	cq_record->cookie = *adopted_cq = cq;
	record->cookie = *adopted_qp = qp;
	resume(qp);
	return 0;
}
