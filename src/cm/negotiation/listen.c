/* Negotiation on the listening host: it only ever vetoes, and keeps no state. */
#include "cm/conn.h"
#include "cm/negotiation/settings.h"
#include "subnet/address.h"
#include "subnet/ethernet.h"
#include "wire/mtu.h"

const enum setting_id term_settings[TERM_COUNT] = {
	[TERM_GID] = SETTING_CM_GID,
	[TERM_LID] = SETTING_CM_LID,
	[TERM_MTU] = SETTING_CM_MTU,
	[TERM_RATE] = SETTING_CM_RATE,
	[TERM_SL] = SETTING_CM_SL,
	[TERM_TRAFFIC_CLASS] = SETTING_CM_TCLASS,
	[TERM_HOP_LIMIT] = SETTING_CM_HOP_LIMIT,
	[TERM_FLOW_LABEL] = SETTING_CM_FLOW_LABEL,
};

_Static_assert(SETTING_UNSET == TERM_ANY, "an unset setting takes any value");

/* On a real network, the route back to the peer may carry less than the port. */
static uint16_t mtu_carried(const struct fabric *fabric, uint32_t port, const struct gid *peer)
{
	struct path back;

	return gid_is_beyond(fabric, peer) && path_to_gid(fabric, port, peer, &back) == 0
	               ? back.mtu
	               : fabric->ports[port].mtu;
}

static struct wishes wishes_at(const struct fabric *fabric, const struct cm_path *path)
{
	const uint32_t port = port_by_gid(fabric, &path->remote_gid);
	const uint16_t carried = mtu_carried(fabric, port, &path->local_gid);
	const struct host *host = port_host(fabric, port);
	struct wishes wishes = { 0 };

	for (enum term term = 0; term < TERM_COUNT; term++)
		wishes.wanted[term] = setting_get(host, term_settings[term]);
	wishes.wanted[TERM_MTU] = mtu_to_code(MIN(host_cm_mtu(host), carried));
	if (setting_get(host, SETTING_CM_VETO) != VETO_NEVER)
		wishes.mtu_limit = mtu_to_code(carried);
	return wishes;
}

/* The host's main port, unless only another is in reach of the one at which the request came. */
static uint32_t port_in_reach(const struct fabric *fabric, uint32_t arrival,
                              const struct host *host)
{
	struct path path;

	if (path_to_port(fabric, arrival, host->main_port, &path) == 0)
		return host->main_port;
	host_for_each_port(port, fabric, host)
		if (path_to_port(fabric, arrival, port, &path) == 0)
			return port;
	return host->main_port;
}

static bool redirect(const struct fabric *fabric, uint32_t arrival, const struct cm_req *req,
                     struct cm_veto *veto)
{
	const struct host *host = port_host(fabric, arrival);
	const uint64_t target = setting_get(host, SETTING_CM_REDIRECT);

	if (target >= fabric->root->host_count || fabric->hosts[target].main_port == NO_INDEX)
		return false;
	const uint32_t port = port_in_reach(fabric, arrival, &fabric->hosts[target]);

	*veto = (struct cm_veto){
		.reason = (uint16_t)setting_get(host, SETTING_CM_REDIRECT_KIND),
		.suggests = true,
		.gid = port_main_gid(fabric, port),
		.value = fabric->ports[port].lid,
		.pkey = req->pkey,
	};
	return true;
}

/* A path that does not end on this adapter is vetoed whatever the settings. */
static bool is_misaddressed(const struct fabric *fabric, uint32_t port, const struct cm_path *path,
                            bool alternate, struct cm_veto *veto)
{
	const enum cm_apr_status status = path_check(fabric, fabric->ports[port].node, path);

	if (status == CM_APR_GID)
		*veto = (struct cm_veto){ .reason = alternate ? CM_REJ_ALTERNATE_GID : CM_REJ_GID,
			                  .suggests = !alternate,
			                  .gid = port_main_gid(fabric, port) };
	else if (status == CM_APR_LID)
		*veto = (struct cm_veto){
			.reason = alternate ? CM_REJ_ALTERNATE_LID : CM_REJ_LID,
			.suggests = true,
			.value = fabric->ports[port_by_gid(fabric, &path->remote_gid)].lid,
		};
	return status != CM_APR_LOADED;
}

enum verdict negotiation_judge(const struct fabric *fabric, uint32_t port,
                               struct cm_message *message, struct cm_veto *veto)
{
	const struct host *host = port_host(fabric, port);
	const struct cm_req *req = &message->req;
	const enum veto_policy policy = setting_get(host, SETTING_CM_VETO);
	/* A host that plays Linux leaves the announcement to its program. */
	const bool announced =
		policy != VETO_NEVER && cm_take_announcement(message) != CM_ANNOUNCED_NOWHERE;
	const bool insist = policy == VETO_ALWAYS || (policy == VETO_ANNOUNCED && announced);

	if (redirect(fabric, port, req, veto))
		return VERDICT_REDIRECT;
	if (is_misaddressed(fabric, port, &req->primary, false, veto) ||
	    (req->alternate.local_lid &&
	     is_misaddressed(fabric, port, &req->alternate, true, veto)))
		return VERDICT_VETO;
	const struct wishes wishes = wishes_at(fabric, &req->primary);

	if (!terms_judge(&wishes, insist, req, veto))
		return VERDICT_PASS;
	if (veto->reason == CM_REJ_GID)
		veto->gid = setting_gid(fabric, host, gid_guid(&veto->gid));
	return VERDICT_VETO;
}
