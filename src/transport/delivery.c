#include "transport/delivery.h"

#include "link/multicast.h"
#include "transport/explain.h"
#include "transport/multicast.h"
#include "transport/requester/completer.h"
#include "transport/responder/checks.h"
#include "transport/responder/responder.h"
#include "transport/xrc.h"

void delivery_post(struct hca *hca, handle_t process, uint32_t port, const struct packet *packet)
{
	uint8_t bytes[PACKET_MAX];
	const struct message message = { MESSAGE_PACKET, port, bytes,
		                         packet_encode(packet, bytes) };

	process_post(hca->process, process, &message);
}

static handle_t recipient(const struct hca *hca, const struct qp_record *qp, uint32_t port,
                          const struct packet *packet)
{
	return qp->xrc_domain ? xrc_recipient(hca->fabric, qp, port, packet)
	                      : record_owner(&qp->record);
}

static COLD void no_such_qp(struct delivery *delivery, uint32_t port, const struct packet *packet)
{
	if (!delivery->sender)
		return;
	const struct failure host = name_target(delivery->hca->fabric, port, &packet->address);

	delivery->explained = delivery->dropped = true;
	if (opcode_traits[packet->opcode] & OP_RESPONSE)
		delivery->sender->why = failure(ANSWER_TO_NO_QP, host, packet->dest_qp);
	else
		delivery->sender->why = failure(NO_SUCH_QP, host, packet->dest_qp);
}

/* Only a packet that fits the wire can go to an inbox. */
static bool is_real(const struct packet *packet)
{
	const uint32_t length = opcode_traits[packet->opcode] & OP_PAYLOAD ? packet->payload.length
	                                                                   : packet->dma_length;

	return !packet->payload.remote && (!packet->whole_mtu || length <= packet->whole_mtu);
}

static void delivery_of_response(struct delivery *delivery, uint32_t port,
                                 const struct packet *packet)
{
	const uint32_t node = delivery->hca->fabric->ports[port].node;

	if (likely(delivery->sender && qp_is(delivery->sender->shared, node, packet->dest_qp))) {
		completer_receive(delivery, delivery->sender, packet);
		return;
	}
	const struct qp_record *qp = qp_lookup(delivery->hca, node, packet->dest_qp);

	if (!qp)
		no_such_qp(delivery, port, packet);
	else if (is_real(packet))
		delivery_post(delivery->hca, record_owner(&qp->record), port, packet);
}

static COLD void divert(struct delivery *delivery, const struct qp_record *qp, uint32_t port,
                        const struct packet *packet, enum verdict verdict)
{
	struct qp *sender = delivery->sender;

	if (sender && verdict != VERDICT_AGAIN) {
		sender->shared->requester.diverted = true;
		sender->shared->requester.unreachable |= verdict == VERDICT_UNREACHABLE;
	}
	if (sender && (verdict == VERDICT_AGAIN || !is_real(packet))) {
		delivery->verdict = VERDICT_AGAIN;
		route_untally(&sender->shared->requester.route, packet);
	} else {
		delivery_post(delivery->hca, recipient(delivery->hca, qp, port, packet), port,
		              packet);
	}
}

static void delivery_of_request(struct delivery *delivery, uint32_t port,
                                const struct packet *packet)
{
	const uint32_t node = delivery->hca->fabric->ports[port].node;
	struct qp *sender = delivery->sender;
	struct qp_record *qp = sender ? sender->peer : NULL;

	if (unlikely(!qp || !qp_is(qp, node, packet->dest_qp))) {
		qp = qp_lookup(delivery->hca, node, packet->dest_qp);
		if (!qp) {
			if (packet_is_multicast(packet))
				multicast_arrive(delivery, port, packet);
			else
				no_such_qp(delivery, port, packet);
			return;
		}
		if (sender)
			sender->peer = qp;
	}
	const enum verdict verdict = unlikely(sender && sender->shared->requester.diverted)
	                                     ? VERDICT_DIVERT
	                                     : responder_receive(delivery, qp, port, packet);

	if (unlikely(verdict != VERDICT_DONE))
		divert(delivery, qp, port, packet, verdict);
}

