/*
 * The adapter: verbs for one process, in libibverbs' own structures and with its rules on threads.
 * Calls return zero or a negative errno. Once the process is defunct they fail with -EIO, but
 * destroying always works, and polling still returns what was flushed.
 *
 * `fault verb=` is applied here, to the verbs that make or change an object.
 */
#pragma once

#include "subnet/settings.h"
#include "transport/objects.h"

DECLARE_ID(SETTING_MEMLOCK);

struct call_stack;
struct region;
struct window;

/* Gets the port events of an adapter, and IBV_EVENT_DEVICE_FATAL. */
struct device_watch {
	struct event_sink sink;
	uint32_t node;
	uint32_t unplugs_before; /* the root's `unplugs` when the device was opened */
	struct list link;
};

int hca_open(struct process *process, struct hca **hca);

void hca_watch_device(struct hca *hca, struct device_watch *watch);
void hca_unwatch_device(struct hca *hca, struct device_watch *watch);
/* After adapter_unplug: no packet reaches the QPs of programs, even of those that are stopped. */
void hca_disable_user_qps(const struct fabric *fabric, uint32_t node);
void hca_query_device(const struct fabric *fabric, uint32_t node, struct ibv_device_attr *attr);
void hca_query_device_ex(const struct fabric *fabric, uint32_t node,
                         struct ibv_device_attr_ex *attr);
int hca_query_port(const struct fabric *fabric, uint32_t node, uint8_t port,
                   struct ibv_port_attr *attr);

int pd_alloc(struct hca *hca, uint32_t node, struct pd *pd);
int pd_dealloc(const struct pd *pd);

/* The key is both L_Key and R_Key. Memory in a block of the segment is reached by memcpy. */
int region_register(struct hca *hca, struct pd *pd, void *address, size_t length, uint64_t iova,
                    unsigned access, struct region **region);
uint32_t region_key(const struct region *region);
/* Deregistering and reregistering fail with -EBUSY while a window is bound to the region. */
int region_deregister(struct region *region);

/* The parameters of ibv_rereg_mr. The key stays, and after a failure so does all the rest. */
struct region_change {
	int flags;
	struct pd *pd;
	void *address;
	size_t length;
	unsigned access;
};

int region_reregister(struct region *region, const struct region_change *change);
int regions_advise(struct hca *hca, const struct pd *pd, enum ibv_advise_mr_advice advice,
                   uint32_t flags, const struct ibv_sge *ranges, uint32_t count);

/* Work requests bind it. They need only the `rkey` of its ibv_mw, and a region's `lkey`. */
int window_alloc(struct hca *hca, struct pd *pd, enum ibv_mw_type type, struct window **window);
/* Sets `rkey` and `type`. */
void window_describe(const struct window *window, struct ibv_mw *verbs);
void window_dealloc(struct window *window);

/* The caller holds it, registers it as any other memory, and deregisters it before it is freed. */
struct device_memory {
	uint8_t *bytes;
	size_t length;
	offset_t block;
};

static inline bool device_memory_contains(const struct device_memory *memory, uint64_t offset,
                                          uint64_t length)
{
	return offset <= memory->length && length <= memory->length - offset;
}

int device_memory_alloc(struct hca *hca, uint32_t node, size_t length, uint32_t log_alignment,
                        struct device_memory *memory);
void device_memory_free(struct hca *hca, const struct device_memory *memory);

/* Processes that give one name on one adapter share a domain. Zero names a private one. */
int xrcd_open(struct hca *hca, uint32_t node, uint64_t name, int flags, struct xrcd *xrcd);
int xrcd_close(struct hca *hca, struct xrcd *xrcd);

/* The caller owns `*fd`, which is readable while an event waits, and closes it afterwards. */
int channel_create(struct hca *hca, uint32_t node, struct channel **channel, int *fd);

/* `*entries` becomes the real capacity. */
int cq_create(struct hca *hca, uint32_t node, uint32_t *entries, struct channel *channel,
              struct event_sink *sink, struct cq **cq);
int cq_destroy(struct cq *cq);
/* Returns the number of completions, or a negative errno. */
int cq_poll(struct cq *cq, int room, struct ibv_wc *completions);
int cq_arm(struct cq *cq, bool solicited_only);
/* `*entries` becomes the real capacity, which never shrinks. */
int cq_resize(struct cq *cq, uint32_t *entries);
/* Options for a CQ that has no QP yet. */
void cq_ignore_overrun(struct cq *cq);
int cq_keep_stamps(struct cq *cq);
/* When the completion that was polled last was made, by the process's clock; or zero. */
nsec_t cq_last_stamp(struct cq *cq);

int srq_create(struct hca *hca, struct pd *pd, struct ibv_srq_attr *attr, struct event_sink *sink,
               struct srq **srq);
/* Makes a new SRQ one of XRC, with the number that senders then name it by. */
uint32_t srq_join_xrcd(struct srq *srq, struct xrcd *xrcd, struct cq *cq);
int srq_modify(struct srq *srq, const struct ibv_srq_attr *attr, int mask);
void srq_query(const struct srq *srq, struct ibv_srq_attr *attr);
int srq_destroy(struct srq *srq);
int srq_post(struct srq *srq, struct ibv_recv_wr *requests, struct ibv_recv_wr **bad);

struct qp_setup {
	enum ibv_qp_type type;
	struct pd *pd;     /* but for an XRC target, which has no queues either */
	struct xrcd *xrcd; /* for that alone */
	struct cq *send_cq, *recv_cq;
	struct srq *srq;
	struct ibv_qp_cap cap; /* becomes what was granted */
	bool signal_all, user_space;
	struct event_sink *sink;
};

int qp_create(struct hca *hca, struct qp_setup *setup, struct qp **qp);
/* Another reference to an XRC target, which qp_destroy drops. */
int qp_open(struct hca *hca, struct xrcd *xrcd, uint32_t number, struct event_sink *sink,
            struct qp **qp);
int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask);
/* Lets this process set controlled Q_Keys, since on Linux it would be root or the kernel. */
void verbs_grant_privilege(void);
void qp_query(struct qp *qp, struct ibv_qp_attr *attr);
uint32_t qp_number(const struct qp *qp);
int qp_destroy(struct qp *qp);
int qp_post_send(struct qp *qp, struct ibv_send_wr *requests, struct ibv_send_wr **bad);
/* Posts all of them, or none. */
int qp_post_batch(struct qp *qp, const struct ibv_send_wr *requests);
/* Bit N is set if that type of QP takes the request with opcode N. */
uint32_t qp_type_requests(enum ibv_qp_type type);
int qp_post_recv(struct qp *qp, struct ibv_recv_wr *requests, struct ibv_recv_wr **bad);

/* Multicast. Attaching twice is attaching once. qp_destroy detaches from every group. */
int qp_attach(struct qp *qp, const struct gid *mgid, uint16_t mlid);
/* For a new QP: it gets no copy of what it sends to a group itself. */
void qp_block_own_multicast(struct qp *qp);

/* An address handle. The caller holds it, and work requests point at its first member. */
struct ah {
	struct ibv_ah verbs;
	struct pd *pd;
	struct ibv_ah_attr attr;
	struct hca *hca;
	struct gid_use *gid_use;
	const struct call_stack *destroyed; /* the observer's */
};

/* Leaves `verbs` to the caller. */
int ah_create(struct hca *hca, struct pd *pd, const struct ibv_ah_attr *attr, struct ah *ah);
void ah_destroy(struct ah *ah);

extern const struct setting_definition memory_settings[];
