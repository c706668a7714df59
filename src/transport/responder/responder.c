/* Which packets a responder takes, in what order, and what it answers. IBA vol. 1, 9.7 to 9.9. */
#include "transport/responder/job.h"

#include "link/bad_key.h"
#include "subnet/counters.h"
#include "transport/explain.h"
#include "transport/responder/checks.h"

enum {
	PSN_HALF = (PSN_MASK + 1) / 2,
};

static void count(const struct job *job, enum hw_counter counter)
{
	hw_count(job->hca->fabric, job->qp->port, counter);
}

static COLD void explain_lost_answer(struct job *job, const struct drop *drop)
{
	job->delivery->sender->why =
		failure(ANSWER_DROPPED, job_receiver(job), drop_cause(job->hca->fabric, drop));
	job->delivery->explained = true;
	job->delivery->dropped = !drop_is_injected(drop);
}

void job_reply(struct job *job, struct packet *reply)
{
	const struct qp_record *qp = job->qp;
	struct drop drop;

	/* Its owner has failed or reset it meanwhile, and may have dropped what we did. */
	if (unlikely(responder_is_revoked(qp, job->responder)))
		return;
	reply->opcode |= qp->transport;
	reply->address = qp->address;
	reply->solicited = reply->ack_request = false;
	reply->migrated = qp->attr.path_mig_state == IBV_MIG_MIGRATED;
	reply->pkey = qp_pkey(job->hca->fabric, qp);
	reply->dest_qp = qp->dest_qp;
	reply->msn = job->responder->msn;
	drop.cause = DROP_NONE;
	link_send(&job->hca->link, &job->responder->route, reply, &job->delivery->receiver, &drop);
	if (unlikely(drop.cause != DROP_NONE) && job->delivery->sender)
		explain_lost_answer(job, &drop);
}

void job_acknowledge(struct job *job, uint8_t syndrome, uint32_t psn)
{
	struct packet reply;

	if (job->qp->type != IBV_QPT_RC)
		return;
	reply.opcode = IBV_OPCODE_RC_ACKNOWLEDGE;
	reply.whole_mtu = 0;
	reply.psn = psn & PSN_MASK;
	reply.dma_length = 0;
	reply.syndrome = syndrome;
	reply.payload = (struct payload){ 0 };
	job_reply(job, &reply);
}

void job_advance(struct job *job, uint32_t packets)
{
	struct responder *responder = job->responder;
	const bool last = job->traits & OP_LAST;

	responder->message = last ? 0 : job->traits & (OP_SEND | OP_WRITE);
	responder->offset = last ? 0 : responder->offset + job->packet->payload.length;
	responder_advance(responder, job->packet->psn + packets, last);
	if (job->traits & (OP_SEND | OP_WRITE) && (last || job->packet->ack_request))
		job_acknowledge(job, SYNDROME_ACK_NO_CREDITS, responder->expected_psn - 1);
}

static void tell_sender(struct job *job, struct failure cause)
{
	if (job->delivery->sender) {
		job->delivery->sender->why = cause;
		job->delivery->explained = true;
	}
}

bool job_drop(struct job *job, struct failure cause)
{
	tell_sender(job, cause);
	job->delivery->dropped = true;
	/* A reliable sender has its own entry if its retries fail. */
	if (!job->delivery->sender && job->qp->type != IBV_QPT_RC)
		report_refusal(job->hca->fabric, job->qp, job->packet, cause,
		               failure(SILENTLY_DROPPED));
	return false;
}

bool job_not_ready(struct job *job)
{
	count(job, HW_OUT_OF_BUFFER);
	if (job->qp->type == IBV_QPT_RC) {
		job->responder->nak_sent = true;
		job_acknowledge(job, SYNDROME_RNR | job->qp->attr.min_rnr_timer, job->packet->psn);
		return false;
	}
	job->responder->message = 0;
	return job_drop(job, failure(NO_RECEIVE, job_receiver(job)));
}

