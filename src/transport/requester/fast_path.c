#include "transport/requester/fast_path.h"

#include "transport/requester/completer.h"
#include "transport/responder/checks.h"
#include "transport/responder/responder.h"
#include "transport/tracing.h"

/* Nothing watches the route, and no rule fails requests. */
static bool is_quiet(const struct route *route, uint32_t packet_length)
{
	return likely(packet_length < route->clear_below && !route->fails_requests);
}

/* A Write of any length, or a Send that can wait in a CQ. */
static bool is_of_plain_kind(const struct send_request *request)
{
	if (request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_IMM)
		return likely(request->length <= CQ_BOUNCED_MAX);
	return request->opcode == IBV_WR_RDMA_WRITE;
}

static bool is_plain(const struct qp_record *qp, const struct send_request *request)
{
	const struct requester *requester = &qp->requester;

	return likely(is_of_plain_kind(request) && request->length &&
	              qp->transport == IBV_OPCODE_RC &&
	              requester->acked_psn == request->first_psn &&
	              requester->high_psn == request->first_psn && !requester->diverted &&
	              is_quiet(&requester->route, MIN(request->length, qp->mtu)));
}

static bool leads_to(const struct fabric *fabric, const struct route *route,
                     const struct qp_record *from, const struct qp_record *to)
{
	return likely(qp_is(to, fabric->ports[route->target].node, from->dest_qp));
}

/* Whether the peer would take the request as the start of its next message. */
static bool expects(const struct fabric *fabric, const struct qp_record *peer,
                    const struct responder *responder, const struct qp_record *own, uint32_t length)
{
	const struct credentials shown = { .port = own->requester.route.target,
		                           .transport = own->transport,
		                           .pkey = qp_pkey(fabric, own),
		                           .address = &own->address };

	return likely(!qp_obstacle(fabric, peer, shown)) &&
	       !responder_owes_established(peer, responder) &&
	       responder_expects_psn(responder, own->requester.send_psn) &&
	       responder_expects_opcode(responder, OP_FIRST) &&
	       length_suits_mtu(MIN(length, own->mtu), length <= own->mtu, peer->mtu);
}

/*
 * Whether we would get the peer's acknowledgement, and take it. Two QPs that hear each other are on
 * one path, so the request is no cue to migrate either.
 */
static bool would_answer(const struct fabric *fabric, const struct qp_record *peer,
                         struct route *back, const struct qp_record *own)
{
	route_aim(fabric, back, peer->port, peer->address.dlid);
	return likely(is_quiet(back, 0) && leads_to(fabric, back, peer, own) &&
	              qp_hears(fabric, own, &peer->address));
}

/* A peer whose responder we hold. */
struct target {
	struct hca *hca;
	struct section *section;
	struct qp_record *peer;
	struct responder *responder;
	const struct process_record *process;
	handle_t owner;
};

static struct address_space space_of(struct target at)
{
	return (struct address_space){ .memory = &at.hca->memory,
		                       .section = at.section,
		                       .process = at.process,
		                       .foreign = true };
}

/* Our own protocols' buffers are in the segment, and no payload waits in a CQ for those. */
static NEVER_INLINE bool store_in_segment(struct target at, struct extents *room,
                                          const struct payload *payload)
{
	struct address_space space = space_of(at);

	return memory_store(&space, room, payload, false) == COPY_DONE;
}

static COLD void show_arrival(const struct hca *hca, const struct qp_record *peer,
                              const struct responder *responder, const struct send_request *request)
{
	trace_arrival(hca, record_owner(&peer->record), peer, responder,
	              (struct trace_arrival){ .psn = request->first_psn & PSN_MASK,
	                                      .source_qp = peer->dest_qp,
	                                      .slid = peer->address.dlid,
	                                      .ends = true });
}

