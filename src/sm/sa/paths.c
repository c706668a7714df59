/* Path records. There is one for each pair of LIDs, and it is always reversible. */
#include "link/route.h"
#include "sm/path.h"
#include "sm/sa/private.h"
#include "subnet/pkeys.h"

#include <stdlib.h>

/* What a path has as it was asked for, or what says nothing about one. */
#define NOT_COMPARED                                                                               \
	(COMPONENT(PATH_SERVICE_HIGH) | COMPONENT(PATH_SERVICE_LOW) | COMPONENT(PATH_REVERSIBLE) | \
	 COMPONENT(PATH_COUNT) | COMPONENT(PATH_PKEY) | COMPONENT(PATH_QOS_CLASS))

/* The ports that one end of the request may be. */
struct end {
	uint32_t *ports, count;
	uint16_t lid; /* zero unless one of a port's LIDs is named */
};

static uint16_t find_end(const struct sa_call *call, unsigned by_gid, unsigned by_lid,
                         struct end *end)
{
	const struct sa_pattern *pattern = &call->pattern;
	const struct gid gid = sa_get_gid(&sa_path, pattern->record, by_gid);
	uint32_t first = 0, stop = call->fabric->root->port_count;

	end->lid = sa_names(pattern, by_lid) ? (uint16_t)sa_wanted(pattern, by_lid) : 0;
	if (sa_names(pattern, by_gid) || sa_names(pattern, by_lid)) {
		first = sa_names(pattern, by_gid) ? sa_port_with_gid(call->administrator, &gid)
		                                  : sa_port_with_lid(call->administrator, end->lid);
		if (first == NO_INDEX)
			return sa_names(pattern, by_gid) ? SA_INVALID_GID : SA_NO_RECORDS;
		stop = first + 1;
	}
	end->ports = calloc(stop - first, sizeof(*end->ports));
	if (!end->ports)
		return SA_NO_RESOURCES;
	for (uint32_t port = first; port < stop; port++)
		if (call_may_see(call, port) &&
		    (!end->lid || port_has_lid(&call->fabric->ports[port], end->lid)))
			end->ports[end->count++] = port;
	return MAD_STATUS_OK;
}

static void offer(struct sa_call *call, const struct path *path)
{
	struct sa_pattern pattern = call->pattern;
	const uint64_t service = sa_wanted(&pattern, PATH_SERVICE_HIGH) << 32 |
	                         sa_wanted(&pattern, PATH_SERVICE_LOW);
	uint8_t record[PATH_RECORD_SIZE];

	path_encode(path, sa_names(&pattern, PATH_SERVICE_LOW) ? service : 0, record);
	pattern.components &= ~NOT_COMPARED;
	if (!sa_mismatches(&pattern, record))
		call_add(call, record);
}

static uint32_t chosen(const struct sa_pattern *pattern, unsigned component)
{
	return sa_names(pattern, component) ? (uint32_t)sa_wanted(pattern, component) : 0;
}

/* A path can carry less than it might, and any class of traffic. */
static bool fit(const struct sa_pattern *pattern, struct path *path)
{
	path->mtu = mtu_from_code(sa_select(pattern, PATH_MTU, mtu_to_code(path->mtu)));
	path->rate = sa_select(pattern, PATH_RATE, path->rate);
	path->sl = (uint8_t)chosen(pattern, PATH_SL);
	path->tclass = (uint8_t)chosen(pattern, PATH_TCLASS);
	path->flow_label = chosen(pattern, PATH_FLOW_LABEL);
	path->hop_limit = (uint8_t)chosen(pattern, PATH_HOP_LIMIT);
	return path->mtu && path->rate;
}

/* With an LMC, each of the target's LIDs is a path. */
static void offer_pair(struct sa_call *call, uint32_t source, uint32_t target, uint16_t slid,
                       uint16_t dlid)
{
	const struct port *far = &call->fabric->ports[target];
	const uint32_t asked =
		call->header.method == MAD_METHOD_GET ? 1 : chosen(&call->pattern, PATH_COUNT);
	const uint32_t count = dlid ? 1 : MIN(1U << far->lmc, asked ?: UINT32_MAX);
	const uint16_t pkey = (uint16_t)chosen(&call->pattern, PATH_PKEY);
	struct path path;

	for (uint32_t i = 0; i < count; i++) {
		if (path_to_lid(call->fabric, source, dlid ?: (uint16_t)(far->lid + i), &path) ||
		    path_choose_partition(call->fabric, source, target, pkey, &path) ||
		    !fit(&call->pattern, &path))
			continue;
		path.slid = slid ?: path.slid;
		path.pkey = pkey ?: path.pkey;
		offer(call, &path);
	}
}

static uint16_t offer_group(struct sa_call *call, const struct gid *mgid)
{
	const struct group *group = group_with_mgid(call->administrator, mgid);

	if (!group)
		return SA_INVALID_GID;
	const struct path path = {
		.sgid = sa_get_gid(&sa_path, call->pattern.record, PATH_SGID),
		.dgid = group->mgid,
		.slid = (uint16_t)chosen(&call->pattern, PATH_SLID),
		.dlid = group->mlid,
		.pkey = group->pkey,
		.sl = group->sl,
		.tclass = group->tclass,
		.flow_label = group->flow_label,
		.hop_limit = group->hop_limit,
		.mtu = group->mtu,
		.rate = group->rate,
		.packet_life = group->packet_life,
	};

	if (port_pkey(&call->fabric->ports[call->requester], group->pkey))
		offer(call, &path);
	return MAD_STATUS_OK;
}

static uint16_t offer_pairs(struct sa_call *call, const struct end *from, const struct end *to)
{
	if ((uint64_t)from->count * to->count > SA_TABLE_MAX)
		return SA_NO_RESOURCES;
	for (uint32_t i = 0; i < from->count; i++)
		for (uint32_t j = 0; j < to->count; j++)
			offer_pair(call, from->ports[i], to->ports[j], from->lid, to->lid);
	return MAD_STATUS_OK;
}

uint16_t paths_get(struct sa_call *call)
{
	const struct gid dgid = sa_get_gid(&sa_path, call->pattern.record, PATH_DGID);
	struct end from = { 0 }, to = { 0 };

	if (sa_names(&call->pattern, PATH_PKEY) &&
	    !pkey_partition((uint16_t)sa_wanted(&call->pattern, PATH_PKEY)))
		return SA_REQUEST_INVALID;
	if (sa_names(&call->pattern, PATH_DGID) && gid_is_multicast(&dgid))
		return offer_group(call, &dgid);
	const uint16_t status = find_end(call, PATH_SGID, PATH_SLID, &from)
	                        ?: find_end(call, PATH_DGID, PATH_DLID, &to)
	                        ?: offer_pairs(call, &from, &to);

	free(from.ports);
	free(to.ports);
	return status;
}
