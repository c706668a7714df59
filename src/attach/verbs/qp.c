/* Queue pairs. */
#include "attach/verbs/uverbs.h"
#include "attach/verbs/verbs.h"
#include "check/check.h"
#include "verbs/memlock.h"

#include <stdlib.h>

static uint32_t creation_flags(const struct ibv_qp_init_attr_ex *init)
{
	return init->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? init->create_flags : 0;
}

static int check_extensions(const struct object *object, const struct ibv_qp_init_attr_ex *init)
{
	const uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
	                       IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;

	if (init->comp_mask & ~known)
		return object_refuse_creation(object, EOPNOTSUPP, UNKNOWN_MASK_BIT);
	if (creation_flags(init) & ~(uint32_t)IBV_QP_CREATE_BLOCK_SELF_MCAST_LB)
		return object_refuse_creation(
			object, EOPNOTSUPP,
			"create_flags has a bit that softband does not support");
	if (creation_flags(init) && !adapter_has(object_model(object), FEATURE_BLOCK_LOOPBACK))
		return object_fail(
			object, EOPNOTSUPP, "create_qp",
			adapter_lacks(object_model(object), "IBV_QP_CREATE_BLOCK_SELF_MCAST_LB"));
	if (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS && init->qp_type != IBV_QPT_XRC_RECV)
		return batch_check(object, init->qp_type, init->send_ops_flags);
	return 0;
}

static int find_receive_parts(const struct object *object, const struct ibv_qp_init_attr_ex *init,
                              struct qp_setup *setup)
{
	if (!init->recv_cq)
		return object_refuse_creation(object, EINVAL, "it needs a recv_cq");
	if (init->srq && user_srq(init->srq)->of_xrc)
		return object_refuse_creation(object, EINVAL, "an XRC SRQ cannot be a QP's own");
	setup->recv_cq = user_cq(init->recv_cq)->cq;
	setup->srq = init->srq ? user_srq(init->srq)->srq : NULL;
	return object_check_part(object, &user_cq(init->recv_cq)->object)
	               ?: init->srq ? object_check_part(object, &user_srq(init->srq)->object)
	                            : 0;
}

/* Finds what that type of QP is made from. Programs leave the rest unset. */
static int find_parts(const struct object *object, const struct ibv_qp_init_attr_ex *init,
                      struct qp_setup *setup)
{
	if (init->qp_type == IBV_QPT_XRC_RECV) {
		if (!(init->comp_mask & IBV_QP_INIT_ATTR_XRCD) || !init->xrcd)
			return object_refuse_creation(object, EINVAL, "it needs an XRC domain");
		setup->xrcd = &user_xrcd(init->xrcd)->xrcd;
		return object_check_part(object, &user_xrcd(init->xrcd)->object);
	}
	if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->pd || !init->send_cq)
		return object_refuse_creation(object, EINVAL, "it needs a PD and a send_cq");
	setup->pd = pd_of(init->pd);
	setup->send_cq = user_cq(init->send_cq)->cq;
	const int refusal = object_check_part(object, &user_pd(init->pd)->object)
	                            ?: object_check_part(object, &user_cq(init->send_cq)->object);

	return refusal || init->qp_type == IBV_QPT_XRC_SEND
	               ? refusal
	               : find_receive_parts(object, init, setup);
}