/* A receive that is taken and not used stays in hand, for the ordinary way. */
static bool fill_receive(const struct target *at, const struct send_request *request,
                         const struct payload *payload)
{
	const struct fabric *fabric = at->hca->fabric;
	const struct domain domain = { at->owner, qp_receive_queue(fabric, at->peer)->pd };
	const bool solicited = request->flags & IBV_SEND_SOLICITED;
	struct cq_record *cq = segment_at(&fabric->segment, at->peer->recv_cq);
	struct extents room;

	if (unlikely(!responder_take_receive(at->hca, at->peer, at->responder) ||
	             receive_check(fabric, domain, &at->responder->held, 0, payload->length,
	                           &room) != REQUEST_FITS))
		return false;
	if (unlikely(at->peer->monitored))
		show_arrival(at->hca, at->peer, at->responder, request);
	struct completion entry = responder_completion(at->peer, at->responder, IBV_WC_SUCCESS);

	entry.byte_len = payload->length;
	if (request->opcode == IBV_WR_SEND_WITH_IMM) {
		entry.flags |= IBV_WC_WITH_IMM;
		entry.immediate = request->immediate;
	}
	if (likely(!room.regions[0]->in_segment || room.count > 1)) {
		at->responder->has_bounced |= payload->length > CQ_LAZY_MAX;
		if (unlikely(!cq_push_with_payload(at->hca, cq, &entry, payload, &room, solicited)))
			return false;
	} else {
		if (unlikely(!store_in_segment(*at, &room, payload)))
			return false;
		cq_push(at->hca, cq, &entry, solicited);
	}
	responder_count(at->responder);
	return true;
}

/* A copy that fails part of the way has not stored the last word, and may be made again. */
static NEVER_INLINE HOT_PATH bool write_memory(struct target at, const struct send_request *request,
                                               const struct payload *payload)
{
	const struct ibv_sge range = { request->remote.address, request->length,
		                       request->remote.rkey };
	struct address_space space = space_of(at);
	struct extents room;

	return likely(remote_access_check(at.hca->fabric, at.peer,
	                                  (struct domain){ at.owner, at.peer->pd },
	                                  (struct stretch){ &range, 0, range.length },
	                                  IBV_ACCESS_REMOTE_WRITE, &room) == REQUEST_FITS &&
	              !(room.access & IBV_ACCESS_ON_DEMAND) &&
	              responder_copy_out_earlier(&space, at.peer, at.responder, true, &room) &&
	              memory_store(&space, &room, payload, true) == COPY_DONE);
}

static bool deliver(struct qp *qp, const struct target *at, const struct send_request *request)
{
	struct qp_record *own = qp->shared;
	struct requester *requester = &own->requester;
	struct responder *responder = at->responder;
	struct extents extents;

	if (unlikely(!expects(at->hca->fabric, at->peer, responder, own, request->length) ||
	             !would_answer(at->hca->fabric, at->peer, &responder->route, own) ||
	             !request_resolve(qp, request, 0, request->length, &extents) ||
	             extents_are_indirect(&extents)))
		return false;
	const struct payload payload = extents_payload(&extents);

	if (request->opcode == IBV_WR_RDMA_WRITE) {
		if (unlikely(!write_memory(*at, request, &payload)))
			return false;
		route_tally_request(&responder->route, HW_RX_WRITE_REQUESTS);
	} else if (unlikely(!fill_receive(at, request, &payload))) {
		return false;
	}
	requester->high_psn = requester->send_psn += request->packets;
	requester->sending++;
	responder_advance(responder, (uint32_t)requester->send_psn, true);
	tally_add(&requester->route.packets, request->packets);
	tally_add(&requester->route.bytes, request->length);
	/* Its owner may have failed or reset it meanwhile: the answer to a repeat will tell. */
	if (unlikely(responder_is_revoked(at->peer, responder))) {
		requester_rewind(requester);
		return true;
	}
	tally_add(&responder->route.packets, 1);
	requester_advance(qp, requester->send_psn);
	return true;
}

NEVER_INLINE HOT_PATH bool fast_path_transmit(struct qp *qp, const struct send_request *request,
                                              struct section *section)
{
	struct hca *hca = qp->hca;
	struct qp_record *peer = qp->peer;

	if (unlikely(!peer || !is_plain(qp->shared, request)))
		return false;
	const handle_t owner = record_owner(&peer->record);
	const struct process_record *process = process_find(hca->fabric, owner);

	/* Only once the owner would wait for us can we trust that the QP is still the one meant. */
	section_enter(section, owner);
	if (unlikely(!leads_to(hca->fabric, &qp->shared->requester.route, qp->shared, peer) ||
	             record_owner(&peer->record) != owner || owner == hca->process->handle ||
	             !process || !process_record_alive(process)))
		return false;
	struct responder *responder = responder_try_lock(peer, record_handle(&section->record));

	if (unlikely(!responder))
		return false;

	const struct target at = { hca, section, peer, responder, process, owner };
	const bool delivered = deliver(qp, &at, request);

	responder_release(responder);
	return delivered;
}
