/*
 * Turns requests into packets. Where nobody is looking, one packet stands for the rest of its
 * message; on a watched route, or through an inbox, it is cut at the path MTU.
 */
#include "link/multicast.h"
#include "loop/inbox.h"
#include "loop/points/points.h"
#include "transport/explain.h"
#include "transport/multicast.h"
#include "transport/points.h"
#include "transport/queued/queued.h"
#include "transport/requester/completer.h"
#include "transport/requester/fast_path.h"
#include "transport/window.h"

enum {
	/* Packets in flight, and the most that one Read asks for: together they fit an inbox. */
	WINDOW = 32,
	READ_CHUNK = 32,
	ACK_EVERY = 8,
	/* Packets that follow each other through an inbox before the stream pauses. */
	DIVERSION_MAX = 8 * WINDOW,
};

/* How long an unreliable stream pauses at most, for each of those. */
#define PAUSE_PER_PACKET (8 * USEC)

/* With retries that take longer than this, the user is told of a loss before it is an error. */
#define LONG_WAIT (2 * SEC)

static uint8_t opcode_of(const struct send_request *request, bool first, bool last)
{
	const uint16_t traits = request_traits(request);
	const uint8_t base = traits & OP_SEND ? IBV_OPCODE_SEND_FIRST : IBV_OPCODE_RDMA_WRITE_FIRST;

	if (traits & OP_READ)
		return IBV_OPCODE_RDMA_READ_REQUEST;
	if (traits & OP_ATOMIC)
		return request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_OPCODE_COMPARE_SWAP
		                                                    : IBV_OPCODE_FETCH_ADD;
	if (unlikely(request->opcode == IBV_WR_ATOMIC_WRITE))
		return OPCODE_RC_ATOMIC_WRITE;
	if (unlikely(traits & OP_INVALIDATE) && last)
		return first ? OPCODE_RC_SEND_ONLY_WITH_INVALIDATE
		             : OPCODE_RC_SEND_LAST_WITH_INVALIDATE;
	/* Each family runs first, middle, last, last with immediate, only, only with immediate. */
	if (!last)
		return base + !first;
	return (uint8_t)(base + (first ? 4 : 2) + !!(traits & OP_IMMEDIATE));
}

/* The part of a request that the next packet covers. */
struct piece {
	uint32_t index, packets;
	uint32_t offset, length;
	bool whole, last;
};

static struct piece next_piece(const struct qp_record *qp, const struct send_request *request)
{
	const struct requester *requester = &qp->requester;
	const uint32_t index = (uint32_t)(requester->send_psn - request->first_psn);
	struct piece piece = {
		.index = index,
		.packets = request->packets - index,
		.offset = index * qp->mtu,
		.whole = !requester->route.watched && !requester->diverted &&
		         !(request->flags & SEND_INDIRECT),
	};

	/* A Read's responses may go straight to its memory even when cut, but not into a queue. */
	if (!(request_traits(request) & OP_READ))
		piece.packets = piece.whole ? piece.packets : 1;
	else if (requester->diverted || requester->route.delays)
		piece.packets = MIN(piece.packets, READ_CHUNK - index % READ_CHUNK);
	piece.last = index + piece.packets == request->packets;
	piece.length = piece.last ? request->length - piece.offset : piece.packets * qp->mtu;
	return piece;
}

static void fill_headers(const struct qp *qp, const struct send_request *request,
                         const struct piece *piece, struct packet *packet)
{
	const struct qp_record *record = qp->shared;
	const uint64_t psn = record->requester.send_psn;
	const uint16_t traits = request_traits(request);

	packet->opcode = record->transport | opcode_of(request, !piece->index, piece->last);
	packet->solicited = piece->last && request->flags & IBV_SEND_SOLICITED &&
	                    traits & (OP_SEND | OP_IMMEDIATE);
	packet->migrated = record->attr.path_mig_state == IBV_MIG_MIGRATED;
	packet->ack_request = record->type == IBV_QPT_RC &&
	                      (piece->last || piece->index % ACK_EVERY == ACK_EVERY - 1);
	packet->pkey = qp_pkey(qp->hca->fabric, record);
	packet->whole_mtu = piece->whole ? record->mtu : 0;
	packet->psn = psn & PSN_MASK;
	packet->immediate = request->immediate;
	if (record->type == IBV_QPT_UD) {
		packet->address = request->datagram.address;
		packet->dest_qp = request->datagram.qp;
		packet->qkey = request->datagram.qkey;
		packet->source_qp = record->qpn;
		packet->dma_length = 0;
		return;
	}
	packet->address = record->address;
	packet->dest_qp = record->dest_qp;
	packet->virtual_address = request->remote.address + piece->offset;
	packet->rkey = request->remote.rkey;
	packet->invalidate_rkey = request->invalidate_rkey;
	packet->xrc_srq = request->remote.xrc_srq;
	packet->dma_length = traits & OP_READ ? piece->length : request->length;
	packet->compare = request->remote.compare;
	packet->swap_or_add = request->remote.swap_or_add;
}

