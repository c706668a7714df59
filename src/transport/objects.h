/* What the transport shows of itself to the layers above. verbs/verbs.h has the rest. */
#pragma once

#include "link/link.h"
#include "mem/memory.h"
#include "report/freedom.h"

#include <infiniband/verbs.h>

DECLARE_ID(POOL_CHANNEL);
DECLARE_ID(POOL_CQ);
DECLARE_ID(POOL_SRQ);
DECLARE_ID(POOL_QP);
DECLARE_ID(POOL_XRC_REFERENCE);

struct hca;
struct channel;
struct cq;
struct srq;
struct qp;

/*
 * Embedded in whoever owns a CQ, SRQ or QP, or watches a device; may be NULL. Events come under
 * the process's lock, and never after the object is destroyed. `port` is for port events.
 */
struct event_sink {
	void (*raise)(struct event_sink *sink, enum ibv_event_type event, uint8_t port);
};

/* A protection domain. The caller holds it, and it stays valid in a forked child. */
struct pd {
	uint32_t node;
	uint32_t number;
	_Atomic uint32_t users;
};

/* An XRC domain, which the caller holds. */
struct xrcd {
	uint32_t node;
	uint64_t domain;
	struct xrc_reference *reference;
	_Atomic uint32_t users;
};

/* Run by whichever process adds a completion to a hooked CQ, with adapter locks held. */
struct completion_hook {
	void (*added)(struct completion_hook *hook, offset_t context, bool solicited);
};

/* Bit N is clear if the model lacks the request with opcode N. */
uint32_t adapter_requests(const struct adapter_model *model);
struct link *hca_link(struct hca *hca);
struct memory *hca_memory(struct hca *hca);
/* False on a fabric that is not checked. */
static inline bool has_freedom(const struct fabric *fabric, enum freedom freedom)
{
	return fabric->root->check.freedoms & 1U << freedom;
}

/* By how long `softband check` delays the caller's listen, or its accept's event. Mostly zero. */
nsec_t hca_connection_delay(struct hca *hca, enum freedom freedom);
/*
 * Under the process's lock, in a call that takes hardware far longer than a request: what
 * `softband check` is holding back happens now.
 */
void hca_finish_requests(struct hca *hca);
/* Likewise for answers alone. */
void hca_land_answers(struct hca *hca);
/* As cq_poll, but an empty CQ is no occasion for other work. */
int cq_take(struct cq *cq, int room, struct ibv_wc *completions);
/* In the supervisor, once a process has ended and before it is reaped. */
void hca_release_link(struct hca *hca, handle_t dead);
/* Takes a dead process's objects off the fabric. False while a stopped peer is still in them. */
bool hca_reap(struct hca *hca, handle_t dead);
/* Brings the ports' traffic counters up to date. */
void hca_settle_counters(const struct fabric *fabric);
/* Makes the descriptor readable, as an event without a completion does. */
void channel_interrupt(struct channel *channel);
/* Once its events have been taken, taking fails with -EIO. Under the process's lock. */
void channel_end(struct channel *channel);
void channel_destroy(struct channel *channel);
/*
 * Takes an event through `fd`, blocking as that does, and gives the sink of its CQ. `taken` is
 * called for it at a moment when the CQ cannot be destroyed.
 */
int channel_take(struct channel *channel, int fd, void (*taken)(struct event_sink *sink),
                 struct event_sink **sink);
/* One of this process's own QPs, or NULL. Call it, and use the result, under the process's lock. */
struct qp *qp_find(struct hca *hca, uint32_t node, uint32_t number);
int qp_detach(struct qp *qp, const struct gid *mgid, uint16_t mlid);
bool qp_is_attached(const struct qp *qp);
