/* How a packet reaches its peer: the route, the faults on it, and the capture. */
#pragma once

#include "link/delay_queue.h"
#include "link/flow.h"
#include "link/tap.h"
#include "loop/process.h"
#include "wire/packet.h"

enum drop_cause {
	DROP_NONE,
	DROP_PORT_DOWN,
	DROP_POWERED_OFF,
	DROP_NO_ROUTE,
	DROP_LOOP,
	DROP_TOO_BIG,
	DROP_BY_FAULT,
	DROP_CORRUPTED,
	DROP_BAD_CABLE,
	DROP_IGNORED,    /* a management packet, by its receiver */
	DROP_QUEUE_FULL, /* too many packets were being delayed */
	DROP_SOURCE_GID, /* the sender's entry has left its GID table */
	DROP_TARGET_GID, /* the target's table lacks the GID */
};

/* Why a packet went no further. */
struct drop {
	enum drop_cause cause;
	uint32_t port; /* where */
	uint32_t size; /* of the payload */
	uint16_t dlid;
	uint16_t mtu; /* DROP_TOO_BIG: what the port carried */
	struct gid dgid;
	/* DROP_SOURCE_GID */
	struct gid sgid;
	uint16_t gid_slot;
	bool udp;
};

/* The transport is meant to recover from these. */
static inline bool drop_is_injected(const struct drop *drop)
{
	return drop->cause == DROP_BY_FAULT || drop->cause == DROP_CORRUPTED ||
	       drop->cause == DROP_BAD_CABLE;
}

/* The way from a port to a LID, remembered. It holds no pointers, and starts as zeros. */
struct route {
	uint32_t epoch;
	uint32_t source, target; /* ports; the target is NO_INDEX if the way is broken */
	uint16_t dlid;
	uint16_t mtu;        /* the smallest on the way */
	bool watched;        /* a capture or a fault rule needs real packets, in either direction */
	bool lossy;          /* it crosses a bad cable */
	bool watches_cm;     /* a rule may match management datagrams, which are always real */
	bool delays;         /* a rule may delay or reorder them */
	bool external;       /* it leaves by the link type, and so is watched and delays too */
	bool checks_gids;    /* the GID table of either end has changed */
	bool fails_requests; /* an error= rule may match the source */
	uint32_t clear_below; /* smaller payloads simply arrive; zero if any needs a look */
	struct drop broken;
	/* Traffic is tallied here by the one sender, and added to the ports' counters later. */
	_Atomic uint64_t packets, bytes, settled_packets, settled_bytes;
	/* Likewise the requests that a responder's route has answered, by enum hw_counter. */
	_Atomic uint32_t requests[HW_REQUEST_KINDS], settled_requests[HW_REQUEST_KINDS];
};

/* Embedded in whoever takes packets at the far end. */
struct receiver {
	void (*arrive)(struct receiver *receiver, uint32_t port, const struct packet *packet);
};

/*
 * The direct link sends at once, by a function call, and is inlined. A link type adds to it: `send`
 * carries packets beyond the fabric's gateway, and `flows` decides when requests may leave.
 * stack/stack.c lists the types. Only `runs` is required, and `no_answer` with `send`.
 */
struct link_type {
	bool (*runs)(const struct fabric *fabric); /* whether a fabric is of this type */
	/* `supervisor` is a connection to it, or -1 in the supervisor. */
	int (*open)(struct link *link, int supervisor, struct error *err);
	void (*close)(struct link *link);
	void (*after_fork)(struct link *link);
	/* A real packet, from any thread. It may wait, to go with others, until `push`. */
	void (*send)(struct link *link, const struct packet *packet, bool corrupted);
	void (*push)(struct link *link);
	/* For the CM: whether that peer's user may connect, and that we connect to it. */
	bool (*admits)(struct link *link, const struct gid *peer);
	void (*invite)(struct link *link, const struct gid *peer);
	/* In the supervisor: answer a process's CONTROL_LINK, and undo that once it has ended. */
	void (*serve)(struct link *link, handle_t process, int socket);
	void (*release)(struct link *link, handle_t process);
	const struct flow_ops *flows;
	const struct failure_type *no_answer; /* takes the peer, its QP number and the path MTU */
};

/* A process's end of the link. */
struct link {
	struct process *process;
	const struct fabric *fabric;
	const struct link_type *type; /* NULL for the direct link */
	void *state;                  /* the type's */
	uint32_t qpn_base, qpn_limit; /* the QP numbers by which packets find this process */
	/* The transport's. They run under the process's lock. */
	struct receiver late;     /* for packets that a fault rule has delayed */
	struct receiver external; /* for those that the type receives */
	struct receiver proxied;  /* for those that the supervisor takes for a stopped process */
	struct delay_queue delayed;
	struct tap tap;
};

