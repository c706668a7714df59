/*
 * The verbs that we put in a provider's place. Each object is a container round libibverbs' public
 * structure. Its pointer to the adapter's object is NULL once its context has been closed.
 */
#pragma once

#include "attach/verbs/object.h"
#include "base/lock.h"

enum {
	COMPLETION_VECTORS = 16,
	/* libibverbs reads private fields behind an ibv_mr and an ibv_qp. Zero means plain. */
	PRIVATE_MR_ROOM = 64,
	PRIVATE_QP_WORDS = 64,
	PRIVATE_QP_IS_EXTENDED = 2,
};

struct user_pd {
	struct object object;
	struct pd pd;
	/* A parent domain shares the number of another, and counts its own users. */
	struct pd *base;
	struct user_td *td;
	struct ibv_pd verbs;
};

struct user_xrcd {
	struct object object;
	struct xrcd xrcd;
	int inode; /* keeps the number that names it from being reused */
	struct ibv_xrcd verbs;
};

struct user_dm {
	struct object object;
	struct device_memory memory;
	_Atomic uint32_t users;
	struct ibv_dm verbs;
};

struct user_cq {
	struct object object;
	struct file *channel;
	_Atomic uint32_t notifications; /* that the program has read */
	struct pd *parent_domain;
	struct cq *cq;
	union {
		struct ibv_cq verbs;
		struct ibv_cq_ex extended;
	};
	struct lock polling; /* from ibv_start_poll to ibv_end_poll */
	struct ibv_wc current;
};

struct user_srq {
	struct object object;
	struct srq *srq;
	bool of_xrc;
	uint32_t number;
	struct ibv_srq verbs;
};

struct user_qp {
	struct object object;
	struct ibv_qp_cap cap;
	bool signal_all;
	struct batch *batch; /* if it was made for ibv_wr_* */
	struct qp *qp;
	union {
		struct ibv_qp verbs;
		struct ibv_qp_ex extended;
	};
	uint32_t private_fields[PRIVATE_QP_WORDS];
};

static inline struct user_xrcd *user_xrcd(struct ibv_xrcd *verbs)
{
	return container_of(verbs, struct user_xrcd, verbs);
}

static inline struct user_dm *user_dm(struct ibv_dm *verbs)
{
	return container_of(verbs, struct user_dm, verbs);
}

static inline struct user_qp *user_qp(struct ibv_qp *verbs)
{
	return container_of(verbs, struct user_qp, verbs);
}

static inline struct user_pd *user_pd(struct ibv_pd *verbs)
{
	return container_of(verbs, struct user_pd, verbs);
}

static inline struct pd *pd_of(struct ibv_pd *verbs)
{
	return &user_pd(verbs)->pd;
}

static inline struct user_cq *user_cq(struct ibv_cq *verbs)
{
	return container_of(verbs, struct user_cq, verbs);
}

static inline struct user_srq *user_srq(struct ibv_srq *verbs)
{
	return container_of(verbs, struct user_srq, verbs);
}

#define UNKNOWN_MASK_BIT "comp_mask has a bit that softband does not support"

/* Stores a private verb in its mirror, which the public header declares without a type. */
#define SET_MIRROR(ops, name, function) ((ops)->_compat_##name = (void *)(function))

/* Each file names its verbs in the public structure. */
void verbs_offer_domains(struct verbs_context *context);
void verbs_offer_memory(struct verbs_context *context, bool with_iova);
void verbs_offer_windows(struct verbs_context *context);
void verbs_offer_device_memory(struct verbs_context *context);
void verbs_offer_cq(struct verbs_context *context);
void verbs_offer_srq(struct verbs_context *context);
void verbs_offer_qp(struct verbs_context *context);
void verbs_offer_refusals(struct verbs_context *context);

struct ibv_cq_ex *verbs_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
void cq_offer_polling(struct ibv_cq_ex *verbs);

/* For a new QP: refuses IBV_QP_EX_WITH_* operations that the ibv_wr_* calls cannot build. */
int batch_check(const struct object *qp, enum ibv_qp_type type, uint64_t operations);
/* Makes the QP an extended one. The caller frees `batch`. */
int batch_attach(struct user_qp *qp);

/* Returns a completion channel's descriptor or a negative errno. */
int verbs_open_channel(const struct context *context);