void delivery_arrive(struct receiver *receiver, uint32_t port, const struct packet *packet)
{
	struct delivery *delivery = container_of(receiver, struct delivery, receiver);

	if (unlikely(packet->dest_qp == QPN_GSI))
		gsi_arrive(delivery->hca, port, packet);
	else if (opcode_traits[packet->opcode] & OP_RESPONSE)
		delivery_of_response(delivery, port, packet);
	else
		delivery_of_request(delivery, port, packet);
}

/* What only the owner may do before its responder runs. */
static void prepare_responder(struct qp *qp, uint32_t port, const struct packet *packet)
{
	qp_lock(qp);
	if (qp_takes_alternate(qp->hca->fabric, qp->shared, port, packet))
		qp_migrate(qp);
	else if (qp->shared->type == IBV_QPT_UD)
		responder_release(responder_lock_as_owner(qp->hca, qp->shared));
	qp_unlock(qp);
}

enum verdict delivery_respond(struct hca *hca, struct qp_record *qp, uint32_t port,
                              const struct packet *packet, handle_t accessed)
{
	struct delivery delivery = { .receiver = { delivery_arrive },
		                     .hca = hca,
		                     .section = section_begin(&hca->memory, accessed) };

	if (!delivery.section)
		return VERDICT_DIVERT;

	const enum verdict verdict = responder_receive(&delivery, qp, port, packet);

	section_end(delivery.section);
	return verdict;
}

void delivery_to_own(struct qp *qp, uint32_t port, const struct packet *packet)
{
	struct hca *hca = qp->hca;
	struct delivery delivery = { .receiver = { delivery_arrive }, .hca = hca };

	if (!(opcode_traits[packet->opcode] & OP_RESPONSE)) {
		prepare_responder(qp, port, packet);
		delivery_respond(hca, qp->shared, port, packet, hca->process->handle);
		return;
	}
	qp_lock(qp);
	if ((delivery.section = section_begin(&hca->memory, hca->process->handle))) {
		completer_receive(&delivery, qp, packet);
		section_end(delivery.section);
	}
	requester_run(qp);
	qp_unlock(qp);
	link_call_flows(&hca->link, resume_waiting);
}

/* We have its SRQ, or else its QP; then it may have to go on to the owner of the SRQ. */
static void receive_xrc(struct hca *hca, uint32_t port, const struct packet *packet)
{
	struct qp_record *qp = qp_lookup(hca, hca->fabric->ports[port].node, packet->dest_qp);

	if (!qp)
		return;
	struct qp *held =
		qp_takes_alternate(hca->fabric, qp, port, packet) ? xrc_find_target(hca, qp) : NULL;

	if (held)
		prepare_responder(held, port, packet);
	const handle_t process = recipient(hca, qp, port, packet);

	if (process != hca->process->handle)
		delivery_post(hca, process, port, packet);
	else
		delivery_respond(hca, qp, port, packet, SECTION_ANYONE);
}

void delivery_from_inbox(struct message_handler *handler, const struct message *message)
{
	struct hca *hca = container_of(handler, struct hca, packets);
	const uint32_t port = message->argument;
	struct packet packet;
	struct iovec part;

	if (packet_decode(message->bytes, message->size, &packet, &part)) {
		hca->fabric->ports[port].counters[COUNTER_RCV_ERRORS]++;
		return;
	}
	if (packet.dest_qp == QPN_GSI) {
		gsi_receive(hca, port, &packet);
		return;
	}
	struct qp *qp;

	if (opcode_traits[packet.opcode] & OP_XRCETH)
		receive_xrc(hca, port, &packet);
	else if ((qp = qp_find(hca, hca->fabric->ports[port].node, packet.dest_qp)))
		delivery_to_own(qp, port, &packet);
	link_call(&hca->link, push);
}

/* Delayed packets all go by inbox, which keeps their order. */
void delivery_late(struct receiver *receiver, uint32_t port, const struct packet *packet)
{
	struct hca *hca = container_of(receiver, struct hca, link.late);

	if (packet->dest_qp == QPN_GSI) {
		gsi_arrive(hca, port, packet);
		return;
	}
	if (packet_is_multicast(packet)) {
		multicast_arrive(&(struct delivery){ .hca = hca }, port, packet);
		return;
	}
	const struct qp_record *qp = qp_lookup(hca, hca->fabric->ports[port].node, packet->dest_qp);

	if (qp)
		delivery_post(hca, recipient(hca, qp, port, packet), port, packet);
}
