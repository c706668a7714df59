/*
 * Multicast groups and their members (IBA vol. 1, 15.2.5.17). A group that the partitions call for
 * stays; any other is made by its first full member, and goes with its last.
 */
#include "link/route.h"
#include "sm/multicast_tree.h"
#include "sm/partition/plan.h"
#include "sm/path.h"
#include "sm/registration.h"
#include "sm/sa/private.h"
#include "subnet/pkeys.h"
#include "wire/rate.h"

#include <stdlib.h>

#define IDENTITY (COMPONENT(MC_MGID) | COMPONENT(MC_PORT_GID) | COMPONENT(MC_JOIN_STATE))
#define MADE_UP_PREFIX UINT64_C(0xff10a01bfe800000)

enum {
	KEEPS_GROUP = JOIN_FULL | JOIN_SEND_ONLY_FULL,
	RECEIVES = JOIN_FULL | JOIN_NON_MEMBER,
	SCOPE_SHIFT = 48,
};

struct sa_group {
	struct group terms;
	bool planned;
	struct list members;
};

struct group_member {
	struct tree_leaf leaf;
	uint64_t registration;
	uint8_t state;
	bool by_proxy;
};

static struct sa_group *find_group(const struct administrator *administrator,
                                   const struct gid *mgid)
{
	for (size_t i = 0; i < MULTICAST_LIDS; i++)
		if (administrator->groups[i] &&
		    gid_equal(&administrator->groups[i]->terms.mgid, mgid))
			return administrator->groups[i];
	return NULL;
}

const struct group *group_with_mgid(const struct administrator *administrator,
                                    const struct gid *mgid)
{
	const struct sa_group *group = find_group(administrator, mgid);

	return group ? &group->terms : NULL;
}

static struct group_member *find_member(const struct sa_group *group, uint32_t port)
{
	list_for_each(struct group_member, member, &group->members, leaf.link)
		if (member->leaf.port == port)
			return member;
	return NULL;
}

static void remove_member(struct group_member *member)
{
	list_remove(&member->leaf.link);
	free(member);
}

static void remove_members(struct sa_group *group)
{
	list_for_each(struct group_member, member, &group->members, leaf.link)
		remove_member(member);
}

static struct sa_group *create_group(struct administrator *administrator, const struct group *terms)
{
	size_t index = 0;

	while (index < MULTICAST_LIDS && administrator->groups[index])
		index++;
	struct sa_group *group = index < MULTICAST_LIDS ? calloc(1, sizeof(*group)) : NULL;

	if (!group)
		return NULL;
	group->terms = *terms;
	group->terms.mlid = (uint16_t)(MULTICAST_LID_FIRST + index);
	list_init(&group->members);
	administrator->groups[index] = group;
	events_report(administrator, TRAP_GROUP_CREATED, NO_INDEX, terms->mgid);
	return group;
}

/* After a change of members: routes the group, or deletes it. Returns 0 or -ENOMEM. */
static int settle_group(struct administrator *administrator, struct sa_group *group)
{
	bool kept = group->planned;

	list_for_each(struct group_member, member, &group->members, leaf.link) {
		member->leaf.receives = member->state & RECEIVES;
		kept |= member->state & KEEPS_GROUP;
	}
	if (!kept)
		remove_members(group);
	const int result = multicast_route(administrator->fabric, administrator->sm_port,
	                                   group->terms.mlid, &group->members);

	if (!kept) {
		events_report(administrator, TRAP_GROUP_DELETED, NO_INDEX, group->terms.mgid);
		administrator->groups[group->terms.mlid - MULTICAST_LID_FIRST] = NULL;
		free(group);
	}
	return result;
}

static void write_record(const struct sa_call *call, const struct sa_group *group,
                         const struct group_member *member, uint8_t record[MC_RECORD_SIZE])
{
	group_encode(&group->terms, record);
	if (!member)
		return;
	const struct gid gid = port_gid(&call->fabric->ports[member->leaf.port]);

	sa_put_gid(&sa_member, record, MC_PORT_GID, &gid);
	sa_put(&sa_member, record, MC_JOIN_STATE, member->state);
	sa_put(&sa_member, record, MC_PROXY, member->by_proxy);
}

static void add_record(struct sa_call *call, const struct sa_group *group,
                       const struct group_member *member)
{
	uint8_t record[MC_RECORD_SIZE];

	write_record(call, group, member, record);
	call_add(call, record);
}

