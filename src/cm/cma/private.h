/*
 * An ID goes one of these ways, and from any state to REMOVED when it loses its device:
 *
 *	IDLE > BOUND > ADDRESS_RESOLVED > ROUTE_QUERY > ROUTE_RESOLVED > CONNECTING > DISCONNECTED
 *	IDLE > BOUND > LISTENING, whose requests start at CONNECTING
 *
 * CONNECTING lasts for the life of the connection; the CM keeps the finer states.
 */
#pragma once

#include "cm/cma/cma.h"
#include "cm/cma/port.h"
#include "loop/points/points.h"
#include "sm/client.h"
#include "subnet/pkeys.h"

#include <errno.h>

enum cma_state {
	CMA_STATE_IDLE,
	CMA_STATE_BOUND,
	CMA_STATE_ADDRESS_RESOLVED,
	CMA_STATE_ROUTE_QUERY,
	CMA_STATE_ROUTE_RESOLVED,
	CMA_STATE_CONNECTING,
	CMA_STATE_DISCONNECTED,
	CMA_STATE_LISTENING,
	CMA_STATE_REMOVED,
};

struct cma {
	struct process *process;
	struct hca *hca;
	struct cm *cm;
	struct sa_client *sa;
	struct cma_ports ports;
	struct process_hooks hooks;
	struct list ids;
};

enum {
	CMA_UNSET = -1
};

struct cma_id {
	struct cma *cma;
	struct list link;
	struct cma_client *client;
	enum cma_state state;
	uint32_t host;
	uint32_t unplugs_before; /* the root's `unplugs`, from before it had a port */
	struct cma_route route;

	bool reuse, any_user, user_space;
	int16_t tos, family_only, ack_timeout; /* or CMA_UNSET */

	enum cma_place place; /* of the bound address */
	struct cma_binding *binding;
	struct cm_server server;
	struct cm_listener *listener;

	struct sa_lookup lookup;
	struct cm_client cm_client;
	struct cm_id *connection;
	uint32_t qpn;
};

static inline const struct fabric *cma_fabric(const struct cma_id *id)
{
	return id->cma->process->fabric;
}

static inline const struct host *cma_host(const struct cma_id *id)
{
	return &cma_fabric(id)->hosts[id->host];
}

/* As process_report, on the ID's host. */
#define cma_report(id, ...)                                                                        \
	journal_add(cma_fabric(id), (id)->host, PROGRAM_FAILED, failure(__VA_ARGS__),              \
	            (id)->cma->process->shared->program)

/* The error for a call that needs this state, or zero. */
static inline int cma_require(const struct cma_id *id, enum cma_state state)
{
	if (id->cma->process->defunct)
		return -ENODEV;
	return id->state == state ? 0 : -EINVAL;
}

/* A failure point of `softband explore`: -code, or zero. */
static inline int cma_point(const struct cma_id *id, const char *call, int code)
{
	return points_fail(id->cma->process, POINT_CM_CALL, call, code);
}

/* The ID may be gone afterwards. */
static inline void cma_emit(struct cma_id *id, enum cma_event_kind kind, int status)
{
	id->client->event(id->client, &(struct cma_event){ .kind = kind, .status = status });
}

void cma_take_cm_event(struct cm_client *client, const struct cm_event *event);

/* Whether the address has no entry in the GID table of its port, which was full or has lost it. */
bool cma_lacks_gid(const struct cma_id *id, uint32_t port, const union cma_address *address);
/* The Q_Key of a datagram ID's port space. */
uint32_t cma_qkey(const struct cma_id *id);
/* The group that an address stands for in that partition; zero for a wildcard. */
struct gid cma_mgid(const struct cma_id *id, const union cma_address *address, uint16_t pkey);
