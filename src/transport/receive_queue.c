#include "transport/receive_queue.h"

#include <errno.h>

/*
 * In a full ring the slot to post to is next to the one to take, and the two CPUs fight for it.
 * Twice the slots keep them apart, which is worth the memory for a few small queues.
 */
static bool deserves_spare_slots(const struct hca *hca, const struct receive_queue *queue)
{
	enum {
		BYTES_MAX = 32 << 10,
		QPS_MAX = 16,
	};

	return queue->capacity >= 2 * RECEIVES_AHEAD &&
	       (uint64_t)queue->capacity * queue->stride <= BYTES_MAX &&
	       !pool_has_reached(&hca->fabric->segment, POOL_QP, QPS_MAX);
}

bool receive_queue_init(struct hca *hca, struct receive_queue *queue, uint32_t capacity,
                        uint32_t max_depth, uint32_t max_sge, uint32_t pd)
{
	*queue = (struct receive_queue){
		.capacity = capacity ? 1U << log2_ceil(capacity) : 0,
		.stride = (uint32_t)(offsetof(struct receive_request, list) +
		                     max_sge * sizeof(struct ibv_sge)),
		.max_sge = max_sge,
		.pd = pd,
	};
	queue->depth = MIN(queue->capacity, max_depth);
	if (!capacity)
		return true;
	const uint32_t slots = queue->capacity << deserves_spare_slots(hca, queue);

	queue->mask = slots - 1;
	queue->slots = hca_allocate(hca, (uint64_t)slots * queue->stride);
	return queue->slots;
}

int receive_queue_post(const struct fabric *fabric, struct receive_queue *queue,
                       const struct ibv_recv_wr *request, uint32_t used)
{
	if (unlikely((uint32_t)request->num_sge > queue->max_sge))
		return -EINVAL;
	if (unlikely(used >= queue->depth))
		return -ENOMEM;
	const uint32_t index = atomic_load_explicit(&queue->posted, memory_order_relaxed);
	struct receive_request *slot = receive_slot(fabric, queue, index);

	if (used + 2 * RECEIVES_AHEAD <= queue->mask)
		__builtin_prefetch(receive_slot(fabric, queue, index + RECEIVES_AHEAD), 1);
	slot->count = (uint32_t)request->num_sge;
	slot->wr_id = request->wr_id;
	for (int i = 0; i < request->num_sge; i++)
		slot->list[i] = request->sg_list[i];
	atomic_store_explicit(&queue->posted, index + 1, memory_order_release);
	atomic_store_explicit(&slot->stamp, index + 1, memory_order_release);
	return 0;
}

static void disarm(struct srq_record *srq, uint32_t setting)
{
	uint64_t limit = srq->limit;

	if (limit >> 32 == setting)
		atomic_compare_exchange_strong(&srq->limit, &limit, (uint64_t)setting << 32);
}

void srq_check_limit(struct hca *hca, struct srq_record *srq)
{
	const uint64_t limit = srq->limit;
	const uint32_t setting = (uint32_t)(limit >> 32);

	if (likely(!(uint32_t)limit) ||
	    srq->queue.posted - (uint32_t)srq->queue.taken >= (uint32_t)limit)
		return;
	/* Tell first: if we die or stop between the two steps, the next sender tells again. */
	notice_send(hca, POOL_SRQ, &srq->record, NOTICE_SRQ_LOW, (int)setting);
	disarm(srq, setting);
}

void srq_handle_limit(struct srq *srq, uint32_t setting)
{
	if ((int32_t)(setting - srq->last_warning) <= 0)
		return;
	srq->last_warning = setting;
	disarm(srq->shared, setting);
	event_raise(srq->sink, IBV_EVENT_SRQ_LIMIT_REACHED);
}
