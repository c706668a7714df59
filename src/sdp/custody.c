/* Who owns a socket: handing over, and inheriting from the dead. */
#include "fabric/block.h"
#include "sdp/socket.h"

/* Another claimant's wish may have replaced ours, or the owner may have died. */
#define ASK_AGAIN (2 * MSEC)
#define ASK_AGAIN_MAX (200 * MSEC)
#define FAREWELL_PATIENCE (20 * MSEC)
#define SALVAGE_PATIENCE (100 * MSEC)

static void alert_supervisor(struct sdp *sdp)
{
	const handle_t supervisor = sdp->fabric->root->supervisor;

	member_post(sdp->member, supervisor,
	            &(struct message){ .kind = MESSAGE_SDP_NOTICE,
	                               .bytes = (const uint8_t *)&supervisor });
}

void sdp_abandon(struct sdp *sdp, handle_t socket)
{
	member_lock(sdp->member);
	struct socket_record *record = pool_find(sdp->fabric, POOL_SDP_SOCKET, socket);

	if (record && record_owner(&record->record) == sdp->member->handle)
		custody_take_up(sdp, record);
	else if (record)
		socket_notify(sdp, record);
	member_unlock(sdp->member);
}

struct claim {
	struct condition granted;
	const struct sdp_socket *socket;
};

static bool is_granted(struct condition *condition)
{
	const struct sdp_socket *socket = container_of(condition, struct claim, granted)->socket;

	return socket->owned || socket->sdp->member->defunct || socket_is_remote(socket);
}

int custody_claim(struct sdp_socket *socket)
{
	struct member *member = socket->sdp->member;
	struct claim claim = { { is_granted }, socket };
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	for (nsec_t pause = ASK_AGAIN; !is_granted(&claim.granted) &&
	                               record_handle(&socket->shared->record) == socket->handle &&
	                               record_owner(&socket->shared->record);
	     pause = MIN(2 * pause, ASK_AGAIN_MAX)) {
		socket->shared->wanted_by = member->handle;
		socket_notify(socket->sdp, socket->shared);
		member_wait(member, &claim.granted, clock_now() + pause);
	}
	pthread_setcancelstate(cancel_state, NULL);
	return socket->owned ? 0 : -ECONNRESET;
}

handle_t custody_claimant(const struct sdp_socket *socket)
{
	if (likely(socket->shared->route != SDP_RELAYED))
		return socket->shared->wanted_by;
	return is_supervisor(socket->sdp) ? 0 : socket->sdp->fabric->root->supervisor;
}

/* The CM's messages are lost on the way, so a setup is best finished first. */
bool custody_may_pass(const struct sdp_socket *socket)
{
	const enum sdp_state state = socket->shared->state;

	return !socket->engaged && !socket->claimants && !socket->shared->is_listener &&
	       state != SDP_CONNECTING && state != SDP_ACCEPTING;
}

static void transfer_parts(struct sdp *sdp, const struct socket_record *record, handle_t from,
                           handle_t heir)
{
	const struct fabric *fabric = sdp->fabric;
	const struct connection *connection = &record->connection;

	belongings_transfer(sdp->hca, &connection->belongings, from, heir);
	buffers_transfer(&connection->sink, fabric, from, heir);
	queue_transfer(&connection->source.queue, fabric, from, heir);
	block_transfer(fabric, record->listener.waiting, from, heir);
}

/* The record goes last, since its new owner may take it up at once. */
static void transfer(struct sdp *sdp, struct socket_record *record, handle_t from, handle_t heir)
{
	transfer_parts(sdp, record, from, heir);
	record->delicate = false;
	pool_transfer(&record->record, from, heir);
}