void link_open(struct link *link, struct process *process);
int link_set_type(struct link *link, const struct link_type *type, int supervisor,
                  struct error *err);
void link_close(struct link *link);
/* Releases every delayed packet now, for a process that is about to exit. */
void link_flush(struct link *link);

#define link_has(link, operation) (unlikely((link)->type) && (link)->type->operation)
#define link_call(link, operation, ...)                                                            \
	(link_has(link, operation) ? (link)->type->operation(link, ##__VA_ARGS__) : (void)0)
#define link_call_flows(link, operation, ...)                                                      \
	(link_has(link, flows) ? (link)->type->flows->operation(link, ##__VA_ARGS__) : (void)0)

/* Shows a capture, if one is running, a real packet that travels by other means. */
void link_capture(struct link *link, const struct packet *packet, struct passage passage);

/* Counts a packet as lost at a port, and describes the loss. */
struct drop port_drop(const struct fabric *fabric, uint32_t port, enum drop_cause cause,
                      const struct packet *packet);

NEVER_INLINE void route_trace(const struct fabric *fabric, struct route *route, uint32_t source,
                              uint16_t dlid);
/* Adds the tally to the counters of the ports on the way. Any process may, at any time. */
void route_settle(const struct fabric *fabric, struct route *route);

/* Brings the route up to date. */
static inline void route_aim(const struct fabric *fabric, struct route *route, uint32_t source,
                             uint16_t dlid)
{
	if (unlikely(route->epoch != fabric->root->link_epoch || route->dlid != dlid ||
	             route->source != source))
		route_trace(fabric, route, source, dlid);
}

/* The payload of the largest real packet that this one stands for. */
static inline uint32_t packet_largest(const struct packet *packet)
{
	const uint32_t length = packet->payload.length;

	return packet->whole_mtu ? MIN(length, packet->whole_mtu) : length;
}

static inline uint32_t packet_count(const struct packet *packet)
{
	return packet->whole_mtu ? packets_for(packet->payload.length, packet->whole_mtu) : 1;
}

/* With one writer, this needs no locked instruction. */
static inline void tally_add(_Atomic uint64_t *tally, uint64_t amount)
{
	atomic_store_explicit(tally, atomic_load_explicit(tally, memory_order_relaxed) + amount,
	                      memory_order_relaxed);
}

static inline void route_tally_request(struct route *route, enum hw_counter kind)
{
	_Atomic uint32_t *tally = &route->requests[kind];

	atomic_store_explicit(tally, atomic_load_explicit(tally, memory_order_relaxed) + 1,
	                      memory_order_relaxed);
}

static inline void route_tally(struct route *route, const struct packet *packet)
{
	tally_add(&route->packets, packet_count(packet));
	tally_add(&route->bytes, packet->payload.length);
}

/* Whether the packet simply arrives at the route's target, once it is tallied. */
static inline bool route_is_clear(const struct route *route, const struct packet *packet)
{
	return likely(packet_largest(packet) < route->clear_below && packet->dest_qp != QPN_GSI);
}

static inline void route_deliver(struct route *route, const struct packet *packet,
                                 struct receiver *receiver)
{
	route_tally(route, packet);
	receiver->arrive(receiver, route->target, packet);
}

/* Takes back the tally of a packet that had no effect, and will be sent again. */
static inline void route_untally(struct route *route, const struct packet *packet)
{
	tally_add(&route->packets, -(uint64_t)packet_count(packet));
	tally_add(&route->bytes, -(uint64_t)packet->payload.length);
}

/* All of link_send but its fast path. */
void link_send_checked(struct link *link, struct route *route, const struct packet *packet,
                       struct receiver *receiver, struct drop *drop);

/*
 * Sends a packet on an aimed route, from any thread. The receiver is called before this returns:
 * never, once or twice. If the packet is lost, `drop`, unless NULL, says why; otherwise it is left
 * alone. On a watched route the packet is a real one, and its payload is local.
 */
static inline void link_send(struct link *link, struct route *route, const struct packet *packet,
                             struct receiver *receiver, struct drop *drop)
{
	if (route_is_clear(route, packet))
		route_deliver(route, packet, receiver);
	else
		link_send_checked(link, route, packet, receiver, drop);
}

/* The enum ibv_wc_status that a fault rule gives to this work request of the host's, or 0. */
NEVER_INLINE int link_fault_status(struct link *link, uint32_t port, bool receive);
/* The errno that a fault rule gives to this call of a verb ("reg_mr", "create_qp"), or 0. */
int link_fault_verb(struct link *link, uint32_t node, const char *verb);
