/*
 * Queue pairs. All their protocol state is in the segment: the requester's is the owner's alone,
 * and the responder's belongs to whichever thread, of any process, holds its lock.
 *
 * Locks are taken in this order: the process's, the QP's, a responder's, a CQ's.
 */
#pragma once

#include "link/address.h"
#include "mem/grace.h"
#include "subnet/pkeys.h"
#include "transport/cq/cq.h"
#include "transport/receive_queue.h"
#include "transport/requester/post_times.h"

struct window_binding {
	handle_t window;
	uint32_t key, region_key, access;
	uint64_t address, length;
};

/* In `status`, for a request that sends nothing and takes no PSN. */
enum {
	STATUS_LOCAL = UINT8_MAX, /* it is carried out here when its turn comes */
	STATUS_DISCARDED = STATUS_LOCAL - 1,
};

/* In `flags`: some of its memory is indirect, so it goes packet by packet. */
enum {
	SEND_INDIRECT = 0x80
};

enum {
	RNR_RETRY_FOR_EVER = 7
};

/* For a QP's `excess_read`. Zero names no PSN. */
#define EXCESS_READ(psn) ((uint32_t)((psn)&PSN_MASK) + 1)

struct send_request {
	uint64_t wr_id;
	uint64_t first_psn;
	uint32_t length, packets;
	uint8_t opcode; /* enum ibv_wr_opcode */
	uint8_t flags;  /* enum ibv_send_flags */
	uint8_t count;  /* of the list */
	uint8_t status; /* a fault found before sending, which waits for its turn */
	union {
		__be32 immediate;
		uint32_t invalidate_rkey;
	};
	union {
		struct {
			uint64_t address, compare, swap_or_add;
			uint32_t rkey, xrc_srq;
		} remote;
		struct window_binding binding;
		struct {
			struct packet_address address;
			uint32_t qp, qkey;
		} datagram;
	};
	struct ibv_sge list[]; /* or the inline bytes */
};

/* Its PSNs never wrap; the wire has their low bits. */
struct requester {
	offset_t slots;
	uint32_t capacity, stride;
	uint32_t in_first_slot;              /* a request's index: see send_queue_recycle */
	uint32_t posted, sending, completed; /* requests */
	uint32_t signalled;                  /* one past the latest completed with a signal */
	uint64_t posted_psn;                 /* for the next request */
	uint64_t send_psn;                   /* the next to send; it goes back for a retry */
	uint64_t high_psn;                   /* the first never sent */
	uint64_t acked_psn;                  /* the first not acknowledged */
	uint64_t rnr_psn;                    /* the last to meet an RNR NAK */
	uint8_t retries_left, rnr_retries_left;
	uint8_t reads;   /* Read and atomic requests in flight */
	uint8_t failure; /* the status for the oldest request, found while a peer's lock was held */
	bool rewound;    /* the same loss must not cause a second retry */
	bool diverted; /* packets are going through the peer's inbox, and none may overtake them */
	bool unreachable; /* because its memory is closed to us */
	bool draining;
	bool orphaned;       /* failed because its peer was killed */
	_Atomic bool locked; /* shows the QP's lock to whoever inherits from a killed owner */
	nsec_t ack_deadline, rnr_until, eager_until, orphan_deadline; /* zero if not waiting */
	struct route route;
};

struct responder {
	CACHE_ALIGNED _Atomic handle_t lock; /* the holder's critical section */
	uint32_t expected_psn, msn;
	uint16_t message; /* OP_SEND or OP_WRITE while one is incomplete */
	bool nak_sent, heard;
	uint32_t offset;  /* in that message */
	bool has_bounced; /* a larger Send may be waiting in the CQ */
	struct ibv_sge write;
	/* It grows by one as the last store for each packet: see responder_catch_up. */
	_Atomic uint64_t steps;
	/* One store to `receives` both counts a completion and lets go of the request. */
	_Atomic uint32_t receives, holding_for;
	uint32_t receive_offset; /* a sequence, less its request's index in the QP's own queue */
	struct route route;
	struct receive_request held;
	struct atomic_result {
		uint32_t psn;
		bool valid;
		uint64_t original;
	} atomics[HCA_MAX_RD_ATOMIC];
	uint32_t next_atomic;
};

struct qp_record {
	struct record record;
	/* Written by polling. They run on through all the record's lives. */
	CACHE_ALIGNED _Atomic uint32_t sends_polled, receives_polled;