static COLD void account_for_loss(struct qp *qp, const struct packet *packet,
                                  const struct drop *drop)
{
	const struct ibv_qp_attr *attr = &qp->shared->attr;

	if (drop->cause == DROP_NO_ROUTE && packet_is_multicast(packet)) {
		if (!multicast_explain_unheard(qp, packet, &qp->why))
			return;
	} else if (drop->cause != DROP_NONE) {
		qp->why = drop_cause(qp->hca->fabric, drop);
	}
	if (qp->shared->type != IBV_QPT_RC || !attr->timeout ||
	    (!drop_is_injected(drop) && ib_time(attr->timeout) * attr->retry_cnt > LONG_WAIT))
		report_lost_packet(qp);
}

static COLD bool gather_indirect(struct qp *qp, const struct send_request *request,
                                 struct extents *extents, uint8_t bounce[MTU_MAX])
{
	if (!memory_gather(&qp->hca->memory, extents, bounce)) {
		requester_explain_pages(qp, request);
		return false;
	}
	extents->parts[0] = (struct iovec){ bounce, extents->length };
	extents->count = 1;
	return true;
}

static void mark_indirect(const struct qp *qp, struct send_request *request, struct piece *piece)
{
	request->flags |= SEND_INDIRECT;
	*piece = next_piece(qp->shared, request);
}

/* Finds the piece's bytes. Indirect memory makes the piece one packet, copied to `bounce`. */
static bool gather(struct qp *qp, struct send_request *request, struct piece *piece,
                   struct extents *extents, uint8_t bounce[MTU_MAX])
{
	/* The whole list is checked first, so that cutting does not change what a bad one does. */
	if (unlikely((!piece->index && !piece->last &&
	              !request_resolve(qp, request, 0, request->length, extents)) ||
	             !request_resolve(qp, request, piece->offset, piece->length, extents)))
		return false;
	if (extents_are_indirect(extents) && !(request->flags & SEND_INDIRECT)) {
		mark_indirect(qp, request, piece);
		return gather(qp, request, piece, extents, bounce);
	}
	return !extents_are_indirect(extents) || gather_indirect(qp, request, extents, bounce);
}

/*
 * A Read or an atomic carries no bytes. As on hardware, its L_Keys are judged only when the answer
 * arrives; they are looked at now only because indirect memory takes that packet by packet.
 */
static void prepare_for_answer(struct qp *qp, struct send_request *request, struct piece *piece,
                               struct extents *extents)
{
	if (extents_resolve(qp->hca->fabric, qp_domain(qp),
	                    (struct stretch){ request->list, piece->offset, piece->length },
	                    IBV_ACCESS_LOCAL_WRITE, extents) &&
	    extents_are_indirect(extents))
		mark_indirect(qp, request, piece);
	extents->count = extents->length = 0;
}

/* An unreliable request completes as it leaves. */
static void complete_unanswered(struct qp *qp)
{
	static const struct packet sent = { .opcode = IBV_OPCODE_RC_ACKNOWLEDGE };
	const uint64_t psn = qp->shared->requester.send_psn;

	if (likely(!qp->queued) || !queued_holds_answer(qp, &sent, psn))
		requester_advance(qp, psn);
}

static COLD void send_again(struct qp *qp)
{
	if (qp->queued)
		queued_land_answers(qp);
	requester_rewind(&qp->shared->requester);
}

static NEVER_INLINE void transmit(struct qp *qp, struct send_request *request,
                                  struct section *section)
{
	struct delivery delivery = {
		.receiver = { delivery_arrive }, .hca = qp->hca, .section = section, .sender = qp
	};
	struct qp_record *record = qp->shared;
	struct requester *requester = &record->requester;
	struct link *link = &qp->hca->link;
	struct piece piece = next_piece(record, request);
	const bool answered = request_traits(request) & (OP_READ | OP_ATOMIC);
	const bool fresh = requester->send_psn == requester->high_psn;
	struct drop drop;
	struct extents extents;
	struct packet packet;
	uint8_t bounce[MTU_MAX];

	if (answered) {
		prepare_for_answer(qp, request, &piece, &extents);
	} else if (unlikely(!gather(qp, request, &piece, &extents, bounce))) {
		request->status = IBV_WC_LOC_PROT_ERR;
		return;
	}
	fill_headers(qp, request, &piece, &packet);
	packet.payload = extents_payload(&extents);

