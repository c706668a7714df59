/*
 * Putting messages on the QP. Each spends a credit. Data leaves at least two, and a control message
 * one, which is kept for granting credit: so neither end can be left unable to free the other.
 */
#include "ulp/sdp/socket.h"

enum {
	CONTROL_CREDITS = 2,
	/* A window of shorter messages holds less than TCP's would, so the sink should spill. */
	SHORT_MESSAGE = 8192,
};

bool transmit_may(const struct sdp_socket *socket, uint32_t credits)
{
	const struct connection *connection = connection_of(socket);

	return socket->shared->state == SDP_OPEN && connection->credits >= credits &&
	       connection->send_count < SENDS;
}

static bool data_may_leave(const struct sdp_socket *socket)
{
	const struct connection *connection = connection_of(socket);

	return transmit_may(socket, connection->data_credits) && !connection->source.advert.open &&
	       !connection->source.writing && !(connection->due & ~DUE_DISCONN);
}

bool transmit_is_clear(const struct sdp_socket *socket)
{
	const struct source *source = &connection_of(socket)->source;

	return source->queue.size == source->posted && data_may_leave(socket);
}

static struct pending_send *next_send(struct connection *connection)
{
	return &connection->sends[(connection->first_send + connection->send_count) % SENDS];
}

void transmit_finish(struct sdp_socket *socket, const struct pending_send *pending)
{
	struct connection *connection = connection_of(socket);
	struct source *source = &connection->source;

	if (pending->kind == SEND_READ) {
		sink_finish_read(socket, pending->length);
	} else if (pending->kind == SEND_WRITE) {
		source_finish_write(socket, pending->length);
	} else if (pending->length) {
		queue_drop(&source->queue, socket->sdp->fabric, pending->length);
		source->posted -= pending->length;
		socket->changed = true;
		if (unlikely(connection->resetting))
			connection->abort_at = 0;
	}
}

/* Copies a payload that the transport may have to send again, and says where to. */
static bool copy_to_queue(struct sdp_socket *socket, struct ibv_sge *payload)
{
	struct connection *connection = connection_of(socket);
	struct source *source = &connection->source;
	const offset_t home =
		queue_put(&source->queue, socket->sdp->process, source->total - payload->length,
	                  (const void *)(uintptr_t)payload->addr, payload->length);

	if (!home)
		return false;
	source->posted += payload->length;
	*payload = (struct ibv_sge){ home, payload->length, connection->qp_handles.region_key };
	return true;
}

/* next_send describes the request. A `borrowed` payload is the caller's, and not queued. */
static void post(struct sdp_socket *socket, struct ibv_send_wr *request, struct ibv_sge *borrowed)
{
	struct connection *connection = connection_of(socket);
	struct pending_send *pending = next_send(connection);

	if (unlikely(socket_post(socket, request))) {
		socket_reset(socket);
	} else if (likely(!connection->send_count && qp_retire_sends(socket->qp))) {
		if (!borrowed)
			transmit_finish(socket, pending);
	} else if (borrowed && !copy_to_queue(socket, borrowed)) {
		socket_end(socket, ENOBUFS);
	} else if (qp_prolong_send(socket->qp, borrowed)) {
		connection->send_count++;
	} else {
		transmit_finish(socket, pending);
	}
}

/* Whether the peer must act on it even if its program is busy elsewhere. */
static bool is_solicited(const struct connection *connection, const struct sdp_message *message)
{
	if (message->mid != SDP_DATA)
		return message->mid == SDP_SRC_AVAIL_CANCEL ||
		       message->mid == SDP_SINK_AVAIL_CANCEL ||
		       (message->mid == SDP_CH_RCV_BUF && connection->source.shrinking);
	if (message->length == SDP_BSDH_SIZE)
		return connection->source.flushes || connection->credits < CONTROL_CREDITS;
	return message->flags ||
	       (connection->credits < connection->data_credits && message->length < SHORT_MESSAGE);
}

static void send_message(struct sdp_socket *socket, struct sdp_message *message,
                         struct ibv_sge payload, bool borrowed)
{
	struct connection *connection = connection_of(socket);
	struct pending_send *pending = next_send(connection);
	const uint32_t header = (uint32_t)sdp_header_size(message->mid);
	struct ibv_sge list[] = { { segment_offset(&socket->sdp->fabric->segment, pending->header),
		                    header, connection->qp_handles.region_key },
		                  payload };

	connection->credits--;
	message->length = header + payload.length;
	message->sequence = ++connection->sent;
	message->buffers = (uint16_t)(connection->granted = connection->sink.posted);
	message->acknowledged = connection->granted_after = connection->received;
	sdp_encode(message, pending->header);
	pending->kind = SEND_MESSAGE;
	pending->length = payload.length;
	/* Without credit for an answer, the peer may be unable to wake us, nor we it. */
	const bool solicited =
		is_solicited(connection, message) || connection->credits < CONTROL_CREDITS;

	post(socket,
	     &(struct ibv_send_wr){ .sg_list = list,
	                            .num_sge = payload.length ? 2 : 1,
	                            .opcode = IBV_WR_SEND,
	                            .send_flags = solicited ? IBV_SEND_SOLICITED : 0 },
	     borrowed && payload.length ? &list[1] : NULL);
}

static struct ibv_sge own_bytes(const struct sdp_socket *socket, const void *bytes, size_t length)
{
	return (struct ibv_sge){ (uintptr_t)bytes, (uint32_t)length, socket->sdp->own_memory };
}

