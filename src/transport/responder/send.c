/* Sends, and the receives that they and Writes with an immediate use up. */
#include "loop/findings.h"
#include "transport/points.h"
#include "transport/queued/queued.h"
#include "transport/responder/job.h"
#include "transport/tracing.h"
#include "transport/window.h"

COLD bool job_refuse_mtu(struct job *job)
{
	return job_refuse(
		job, SYNDROME_NAK_INVALID_REQUEST, IBV_WC_LOC_LEN_ERR,
		failure(OTHER_MTU, packet_largest(job->packet), job_receiver(job), job->qp->mtu));
}

/* A ConnectX tells RoCEv2's IP version here, and UCX 1.13 drops datagrams without that. */
static uint8_t reported_sl(const struct job *job)
{
	enum {
		UDP_OVER_IPV6 = 0x9,
		UDP_OVER_IPV4 = 0xa,
	};
	const struct packet_address *address = &job->packet->address;

	if (!address->udp || job_model(job)->quirks.keeps_sl_on_roce)
		return address->sl;
	return gid_is_ipv4(&address->dgid) ? UDP_OVER_IPV4 : UDP_OVER_IPV6;
}

COLD void job_show_arrival(const struct job *job, enum ibv_wc_status status)
{
	const struct packet *packet = job->packet;
	const bool ends = status || job->traits & OP_LAST;

	if (ends || job->traits & OP_FIRST)
		trace_arrival(job->hca, job->domain.owner, job->qp, job->responder,
		              (struct trace_arrival){ .psn = packet->psn,
		                                      .source_qp = job->traits & OP_DETH
		                                                           ? packet->source_qp
		                                                           : job->qp->dest_qp,
		                                      .slid = packet->address.slid,
		                                      .ends = ends,
		                                      .status = (uint8_t)status });
}

struct completion job_completion(const struct job *job, uint32_t length)
{
	const struct packet *packet = job->packet;
	struct completion entry = responder_completion(job->qp, job->responder, IBV_WC_SUCCESS);

	if (unlikely(job->qp->monitored))
		job_show_arrival(job, IBV_WC_SUCCESS);
	entry.byte_len = length;
	entry.flags |= packet->solicited ? COMPLETION_SOLICITED : 0;
	if (job->traits & OP_WRITE)
		entry.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
	if (job->traits & OP_IMMEDIATE) {
		entry.flags |= IBV_WC_WITH_IMM;
		entry.immediate = packet->immediate;
	}
	if (job->traits & OP_DETH) {
		const struct port *port = &job->hca->fabric->ports[job->qp->port];

		entry.flags |= packet->address.global ? IBV_WC_GRH : 0;
		entry.source_qp = packet->source_qp;
		entry.slid = address_shown_slid(job->hca->fabric, &packet->address);
		entry.sl = reported_sl(job);
		entry.path_bits = (uint8_t)(packet->address.dlid & ((1U << port->lmc) - 1));
	}
	return entry;
}

bool job_take_receive(struct job *job)
{
	const bool fresh = !responder_holds_receive(job->responder);

	if (unlikely(!responder_take_receive(job->hca, job->qp, job->responder)))
		return job_not_ready(job);
	if (likely(!job->responder->route.fails_requests) || !fresh)
		return true;
	const int status = link_fault_status(&job->hca->link, job->responder->route.source, true)
	                           ?: (int)points_receive_status(job->hca->fabric, job->qp);

	return !status || job_refuse(job, SYNDROME_NAK_OPERATION, (enum ibv_wc_status)status,
	                             failure(RECEIVE_FAULTED, job_receiver(job)));
}

static bool drops_long_messages(const struct job *job)
{
	return job->traits & OP_DETH && !job_model(job)->quirks.short_receive_fails;
}

/* After a drop, the receive stays in hand for the next datagram. */
static COLD bool refuse_length(struct job *job, uint64_t needed, uint64_t room)
{
	const struct failure cause =
		failure(*(job->traits & OP_DETH ? &NO_ROOM_FOR_GRH : &RECEIVE_TOO_SMALL),
	                job->traits & OP_LAST ? "" : "over ", needed, job_receiver(job), room);

	if (drops_long_messages(job))
		job_drop(job, cause);
	else
		job_refuse(job, SYNDROME_NAK_INVALID_REQUEST, IBV_WC_LOC_LEN_ERR, cause);
	return false;
}

/* Looks before taking, since a receive in one QP's hand is lost to the others on the SRQ. */
static bool fits_shared_receive(struct job *job)
{
	const struct fabric *fabric = job->hca->fabric;
	const struct receive_queue *queue = qp_receive_queue(fabric, job->qp);
	const uint32_t index = receive_queue_taken(queue);
	const struct receive_request *next = receive_slot(fabric, queue, index);
	const uint64_t needed = GRH_SIZE + job->packet->payload.length;

	if (responder_holds_receive(job->responder) || next->stamp != index + 1)
		return true;
	const uint64_t room = RACY_READ(receive_size(next));

	return needed <= room || !drops_long_messages(job) || receive_queue_taken(queue) != index ||
	       refuse_length(job, needed, room);
}