	/* The answer may come, and rewind all this, before the sending returns. */
	requester->send_psn += piece.packets;
	requester->high_psn = MAX(requester->high_psn, requester->send_psn);
	requester->sending += piece.last;
	requester->reads += answered;
	if (unlikely(requester->route.external) && link_has(link, flows) &&
	    record->type == IBV_QPT_RC)
		packet.ack_request = link->type->flows->sent(link, &qp->flow, qp_flight(record),
		                                             fresh, piece.last || answered);
	if (!requester->route.delays && !requester->diverted)
		requester->rewound = false;
	drop.cause = DROP_NONE;
	if (likely(!qp->queued) || !queued_takes_packet(qp, &packet))
		link_send(link, &requester->route, &packet, &delivery.receiver, &drop);

	if (unlikely(delivery.verdict == VERDICT_AGAIN))
		send_again(qp);
	else if (record->type != IBV_QPT_RC)
		complete_unanswered(qp);
	if (unlikely(drop.cause != DROP_NONE || delivery.dropped))
		account_for_loss(qp, &packet, &drop);
}

static uint64_t answered_psn(const struct qp *qp)
{
	return qp->queued ? queued_answered_psn(qp) : qp->shared->requester.acked_psn;
}

/* Whether the peer's owner has dealt with all that went to its inbox. */
static COLD bool diversion_is_over(const struct qp *qp)
{
	const struct qp_record *record = qp->shared;

	if (record->type == IBV_QPT_RC)
		return answered_psn(qp) == record->requester.high_psn;
	return !qp->peer || !process_is_behind(qp->hca->process, record_owner(&qp->peer->record));
}

/* Requests for two XRC SRQs may go to two inboxes, between which there is no order. */
static bool changes_inbox(const struct qp *qp, const struct send_request *request)
{
	return qp->shared->xrc &&
	       send_slot(qp, qp->shared->requester.sending - 1)->remote.xrc_srq !=
	               request->remote.xrc_srq;
}

static bool peer_offers_mapping(const struct qp *qp)
{
	const struct process_record *owner =
		qp->peer ? process_find(qp->hca->fabric, record_owner(&qp->peer->record)) : NULL;

	return owner && owner->offers_mapping;
}

/* A stream that never let the inbox empty would never find its region mappable (mem/mappable.h). */
static bool diversion_pauses(struct qp *qp)
{
	if (qp->diversion.packets < DIVERSION_MAX || qp->shared->type == IBV_QPT_UD ||
	    !peer_offers_mapping(qp))
		return false;
	if (qp->shared->type == IBV_QPT_RC)
		return true;
	const nsec_t now = process_now(qp->hca->process);

	if (!qp->diversion.pause_until)
		qp->diversion.pause_until = now + qp->diversion.packets * PAUSE_PER_PACKET;
	if (now < qp->diversion.pause_until) {
		outbox_flush(qp->hca->process->loop.outbox);
		requester_schedule(qp);
		return true;
	}
	/* An unreliable request completes even if the peer is stopped. */
	qp->diversion = (struct diversion){ 0 };
	return false;
}

/* While packets go through the peer's inbox: whether the request may start, that way or directly.
 */
static COLD bool may_start_diverted(struct qp *qp, const struct send_request *request)
{
	struct requester *requester = &qp->shared->requester;

	if (diversion_is_over(qp)) {
		requester->diverted = requester->unreachable = false;
		qp->diversion = (struct diversion){ 0 };
		return true;
	}
	/* One round trip now is cheaper than sending all the rest the slow way. */
	if (changes_inbox(qp, request) ||
	    (qp->shared->type == IBV_QPT_RC && !requester->unreachable &&
	     !(request_traits(request) & OP_ATOMIC)) ||
	    diversion_pauses(qp))
		return false;
	qp->diversion.packets += request->packets;
	return true;
}

/* The checks made once, before a request's first packet ever leaves. */
static bool may_start(struct qp *qp, struct send_request *request)
{
	struct qp_record *record = qp->shared;
	struct requester *requester = &record->requester;

	if (unlikely(record->state != IBV_QPS_RTS ||
	             (request->flags & IBV_SEND_FENCE && requester->reads)))
		return false;
	if (unlikely(qp->queued) && !queued_may_start(qp, request))
		return false;
	if (unlikely(requester->diverted) && !may_start_diverted(qp, request))
		return false;
	if (unlikely(requester->route.fails_requests) && !request->status) {
		request->status =
			(uint8_t)link_fault_status(&qp->hca->link, requester->route.source, false)
				?: (uint8_t)points_request_status(qp);
		if (request->status)
			qp->why = failure(SEND_FAULTED, name_request(request->opcode));
	}
	return true;
}

