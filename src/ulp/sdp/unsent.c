/*
 * Accepted bytes that their sender cannot send, as a kernel would have. A process that is killed
 * inside a socket or its QP leaves that in no state to go on, and a stopped one keeps it. The send
 * queue is whole at every instruction, though, so the other end reads that from the segment: when
 * the reset has crossed the fabric, when its own QP fails before that and the path is clear, or
 * when the supervisor finds the sender stopped and the path clear.
 */
#include "link/fault.h"
#include "ulp/sdp/relay.h"
#include "ulp/sdp/socket.h"

#include <string.h>

/* An owner that leaves its inbox unread for so long is taken to be stopped. */
#define WATCH_PERIOD (100 * MSEC)
/* The supervisor watches for at least this long after it is asked to. */
#define WATCH_TIME SEC

enum {
	PIECE = 4096
};

static bool is_open(const struct socket_record *record)
{
	return !socket_is_over(record) && record->state != SDP_LISTENING;
}

/* A QP's number is unique only on its adapter, and a redirect changes the server's address. */
static bool is_other_end(const struct socket_record *record, const struct socket_record *other)
{
	const struct sdp_ends *ours = &record->ends, theirs = RACY_READ(other->ends);
	const union cma_address *client = ours->is_client ? &ours->local : &ours->peer;
	const union cma_address *caller = ours->is_client ? &theirs.peer : &theirs.local;

	return RACY_READ(other->qpn) == record->peer_qpn && theirs.is_client != ours->is_client &&
	       cma_address_number(&theirs.local) == cma_address_number(&ours->peer) &&
	       cma_address_number(&theirs.peer) == cma_address_number(&ours->local) &&
	       strcmp(cma_address_text(client).text, cma_address_text(caller).text) == 0;
}

void unsent_keep(const struct fabric *fabric, struct socket_record *record)
{
	for_each_socket(other, fabric)
	{
		if (is_open(other) && is_other_end(record, other)) {
			record->other_end = record_handle(&other->record);
			other->other_end = record_handle(&record->record);
			return;
		}
	}
}

static struct socket_record *other_end_of(const struct fabric *fabric,
                                          const struct socket_record *record)
{
	struct socket_record *other = socket_find(fabric, record->other_end);

	return other && other->other_end == record_handle(&record->record) ? other : NULL;
}

bool unsent_is_awaited(const struct fabric *fabric, const struct socket_record *record)
{
	const struct socket_record *other = other_end_of(fabric, record);

	return other && is_open(other);
}

/* Appends the sender's bytes up to `end`. True if the stream then has its proper end. */
static bool collect(struct sdp_socket *socket, const struct connection *sender, uint64_t end)
{
	struct sink *sink = &connection_of(socket)->sink;
	const bool is_shut = RACY_READ(sender->shut_write && !sender->resetting);
	uint8_t piece[PIECE];

	for (uint64_t received; (received = sink->total + sink->buffered) < end;) {
		const uint32_t length =
			queue_read(&sender->source.queue, socket->sdp->fabric, received, piece,
		                   (uint32_t)MIN(end - received, PIECE));

		if (!length || !buffers_append(socket, piece, length))
			break;
		sink->collected += length;
		socket->changed = socket->input_edge = true;
	}
	return is_shut && sink->total + sink->buffered >= RACY_READ(sender->source.accepted);
}

bool unsent_collect(struct sdp_socket *socket)
{
	const struct socket_record *other = other_end_of(socket->sdp->fabric, socket->shared);

	return other && socket_is_live(socket) && collect(socket, &other->connection, UINT64_MAX);
}

static bool has_path(const struct fabric *fabric, const struct socket_record *from,
                     const struct socket_record *to)
{
	return from->host == to->host || relay_has_path(fabric, from->host, &from->ends.peer);
}

static uint32_t port_of(const struct fabric *fabric, const struct socket_record *record)
{
	const uint32_t port = cma_address_port(fabric, &record->ends.local);

	return port == NO_INDEX ? fabric->hosts[record->host].main_port : port;
}

/* To packet faults a queue is one Send. NEVER if it is lost. */
static nsec_t crossing_time(const struct fabric *fabric, const struct socket_record *from,
                            const struct socket_record *to)
{
	const uint32_t target = port_of(fabric, to);
	const struct fault_event event = {
		.first = FAULT_DROP,
		.last = FAULT_DELAY,
		.passage = { port_of(fabric, from), target, fabric->ports[target].lid },
		.kind = KIND_SEND,
	};
	const struct fault_verdict verdict = faults_judge(fabric, &event);

	return verdict.struck[FAULT_DROP] || verdict.struck[FAULT_CORRUPT] ? NEVER : verdict.delay;
}