void transmit_message(struct sdp_socket *socket, struct sdp_message *message, const void *payload,
                      uint32_t length)
{
	send_message(socket, message, own_bytes(socket, payload, length), true);
}

static void send_data(struct sdp_socket *socket, struct ibv_sge payload, bool borrowed)
{
	struct source *source = &connection_of(socket)->source;
	struct sdp_message message = { .mid = SDP_DATA };

	source->total += payload.length;
	if (unlikely(source->total == source->urgent_end))
		message.flags = SDP_OOB_PRESENT | SDP_OOB_PENDING;
	source_note_data(socket);
	send_message(socket, &message, payload, borrowed);
}

void transmit_data(struct sdp_socket *socket, const void *payload, uint32_t length)
{
	send_data(socket, own_bytes(socket, payload, length), true);
}

void transmit_rdma(struct sdp_socket *socket, int kind, struct ibv_sge local,
                   const struct offer *remote)
{
	struct pending_send *pending = next_send(connection_of(socket));

	pending->kind = kind;
	pending->length = local.length;
	post(socket,
	     &(struct ibv_send_wr){ .sg_list = &local,
	                            .num_sge = local.length > 0,
	                            .opcode = kind == SEND_READ ? IBV_WR_RDMA_READ
	                                                        : IBV_WR_RDMA_WRITE,
	                            .wr.rdma = { remote->address, remote->key } },
	     NULL);
}

static void send_queued(struct sdp_socket *socket)
{
	struct connection *connection = connection_of(socket);
	struct source *source = &connection->source;
	const struct span span = queue_span(&source->queue, socket->sdp->fabric, source->posted);
	uint32_t length = MIN(span.length, source->buffer_size - SDP_BSDH_SIZE);

	if (source->urgent_end > source->total)
		length = (uint32_t)MIN(length, source->urgent_end - source->total);
	source->posted += length;
	send_data(socket, (struct ibv_sge){ span.at, length, connection->qp_handles.region_key },
	          false);
}

static struct sdp_message control_message(struct connection *connection, enum due due)
{
	struct source *source = &connection->source;
	struct sink *sink = &connection->sink;
	struct sdp_message message = { 0 };

	switch (due) {
	case DUE_READ_COMPLETION:
		message = (struct sdp_message){ .mid = SDP_RDMA_RD_COMPL,
			                        .flags = sink->wants_pipe ? SDP_REQ_PIPE : 0,
			                        .size = sink->read };
		sink->read = 0;
		return message;
	case DUE_WRITE_COMPLETION:
		return (struct sdp_message){ .mid = SDP_RDMA_WR_COMPL, .size = source->written };
	case DUE_SEND_SM:
		return (struct sdp_message){ .mid = SDP_SEND_SM };
	case DUE_SOURCE_CANCEL:
		return (struct sdp_message){ .mid = SDP_SRC_AVAIL_CANCEL };
	case DUE_SINK_CANCEL:
		return (struct sdp_message){ .mid = SDP_SINK_AVAIL_CANCEL };
	case DUE_SINK_CANCEL_ACK:
		return (struct sdp_message){ .mid = SDP_SINK_CANCEL_ACK };
	case DUE_MODE_CHANGE:
		source->mode = source->next_mode;
		return (struct sdp_message){ .mid = SDP_MODE_CHANGE, .mode = source->mode };
	case DUE_MODE_REQUEST:
		sink->mode = SDP_COMBINED;
		return (struct sdp_message){ .mid = SDP_MODE_CHANGE,
			                     .mode = SDP_COMBINED,
			                     .recipient_sends = true };
	case DUE_RESIZE:
		return (struct sdp_message){ .mid = SDP_CH_RCV_BUF, .size = source->resize_to };
	case DUE_RESIZE_ACK:
		return (struct sdp_message){ .mid = SDP_CH_RCV_BUF_ACK, .size = sink->buffer_size };
	default:
		connection->sent_disconn = true;
		return (struct sdp_message){ .mid = SDP_DISCONN };
	}
}

static void send_control(struct sdp_socket *socket, uint32_t eligible)
{
	struct connection *connection = connection_of(socket);

	while (connection->due & eligible && transmit_may(socket, CONTROL_CREDITS)) {
		const enum due due = 1U << __builtin_ctz(connection->due & eligible);
		struct sdp_message message = control_message(connection, due);

		connection->due &= ~due;
		transmit_message(socket, &message, NULL, 0);
	}
}

static void send_empty(struct sdp_socket *socket)
{
	transmit_message(socket, &(struct sdp_message){ .mid = SDP_DATA }, NULL, 0);
}

/* The margin keeps an update from provoking another. */
static bool peer_lacks_credit(const struct connection *connection)
{
	const uint32_t used = connection->received - connection->granted_after;
	const uint32_t believed = connection->granted > used ? connection->granted - used : 0;

	return believed + (believed > 2 ? believed / 2 : 0) < connection->sink.posted;
}

void transmit_due(struct sdp_socket *socket)
{
	struct connection *connection = connection_of(socket);
	struct source *source = &connection->source;

	send_control(socket, ~(uint32_t)DUE_DISCONN);
	while (source->queue.size > source->posted && data_may_leave(socket))
		send_queued(socket);
	if (unlikely(connection->due) && source->queue.size == source->posted &&
	    !socket->source_engaged)
		send_control(socket, UINT32_MAX);
	for (; unlikely(source->flushes) && data_may_leave(socket); source->flushes--)
		send_empty(socket);
	if (peer_lacks_credit(connection) && transmit_may(socket, 1) &&
	    !(connection->got_disconn && connection->sent_disconn))
		send_empty(socket);
}