/* A request that sends nothing waits for all before it. True if the next may go ahead. */
static COLD bool settle_here(struct qp *qp, const struct send_request *request)
{
	struct requester *requester = &qp->shared->requester;

	if (requester->sending != requester->completed)
		return false;
	if (request->status == STATUS_LOCAL)
		requester->failure = (uint8_t)window_execute(qp, request);
	else if (request->status != STATUS_DISCARDED)
		requester->failure = request->status;
	if (requester->failure)
		return false;
	requester->sending++;
	requester_complete(qp, IBV_WC_SUCCESS);
	return true;
}

static bool window_is_open(struct qp *qp)
{
	struct link *link = &qp->hca->link;
	const struct in_flight flight = qp_flight(qp->shared);

	if (link_has(link, flows) && qp->shared->requester.route.external)
		return link->type->flows->allows(link, &qp->flow, flight);
	return likely(flight.packets < WINDOW) || flight.next_psn - answered_psn(qp) < WINDOW;
}

static bool send_next(struct qp *qp)
{
	struct qp_record *record = qp->shared;
	struct requester *requester = &record->requester;
	struct send_request *request = send_slot(qp, requester->sending);

	route_aim(qp->hca->fabric, &requester->route, record->port,
	          record->type == IBV_QPT_UD ? request->datagram.address.dlid
	                                     : record->address.dlid);
	if (unlikely(!window_is_open(qp) ||
	             (requester->reads >= MAX(record->attr.max_rd_atomic, 1) &&
	              request_traits(request) & (OP_READ | OP_ATOMIC))))
		return false;
	if (request->first_psn == requester->high_psn && !may_start(qp, request))
		return false;
	if (unlikely(request->status))
		return settle_here(qp, request);
	if (unlikely(qp->queued) && requester->send_psn == request->first_psn)
		queued_start(qp, request);
	struct section *section =
		section_begin(&qp->hca->memory, qp->peer ? record_owner(&qp->peer->record) : 0);

	if (unlikely(!section)) {
		qp->why = failure(NO_MEMORY_TO_SEND);
		request->status = IBV_WC_GENERAL_ERR;
		return true;
	}
	if (unlikely(qp->queued) || !fast_path_transmit(qp, request, section))
		transmit(qp, request, section);
	section_end(section);
	return true;
}

/* False if the QP has failed, rather than moved to its alternate path. */
static COLD bool survive_failure(struct qp *qp)
{
	struct qp_record *record = qp->shared;
	const enum ibv_wc_status status = record->requester.failure;
	uint8_t state = record->state;

	record->requester.failure = 0;
	if (status == IBV_WC_RETRY_EXC_ERR && record->attr.path_mig_state == IBV_MIG_ARMED) {
		qp_migrate(qp);
		return true;
	}
	report_failed_send(qp, status);
	points_note_failure(qp->hca->process);
	/* The state first: a program that sees the completion may ask for it at once. */
	if (record->type == IBV_QPT_RC)
		record->state = IBV_QPS_ERR;
	else if (state != IBV_QPS_ERR)
		atomic_compare_exchange_strong(&record->state, &state, IBV_QPS_SQE);
	requester_complete(qp, status);
	if (record->state == IBV_QPS_ERR)
		qp_fail(qp);
	else
		requester_flush(qp);
	return false;
}

static COLD void check_drained(struct qp *qp)
{
	struct requester *requester = &qp->shared->requester;

	if (requester->completed != requester->posted &&
	    send_slot(qp, requester->completed)->first_psn != requester->high_psn)
		return;
	requester->draining = false;
	if (qp->shared->attr.en_sqd_async_notify)
		qp_notify(qp, IBV_EVENT_SQ_DRAINED);
}

static NEVER_INLINE void watch_outstanding(struct qp *qp)
{
	const struct requester *requester = &qp->shared->requester;
	struct post_times *times = &qp->shared->post_times;

	if (times->ends[times->latest] != requester->posted)
		post_times_add(times, requester->completed, requester->posted,
		               process_now(qp->hca->process));
	if (requester->acked_psn != requester->high_psn)
		requester_schedule(qp);
}

void requester_run(struct qp *qp)
{
	struct qp_record *record = qp->shared;
	struct requester *requester = &record->requester;

	do {
		while (requester->sending != requester->posted && !requester->failure &&
		       !requester->rnr_until && record->state != IBV_QPS_ERR && send_next(qp))
			continue;
	} while (unlikely(requester->failure) && survive_failure(qp));
	if (unlikely(qp->hca->link.type)) {
		link_call(&qp->hca->link, push);
		flow_call(qp, settle, qp_flight(record));
		if (qp->flow.waiting)
			requester_schedule(qp);
	}
	if (unlikely(requester->draining))
		check_drained(qp);
	if (unlikely((requester->acked_psn ^ requester->high_psn) |
	             (requester->completed ^ requester->posted)))
		watch_outstanding(qp);
}