bool unsent_overtakes_dreq(const struct sdp_socket *socket)
{
	const struct fabric *fabric = socket->sdp->fabric;
	const struct socket_record *other = other_end_of(fabric, socket->shared);

	if (!other || !socket_is_over(other) || !has_path(fabric, other, socket->shared))
		return false;
	for (unsigned retries = 0; retries <= RETRY_COUNT; retries++)
		if (crossing_time(fabric, other, socket->shared) != NEVER)
			return true;
	return false;
}

void unsent_collect_early(struct sdp_socket *socket)
{
	const struct socket_record *other = other_end_of(socket->sdp->fabric, socket->shared);
	struct connection *connection = connection_of(socket);
	const struct sink *sink = &connection->sink;

	if (!other || !socket_is_live(socket) || socket->sink_engaged || sink->offer.length ||
	    connection->shut_read)
		return;
	const struct source *source = &other->connection.source;
	const uint64_t accepted = RACY_READ(source->accepted),
		       urgent_end = RACY_READ(source->urgent_end);

	/* An urgent byte must come in its own message, which marks it. */
	if (collect(socket, &other->connection,
	            urgent_end > sink->total + sink->buffered ? urgent_end - 1 : accepted))
		connection->shut_read = socket->changed = socket->input_edge = true;
}

static bool has_unsent(const struct connection *connection)
{
	return connection->source.queue.size || connection->due & DUE_DISCONN ||
	       (connection->sent_disconn && connection->send_count);
}

void unsent_announce(struct sdp_socket *socket)
{
	struct sdp *sdp = socket->sdp;

	if (!has_unsent(connection_of(socket)) || is_supervisor(sdp))
		return;
	const nsec_t now = process_now(sdp->process);

	if (now < sdp->watch_until)
		return;
	sdp->watch_until = now + WATCH_TIME / 2;
	socket_post_notice(sdp, sdp->fabric->root->supervisor, 0, "", 1);
}

static bool has_stopped_owner(struct sdp *sdp, struct socket_record *record)
{
	const struct segment *segment = &sdp->fabric->segment;
	const struct process_record *owner =
		pool_find(segment, POOL_PROCESS, record_owner(&record->record));
	const uint32_t last = record->owner_progress;
	const bool has_news = owner && ring_has_news(segment, &owner->inbox);

	/* While packets are lost or delayed, nobody else may have cause to write to it. */
	if (!has_news)
		socket_notify(sdp, record);
	record->owner_progress = has_news ? owner->inbox.head << 1 | 1 : 0;
	return last && last == record->owner_progress;
}

/* The queue is sent again each period until it arrives. */
static bool has_arrived(struct sdp *sdp, struct socket_record *record,
                        const struct socket_record *to)
{
	const nsec_t now = process_now(sdp->process);

	if (!record->arrives_at) {
		const nsec_t delay = crossing_time(sdp->fabric, record, to);

		if (delay == NEVER)
			return false;
		record->arrives_at = now + delay;
	}
	return now >= record->arrives_at;
}

static void offer_queue(struct sdp *sdp, struct socket_record *record)
{
	if (!other_end_of(sdp->fabric, record))
		unsent_keep(sdp->fabric, record);
	struct socket_record *other = other_end_of(sdp->fabric, record);

	if (!other || !has_path(sdp->fabric, record, other) || !has_arrived(sdp, record, other))
		return;
	other->wait_queue.peer_stopped = true;
	socket_notify(sdp, other);
}

static void watch(struct timer *timer)
{
	struct sdp *sdp = container_of(timer, struct sdp, watch_timer);
	const nsec_t now = process_now(sdp->process);
	bool goes_on = now < sdp->watch_until;

	for_each_socket(record, sdp->fabric)
	{
		if (!is_open(record) || !RACY_READ(has_unsent(&record->connection)) ||
		    record_owner(&record->record) == sdp->process->handle) {
			record->arrives_at = 0;
			continue;
		}
		goes_on = true;
		if (has_stopped_owner(sdp, record))
			offer_queue(sdp, record);
		else
			record->arrives_at = 0;
	}
	if (goes_on)
		process_set_timer(sdp->process, timer, now + WATCH_PERIOD);
}

void unsent_watch(struct sdp *sdp)
{
	const nsec_t now = process_now(sdp->process);

	sdp->watch_until = now + WATCH_TIME;
	sdp->watch_timer.expired = watch;
	if (!sdp->watch_timer.armed)
		process_set_timer(sdp->process, &sdp->watch_timer, now + WATCH_PERIOD);
}
