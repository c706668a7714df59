/* What the files behind sm/sa/administrator.h share. */
#pragma once

#include "sm/sa/administrator.h"
#include "subnet/forwarding.h"
#include "wire/group.h"

enum {
	SA_TABLE_MAX = 1 << 20, /* records in one answer */
};

enum sa_trap {
	TRAP_PORT_IN_SERVICE = 64,
	TRAP_PORT_OUT_OF_SERVICE = 65,
	TRAP_GROUP_CREATED = 66,
	TRAP_GROUP_DELETED = 67,
};

/* One subnet's, from its first request until its manager stands aside or moves. */
struct administrator {
	struct list link;
	struct process *process;
	const struct fabric *fabric;
	struct mad_agent *agent;
	uint32_t sm_port;    /* the manager's port */
	uint32_t generation; /* moves each time that the manager takes over */

	struct sa_group *groups[MULTICAST_LIDS]; /* by MLID */
	uint32_t plan_edition;
	uint32_t mgids_made;
	struct list services;
	struct list subscriptions, reports;
	uint16_t subscriptions_made;
	uint32_t reports_made;
	bool *was_active; /* by port, while anyone subscribes */
};

/* One request, and its answer as it grows. */
struct sa_call {
	struct administrator *administrator;
	const struct fabric *fabric;
	const struct mad_message *message;
	struct mad_header header;
	struct sa_pattern pattern;
	uint32_t requester; /* a port */
	bool trusted;

	uint8_t *answer; /* the headers, then the records */
	size_t count, room;
	bool overflowed;
};

/* Each adds records to the answer, and returns a status: enum mad_status or enum sa_status. */
typedef uint16_t call_handler(struct sa_call *call);

/* sa.c */
void sa_answer(struct administrator *administrator, const struct mad_message *request);
/* Whether the manager knows this port, which has a LID of its own. */
bool sa_knows(const struct administrator *administrator, uint32_t port);
void call_add(struct sa_call *call, const uint8_t *record);
/* Adds it if it is what was asked for. */
void call_offer(struct sa_call *call, const uint8_t *record);
/* Whether the manager knows the port, and the requester may talk to it and so hear of it. */
bool call_may_see(const struct sa_call *call, uint32_t port);
/* A known port, a switch's included, or NO_INDEX. */
uint32_t sa_port_with_gid(const struct administrator *administrator, const struct gid *gid);
uint32_t sa_port_with_lid(const struct administrator *administrator, uint16_t lid);

/* nodes.c */
call_handler nodes_get;

/* paths.c */
call_handler paths_get;

/* groups.c */
call_handler members_get, member_set, member_delete;
const struct group *group_with_mgid(const struct administrator *administrator,
                                    const struct gid *mgid);
/* Follows a change of ports, cables or partitions. */
void groups_review(struct administrator *administrator);
void groups_free(struct administrator *administrator);

/* services.c */
call_handler services_get, service_set, service_delete;
void services_free(struct administrator *administrator);

/* events.c */
call_handler subscriptions_get, subscription_set;
/* Raises a trap of the manager's own. `port` is NO_INDEX for a group. */
void events_report(struct administrator *administrator, enum sa_trap trap, uint32_t port,
                   struct gid subject);
/* Reports a trap that a node has sent to the manager. */
void events_forward(struct administrator *administrator, const struct mad_message *trap);
/* Reports the ports that have come and gone. */
void events_review(struct administrator *administrator);
void events_free(struct administrator *administrator);
