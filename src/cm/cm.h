/*
 * The InfiniBand connection manager, with negotiation: a consumer sees only the final outcome of a
 * connect, and a listener never sees a vetoed attempt.
 *
 * Make every call that takes a cm, cm_id or cm_listener under the process's lock. Callbacks come
 * under it too, never from inside one of these calls, and may make any of them, cm_destroy
 * included. Calls return zero or a negative errno: -EINVAL in the wrong state or for too much
 * private data, -EIO once the process is defunct.
 *
 * The CM never touches a QP. Its consumer does, with cm_qp_attr.
 */
#pragma once

#include "sm/path.h"
#include "verbs/verbs.h"
#include "wire/cm_message.h"

DECLARE_ID(POOL_CM_CONN);
DECLARE_ID(POOL_CM_LISTENER);

struct cm;
struct cm_id;
struct cm_listener;

/* Private data. What is received has its field's full size, and lasts for the callback. */
struct cm_data {
	const void *bytes;
	size_t size;
};

#define CM_NO_DATA ((struct cm_data){ 0 })

/*
 * What one end says of its own QP, in a REQ or a REP. A received offer is as the peer wrote it, so
 * its responder_resources bound our initiator_depth. The CM chooses the starting PSNs.
 */
struct cm_offer {
	uint32_t qpn;
	uint8_t responder_resources, initiator_depth, rnr_retry_count;
	bool flow_control, srq;
	struct cm_ece ece;
	struct cm_data data;
};

/* Paths are always seen from our end: the source is ours. */
struct cm_request {
	uint32_t port; /* ours, as an index into the fabric's ports */
	uint64_t service_id;
	enum ibv_qp_type qp_type; /* UD means SIDR, where only data counts in the offer */
	struct path path;
	const struct path *alternate; /* or NULL */
	uint32_t context;             /* of the service that it has reached */
	uint8_t retry_count;
	struct cm_offer offer;
};

enum cm_event_kind {
	CM_EVENT_REPLY,         /* a REP: answer with cm_establish or cm_reject */
	CM_EVENT_ESTABLISHED,   /* the RTU, on the passive side */
	CM_EVENT_REJECTED,      /* `status` is the enum cm_reason; also possible once established */
	CM_EVENT_TIMED_OUT,     /* no answer to our REQ, REP or SIDR_REQ */
	CM_EVENT_DREQ,          /* the peer disconnects: answer with cm_disconnect or cm_destroy */
	CM_EVENT_DISCONNECTED,  /* our DREQ is done: `status` is 0, or -ETIMEDOUT */
	CM_EVENT_TIMEWAIT_EXIT, /* the QP may be used again */
	CM_EVENT_SIDR_REPLY,    /* `status` is the enum cm_sidr_status; with offer.qpn and qkey */
	/*
	 * A LAP is done, on either side. `status` is the enum cm_apr_status, or -ETIMEDOUT. If it
	 * is zero, cm_qp_attr for IBV_QPS_RTS now arms the new path.
	 */
	CM_EVENT_ALTERNATE,
};

/* A connection gets CM_EVENT_DREQ or CM_EVENT_DISCONNECTED, never both. */
struct cm_event {
	enum cm_event_kind kind;
	int status;
	struct cm_offer offer; /* all of it for a REP; otherwise the private data, if any */
	uint32_t qkey;
	struct cm_data info; /* a REJ's additional information */
};

/* A client, like a server, is embedded in the consumer, who finds itself with container_of. */
struct cm_client {
	void (*event)(struct cm_client *client, const struct cm_event *event);
	/* REJ 8 and REJ 28 are part of its protocol, and it tells `why` of them itself. */
	bool expects_refusals;
};

struct cm_server {
	/*
	 * A REQ or a SIDR_REQ. True: the consumer owns `id`, gives it a client, answers now or
	 * later and destroys it in the end. False, with `id` untouched: the backlog is full, so the
	 * request will come again later. After a redirect the private data still
	 * names the address first asked for; `request->port` says where it has arrived.
	 */
	bool (*request)(struct cm_server *server, struct cm_id *id,
	                const struct cm_request *request);
};

/* Which requests a listener gets. One that names a port goes before one that does not. */
struct cm_service {
	uint64_t id;
	uint32_t context; /* the consumer's own */
	uint32_t host;
	uint32_t port; /* or NO_INDEX for all of the host's */
	bool datagram; /* SIDR_REQs and not REQs */
	bool shared;   /* listeners that all say so divide the same service's requests */
	bool any_user; /* on a networked fabric, this machine's other users may connect */
	/* Only if (private_data[at] & mask) == value, as for one IP version. Zeros match all. */
	struct {
		uint8_t at, mask, value;
		/*
		 * Unless zero, where the request names an IP address. If that has been added to a
		 * port it must be `added`, and if not, `added` must be zero.
		 */
		uint8_t address_at;
		struct gid added;
	} match;
};

int cm_open(struct process *process, struct hca *hca, struct cm **cm);

/* -EADDRINUSE if a live listener has the very same service. Wider clashes are for the caller. */
int cm_listen(struct cm *cm, const struct cm_service *service, struct cm_server *server,
              struct cm_listener **listener);
/* The IDs that it has handed out live on. */
void cm_unlisten(struct cm_listener *listener);

