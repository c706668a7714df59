#include "hca/moderation.h"

#include "hca/qp.h"

void moderation_review(struct moderation *moderation, const struct fabric *fabric, nsec_t now)
{
	struct qp_record *receiver = moderation->receiver;
	const uint64_t sent = receiver->requester.route.packets;
	const bool streams = moderation->receives >= MODERATION_WORTHWHILE &&
	                     sent == moderation->packets_sent &&
	                     qp_receive_queue(fabric, receiver)->capacity >= MODERATION_QUEUE_MIN;

	atomic_store_explicit(&moderation->packets_sent, sent, memory_order_relaxed);
	atomic_store_explicit(&moderation->receives, 0, memory_order_relaxed);
	atomic_store_explicit(&moderation->not_before, streams ? now + MODERATION_WAIT : 0,
	                      memory_order_relaxed);
}