/* libibverbs fills in the public part of its other objects, but leaves a QP's to the provider. */
static void describe(struct user_qp *qp, const struct ibv_qp_init_attr_ex *init)
{
	qp->verbs = (struct ibv_qp){
		.qp_context = init->qp_context,
		.pd = init->comp_mask & IBV_QP_INIT_ATTR_PD ? init->pd : NULL,
		.send_cq = init->send_cq,
		.recv_cq = init->recv_cq,
		.srq = init->srq,
		.qp_num = qp_number(qp->qp),
		.state = IBV_QPS_RESET,
		.qp_type = init->qp_type,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	object_show(&qp->object, &qp->verbs);
	qp->cap = init->cap;
	qp->signal_all = init->sq_sig_all;
}

static int make_qp(struct object *object, struct context *context, void *argument)
{
	struct user_qp *qp = container_of(object, struct user_qp, object);
	struct ibv_qp_init_attr_ex *init = argument;
	struct qp_setup setup = {
		.type = init->qp_type,
		.cap = init->cap,
		.signal_all = init->sq_sig_all,
		.user_space = true,
		.sink = &object->events.sink,
	};

	async_source_init(&object->events, context->async, &qp->verbs);
	int result = check_extensions(object, init) ?: find_parts(object, init, &setup) ?: qp_create(object->stack->hca, &setup, &qp->qp);

	if (result < 0)
		return result;
	if (creation_flags(init) & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB)
		qp_block_own_multicast(qp->qp);
	object->queue_bytes = qp_locked_bytes(qp->qp, init->cap.max_inline_data);
	if (object->stack->checker)
		check_qp_created(qp->qp, &init->cap);
	init->cap = setup.cap;
	describe(qp, init);
	if (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS && (result = batch_attach(qp)) < 0)
		qp_destroy(qp->qp);
	return result;
}

static int make_opened_qp(struct object *object, struct context *context, void *argument)
{
	const uint32_t required =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	struct user_qp *qp = container_of(object, struct user_qp, object);
	const struct ibv_qp_open_attr *attr = argument;
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV };
	struct ibv_qp_attr current;

	if (attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED)
		return object_refuse_creation(object, EOPNOTSUPP, UNKNOWN_MASK_BIT);
	if ((attr->comp_mask & required) != required || attr->qp_type != IBV_QPT_XRC_RECV ||
	    !attr->xrcd)
		return object_refuse_creation(
			object, EINVAL,
			"it needs a number, an XRC domain and the type IBV_QPT_XRC_RECV");
	async_source_init(&object->events, context->async, &qp->verbs);
	const int result = object_check_part(object, &user_xrcd(attr->xrcd)->object)
	                           ?: qp_open(object->stack->hca, &user_xrcd(attr->xrcd)->xrcd,
	                                      attr->qp_num, &object->events.sink, &qp->qp);

	if (result < 0)
		return result;
	if (attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT)
		init.qp_context = attr->qp_context;
	describe(qp, &init);
	qp_query(qp->qp, &current);
	qp->verbs.state = current.qp_state;
	return 0;
}

static int unmake_qp(struct object *object)
{
	struct user_qp *qp = container_of(object, struct user_qp, object);
	const int result = qp_destroy(qp->qp);

	if (result == 0)
		qp->qp = NULL;
	return result;
}

static void await_qp_acks(struct object *object)
{
	struct ibv_qp *verbs = &container_of(object, struct user_qp, object)->verbs;

	object->number = verbs->qp_num;
	await_count(object, SOURCE_ASYNC_EVENT, &verbs->mutex, &verbs->cond,
	            &verbs->events_completed, object->events.delivered);
}

static void free_batch(struct object *object)
{
	free(container_of(object, struct user_qp, object)->batch);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	return OBJECT_CREATE(struct user_qp, context, init, make_qp, unmake_qp, await_qp_acks,
	                     free_batch, .quota = QUOTA_QP, .create_verb = "create_qp",
	                     .destroy_verb = "destroy_qp");
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex extended = {
		.qp_context = init->qp_context,
		.send_cq = init->send_cq,
		.recv_cq = init->recv_cq,
		.srq = init->srq,
		.cap = init->cap,
		.qp_type = init->qp_type,
		.sq_sig_all = init->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp = create_qp_ex(pd->context, &extended);

	init->cap = extended.cap;
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	return OBJECT_CREATE(struct user_qp, context, attr, make_opened_qp, unmake_qp,
	                     await_qp_acks, .create_verb = "open_qp", .destroy_verb = "destroy_qp");
}

static int modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask)
{
	const struct user_qp *qp = user_qp(verbs);

	return verb_result(object_check(&qp->object, "modify_qp") ?: qp_modify(qp->qp, attr, mask));
}