bool custody_pass(struct sdp_socket *socket, handle_t heir)
{
	struct sdp *sdp = socket->sdp;

	/* In this order: should the heir die now, the supervisor waits for us. */
	socket->shared->heir = heir;
	if (!member_alive(sdp->fabric, heir)) {
		socket->shared->heir = 0;
		return false;
	}
	member_cancel_timer(sdp->member, &socket->timer);
	if (socket->id)
		connection_of(socket)->cm_connection = cm_hand_over(socket->id, heir);
	if (socket->qp)
		qp_give_up(socket->qp);
	if (socket->listener)
		cm_unlisten(socket->listener);
	socket->listener = NULL;
	socket->id = NULL;
	socket->qp = NULL;
	socket->cq = NULL;
	socket->timer_due = 0;
	socket->owned = false;
	transfer(sdp, socket->shared, sdp->member->handle, heir);
	return true;
}

static int adopt(struct sdp_socket *socket)
{
	struct sdp *sdp = socket->sdp;
	struct socket_record *record = socket->shared;
	const struct connection *connection = &record->connection;

	if (record->is_listener)
		return socket_is_held(sdp->fabric, record) && record->state == SDP_LISTENING
		               ? listener_start(socket)
		               : 0;
	const int qp = belongings_adopt(sdp->hca, &connection->belongings,
	                                &sdp->pds[connection->node], &socket->qp, &socket->cq);
	const int id = cm_adopt(sdp->cm, connection->cm_connection, &socket->client, &socket->id);

	if (!id && record->state == SDP_ACCEPTING && cm_is_established(socket->id))
		record->state = SDP_OPEN;
	return id ?: qp;
}

void custody_take_up(struct sdp *sdp, struct socket_record *record)
{
	struct sdp_socket *socket = socket_view(sdp, record);

	if (!socket)
		return;
	if (!socket->owned) {
		lock_acquire(&socket->lock);
		record->delicate = true;
		if (adopt(socket))
			socket_end(socket, ECONNRESET);
		socket->owned = socket->changed = true;
		lock_release(&socket->lock);
		member_wake_waiters(sdp->member);
	}
	socket_attend(socket);
}

void custody_take_up_all(struct sdp *sdp)
{
	pool_for_each(struct socket_record, record, sdp->fabric, POOL_SDP_SOCKET)
		if (record_owner(&record->record) == sdp->member->handle)
			custody_take_up(sdp, record);
}

/* exit may come from a signal handler that has interrupted a call on the socket. */
static bool lock_unless_stuck(struct sdp_socket *socket)
{
	const nsec_t until = clock_now() + FAREWELL_PATIENCE;

	while (atomic_exchange(&socket->lock.held, true))
		if (sched_yield() || clock_now() > until)
			return false;
	return true;
}

static bool leave_with_supervisor(struct sdp_socket *socket)
{
	if (!socket->owned || !lock_unless_stuck(socket))
		return false;
	const bool passed = !socket->engaged && socket->shared->state != SDP_CONNECTING &&
	                    custody_pass(socket, socket->sdp->fabric->root->supervisor);

	lock_release(&socket->lock);
	return passed;
}

/* A dead owner's QP drops packets, and the supervisor hears of a death only a little later. */
void sdp_farewell(struct sdp *sdp)
{
	bool passed = false;

	list_for_each(struct sdp_socket, socket, &sdp->all, link)
		passed |= !socket->shared->is_listener && leave_with_supervisor(socket);
	if (passed)
		alert_supervisor(sdp);
}

void sdp_hand_on(struct sdp_socket *socket)
{
	if (!socket->owned || socket->shared->is_listener)
		return;
	member_lock(socket->sdp->member);
	if (!socket->sdp->member->defunct && leave_with_supervisor(socket))
		socket_notify(socket->sdp, socket->shared);
	member_unlock(socket->sdp->member);
}

void sdp_resign(struct sdp *sdp)
{
	member_lock(sdp->member);
	list_for_each(struct sdp_socket, socket, &sdp->all, link)
		leave_with_supervisor(socket);
	alert_supervisor(sdp);
	member_unlock(sdp->member);
}

