/* Writes, atomic writes among them, and Reads. */
#include "transport/queued/queued.h"
#include "transport/responder/job.h"

static struct ibv_sge range_of(const struct packet *packet)
{
	return (struct ibv_sge){ packet->virtual_address, packet->dma_length, packet->rkey };
}

/* An atomic write is answered as an empty Read is, and not acknowledged. */
static void answer_atomic_write(struct job *job)
{
	job_reply(job, &(struct packet){ .opcode = IBV_OPCODE_RC_RDMA_READ_RESPONSE_ONLY,
	                                 .psn = job->packet->psn,
	                                 .syndrome = SYNDROME_ACK_NO_CREDITS });
}

void repeat_acknowledgement(struct job *job)
{
	if (job_is(job, OPCODE_RC_ATOMIC_WRITE))
		answer_atomic_write(job);
	else
		job_acknowledge(job, SYNDROME_ACK_NO_CREDITS, job->responder->expected_psn - 1);
}

static bool lands_later(struct job *job, struct extents *extents)
{
	struct qp *sender = job->delivery->sender;

	return unlikely(sender && sender->queued) && job_copy_out_earlier(job, extents) &&
	       queued_holds_write(sender, &job->space, extents, job->packet);
}

bool respond_to_write(struct job *job)
{
	/* The last aligned word of any Write is stored whole, so it needs only more checks. */
	const bool atomic = job_is(job, OPCODE_RC_ATOMIC_WRITE);
	struct responder *responder = job->responder;
	const struct packet *packet = job->packet;
	const uint32_t length = packet->payload.length;
	struct extents extents;

	if (job->traits & OP_FIRST)
		responder->write = range_of(packet);
	const uint32_t left = responder->write.length - responder->offset;

	if (unlikely(!packet_suits_mtu(packet, job->qp->mtu)))
		return job_refuse_mtu(job);
	if (unlikely(job->traits & OP_LAST ? length != left : length >= left))
		return job_refuse_invalid(job, WRITE_LENGTH_WRONG, job_receiver(job),
		                          responder->write.length);
	if (unlikely(atomic) && !adapter_has(job_model(job), FEATURE_ATOMIC_WRITE))
		return job_refuse_missing(job, "an atomic write", "such request");
	if (unlikely(atomic) && (length != sizeof(uint64_t) || packet->virtual_address % length))
		return job_refuse_invalid(job, BAD_ATOMIC_WRITE, job_receiver(job), length,
		                          packet->virtual_address);
	/* The packet with the immediate finds its receive first, so that a refusal fails that. */
	if (job->traits & OP_IMMEDIATE && packet_count(packet) == 1 && !job_take_receive(job))
		return false;
	/* All that is still to come is checked, so that a bad Write changes nothing. */
	if (!job_authorise(job, (struct stretch){ &responder->write, responder->offset, left },
	                   IBV_ACCESS_REMOTE_WRITE, &extents) ||
	    (job->traits & OP_IMMEDIATE && !job_take_receive(job)))
		return false;
	extents.parts[0].iov_len = extents.length = length;
	if ((unlikely(atomic) && !job_word_is_aligned(job, &extents)) ||
	    (!lands_later(job, &extents) && !job_store(job, &extents, &packet->payload)))
		return false;
	if (job->traits & OP_LAST)
		route_tally_request(&responder->route, HW_RX_WRITE_REQUESTS);
	if (unlikely(atomic)) {
		job->traits = OP_LAST;
		job_advance(job, 1);
		answer_atomic_write(job);
		return true;
	}
	if (job->traits & OP_IMMEDIATE) {
		const struct completion entry = job_completion(job, responder->write.length);

		cq_push(job->hca, job_receive_cq(job), &entry, packet->solicited);
		responder_count(responder);
	}
	job_advance(job, packet_count(packet));
	return true;
}

static uint8_t read_response(bool first, bool last)
{
	if (first)
		return last ? IBV_OPCODE_RC_RDMA_READ_RESPONSE_ONLY
		            : IBV_OPCODE_RC_RDMA_READ_RESPONSE_FIRST;
	return last ? IBV_OPCODE_RC_RDMA_READ_RESPONSE_LAST
	            : IBV_OPCODE_RC_RDMA_READ_RESPONSE_MIDDLE;
}

/* The data is one part of `extents`, or none. */
static bool answer_in_packets(struct job *job, const struct extents *extents,
                              const struct payload *data, struct packet *reply)
{
	const uint32_t mtu = job->qp->mtu, packets = packets_for(data->length, mtu);
	uint8_t bytes[MTU_MAX];
	uint32_t index = 0;

	for (; index < packets && !job->delivery->interrupted; index++) {
		const uint32_t length = MIN(data->length - index * mtu, mtu);
		const struct iovec here = { bytes, length };

		reply->payload = (struct payload){ &here, length > 0, length, NULL };
		if (length && !job_copied(job, memory_load(&job->hca->memory, extents, data,
		                                           (size_t)index * mtu, here)))
			break;
		reply->opcode = read_response(!index, index + 1 == packets);
		reply->psn = (job->packet->psn + index) & PSN_MASK;
		job_reply(job, reply);
	}
	reply->payload = (struct payload){ 0 };
	return index == packets;
}

/* Also for a repeated request, which is simply carried out again. */
bool respond_to_read(struct job *job)
{
	const struct packet *packet = job->packet;
	const struct ibv_sge range = range_of(packet);
	const uint32_t packets = packets_for(range.length, job->qp->mtu);
	struct packet reply = { .syndrome = SYNDROME_ACK_NO_CREDITS, .psn = packet->psn };
	struct extents extents;
	struct payload data;

	if (unlikely(range.length > HCA_MAX_MESSAGE))
		return job_refuse_invalid(job, READ_TOO_LONG, job_receiver(job), range.length);
	if (!job_authorise(job, (struct stretch){ &range, 0, range.length }, IBV_ACCESS_REMOTE_READ,
	                   &extents))
		return false;
	if (unlikely(!job_copy_out_earlier(job, &extents)))
		return job_divert(job);
	if (!job_copied(job, memory_refer(&job->space, &extents, &data)))
		return false;
	if (((job->responder->expected_psn - packet->psn) & PSN_MASK) < packets) {
		route_tally_request(&job->responder->route, HW_RX_READ_REQUESTS);
		job_advance(job, packets);
	}
	if (!packet->whole_mtu || job->responder->route.watched || extents_are_indirect(&extents))
		return answer_in_packets(job, &extents, &data, &reply);
	reply.opcode = read_response(true, true);
	reply.whole_mtu = job->qp->mtu;
	reply.payload = data;
	job_reply(job, &reply);
	return true;
}
