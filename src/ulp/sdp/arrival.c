/* What the CQ brings: finished requests, and the peer's messages, none of which is trusted. */
#include "base/sys.h"
#include "ulp/sdp/socket.h"

#include <signal.h>

/* A program that has made SO_RCVBUF smaller counts on its peer being held up sooner. */
static void take_resize(struct sdp_socket *socket, uint32_t size)
{
	const uint32_t room = socket->shared->options.receive_buffer;
	const uint32_t most = room < SDP_DEFAULT_OPTIONS.receive_buffer ? room / 8 : BUFFER_MAX;
	struct sink *sink = &connection_of(socket)->sink;

	sink->buffer_size = 1U << log2_ceil(MAX(MIN(size, most), BUFFER_MIN));
	sink->resizing = true;
}

static const char *take_resize_ack(struct connection *connection, uint32_t size)
{
	struct source *source = &connection->source;

	if (!source->resize_to || connection->due & DUE_RESIZE || size <= SDP_HEADER_MAX)
		return "a ChRcvBufAck that was not asked for, or that leaves no room for data";
	if (size < source->resize_to)
		source->size_refused = source->resize_to;
	source->flushes = source->resize_to == BUFFER_MIN && size == BUFFER_MIN ? BUFFERS : 0;
	/* Buffers that have only now grown must shrink later. */
	source->used_large |= source->resize_to > BUFFER_MIN;
	source->buffer_size = MIN(size, BUFFER_MAX);
	source->resize_to = 0;
	source->shrinking = false;
	return NULL;
}

/* As in TCP, a new mark replaces the last, whose byte then counts as ordinary unless it is next. */
static void mark_urgent(struct sdp_socket *socket, uint8_t byte)
{
	struct sink *sink = &connection_of(socket)->sink;

	if (sink->urgency != URGENT_NONE && sink->urgent_at == sink->total &&
	    !socket->shared->options.urgent_inline)
		buffers_drop(socket, 1);
	sink->urgent_at = sink->total + sink->buffered - 1;
	sink->urgent_byte = byte;
	sink->urgency = URGENT_WAITING;
}

static const char *dispatch(struct sdp_socket *socket, const struct sdp_message *message,
                            uint32_t payload)
{
	struct connection *connection = connection_of(socket);

	if (payload && message->mid < SDP_SINK_AVAIL)
		return "a control message with a payload";
	if (connection->got_disconn && (payload || message->mid == SDP_SRC_AVAIL))
		return "data after its DisConn";
	switch (message->mid) {
	case SDP_DATA:
	case SDP_SRC_AVAIL:
	case SDP_SRC_AVAIL_CANCEL:
	case SDP_RDMA_WR_COMPL:
	case SDP_SINK_CANCEL_ACK:
		return sink_receive(socket, message, payload);
	case SDP_SINK_AVAIL:
		return (payload ? sink_receive(socket, message, payload) : NULL)
		               ?: source_receive(socket, message);
	case SDP_SINK_AVAIL_CANCEL:
	case SDP_RDMA_RD_COMPL:
	case SDP_SEND_SM:
		return source_receive(socket, message);
	case SDP_MODE_CHANGE:
		return message->recipient_sends ? source_receive(socket, message)
		                                : sink_receive(socket, message, 0);
	case SDP_CH_RCV_BUF:
		take_resize(socket, message->size);
		return NULL;
	case SDP_CH_RCV_BUF_ACK:
		return take_resize_ack(connection, message->size);
	case SDP_DISCONN:
		if (connection->got_disconn || connection->sink.offer.length)
			return "a DisConn out of turn";
		connection->got_disconn = true;
		connection->sink.advert.open = false;
		socket->input_edge = socket->output_edge = true;
		return NULL;
	case SDP_ABORT_CONN:
		unsent_collect(socket);
		socket_reset(socket);
		return NULL;
	default:
		return "a Hello on an open connection";
	}
}

static const char *check_sequence(struct connection *connection, const struct sdp_message *message)
{
	const uint32_t unseen = connection->sent - message->acknowledged;

	if (message->sequence != connection->received + 1)
		return "a message out of sequence";
	if (unseen > UINT16_MAX)
		return "an acknowledgement of a message that was never sent";
	connection->received++;
	connection->credits = message->buffers > unseen ? message->buffers - unseen : 0;
	return NULL;
}

static void take_message(struct sdp_socket *socket, unsigned index, uint32_t length)
{
	struct connection *connection = connection_of(socket);
	const uint8_t *bytes = bytes_at(socket, connection->sink.buffers[index].block);
	const int recipient = socket->shared->options.urgent_recipient;
	struct sdp_message message;
	const uint32_t header = (uint32_t)sdp_decode(bytes, length, &message);
	const uint32_t payload = length - header;
	const char *offence = !header                    ? "a truncated or unknown message"
	                      : message.length != length ? "a message with the wrong length"
	                                                 : check_sequence(connection, &message);

	connection->sink.buffers[index].posted = false;
	connection->sink.posted--;
	if (unlikely(offence || (offence = dispatch(socket, &message, payload)))) {
		socket_refuse(socket, offence);
		return;
	}
	const uint32_t repeated = (uint32_t)MIN(payload, connection->sink.collected);

	connection->sink.collected -= repeated;
	if (unlikely(connection->shut_read && connection->shut_write) &&
	    (payload > repeated || connection->sink.offer.length)) {
		socket_abort_after_send(socket);
		buffer_repost(socket, index);
		return;
	}
	if (payload == repeated) {
		buffer_repost(socket, index);
		return;
	}
	buffer_keep(socket, index, header + repeated, length);
	connection->sink.expects_more =
		length < BUFFER_MAX && length >= BUFFER_MIN && !(length & (length - 1));
	socket->input_edge = true;
	if (unlikely(message.flags & SDP_OOB_PRESENT))
		mark_urgent(socket, bytes[length - 1]);
	if (unlikely(message.flags & SDP_OOB_PENDING) && recipient)
		sys(kill, recipient, SIGURG);
}

static void take_completion(struct sdp_socket *socket, const struct ibv_wc *completion)
{
	struct connection *connection = connection_of(socket);
	const struct pending_send *oldest = &connection->sends[connection->first_send];

	if (unlikely(completion->status != IBV_WC_SUCCESS)) {
		if (unsent_overtakes_dreq(socket))
			socket_lose_peer(socket);
		else if (connection->send_count && oldest->kind == SEND_PROBE)
			socket_end(socket, ETIMEDOUT);
		else
			socket_reset(socket);
	} else if (completion->opcode & IBV_WC_RECV) {
		take_message(socket, (unsigned)completion->wr_id, completion->byte_len);
	} else {
		connection->first_send = (connection->first_send + 1) % SENDS;
		connection->send_count--;
		transmit_finish(socket, oldest);
	}
}

void arrivals_take(struct sdp_socket *socket)
{
	struct ibv_wc completions[BUFFERS + SENDS];

	if (!socket_is_live(socket))
		return;
	/* Credit is granted only on leaving, so one batch is all that there can be for now. */
	const int count = cq_take(socket->cq, ARRAY_SIZE(completions), completions);

	if (count <= 0)
		return;
	socket->changed = true;
	/* The peer's message shows that it is ready for ours, though its RTU may be lost. */
	if (unlikely(socket->shared->state == SDP_ACCEPTING))
		socket->shared->state = SDP_OPEN;
	for (int i = 0; i < count && socket_is_live(socket); i++)
		take_completion(socket, &completions[i]);
	adverts_release_copies(socket);
}