void sdp_set_route(struct sdp_socket *socket, enum sdp_route route)
{
	socket->shared->route = route;
	if (route != SDP_RELAYED)
		return;
	alarm_raise_surely(socket->sdp, socket->shared);
	socket_notify(socket->sdp, socket->shared);
}

bool sdp_is_owned(const struct sdp_socket *socket)
{
	return socket->owned;
}

/*
 * Its state may be torn, so its QP and buffers go the way of the dead member's others. The queue
 * stays. If the death has closed the socket, the stream ends after that as it would with TCP.
 */
static void salvage(const struct fabric *fabric, struct socket_record *record)
{
	const struct connection *torn = &record->connection;
	const struct sdp_options *options = &record->options;
	const bool closes = !socket_is_held(fabric, record);
	const bool resets = closes && !torn->orphaned &&
	                    (torn->sink.buffered || (options->linger && !options->linger_seconds));

	record->connection = (struct connection){
		.source = { .queue.first = torn->source.queue.first,
		            .accepted = torn->source.accepted },
		.shut_write = torn->shut_write || closes,
		.resetting = torn->resetting || resets,
	};
	if (record->is_listener)
		return;
	if (record->state == SDP_OPEN || record->state == SDP_ACCEPTING)
		remainder_leave(fabric, record);
	record->error = ECONNRESET;
	record->state = record->state == SDP_CONNECTING ? SDP_REFUSED : SDP_CLOSED;
}

/* The dead process may also have held it as another member or by a link, which end a little later.
 */
static bool awaits_last_holder(struct sdp *sdp, struct socket_record *record)
{
	const nsec_t now = member_now(sdp->member);

	if (record->state != SDP_OPEN || record->unaccepted || !socket_is_held(sdp->fabric, record))
		return false;
	record->salvage_at = record->salvage_at ?: now + SALVAGE_PATIENCE;
	return now < record->salvage_at;
}

/* Its owner died while passing it on, and so with its state in order. */
static void take_back(struct sdp *sdp, struct socket_record *record, handle_t dead)
{
	const handle_t heir = record->heir;

	if (!sdp->fabric->hosts[record->host].powered_off)
		cm_inherit(sdp->cm, record->connection.cm_connection, heir);
	transfer_parts(sdp, record, heir, dead);
	record->delicate = false;
}

/* False while another member is half-way through passing a socket to the dead one. */
static bool settle_passings(struct sdp *sdp, handle_t dead)
{
	bool settled = true;

	pool_for_each(struct socket_record, record, sdp->fabric, POOL_SDP_SOCKET) {
		const handle_t owner = record_owner(&record->record), heir = record->heir;

		if (owner != dead) {
			settled &= heir != dead;
			continue;
		}
		if (heir && heir != dead)
			take_back(sdp, record, dead);
		record->heir = 0;
	}
	return settled;
}

bool sdp_reap(struct sdp *sdp, handle_t dead)
{
	const struct fabric *fabric = sdp->fabric;
	bool finished = true;

	if (!settle_passings(sdp, dead))
		return false;
	holds_reap(sdp, dead);
	pool_for_each(struct socket_record, record, fabric, POOL_SDP_SOCKET) {
		if (record_owner(&record->record) != dead ||
		    record->host >= fabric->root->host_count ||
		    fabric->hosts[record->host].powered_off)
			continue;
		if (record->delicate && awaits_last_holder(sdp, record)) {
			finished = false;
			continue;
		}
		if (record->delicate || record->state == SDP_CONNECTING) {
			/* It may not have reached its listener's queue. */
			record->unaccepted = 0;
			salvage(fabric, record);
		}
		cm_inherit(sdp->cm, record->connection.cm_connection, dead);
		transfer(sdp, record, dead, sdp->member->handle);
		/* Other holders may be asleep, and the dead one was about to wake them. */
		alarm_raise_surely(sdp, record);
		custody_take_up(sdp, record);
	}
	return finished;
}
