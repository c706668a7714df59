/* Moving a socket between its only holder and the supervisor, which also inherits from the dead. */
#include "shm/block.h"
#include "subnet/ethernet.h"
#include "ulp/sdp/socket.h"

#define AT_EXIT_TIMEOUT (20 * MSEC)

/* A peer on this fabric can collect a killed owner's queue from the segment, and no other can. */
static bool reaches_other_machine(const struct fabric *fabric, const struct socket_record *record)
{
	return fabric_is_networked(fabric) && record->peer_qpn &&
	       cma_address_port(fabric, &record->ends.peer) == NO_INDEX;
}

bool ownership_needs_supervisor(const struct sdp_socket *socket)
{
	const struct fabric *fabric = socket->sdp->fabric;
	const struct socket_record *record = socket->shared;

	return record->route != SDP_DIRECT || socket_is_shared(fabric, record) ||
	       reaches_other_machine(fabric, record);
}

/* Whether no process but this one holds it, given that at most one does. */
static bool is_private(const struct sdp_socket *socket)
{
	const struct socket_record *record = socket->shared;

	return socket->attachments || record->unaccepted || record->connection.orphaned ||
	       holders_have(&record->holders, socket->sdp->process->handle);
}

/* Zero copy uses the owner's memory, and the supervisor finishes a setup that it has begun. */
bool ownership_may_pass(const struct sdp_socket *socket)
{
	const enum sdp_state state = socket->shared->state;

	return !socket_is_engaged(socket) &&
	       !(is_supervisor(socket->sdp) && (state == SDP_CONNECTING || state == SDP_ACCEPTING));
}

static void transfer_copy(struct sdp *sdp, const struct advert *advert, handle_t from, handle_t to)
{
	if (advert->copy)
		kernel_region_transfer(sdp->hca, advert->key, from, to);
}

/* It can be repeated after a kill. The record goes last, since its new owner may act at once. */
static void transfer(struct sdp *sdp, struct socket_record *record, handle_t from, handle_t to)
{
	const struct connection *connection = &record->connection;

	qp_handles_transfer(sdp->hca, &connection->qp_handles, from, to);
	transfer_copy(sdp, &connection->source.advert, from, to);
	transfer_copy(sdp, &connection->sink.advert, from, to);
	buffers_transfer(&connection->sink, sdp->fabric, from, to);
	queue_transfer(&connection->source.queue, sdp->fabric, from, to);
	block_transfer(&sdp->fabric->segment, record->listener.waiting, from, to);
	cm_kernel_transfer(sdp->cm, record->listener.cm_listener, from, to);
	pool_transfer(&record->record, from, to);
}

/* The caller has the socket's lock, and its state is in order. */
static void pass(struct sdp_socket *socket, handle_t to)
{
	struct sdp *sdp = socket->sdp;

	socket->shared->busy = false;
	process_cancel_timer(sdp->process, &socket->timer);
	if (socket->shared->is_listener)
		listener_pass_connections(socket);
	if (socket->resolver)
		cma_destroy(socket->resolver);
	if (socket->id)
		connection_of(socket)->cm_connection = cm_hand_over(socket->id, to);
	if (socket->qp)
		qp_give_up(socket->qp);
	socket->resolver = NULL;
	socket->id = NULL;
	socket->qp = NULL;
	socket->cq = NULL;
	socket->timer_due = socket->next_owner = 0;
	socket->owned = false;
	/* A blocking connect sleeps with the process, where the next owner cannot wake it. */
	if (socket->shared->state == SDP_CONNECTING) {
		socket->shared->changes++;
		process_wake_waiters(sdp->process);
	}
	transfer(sdp, socket->shared, sdp->process->handle, to);
}

void ownership_review(struct sdp_socket *socket)
{
	struct sdp *sdp = socket->sdp;

	if (!is_supervisor(sdp) && (ownership_needs_supervisor(socket) || !is_private(socket)))
		socket->next_owner = sdp->fabric->root->supervisor;
	if (sdp->process->defunct)
		socket->next_owner = 0;
	if (socket->next_owner && ownership_may_pass(socket)) {
		pass(socket, socket->next_owner);
		socket_notify(sdp, socket->shared);
	}
}

static int adopt_handles(struct sdp_socket *socket)
{
	struct sdp *sdp = socket->sdp;
	struct socket_record *record = socket->shared;
	const struct connection *connection = &record->connection;
	const handle_t self = sdp->process->handle;

	if (record->is_listener || (record->state == SDP_CONNECTING && !connection->qp_handles.qp))
		return 0;
	transfer_copy(sdp, &connection->source.advert, self, self);
	transfer_copy(sdp, &connection->sink.advert, self, self);
	const int qp = qp_handles_adopt(sdp->hca, &connection->qp_handles,
	                                sdp_pd(sdp, connection->node), &socket->qp, &socket->cq);
	const int id = cm_adopt(sdp->cm, connection->cm_connection, &socket->client, &socket->id);

	if (!id && record->state == SDP_ACCEPTING && cm_is_established(socket->id))
		record->state = SDP_OPEN;
	return id ?: qp;
}

