#include "cm/points.h"

#include "loop/trace.h"

#include <errno.h>

int message_set_data(struct cm_message *message, struct cm_data data)
{
	if (data.size > cm_private_size(message->kind))
		return -EINVAL;
	if (data.size)
		memcpy(message->private_data, data.bytes, data.size);
	return 0;
}

struct cm_data message_data(const struct cm_message *message)
{
	return (struct cm_data){ message->private_data, cm_private_size(message->kind) };
}

static COLD void show_to_trace(const struct cm *cm, const struct conn_mailbox *mailbox,
                               const uint8_t mad[MAD_SIZE])
{
	struct cm_message message;

	if (cm_decode(mad, MAD_SIZE, &message) == 0)
		trace_note(cm->process, .kind = TRACE_CM_MESSAGE,
		           .node = cm->fabric->ports[mailbox->port].node,
		           .cm = { message.kind, message.local_id, message.remote_id,
		                   mailbox->address.dlid,
		                   message.kind == CM_REJ ? message.rej.reason : 0 });
}

void send_mad(const struct cm *cm, const struct conn_mailbox *mailbox, const uint8_t mad[MAD_SIZE],
              struct drop *drop)
{
	const struct gsi_datagram datagram = {
		.port = mailbox->port,
		.address = mailbox->address,
		.pkey = mailbox->pkey,
		.remote_qp = QPN_GSI,
		.mad = mad,
	};

	if (trace_is_on(cm->process->fabric))
		show_to_trace(cm, mailbox, mad);
	if (!points_lose_message(cm, mad))
		gsi_send(cm->hca, &datagram, drop);
	else if (drop)
		*drop = (struct drop){ .cause = DROP_BY_FAULT, .port = mailbox->port };
}

static void encode_for(const struct cm_id *id, struct cm_message *message, uint8_t mad[MAD_SIZE])
{
	message->transaction = id->conn->transaction;
	message->local_id = conn_local_id(id->cm, id->conn);
	message->remote_id = id->conn->remote_id;
	points_before_message(id, message);
	cm_encode(message, mad);
}

void send_once(struct cm_id *id, struct cm_message *message)
{
	uint8_t mad[MAD_SIZE];

	encode_for(id, message, mad);
	send_mad(id->cm, &id->conn->mailbox, mad, NULL);
}

void send_again(struct cm_id *id)
{
	struct cm_conn *conn = id->conn;

	conn->drop.cause = DROP_NONE;
	send_mad(id->cm, &conn->mailbox, conn->sent, &conn->drop);
	conn_set_timer(id, points_answer_timeout(id, ib_time(conn->response_timeout) +
	                                                     conn_round_trip(conn)));
}

void send_until_answered(struct cm_id *id, struct cm_message *message)
{
	/* A REP answers the REQ; everything else here opens a transaction. */
	if (message->kind != CM_REP)
		id->conn->transaction = process_random(id->cm->process);
	encode_for(id, message, id->conn->sent);
	id->conn->retries_left = id->conn->max_retries;
	send_again(id);
}

void send_answer(const struct cm *cm, const struct arrival *arrival, struct cm_message *answer)
{
	const struct conn_mailbox mailbox = mailbox_of_sender(arrival->datagram);
	uint8_t mad[MAD_SIZE];

	answer->transaction = arrival->message.transaction;
	answer->local_id = arrival->message.remote_id;
	answer->remote_id = arrival->message.local_id;
	cm_encode(answer, mad);
	send_mad(cm, &mailbox, mad, NULL);
}

void send_refusal(const struct cm *cm, const struct arrival *arrival, enum cm_reason reason)
{
	const enum cm_kind kind = arrival->message.kind;
	struct cm_message rej = {
		.kind = CM_REJ, .rej = { .subject = CM_ABOUT_OTHER, .reason = (uint16_t)reason }
	};

	if (kind == CM_REQ || kind == CM_REP)
		rej.rej.subject = kind == CM_REQ ? CM_ABOUT_REQ : CM_ABOUT_REP;
	send_answer(cm, arrival, &rej);
}

void answer_dreq(const struct cm *cm, const struct arrival *dreq)
{
	send_answer(cm, dreq, &(struct cm_message){ .kind = CM_DREP });
}
