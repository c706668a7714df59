/* Work on other members' QPs: cleaning up after the dead, and collecting traffic counts. */
#include "fabric/journal.h"
#include "hca/explain.h"
#include "hca/xrc.h"

static void settle(const struct fabric *fabric, struct qp_record *qp)
{
	route_settle(fabric, &qp->requester.route);
	route_settle(fabric, &qp->responders[qp->current].route);
}

void hca_settle_counters(const struct fabric *fabric)
{
	pool_for_each(struct qp_record, qp, fabric, POOL_QP)
		if (qp->number)
			settle(fabric, qp);
}

/* As on hardware, a program that only waits to receive now waits for ever. `why` tells of it. */
static void note_survivor(struct hca *hca, const struct member_record *member,
                          const struct qp_record *dead)
{
	const struct fabric *fabric = hca->fabric;
	struct route route = { 0 };

	if (dead->type == IBV_QPT_UD || !dead->address.dlid)
		return;
	route_trace(fabric, &route, dead->port, dead->address.dlid);
	if (route.target == NO_INDEX)
		return;
	const struct qp_record *peer =
		qp_lookup(hca, fabric->ports[route.target].node, dead->dest_qp);

	if (!peer || peer->dest_qp != dead->qpn || peer->address.dlid != dead->address.slid ||
	    record_owner(&peer->record) == record_owner(&dead->record))
		return;
	if (peer->state != IBV_QPS_ERR && dead->state != IBV_QPS_ERR)
		journal_note(
			fabric, member->host, "peer_killed",
			"%.16s (pid %d) was killed or crashed while its %s was connected to %s. "
			"No adapter reports that: unless the RDMA CM disconnects them, the "
			"survivor learns of it only when an RC request runs out of retries.",
			member->program, member->pid, name_qp(fabric, dead).text,
			name_qp(fabric, peer).text);
	if (dead->type == IBV_QPT_RC)
		notice_send(hca, POOL_QP, &peer->record, NOTICE_PEER_KILLED, NO_EVENT);
}

static void tell_visited(struct hca *hca, handle_t visited, handle_t dead)
{
	const struct notice notice = { .kind = NOTICE_SENDER_DIED, .handle = dead };

	pool_for_each(struct member_record, member, hca->fabric, POOL_MEMBER)
		if (visited == VISIT_ANYONE || visited == record_handle(&member->record))
			notice_post(hca, record_handle(&member->record), notice);
}

bool hca_reap(struct hca *hca, handle_t dead)
{
	const struct fabric *fabric = hca->fabric;
	const struct member_record *member = pool_find(fabric, POOL_MEMBER, dead);
	const bool killed = member && !member->orderly && !fabric->hosts[member->host].powered_off;

	pool_for_each(struct qp_record, qp, fabric, POOL_QP) {
		if (record_owner(&qp->record) != dead ||
		    (qp->xrc_domain && xrc_bequeath(fabric, qp, dead)) ||
		    !atomic_exchange(&qp->number, 0))
			continue;
		settle(fabric, qp);
		if (killed)
			note_survivor(hca, member, qp);
	}
	pool_for_each(struct visit, visit, fabric, POOL_VISIT)
		if (record_owner(&visit->record) == dead && visit_sequence(visit) & 1)
			tell_visited(hca, (handle_t)visit->state, dead);
	return visits_await(hca, dead);
}