	/* What responders read. It changes under the QP's lock and the responder's. */
	CACHE_ALIGNED _Atomic uint32_t number; /* zero once it must not be found */
	_Atomic uint8_t state;                 /* enum ibv_qp_state */
	_Atomic uint8_t current;               /* which responder */
	uint8_t type;                          /* IBV_QPT_RC, also for XRC; _UC or _UD */
	uint8_t xrc;                           /* IBV_QPT_XRC_SEND or _RECV, or zero */
	uint8_t transport;                     /* IBV_OPCODE_RC, _UC or _UD, or OPCODE_XRC */
	_Atomic bool monitored;                /* see transport/tracing.h */
	uint32_t node, port, pd, dest_qp;
	uint16_t mtu;
	bool signal_all, blocks_own_multicast;
	bool user_space; /* a program's, and not one of the kernel's protocols */
	offset_t send_cq, recv_cq, srq;
	struct packet_address address;
	struct ibv_qp_attr attr; /* but for the state and the PSNs */
	/* How many refusals have raised an event, then the latest's event. */
	_Atomic uint32_t refusal;
	uint32_t qpn;                 /* `number`, for good */
	_Atomic uint32_t excess_read; /* one that finds no room here, as its sender has seen */
	struct qp *cookie;
	/* An XRC target's. `srq` and `recv_cq` follow the SRQ that it last served. */
	uint64_t xrc_domain;
	uint32_t xrc_srq;

	struct receive_queue receives;
	CACHE_ALIGNED struct requester requester;
	/* A stopped holder is left with its responder, and the other one carries on. */
	struct responder responders[2];
	struct post_times post_times;
};

/* A stream's time in its peer's inbox. */
struct diversion {
	uint64_t packets;
	nsec_t pause_until; /* of an unreliable one; zero unless it has paused */
};

struct qp {
	struct hca *hca;
	struct qp_record *shared;
	struct lock lock, receive_lock;
	struct qp_record *peer; /* a guess, checked at each use */
	struct queued_qp *queued;
	void *observed; /* the observer's */
	/* What posting needs of the adapter's model */
	uint32_t requests; /* a bit for each opcode that it has */
	uint32_t max_message;
	bool restricts_answered; /* it has rules of its own for Reads or atomics */
	bool discards_long_datagrams;
	struct pd *pd;
	struct cq *send_cq, *recv_cq;
	struct srq *srq;
	struct event_sink *sink;
	struct timer timer;
	nsec_t timer_due; /* zero if it is not set */
	bool last_wqe_raised;
	uint32_t refusal_heard;  /* under the process's lock */
	uint32_t unplugs_before; /* the root's `unplugs` when it was made */
	bool told_of_removal;
	bool told_of_rnr_wait; /* in the journal */
	struct full_queue {
		bool told;
		uint32_t progress; /* at the last refusal */
	} full[2];                 /* receives, then sends */
	uint32_t receives_posted;  /* in the sequence of their completions */
	uint32_t attachments;
	struct list link, rnr_link;
	struct link_flow flow;
	/* Why the latest request got no good answer, in case that ends in an error. */
	struct failure why;
	/* An XRC target has these, and no `pd` or CQs. */
	struct xrcd *xrcd;
	struct xrc_reference *reference;
	struct diversion diversion;
};