void job_fail(struct job *job, bool access, enum ibv_wc_status status, struct failure cause)
{
	struct qp_record *qp = job->qp;
	const bool completes = status && responder_holds_receive(job->responder);

	if (responder_is_revoked(qp, job->responder))
		return;
	if (access)
		count(job, HW_RESP_REMOTE_ACCESS_ERRORS);
	if (qp->type == IBV_QPT_UC && (!completes || access)) {
		job->responder->message = 0;
		job_drop(job, cause);
		return;
	}
	const char *kind = completes ? status_kind(status)
	                   : access  ? "qp_access_err"
	                             : "qp_req_err";

	report_refusal(job->hca->fabric, qp, job->packet, cause, failure(RECEIVER_FAILED, kind));
	tell_sender(job, cause);
	if (!completes)
		qp->refusal = ((qp->refusal >> 8) + 1) << 8 |
		              (access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
	qp->state = IBV_QPS_ERR;
	if (completes) {
		job_show_arrival(job, status);
		responder_fail_receive(job->hca, qp, job->responder, status);
	}
	responder_flush(job->hca, qp, job->responder);
	notice_send(job->hca, POOL_QP, &qp->record, NOTICE_QP_FAILED, NO_EVENT);
}

bool job_refuse(struct job *job, uint8_t syndrome, enum ibv_wc_status status, struct failure cause)
{
	if (job->is_duplicate && syndrome == SYNDROME_NAK_ACCESS)
		return job_drop(job, cause);
	job_fail(job, syndrome == SYNDROME_NAK_ACCESS, status, cause);
	job_acknowledge(job, syndrome, job->packet->psn);
	return false;
}

static const struct failure_type *pkey_fault(uint16_t sent, uint16_t own)
{
	if (!pkey_partition(sent) || !pkey_partition(own))
		return &EMPTY_PKEY;
	return pkey_partition(sent) != pkey_partition(own) ? &OTHER_PARTITION : &BOTH_LIMITED;
}

/* Counts the drop, or raises its event, and returns its cause. */
static COLD struct failure note_obstacle(struct job *job, uint32_t port, enum obstacle obstacle)
{
	const struct fabric *fabric = job->hca->fabric;
	const struct qp_record *qp = job->qp;
	const struct packet *packet = job->packet;
	const struct packet_address *from = &packet->address, *own = &qp->address;
	const struct failure name = job_receiver(job);

	switch (obstacle) {
	case WRONG_TYPE:
		return failure(OTHER_QP_TYPE, name);
	case WRONG_STATE:
		return failure(RECEIVER_NOT_READY, name, name_state(qp->state));
	case WRONG_SENDER:
		if (address_match(fabric, own, from) == OTHER_PEER_GID)
			return failure(OTHER_GID, 1 + from->udp, gid_text(&from->sgid).text,
			               gid_text(&from->dgid).text, name,
			               qp->attr.ah_attr.grh.sgid_index, 1 + own->udp,
			               gid_text(&own->dgid).text, gid_text(&own->sgid).text);
		if (qp->attr.path_mig_state == IBV_MIG_ARMED && packet->migrated)
			notice_send(job->hca, POOL_QP, &qp->record, NOTICE_EVENT,
			            IBV_EVENT_PATH_MIG_ERR);
		return failure(OTHER_LID, from->slid, name, fabric->ports[port].number,
		               qp->attr.port_num, own->dlid);
	case WRONG_PKEY:
		bad_key_report(job->hca->process, port, TRAP_BAD_PKEY, packet);
		return failure(*pkey_fault(packet->pkey, qp_pkey(fabric, qp)), packet->pkey, name,
		               qp_pkey(fabric, qp));
	default:
		bad_key_report(job->hca->process, port, TRAP_BAD_QKEY, packet);
		return failure(OTHER_QKEY, packet->qkey, name, qp->attr.qkey);
	}
}

static COLD void explain_psn(struct job *job)
{
	struct qp *sender = job->delivery->sender;

	/* After a loss, the cause of that is the better explanation. */
	if (!sender || sender->shared->requester.acked_psn != sender->shared->attr.sq_psn ||
	    job->packet->psn != sender->shared->attr.sq_psn)
		return;
	sender->why = failure(OTHER_PSN, job->packet->psn, job_receiver(job),
	                      job->responder->expected_psn);
}

static COLD bool out_of_sequence(struct job *job)
{
	struct responder *responder = job->responder;
	const bool duplicate =
		((job->packet->psn - responder->expected_psn) & PSN_MASK) >= PSN_HALF;

	count(job, duplicate ? HW_DUPLICATE_REQUEST : HW_OUT_OF_SEQUENCE);
	if (!responder->msn && !responder->message)
		explain_psn(job);
	if (!duplicate) {
		if (!responder->nak_sent)
			job_acknowledge(job, SYNDROME_NAK_SEQUENCE, responder->expected_psn);
		responder->nak_sent = true;
	} else if (job->traits & OP_READ) {
		/*
		 * The first may have been answered, and its key closed since. A whole message is
		 * never lost or doubled, so that comes again only for want of an answer.
		 */
		job->is_duplicate = !job->packet->whole_mtu;
		return (!job->qp->xrc || xrc_select_srq(job)) && respond_to_read(job);
	} else if (job->traits & OP_ATOMIC) {
		repeat_atomic(job);
	} else {
		repeat_acknowledgement(job);
	}
	return false;
}

static bool respond(struct job *job)
{
	struct responder *responder = job->responder;
	const bool first = job->traits & OP_FIRST;
	const bool in_sequence = responder_expects_psn(responder, job->packet->psn);

	if (job->qp->type == IBV_QPT_RC) {
		if (unlikely(!in_sequence))
			return out_of_sequence(job);
	} else if (first || !in_sequence || !responder->message) {
		/* Without retries, a damaged message is given up and the next one starts afresh. */
		responder->message = 0;
		responder->offset = 0;
		if (!first)
			return false;
	}
	if (!responder_expects_opcode(responder, job->traits))
		return job_refuse_invalid(job, OPCODE_OUT_OF_TURN, job->packet->opcode,
		                          job_receiver(job));

	if (unlikely(job->qp->xrc) && !xrc_select_srq(job))
		return false;
	if (job->traits & OP_SEND)
		return respond_to_send(job);
	if (job->traits & OP_WRITE)
		return respond_to_write(job);
	if (unlikely(job->qp->excess_read == EXCESS_READ(job->packet->psn)))
		return job_refuse_invalid(job, TOO_MANY_READS, job_receiver(job),
		                          job->qp->attr.max_dest_rd_atomic);
	return job->traits & OP_READ ? respond_to_read(job) : respond_to_atomic(job);
}

static bool admit(struct job *job, uint32_t port)
{
	const struct fabric *fabric = job->hca->fabric;
	struct qp_record *qp = job->qp;
	const struct packet *packet = job->packet;

	if (unlikely(qp_takes_alternate(fabric, qp, port, packet)))
		return job_divert(job);
	const enum obstacle obstacle =
		qp_obstacle(fabric, qp,
	                    (struct credentials){ port, packet->opcode & OPCODE_TRANSPORT,
	                                          packet->pkey, packet->qkey, &packet->address });

	if (unlikely(obstacle))
		return job_drop(job, note_obstacle(job, port, obstacle));
	/* A datagram QP answers nobody; its route only tells of fault rules. */
	route_aim(fabric, &job->responder->route, qp->port,
	          qp->type == IBV_QPT_UD ? fabric->ports[port].lid : qp->address.dlid);
	if (responder_owes_established(qp, job->responder)) {
		/* Tell first, so that a kill between the two steps loses no event. */
		notice_send(job->hca, POOL_QP, &qp->record, NOTICE_EVENT, IBV_EVENT_COMM_EST);
		job->responder->heard = true;
	}
	return respond(job);
}

enum verdict responder_receive(struct delivery *delivery, struct qp_record *qp, uint32_t port,
                               const struct packet *packet)
{
	struct hca *hca = delivery->hca;
	const handle_t owner = record_owner(&qp->record);
	struct job job = {
		.delivery = delivery,
		.hca = hca,
		.qp = qp,
		.packet = packet,
		.traits = opcode_traits[packet->opcode],
		.space = { .memory = &hca->memory,
		           .section = delivery->section,
		           .process = process_find(hca->fabric, owner),
		           .foreign = owner != hca->process->handle },
	};

	/* Only once the owner would wait for us can we trust that the QP is still the one meant. */
	section_enter(delivery->section, unlikely(job.traits & OP_XRCETH) ? SECTION_ANYONE : owner);
	if (unlikely(!qp_is(qp, hca->fabric->ports[port].node, packet->dest_qp) ||
	             ((record_owner(&qp->record) != owner || !job.space.process ||
	               !process_record_alive(job.space.process)) &&
	              !(qp->xrc_domain && job.traits & OP_XRCETH))))
		return VERDICT_DONE;
	if (unlikely(job.traits & OP_DETH) && job.space.foreign && !responder_has_spare(qp))
		return VERDICT_DIVERT;
	job.domain = (struct domain){ owner, qp->pd };
	job.responder = responder_try_lock(qp, record_handle(&delivery->section->record))
	                        ?: responder_lock_slowly(qp, delivery->section, !job.space.foreign);
	if (unlikely(!job.responder))
		return VERDICT_DIVERT;
	responder_catch_up(qp, job.responder);
	admit(&job, port);

	/* It has had no answer, and should not wait for its timer. */
	if (unlikely(responder_is_revoked(qp, job.responder)) && qp->type == IBV_QPT_RC)
		delivery->verdict = VERDICT_AGAIN;
	responder_release(job.responder);
	return job.verdict;
}
