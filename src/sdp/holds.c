/*
 * Who holds a socket, and so when it closes. A hold has its record before it is counted, and until
 * after. So a kill can only leave the count too high, and the records then show the truth.
 * The supervisor consults them after a death, and whenever a hold on such a socket ends.
 */
#include "sdp/socket.h"

static void clear_of_suspicion(const struct fabric *fabric, handle_t socket)
{
	struct socket_record *record = pool_find(fabric, POOL_SDP_SOCKET, socket);

	if (record && record->suspect)
		record->suspect = 0;
}

struct hold_record *hold_prepare(const struct fabric *fabric, handle_t socket, handle_t member)
{
	struct hold_record *claim = pool_claim(fabric, POOL_SDP_HOLD, sizeof(*claim), member);

	if (claim) {
		claim->socket = socket;
		clear_of_suspicion(fabric, socket);
	}
	return claim;
}

struct sdp_hold hold_confirm(struct hold_record *claim)
{
	atomic_store_explicit(&claim->counted, true, memory_order_release);
	return (struct sdp_hold){ record_handle(&claim->record), claim->socket };
}

void hold_discard(const struct fabric *fabric, struct hold_record *claim)
{
	claim->socket = 0;
	pool_release(fabric, POOL_SDP_HOLD, &claim->record);
}

int hold_first(struct sdp_socket *socket, int started, struct sdp_hold *hold)
{
	const struct sdp *sdp = socket->sdp;
	struct hold_record *claim =
		started ? NULL : hold_prepare(sdp->fabric, socket->handle, sdp->member->handle);

	if (!claim) {
		socket->shared->holders = 0;
		socket_attend(socket);
		return started ?: -ENOBUFS;
	}
	*hold = hold_confirm(claim);
	socket->shared->handed_out = socket->handle;
	return 0;
}

int sdp_share(const struct fabric *fabric, struct sdp_hold hold, handle_t member,
              struct sdp_hold *copy)
{
	struct socket_record *record = pool_find(fabric, POOL_SDP_SOCKET, hold.socket);
	struct hold_record *claim = record ? hold_prepare(fabric, hold.socket, member) : NULL;

	if (!claim)
		return record ? -ENOBUFS : -ENOTCONN;
	uint32_t holders = record->holders;

	/* Once the last has let go, it is being closed. */
	while (holders && !atomic_compare_exchange_weak(&record->holders, &holders, holders + 1))
		continue;
	if (!holders) {
		hold_discard(fabric, claim);
		return -ENOTCONN;
	}
	*copy = hold_confirm(claim);
	return 0;
}

bool sdp_let_go(const struct fabric *fabric, struct sdp_hold hold)
{
	struct hold_record *claim = pool_find(fabric, POOL_SDP_HOLD, hold.hold);
	struct socket_record *record = pool_find(fabric, POOL_SDP_SOCKET, hold.socket);

	if (!claim)
		return false;
	const bool was_last =
		atomic_exchange(&claim->counted, false) && record && --record->holders == 0;

	hold_discard(fabric, claim);
	return was_last || (record && record->miscounted);
}

/* Others go on meanwhile. Listeners come first, since connections pass from them to holds. */
static void find_unheld(const struct fabric *fabric, handle_t dead)
{
	pool_for_each(struct socket_record, record, fabric, POOL_SDP_SOCKET) {
		const handle_t handle = record_handle(&record->record);

		if (record->handed_out == handle || record_owner(&record->record) == dead)
			record->suspect = handle;
	}
	pool_for_each(struct socket_record, record, fabric, POOL_SDP_SOCKET)
		if (record->is_listener)
			listener_for_each_waiting(fabric, &record->listener, clear_of_suspicion);
	pool_for_each(struct hold_record, claim, fabric, POOL_SDP_HOLD)
		clear_of_suspicion(fabric, claim->socket);
}

void holds_review(struct sdp *sdp, handle_t dead)
{
	find_unheld(sdp->fabric, dead);
	pool_for_each(struct socket_record, record, sdp->fabric, POOL_SDP_SOCKET) {
		const handle_t handle = record_handle(&record->record);
		const uint32_t holders = record->holders;

		if (record->suspect != handle && (record->handed_out != handle || holders))
			continue;
		/* Without holders its owner may destroy it at any moment, and make another here. */
		if (holders) {
			record->unaccepted = false;
			record->holders = 0;
		}
		atomic_compare_exchange_strong(&record->handed_out, &(handle_t){ handle }, 0);
		record->suspect = 0;
		if (record_owner(&record->record) != dead)
			sdp_abandon(sdp, handle);
	}
}

void holds_reap(struct sdp *sdp, handle_t dead)
{
	const struct fabric *fabric = sdp->fabric;

	pool_for_each(struct hold_record, claim, fabric, POOL_SDP_HOLD) {
		if (record_owner(&claim->record) != dead)
			continue;
		struct socket_record *record = pool_find(fabric, POOL_SDP_SOCKET, claim->socket);

		if (record && !claim->counted)
			record->miscounted = true;
		sdp_let_go(fabric,
		           (struct sdp_hold){ record_handle(&claim->record), claim->socket });
	}
	holds_review(sdp, dead);
}