static ALWAYS_INLINE void qp_lock(struct qp *qp)
{
	lock_acquire(&qp->lock);
	atomic_store_explicit(&qp->shared->requester.locked, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
}

static ALWAYS_INLINE void qp_unlock(struct qp *qp)
{
	atomic_signal_fence(memory_order_seq_cst);
	atomic_store_explicit(&qp->shared->requester.locked, false, memory_order_relaxed);
	lock_release(&qp->lock);
}

static inline uint64_t qp_key(uint32_t node, uint32_t number)
{
	return (uint64_t)node << 32 | number;
}

static inline bool qp_is(const struct qp_record *qp, uint32_t node, uint32_t number)
{
	return likely(qp->number == number && qp->node == node && number);
}

static inline bool qp_hears(const struct fabric *fabric, const struct qp_record *qp,
                            const struct packet_address *from)
{
	return address_match(fabric, &qp->address, from) == SAME_PEER;
}

static inline struct domain qp_domain(const struct qp *qp)
{
	return (struct domain){ qp->hca->process->handle, qp->shared->pd };
}

static inline const struct adapter_model *qp_model(const struct qp *qp)
{
	return adapter_of(qp->hca->fabric, qp->shared->node);
}

static inline uint32_t qp_index(const struct qp_record *qp)
{
	return handle_index(record_handle(&qp->record));
}

static inline uint16_t qp_pkey(const struct fabric *fabric, const struct qp_record *qp)
{
	return port_pkey_at(&fabric->ports[qp->port], qp->attr.pkey_index);
}

static inline struct receive_queue *qp_receive_queue(const struct fabric *fabric,
                                                     struct qp_record *qp)
{
	if (!qp->srq)
		return &qp->receives;
	return &((struct srq_record *)segment_at(&fabric->segment, qp->srq))->queue;
}

/* Each request from a QP's own queue gets the next sequence, so that needs no count of its own. */
static inline uint32_t receive_queue_taken(const struct receive_queue *queue)
{
	if (!queue->in_qp)
		return (uint32_t)queue->taken;
	const struct qp_record *qp = container_of(queue, const struct qp_record, receives);
	const struct responder *responder = &qp->responders[qp->current];

	return responder->holding_for + 1 - RACY_READ(responder->receive_offset);
}

static inline bool receive_queue_is_empty(const struct fabric *fabric,
                                          const struct receive_queue *queue)
{
	return !receive_queue_has(fabric, queue, receive_queue_taken(queue));
}

static inline struct in_flight qp_flight(const struct qp_record *qp)
{
	const struct requester *requester = &qp->requester;

	return (struct in_flight){ requester->send_psn, requester->send_psn - requester->acked_psn,
		                   qp->mtu, qp->type == IBV_QPT_RC };
}

/* Calls one of the link's flow_ops for a QP, if the link has any. */
#define flow_call(qp, operation, ...)                                                              \
	link_call_flows(&(qp)->hca->link, operation, &(qp)->flow, __VA_ARGS__)

static ALWAYS_INLINE offset_t send_slot_offset(const struct requester *requester, uint32_t index)
{
	const uint64_t slot = (index - requester->in_first_slot) & (requester->capacity - 1);

	return requester->slots + slot * requester->stride;
}

/* A completed request keeps its slot until it is polled only while the QP is monitored. */
static ALWAYS_INLINE struct send_request *send_slot(const struct qp *qp, uint32_t index)
{
	return segment_at(&qp->hca->fabric->segment,
	                  send_slot_offset(&qp->shared->requester, index));
}

/* Most requests complete as they are posted, so one slot serves, and stays in the cache. */
static ALWAYS_INLINE void send_queue_recycle(struct qp_record *qp)
{
	if (likely(qp->requester.completed == qp->requester.posted && !qp->monitored))
		qp->requester.in_first_slot = qp->requester.posted;
}

struct qp_record *qp_lookup(const struct hca *hca, uint32_t node, uint32_t number);

/* multicast.c */
void qp_detach_all(struct qp *qp);

/* qp_state.c */
void qp_init(struct qp *qp);
/* What a checked fabric adds to a QP that has its record. Opening returns 0 or -ENOMEM. */
int qp_open_checked(struct qp *qp);
void qp_close_checked(struct qp *qp);
/* Whether an on-demand region may serve a packet or a request with these traits. */
COLD bool qp_can_page(const struct fabric *fabric, const struct qp_record *qp, uint16_t traits,
                      bool responding);
/* Takes it out of the adapter's lists, under the process's lock and not its own. */
void qp_unlink(struct qp *qp);
/* Changes of state, under the QP's lock. */
/* Enters the error state, whoever began that, and flushes both queues. */
NEVER_INLINE void qp_fail(struct qp *qp);
/* Forgets all requests and completions. */
void qp_reset(struct qp *qp);
/* Stops it in RESET. Its outstanding requests never complete, but its completions stay. */
void qp_halt(struct qp *qp);
/* Takes the attributes of the primary path into use. The responder is held too. */
void qp_apply_path(const struct fabric *fabric, struct qp_record *qp);
void qp_migrate(struct qp *qp);
void qp_notify(struct qp *qp, enum ibv_event_type event);

/* requester/. All but requester_expire and requesters_retry_rnr want the QP's lock. */
void requester_run(struct qp *qp);
NEVER_INLINE void requester_schedule(struct qp *qp);
void requester_expire(struct timer *timer);
/* Under the process's lock. */
NEVER_INLINE void requesters_retry_rnr(struct hca *hca);