/* A P_Key names the partition, whatever its membership bit. */
static bool is_as_asked(const struct sa_call *call, const struct sa_group *group,
                        const struct group_member *member, uint64_t ignored)
{
	const struct sa_pattern *pattern = &call->pattern;
	uint8_t record[MC_RECORD_SIZE];

	write_record(call, group, member, record);
	if (sa_names(pattern, MC_PKEY) &&
	    pkey_partition((uint16_t)sa_wanted(pattern, MC_PKEY) ^ group->terms.pkey))
		return false;
	return !(sa_mismatches(pattern, record) & ~(ignored | COMPONENT(MC_PKEY)));
}

/* Without a key, a requester sees each group once, and no member but the one that it names. */
uint16_t members_get(struct sa_call *call)
{
	const bool each_member = call->trusted || sa_names(&call->pattern, MC_PORT_GID);

	for (size_t i = 0; i < MULTICAST_LIDS; i++) {
		const struct sa_group *group = call->administrator->groups[i];

		if (!group || !port_pkey(&call->fabric->ports[call->requester], group->terms.pkey))
			continue;
		if (!each_member) {
			if (is_as_asked(call, group, NULL, COMPONENT(MC_JOIN_STATE)))
				add_record(call, group, NULL);
			continue;
		}
		list_for_each(const struct group_member, member, &group->members, leaf.link)
			if (is_as_asked(call, group, member, 0))
				add_record(call, group, member);
	}
	return MAD_STATUS_OK;
}

static uint8_t port_rate(const struct port *port)
{
	return link_rate(port->width, port->speed);
}

static bool can_carry(const struct fabric *fabric, uint32_t index, const struct group *terms)
{
	const struct port *port = &fabric->ports[index];

	return port_pkey(port, terms->pkey) && terms->mtu <= cable_mtu(fabric, index) &&
	       rate_to_mbps(terms->rate) <= rate_to_mbps(port_rate(port));
}

static struct gid make_up_mgid(const struct sa_call *call)
{
	const uint64_t scope = sa_names(&call->pattern, MC_SCOPE)
	                               ? sa_wanted(&call->pattern, MC_SCOPE)
	                               : SCOPE_LINK_LOCAL;
	struct gid mgid;

	do
		mgid = gid_make(MADE_UP_PREFIX | scope << SCOPE_SHIFT,
		                ++call->administrator->mgids_made);
	while (find_group(call->administrator, &mgid));
	return mgid;
}

static uint16_t create_for(const struct sa_call *call, uint32_t port, struct sa_group **group)
{
	const struct sa_pattern *pattern = &call->pattern;
	struct group terms = group_decode(pattern->record);

	if (!(sa_wanted(pattern, MC_JOIN_STATE) & KEEPS_GROUP))
		return SA_REQUEST_INVALID;
	if ((pattern->components & GROUP_TO_CREATE) != GROUP_TO_CREATE)
		return SA_TOO_FEW_COMPONENTS;
	if (gid_is_zero(&terms.mgid))
		terms.mgid = make_up_mgid(call);
	terms.mtu = mtu_from_code(
		sa_select(pattern, MC_MTU, mtu_to_code(cable_mtu(call->fabric, port))));
	terms.rate = sa_select(pattern, MC_RATE, port_rate(&call->fabric->ports[port]));
	terms.pkey |= PKEY_FULL;
	terms.packet_life = PATH_PACKET_LIFE;
	if (!gid_is_multicast(&terms.mgid) || !terms.mtu || !terms.rate ||
	    !can_carry(call->fabric, port, &terms))
		return SA_REQUEST_INVALID;
	*group = create_group(call->administrator, &terms);
	return *group ? MAD_STATUS_OK : SA_NO_RESOURCES;
}

/* Who is to join or leave which group; the group may not exist. */
static uint16_t identify(const struct sa_call *call, uint32_t *port, struct sa_group **group)
{
	const struct gid mgid = sa_get_gid(&sa_member, call->pattern.record, MC_MGID);
	const struct gid gid = sa_get_gid(&sa_member, call->pattern.record, MC_PORT_GID);

	if ((call->pattern.components & IDENTITY) != IDENTITY)
		return SA_TOO_FEW_COMPONENTS;
	*port = sa_port_with_gid(call->administrator, &gid);
	*group = find_group(call->administrator, &mgid);
	if (*port == NO_INDEX || !call_may_see(call, *port) ||
	    !sa_wanted(&call->pattern, MC_JOIN_STATE))
		return SA_REQUEST_INVALID;
	const struct group_member *member = *group ? find_member(*group, *port) : NULL;

	return member && !member->by_proxy && *port != call->requester ? SA_REQUEST_INVALID
	                                                               : MAD_STATUS_OK;
}

