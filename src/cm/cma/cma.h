/*
 * CMA: connections by IP or InfiniBand address and port number, with the states, events and errors
 * of Linux's rdma_cm. The consumer moves its own QP, with the attributes that cma_qp_attr gives.
 *
 * Make every call under the process's lock. Callbacks come under it too, and may make any call,
 * cma_destroy included. Calls return zero or a negative errno: -EINVAL in the wrong state or for
 * too much private data, -ENODEV once the process is defunct.
 */
#pragma once

#include "cm/cm.h"
#include "cm/cma/address.h"

struct cma;
struct cma_id;
struct sa_client;

/* The values are those of enum rdma_cm_event_type. */
enum cma_event_kind {
	CMA_ADDR_RESOLVED = 0,
	CMA_ADDR_ERROR = 1,
	CMA_ROUTE_RESOLVED = 2,
	CMA_ROUTE_ERROR = 3,
	CMA_CONNECT_REQUEST = 4,
	CMA_CONNECT_RESPONSE = 5, /* answer with cma_establish or cma_reject */
	CMA_UNREACHABLE = 7,      /* -ETIMEDOUT, or an enum cm_sidr_status */
	CMA_REJECTED = 8,         /* an enum cm_reason */
	CMA_ESTABLISHED = 9,
	CMA_DISCONNECTED = 10,
	CMA_DEVICE_REMOVAL = 11, /* its adapter has been unplugged, or the fabric has ended */
	CMA_MULTICAST_JOIN = 12, /* and its error: see cm/cma/multicast.h */
	CMA_MULTICAST_ERROR = 13,
	CMA_TIMEWAIT_EXIT = 15,
};

struct cma_event {
	enum cma_event_kind kind;
	int status;
	struct cm_offer offer; /* as the peer wrote it, less our own header */
	uint8_t retry_count;   /* of a request */
	uint32_t qkey;         /* of a datagram service that has been found */
};

/* Embedded in the consumer, who finds itself with container_of. */
struct cma_client {
	void (*event)(struct cma_client *client, const struct cma_event *event);
	/*
	 * For a listener. True: the consumer owns `id`, gives it a client, answers now or later and
	 * destroys it in the end. False, with `id` untouched: the backlog is full, so the request
	 * is dropped and the peer will repeat it.
	 */
	bool (*request)(struct cma_client *client, struct cma_id *id,
	                const struct cma_event *event);
};

/* What is known so far of an ID's two ends. */
struct cma_route {
	enum cma_space space;
	enum ibv_qp_type qp_type;
	union cma_address source, destination;
	uint32_t port;        /* ours, or NO_INDEX while any will do */
	struct gid peer;      /* zero until the address is resolved */
	uint8_t path_count;   /* as resolved or requested: the CM may negotiate others */
	struct path paths[2]; /* primary, alternate */
};

enum cma_option {
	CMA_OPTION_TOS,         /* becomes the traffic class of the route */
	CMA_OPTION_REUSE,       /* IDs that all set it may share a port number, until one listens */
	CMA_OPTION_FAMILY_ONLY, /* an IPv6 wildcard leaves IPv4 alone */
	CMA_OPTION_ACK_TIMEOUT, /* for the QP, as a code */
	CMA_OPTION_USER_SPACE,  /* a number below 1024 needs CAP_NET_BIND_SERVICE */
	CMA_OPTION_ANY_USER,    /* before listening: see struct cm_service */
};

int cma_open(struct process *process, struct hca *hca, struct cm *cm, struct sa_client *sa,
             struct cma **cma);

/* `qp_type` is RC, UC, UD or an end of XRC; with UD, connecting looks up the QP by SIDR. */
int cma_create(struct cma *cma, enum cma_space space, enum ibv_qp_type qp_type,
               struct cma_client *client, struct cma_id **id);
/* For the supervisor, which is on no host. */
int cma_create_on(struct cma *cma, uint32_t host, enum cma_space space, enum ibv_qp_type qp_type,
                  struct cma_client *client, struct cma_id **id);
/* In any state; no event follows. */
void cma_destroy(struct cma_id *id);
void cma_set_client(struct cma_id *id, struct cma_client *client);
int cma_set_option(struct cma_id *id, enum cma_option option, int value);
/* Such an ID has given up its port number and its connection, and can only be destroyed. */
bool cma_is_unplugged(const struct cma_id *id);
const struct cma_route *cma_route(const struct cma_id *id);
/* Of an ID that has a port: its path's, or else that of its AF_IB address, or the port's first. */
uint16_t cma_pkey(const struct cma_id *id);
/* Of an ID that has a port. On Ethernet it follows the ID's address. */
struct gid cma_source_gid(const struct cma_id *id);
/* For messages, as in "an ID that ...". */
const char *cma_state_text(const struct cma_id *id);

/*
 * Port number zero means any free one. Fails with -EAFNOSUPPORT; -EADDRINUSE; or -EADDRNOTAVAIL
 * for another host's address and, as on Linux, for a clash in which one side is a wildcard.
 */
int cma_bind(struct cma_id *id, const union cma_address *address);
int cma_listen(struct cma_id *id);

/*
 * Resolving, like cma_set_path, tells its event before it returns zero, unless a route has to be
 * asked of an external administrator. `source` may be NULL or of family zero.
 */
int cma_resolve_address(struct cma_id *id, const union cma_address *source,
                        const union cma_address *destination);
int cma_resolve_route(struct cma_id *id);
/* Instead of cma_resolve_route. */
int cma_set_path(struct cma_id *id, const struct path *path);
/*
 * Once there is a route, this goes into the REQ. Once connected it makes a LAP, and when the peer
 * agrees both sides' QPs are armed with it, with no event.
 */
int cma_set_alternate(struct cma_id *id, const struct path *path);

/*
 * Our header takes 36 bytes of a request's private data, but none with AF_IB addresses. In
 * CMA_SPACE_SDP the data is the consumer's Hello, and we fill in its IP version, port and
 * addresses.
 */
int cma_connect(struct cma_id *id, const struct cm_offer *offer, uint8_t retry_count);
/* If accepting or establishing fails, the peer is rejected. */
int cma_accept(struct cma_id *id, const struct cm_offer *offer);
int cma_establish(struct cma_id *id);
int cma_reject(struct cma_id *id, enum cm_reason reason, struct cm_data data);
/* Starts a disconnection, or answers one. */
int cma_disconnect(struct cma_id *id);
/* As cm_notify, but IBV_EVENT_COMM_EST tells CMA_ESTABLISHED before it returns zero. */
int cma_notify(struct cma_id *id, enum ibv_event_type event);

/* For the move to `attr->qp_state`. */
int cma_qp_attr(const struct cma_id *id, struct ibv_qp_attr *attr, int *mask);
/* Where to send datagrams after CMA_ESTABLISHED. */
struct ibv_ah_attr cma_ah_attr(const struct cma_id *id);