static int query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask UNUSED,
                    struct ibv_qp_init_attr *init)
{
	const struct user_qp *qp = user_qp(verbs);
	const int refusal = object_check(&qp->object, "query_qp");

	if (refusal)
		return verb_result(refusal);
	qp_query(qp->qp, attr);
	attr->cap = qp->cap;
	*init = (struct ibv_qp_init_attr){
		.qp_context = verbs->qp_context,
		.send_cq = verbs->send_cq,
		.recv_cq = verbs->recv_cq,
		.srq = verbs->srq,
		.cap = qp->cap,
		.qp_type = verbs->qp_type,
		.sq_sig_all = qp->signal_all,
	};
	return 0;
}

static int destroy_qp(struct ibv_qp *verbs)
{
	struct user_qp *qp = user_qp(verbs);

	if (qp->qp && qp_is_attached(qp->qp))
		return verb_result(object_refuse(&qp->object, EBUSY, "destroy_qp",
		                                 "the QP is still attached to a multicast group"));
	return object_destroy(&qp->object);
}

static struct gid gid_of(const union ibv_gid *verbs)
{
	struct gid gid;

	memcpy(gid.raw, verbs->raw, sizeof(gid.raw));
	return gid;
}

/* Not in qp_attach, since IPoIB runs on any model that takes InfiniBand. */
static int check_multicast(const struct object *qp, const char *verb)
{
	const struct adapter_model *model = object_model(qp);

	return model->max_mcast_grp
	               ? object_check(qp, verb)
	               : object_fail(qp, EOPNOTSUPP, verb, adapter_lacks(model, "multicast"));
}

static int attach_mcast(struct ibv_qp *verbs, const union ibv_gid *gid, uint16_t lid)
{
	const struct user_qp *qp = user_qp(verbs);
	const struct gid mgid = gid_of(gid);

	return verb_result(check_multicast(&qp->object, "attach_mcast")
	                           ?: qp_attach(qp->qp, &mgid, lid));
}

static int detach_mcast(struct ibv_qp *verbs, const union ibv_gid *gid, uint16_t lid)
{
	const struct user_qp *qp = user_qp(verbs);
	const struct gid mgid = gid_of(gid);
	/* It belongs to tearing down, which still works once the adapter has gone. */
	int result = object_has_lost_adapter(&qp->object)
	                     ? 0
	                     : check_multicast(&qp->object, "detach_mcast");

	if (result == 0 && qp_detach(qp->qp, &mgid, lid))
		result = object_refuse(&qp->object, EINVAL, "detach_mcast",
		                       "the QP is not attached to that GID and LID");
	return verb_result(result);
}

static HOT_PATH int post_send(struct ibv_qp *verbs, struct ibv_send_wr *requests,
                              struct ibv_send_wr **bad)
{
	struct qp *qp = user_qp(verbs)->qp;

	if (likely(qp))
		return verb_result(qp_post_send(qp, requests, bad));
	*bad = requests;
	return verb_result(-EBADF);
}

static HOT_PATH int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *requests,
                              struct ibv_recv_wr **bad)
{
	struct qp *qp = user_qp(verbs)->qp;

	if (likely(qp))
		return verb_result(qp_post_recv(qp, requests, bad));
	*bad = requests;
	return verb_result(-EBADF);
}

void verbs_offer_qp(struct verbs_context *context)
{
	struct ibv_context_ops *ops = &context->context.ops;

	SET_MIRROR(ops, create_qp, create_qp);
	SET_MIRROR(ops, modify_qp, modify_qp);
	SET_MIRROR(ops, query_qp, query_qp);
	SET_MIRROR(ops, destroy_qp, destroy_qp);
	SET_MIRROR(ops, attach_mcast, attach_mcast);
	SET_MIRROR(ops, detach_mcast, detach_mcast);
	context->create_qp_ex = create_qp_ex;
	context->open_qp = open_qp;
	ops->post_send = post_send;
	ops->post_recv = post_recv;
}
