#include "sm/partition/plan.h"

#include "sm/path.h"
#include "subnet/managers.h"
#include "subnet/pkeys.h"
#include "wire/pkey.h"

#include <errno.h>
#include <infiniband/verbs.h>

DECLARE_ID(AREA_PARTITION_PLAN);

enum {
	BROADCAST_MTU = 2048
};

size_t plan_size(const struct fabric *fabric)
{
	return sizeof(struct partition_plan) + fabric->root->port_room * sizeof(struct pkey_table);
}

static const struct partition_plan *plan_of(const struct fabric *fabric)
{
	return fabric->root->partition_plans
	               ? segment_find_area(&fabric->segment, AREA_PARTITION_PLAN)
	               : NULL;
}

static bool changes_an_mtu(const struct fabric *fabric, const struct partition_plan *plan)
{
	struct group old;

	for (uint32_t index = 0; plan_group(fabric, index, &old); index++)
		for (uint32_t i = 0; i < plan->group_count; i++)
			if (gid_equal(&plan->groups[i].mgid, &old.mgid) &&
			    plan->groups[i].mtu != old.mtu)
				return true;
	return false;
}

int plan_adopt(const struct fabric *fabric, const struct partition_plan *plan)
{
	struct partition_plan *shared =
		segment_area(&fabric->segment, AREA_PARTITION_PLAN, plan_size(fabric));

	if (!shared)
		return -ENOMEM;
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (plan->tables[port].keys[PKEYS_IN_PORT] && port_make_pkey_room(fabric, port) < 0)
			return -ENOMEM;
	/* A group's members know its MTU from their joins, so they must join again. */
	const bool rejoin = fabric->root->supervisor && changes_an_mtu(fabric, plan);

	memcpy(shared, plan, plan_size(fabric));
	fabric->root->partition_plans++;
	for (uint32_t port = 0; rejoin && port < fabric->root->port_count; port++)
		fabric->ports[port].reregistrations += sm_builtin_rules(fabric, port);
	return 0;
}

void plan_restore_port(const struct fabric *fabric, uint32_t port)
{
	static const struct pkey_table open = { { PKEY_FULL | PKEY_DEFAULT_PARTITION } };
	const struct partition_plan *plan = plan_of(fabric);
	const uint16_t *keys = (plan ? &plan->tables[port] : &open)->keys;
	const uint32_t count = port_pkey_count(fabric, port);

	for (size_t i = 0; i < port_pkey_room(&fabric->ports[port]); i++) {
		uint16_t key = i < count ? keys[i] : 0;

		/* Even a limited member must reach the administrator. */
		if (key == PKEY_DEFAULT_PARTITION && port_heads_subnet(fabric, port))
			key |= PKEY_FULL;
		port_set_pkey(&fabric->ports[port], i, key);
	}
}

void plan_restore(const struct fabric *fabric)
{
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (sm_builtin_rules(fabric, port))
			plan_restore_port(fabric, port);
}

void plan_admit(const struct fabric *fabric, uint32_t port)
{
	struct partition_plan *plan = (struct partition_plan *)plan_of(fabric);

	if (!plan)
		return;
	plan->tables[port] = plan->newcomer;
	if (plan->newcomer.keys[PKEYS_IN_PORT])
		port_make_pkey_room(fabric, port);
}

uint32_t plan_edition(const struct fabric *fabric)
{
	return fabric->root->partition_plans + 1;
}

bool plan_group(const struct fabric *fabric, uint32_t index, struct group *group)
{
	const struct partition_plan *plan = plan_of(fabric);

	if (index >= (plan ? plan->group_count : 1))
		return false;
	*group = plan ? plan->groups[index] : plan_broadcast_group(PKEY_DEFAULT_PARTITION);
	return true;
}

uint32_t plan_broadcast_qkey(const struct fabric *fabric, uint16_t pkey)
{
	const struct gid mgid = mgid_broadcast(pkey);
	struct group group;

	for (uint32_t index = 0; plan_group(fabric, index, &group); index++)
		if (gid_equal(&group.mgid, &mgid))
			return group.qkey;
	return BROADCAST_QKEY;
}

struct group plan_broadcast_group(uint16_t pkey)
{
	return (struct group){ .mgid = mgid_broadcast(pkey),
		               .qkey = BROADCAST_QKEY,
		               .pkey = pkey | PKEY_FULL,
		               .mtu = BROADCAST_MTU,
		               .rate = IBV_RATE_10_GBPS,
		               .packet_life = PATH_PACKET_LIFE };
}