/*
 * Listeners of a protocol that would live in the kernel. They have no private half, so they can
 * change owner with no gap. Their requests go to the kernel server of the owner, or of the
 * supervisor while the owner is stopped.
 */
void cm_set_kernel_server(struct cm *cm, struct cm_server *server);
int cm_kernel_listen(struct cm *cm, const struct cm_service *service, handle_t *listener);
/* A listener that has gone is ignored. */
void cm_kernel_transfer(struct cm *cm, handle_t listener, handle_t from, handle_t to);
void cm_kernel_unlisten(struct cm *cm, handle_t listener);

/* Sends a REQ, or for IBV_QPT_UD a SIDR_REQ. */
int cm_connect(struct cm *cm, const struct cm_request *request, struct cm_client *client,
               struct cm_id **id);
void cm_set_client(struct cm_id *id, struct cm_client *client);
/* Sends the REP. */
int cm_accept(struct cm_id *id, const struct cm_offer *offer);
/* Sends the RTU. The connection is then established, with no further event. */
int cm_establish(struct cm_id *id, struct cm_data data);
/* Refuses a REQ or a REP, or withdraws our own. A SIDR_REQ gets CM_SIDR_REFUSED. */
int cm_reject(struct cm_id *id, enum cm_reason reason, struct cm_data info, struct cm_data data);
/* Sends an MRA for the REQ or REP in hand. A repeated one gets an MRA without this call. */
int cm_delay(struct cm_id *id, uint8_t service_timeout);
int cm_sidr_reply(struct cm_id *id, enum cm_sidr_status status, uint32_t qpn, uint32_t qkey,
                  struct cm_data data);
/*
 * IBV_EVENT_COMM_EST: data came before the RTU. Zero means that the connection is now established,
 * with no further event; -EISCONN, that it already was.
 * IBV_EVENT_PATH_MIG: the alternate path has become the primary.
 */
int cm_notify(struct cm_id *id, enum ibv_event_type event);
/* Sends a LAP, from the active side. The peer's CM checks the path and answers by itself. */
int cm_load_alternate(struct cm_id *id, const struct path *path);
/* Sends a DREQ, or the DREP after CM_EVENT_DREQ. Zero too if it is already closing. */
int cm_disconnect(struct cm_id *id, struct cm_data data);
/* In any state; no event follows. The CM ends the connection properly by itself. */
void cm_destroy(struct cm_id *id);

/*
 * For the move to `attr->qp_state`: INIT, RTR or RTS. The last two need the peer's REQ or REP.
 * As on Linux, the responder resources and initiator depth are what the peer offered until
 * cm_accept says otherwise.
 */
int cm_qp_attr(const struct cm_id *id, struct ibv_qp_attr *attr, int *mask);
/* The primary path as negotiated. -EINVAL once the connection is over. */
int cm_path(const struct cm_id *id, struct path *path);
struct ibv_ah_attr cm_address_vector(const struct fabric *fabric, uint32_t index,
                                     const struct path *path);

/*
 * Moving a connection to another process. Handing over frees `id` and returns what the new owner
 * passes to cm_adopt, or zero if the connection is over. Messages in between are lost, and so
 * repeated.
 */
handle_t cm_hand_over(struct cm_id *id, handle_t new_owner);
/* Takes over a dead process's connection, which the caller may then adopt. */
void cm_inherit(struct cm *cm, handle_t connection, handle_t dead);
/* What cm_hand_over would return. */
handle_t cm_connection(const struct cm_id *id);
int cm_adopt(struct cm *cm, handle_t connection, struct cm_client *client, struct cm_id **id);
/* For one who adopts: the last owner may have died before it acted on the RTU. */
bool cm_is_established(const struct cm_id *id);

/* Reports on the fabric, which need no process and no lock. */
bool cm_is_listening(const struct fabric *fabric, uint32_t host, uint64_t service_id);
/* The same, on any of these ports of one host. */
bool cm_is_listening_on(const struct fabric *fabric, const struct selection *ports,
                        uint64_t service_id);

enum cm_counter {
	CM_COUNT_REQS_SENT, /* attempts, without their repeats */
	CM_COUNT_REQS_RECEIVED,
	CM_COUNT_ESTABLISHED,
	CM_COUNT_VETOES_SENT, /* redirects included */
	CM_COUNT_RETRIES,     /* attempts that followed a veto */
	CM_COUNT_REMEMBERED,  /* connects that started from an earlier outcome */
	CM_COUNT_RESENT,
	CM_COUNT_TIMEOUTS,
	CM_COUNT_DUPLICATES,
	CM_COUNT_STALE,
	CM_COUNT_BACKLOG_DROPS,
	CM_COUNT_UNEXPECTED,
	CM_COUNT_MALFORMED,
	CM_COUNTERS,
};

/* Such as "vetoes_sent". */
const char *cm_counter_name(enum cm_counter counter);
uint64_t cm_counter(const struct fabric *fabric, uint32_t host, enum cm_counter counter);

struct cm_totals {
	uint32_t listeners, connecting, established, closing;
};

/* Counts on one host, or with NO_INDEX on all. It visits every record. */
struct cm_totals cm_totals(const struct fabric *fabric, uint32_t host);