static struct group_member *add_member(const struct sa_call *call, struct sa_group *group,
                                       uint32_t port)
{
	const uint64_t registration = port_registration(&call->fabric->ports[port]);
	struct group_member *member = find_member(group, port);

	if (!member && (member = calloc(1, sizeof(*member)))) {
		member->leaf.port = port;
		list_append(&group->members, &member->leaf.link);
	}
	if (!member)
		return NULL;
	if (member->registration != registration)
		member->state = 0;
	member->registration = registration;
	member->state |= (uint8_t)sa_wanted(&call->pattern, MC_JOIN_STATE);
	member->by_proxy = port != call->requester;
	return member;
}

uint16_t member_set(struct sa_call *call)
{
	struct sa_group *group;
	uint32_t port;
	uint16_t status = identify(call, &port, &group);

	if (status)
		return status;
	if (!group)
		status = create_for(call, port, &group);
	else if (!is_as_asked(call, group, NULL,
	                      IDENTITY | COMPONENT(MC_PROXY) | COMPONENT(MC_LIFE)) ||
	         !can_carry(call->fabric, port, &group->terms))
		status = SA_REQUEST_INVALID;
	if (status)
		return status;
	const struct group_member *member = add_member(call, group, port);

	if (member)
		add_record(call, group, member);
	return settle_group(call->administrator, group) == 0 && member ? MAD_STATUS_OK
	                                                               : SA_NO_RESOURCES;
}

uint16_t member_delete(struct sa_call *call)
{
	const uint8_t leaving = (uint8_t)sa_wanted(&call->pattern, MC_JOIN_STATE);
	struct sa_group *group;
	uint32_t port;
	const uint16_t status = identify(call, &port, &group);

	if (status)
		return status;
	struct group_member *member = group ? find_member(group, port) : NULL;

	if (!member || leaving & ~member->state)
		return SA_REQUEST_INVALID;
	member->state &= (uint8_t)~leaving;
	add_record(call, group, member);
	if (!member->state)
		remove_member(member);
	settle_group(call->administrator, group);
	return MAD_STATUS_OK;
}

/* A group that has members keeps its terms, as it does under OpenSM. */
static void follow_plan(struct administrator *administrator)
{
	struct group terms;

	for (size_t i = 0; i < MULTICAST_LIDS; i++)
		if (administrator->groups[i])
			administrator->groups[i]->planned = false;
	for (uint32_t i = 0; plan_group(administrator->fabric, i, &terms); i++) {
		struct sa_group *group = find_group(administrator, &terms.mgid)
		                                 ?: create_group(administrator, &terms);

		if (!group)
			continue;
		group->planned = true;
		terms.mlid = group->terms.mlid;
		if (list_empty(&group->members))
			group->terms = terms;
	}
}

void groups_review(struct administrator *administrator)
{
	const struct fabric *fabric = administrator->fabric;
	const uint32_t edition = plan_edition(fabric);

	if (edition != administrator->plan_edition)
		follow_plan(administrator);
	administrator->plan_edition = edition;
	for (size_t i = 0; i < MULTICAST_LIDS; i++) {
		struct sa_group *group = administrator->groups[i];

		if (!group || (group->planned && list_empty(&group->members)))
			continue;
		list_for_each(struct group_member, member, &group->members, leaf.link) {
			const struct port *port = &fabric->ports[member->leaf.port];

			if (member->registration != port_registration(port) ||
			    !sa_knows(administrator, member->leaf.port) ||
			    !port_pkey(port, group->terms.pkey))
				remove_member(member);
		}
		settle_group(administrator, group);
	}
}

void groups_free(struct administrator *administrator)
{
	for (size_t i = 0; i < MULTICAST_LIDS; i++) {
		if (administrator->groups[i])
			remove_members(administrator->groups[i]);
		free(administrator->groups[i]);
		administrator->groups[i] = NULL;
	}
	administrator->plan_edition = 0;
}
