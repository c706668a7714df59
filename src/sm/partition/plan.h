/*
 * What the built-in manager makes of the partitions: each port's P_Key table, and the multicast
 * groups that exist without members. It stays in the segment, to be restored after another manager.
 */
#pragma once

#include "subnet/fabric.h"
#include "wire/group.h"

enum {
	PLAN_GROUPS_MAX = 512
};

/* A port's keys, then zeros. */
struct pkey_table {
	uint16_t keys[PKEY_TABLE_SIZE];
};

struct partition_plan {
	uint32_t group_count;
	struct group groups[PLAN_GROUPS_MAX];
	struct pkey_table newcomer; /* for the ports of added hosts */
	struct pkey_table tables[]; /* by port */
};

size_t plan_size(const struct fabric *fabric);
/* Replaces the fabric's plan. Go on with plan_restore and fabric_changed. Returns 0 or -ENOMEM. */
int plan_adopt(const struct fabric *fabric, const struct partition_plan *plan);
/* Writes a port's table. With no plan, it is a full member of the default partition. */
void plan_restore_port(const struct fabric *fabric, uint32_t port);
/* Does so in each subnet where the built-in manager is in charge. */
void plan_restore(const struct fabric *fabric);
/* Gives the port of an added host the table for such. */
void plan_admit(const struct fabric *fabric, uint32_t port);

/* Never zero; it moves with each plan_adopt. */
uint32_t plan_edition(const struct fabric *fabric);
/* The groups, from index zero until it returns false. */
bool plan_group(const struct fabric *fabric, uint32_t index, struct group *group);
/* The Q_Key of a partition's broadcast group; the default one if there is no such group. */
uint32_t plan_broadcast_qkey(const struct fabric *fabric, uint16_t pkey);
/* A partition's broadcast group, with OpenSM's defaults. */
struct group plan_broadcast_group(uint16_t pkey);