/* Finds room for `length` bytes at `offset` of the receive in hand. */
static bool find_room(struct job *job, uint32_t offset, uint32_t length, struct extents *extents)
{
	const struct fabric *fabric = job->hca->fabric;
	const struct receive_request *request = &job->responder->held;
	const struct domain domain = { job->domain.owner, qp_receive_queue(fabric, job->qp)->pd };
	const enum request_check check =
		receive_check(fabric, domain, request, offset, length, extents);

	if (unlikely(check == REQUEST_NO_ROOM))
		return refuse_length(job, (uint64_t)offset + length, receive_size(request));
	if (unlikely(check == REQUEST_BAD_KEY))
		return job_refuse(job, SYNDROME_NAK_OPERATION, IBV_WC_LOC_PROT_ERR,
		                  failure(BAD_RECEIVE, job_receiver(job),
		                          access_fault(fabric, domain, &extents->refused,
		                                       IBV_ACCESS_LOCAL_WRITE)));
	return job_may_use(job, extents);
}

/* The specification has no NAK for this (class J), and adapters differ in what they send. */
static COLD bool refuse_invalidation(struct job *job, uint32_t key)
{
	const struct packet *packet = job->packet;
	const enum bad_invalidate answer = job_model(job)->quirks.bad_invalidate;

	if (!adapter_has(job_model(job), FEATURE_INVALIDATION))
		return job_refuse_missing(job, "a Send with Invalidate", "invalidation of keys");
	job_fail(job, true, IBV_WC_LOC_ACCESS_ERR,
	         failure(BAD_INVALIDATE_KEY, job_receiver(job), key));
	if (answer == BAD_INVALIDATE_NAK)
		job_acknowledge(job, SYNDROME_NAK_ACCESS, packet->psn);
	else if (answer == BAD_INVALIDATE_ACK)
		job_acknowledge(job, SYNDROME_ACK_NO_CREDITS,
		                packet->psn + packet_count(packet) - 1);
	return false;
}

/* The window closes after the bytes have moved, since until then the packet may come again. */
static bool invalidate(struct job *job, struct completion *entry)
{
	const uint32_t key = job->packet->invalidate_rkey;
	struct window_record *window =
		window_to_invalidate(job->hca->fabric, job->domain, job->qp, key);

	if (!window)
		return refuse_invalidation(job, key);
	window->key = 0;
	entry->flags |= IBV_WC_WITH_INV;
	entry->invalidated_rkey = key;
	return true;
}

/* That saves a system call, but a checked fabric does it just where an adapter may. */
static bool may_wait_in_cq(const struct job *job, uint32_t length)
{
	if (likely(!job->hca->queued))
		return job->space.foreign;
	return length <= CQ_LAZY_MAX && has_freedom(job->hca->fabric, FREEDOM_SCATTER_TO_CQE);
}

static bool receive(struct job *job, const struct payload *payload, uint32_t offset)
{
	const bool solicited = job->packet->solicited;
	struct extents extents;

	if (!job_take_receive(job))
		return false;
	if (unlikely(!packet_suits_mtu(job->packet, job->qp->mtu)))
		return job_refuse_mtu(job);
	if (!find_room(job, offset, payload->length, &extents))
		return false;
	struct completion entry = job_completion(job, offset + payload->length);

	job->responder->has_bounced |= payload->length > CQ_LAZY_MAX;
	const bool carried =
		may_wait_in_cq(job, payload->length) &&
		(job->traits & (OP_FIRST | OP_LAST | OP_INVALIDATE)) == (OP_FIRST | OP_LAST) &&
		cq_push_with_payload(job->hca, job_receive_cq(job), &entry, payload, &extents,
	                             solicited);

	if (carried && unlikely(job->hca->queued))
		findings_note_freedom(job->hca->process, FREEDOM_SCATTER_TO_CQE, NULL);
	if (!carried) {
		/* It came by inbox, perhaps only for want of a bounce buffer. */
		if (!job->delivery->sender && !job->hca->queued && job->traits & OP_LAST &&
		    extents.count && !extents.regions[0]->in_segment)
			cq_request_bounce(job_receive_cq(job), &entry, entry.byte_len);
		if (!job_store(job, &extents, payload) ||
		    (unlikely(job->traits & OP_INVALIDATE) && !invalidate(job, &entry)))
			return false;
		if (job->traits & OP_LAST)
			cq_push(job->hca, job_receive_cq(job), &entry, solicited);
	}
	if (job->traits & OP_LAST)
		responder_count(job->responder);
	job_advance(job, packet_count(job->packet));
	return true;
}

bool respond_to_send(struct job *job)
{
	const struct packet *packet = job->packet;

	if (likely(!(job->traits & OP_DETH)))
		return receive(job, &packet->payload, job->responder->offset);
	if (job->qp->srq && !fits_shared_receive(job))
		return false;
	if (!packet->address.global)
		return receive(job, &packet->payload, GRH_SIZE);
	uint8_t grh[GRH_SIZE];
	struct iovec parts[1 + HCA_MAX_SGE] = { { grh, sizeof(grh) } };

	packet_encode_received_grh(packet, grh);
	for (uint32_t i = 0; i < packet->payload.count; i++)
		parts[1 + i] = packet->payload.parts[i];
	return receive(job,
	               &(struct payload){ parts, 1 + packet->payload.count,
	                                  GRH_SIZE + packet->payload.length, NULL },
	               0);
}