/* Adopts a socket of this process's if need be, and services it. */
static void adopt(struct sdp *sdp, struct socket_record *record)
{
	struct sdp_socket *socket = socket_view(sdp, record);

	if (!socket)
		return;
	if (!socket->owned) {
		lock_acquire(&socket->lock);
		record->busy = true;
		if (adopt_handles(socket))
			socket_end(socket, ECONNRESET);
		socket->owned = socket->changed = true;
		lock_release(&socket->lock);
		if (record->state == SDP_CONNECTING && !socket->id) {
			setup_resume(socket);
			return;
		}
	}
	socket_service(socket);
}

void sdp_review(struct sdp *sdp, handle_t socket)
{
	process_lock(sdp->process);
	struct socket_record *record = socket_find(sdp->fabric, socket);

	if (record && record_owner(&record->record) == sdp->process->handle)
		adopt(sdp, record);
	else if (record)
		socket_notify(sdp, record);
	process_unlock(sdp->process);
}

void ownership_adopt_all(struct sdp *sdp)
{
	for_each_socket(record, sdp->fabric) if (record_owner(&record->record) ==
	                                         sdp->process->handle) adopt(sdp, record);
}

/* exit may come from a signal handler that has interrupted a call on the socket. */
static bool lock_unless_stuck(struct sdp_socket *socket)
{
	struct backoff wait = { .yields = 50, .sleep_for = AT_EXIT_TIMEOUT };

	while (atomic_exchange(&socket->lock.held, true))
		if (!backoff_pause(&wait))
			return false;
	return true;
}

static bool leave_with_supervisor(struct sdp_socket *socket)
{
	if (!socket->owned || !lock_unless_stuck(socket))
		return false;
	const bool passed = ownership_may_pass(socket);

	if (passed)
		pass(socket, socket->sdp->fabric->root->supervisor);
	lock_release(&socket->lock);
	return passed;
}

/* A dead owner's QP drops packets, and the supervisor learns of a death only a little later. */
void sdp_at_exit(struct sdp *sdp)
{
	bool passed = false;

	list_for_each(struct sdp_socket, socket, &sdp->all, link)
		passed |= !socket->shared->is_listener && leave_with_supervisor(socket);
	if (passed)
		socket_post_notice(sdp, sdp->fabric->root->supervisor, 0, "", 0);
}

void sdp_set_route(struct sdp_socket *socket, enum sdp_route route)
{
	socket->shared->route = route;
	if (route == SDP_RELAYED)
		wait_queue_wake_changed(socket->sdp, socket->shared);
	if (route != SDP_DIRECT)
		socket_notify(socket->sdp, socket->shared);
}

bool sdp_is_owned(const struct sdp_socket *socket)
{
	return socket->owned;
}

/*
 * Its owner was killed inside it or its QP, so that and the buffers are freed with the process. The
 * queue stays for the peer. The owner was the only holder, so the stream then ends as after close.
 */
static void close_torn(const struct fabric *fabric, struct socket_record *record)
{
	const struct connection *torn = &record->connection;
	const struct sdp_options *options = &record->options;
	const bool resets = record->unaccepted ||
	                    (!torn->orphaned && (torn->sink.buffered ||
	                                         (options->linger && !options->linger_seconds)));

	record->unaccepted = 0;
	record->connection = (struct connection){
		.source = { .queue.first = torn->source.queue.first,
		            .accepted = torn->source.accepted },
		.shut_write = true,
		.resetting = torn->resetting || resets,
	};
	if (record->is_listener)
		return;
	if (record->state == SDP_OPEN || record->state == SDP_ACCEPTING)
		unsent_keep(fabric, record);
	record->error = ECONNRESET;
	record->state = record->state == SDP_CONNECTING ? SDP_REFUSED : SDP_CLOSED;
}

static void inherit(struct sdp *sdp, struct socket_record *record, handle_t dead)
{
	const struct fabric *fabric = sdp->fabric;

	if (record->host >= fabric->root->host_count || fabric->hosts[record->host].powered_off)
		return;
	if (record->busy || record->state == SDP_CONNECTING ||
	    qp_handles_are_torn(sdp->hca, &record->connection.qp_handles, dead))
		close_torn(fabric, record);
	cm_inherit(sdp->cm, record->connection.cm_connection, dead);
	transfer(sdp, record, dead, sdp->process->handle);
	/* Other holders may be asleep, and the dead one was about to wake them. */
	wait_queue_wake_changed(sdp, record);
	adopt(sdp, record);
}

bool sockets_rescue(struct process_hooks *hooks, handle_t dead)
{
	struct sdp *sdp = container_of(hooks, struct sdp, hooks);

	for_each_socket(record, sdp->fabric)
	{
		holders_remove(&record->holders, dead);
		if (record_owner(&record->record) == dead)
			inherit(sdp, record, dead);
		/* It may have let go of any socket, and not yet have told the owner. */
		else if (!RACY_READ(record->connection.orphaned) &&
		         !socket_is_held(sdp->fabric, record))
			sdp_review(sdp, record_handle(&record->record));
	}
	return true;
}
