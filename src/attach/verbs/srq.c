/* Shared receive queues. */
#include "attach/verbs/uverbs.h"
#include "attach/verbs/verbs.h"
#include "transport/receive_queue.h"
#include "verbs/memlock.h"

static int check_request(const struct object *object, const struct ibv_srq_init_attr_ex *init,
                         enum ibv_srq_type type)
{
	const uint32_t for_xrc = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;

	if (init->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED)
		return object_refuse_creation(object, EOPNOTSUPP, UNKNOWN_MASK_BIT);
	if (type > IBV_SRQT_XRC)
		return object_refuse_creation(object, EOPNOTSUPP, "softband has no tag matching");
	if (!(init->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !init->pd)
		return object_refuse_creation(object, EINVAL, "it needs a PD");
	const int refusal = object_check_part(object, &user_pd(init->pd)->object);

	if (refusal || type == IBV_SRQT_BASIC)
		return refusal;
	if ((init->comp_mask & for_xrc) != for_xrc || !init->xrcd || !init->cq)
		return object_refuse_creation(object, EINVAL, "it needs an XRC domain and a CQ");
	return object_check_part(object, &user_xrcd(init->xrcd)->object)
	               ?: object_check_part(object, &user_cq(init->cq)->object);
}

static int make_srq(struct object *object, struct context *context, void *argument)
{
	struct user_srq *srq = container_of(object, struct user_srq, object);
	struct ibv_srq_init_attr_ex *init = argument;
	const enum ibv_srq_type type =
		init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? init->srq_type : IBV_SRQT_BASIC;

	async_source_init(&object->events, context->async, &srq->verbs);
	const int result = check_request(object, init, type)
	                           ?: srq_create(object->stack->hca, pd_of(init->pd), &init->attr,
	                                         &object->events.sink, &srq->srq);

	if (result < 0)
		return result;
	srq->verbs = (struct ibv_srq){
		.srq_context = init->srq_context,
		.pd = init->pd,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	object_show(object, &srq->verbs);
	object->number = handle_index(record_handle(&srq->srq->shared->record));
	object->queue_bytes = srq_locked_bytes(srq->srq);
	srq->of_xrc = type == IBV_SRQT_XRC;
	if (srq->of_xrc)
		srq->number = srq_join_xrcd(srq->srq, &user_xrcd(init->xrcd)->xrcd,
		                            user_cq(init->cq)->cq);
	return 0;
}

static int unmake_srq(struct object *object)
{
	struct user_srq *srq = container_of(object, struct user_srq, object);
	const int result = srq_destroy(srq->srq);

	if (result == 0)
		srq->srq = NULL;
	return result;
}

static void await_srq_acks(struct object *object)
{
	struct ibv_srq *verbs = &container_of(object, struct user_srq, object)->verbs;

	await_count(object, SOURCE_ASYNC_EVENT, &verbs->mutex, &verbs->cond,
	            &verbs->events_completed, object->events.delivered);
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
	return OBJECT_CREATE(struct user_srq, context, init, make_srq, unmake_srq, await_srq_acks,
	                     .quota = QUOTA_SRQ, .create_verb = "create_srq",
	                     .destroy_verb = "destroy_srq", .busy = "a QP still uses the SRQ");
}

static struct ibv_srq *create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct ibv_srq_init_attr_ex extended = { .attr = init->attr,
		                                 .comp_mask = IBV_SRQ_INIT_ATTR_PD,
		                                 .pd = pd };
	struct ibv_srq *srq = create_srq_ex(pd->context, &extended);

	init->attr = extended.attr;
	return srq;
}

static int get_srq_num(struct ibv_srq *verbs, uint32_t *number)
{
	const struct user_srq *srq = user_srq(verbs);

	if (!srq->of_xrc)
		return verb_result(object_refuse(&srq->object, EOPNOTSUPP, "get_srq_num",
		                                 "only an XRC SRQ has a number"));
	*number = srq->number;
	return 0;
}

static int modify_srq(struct ibv_srq *verbs, struct ibv_srq_attr *attr, int mask)
{
	const struct user_srq *srq = user_srq(verbs);

	return verb_result(object_check(&srq->object, "modify_srq")
	                           ?: srq_modify(srq->srq, attr, mask));
}

static int query_srq(struct ibv_srq *verbs, struct ibv_srq_attr *attr)
{
	const struct user_srq *srq = user_srq(verbs);
	const int result = object_check(&srq->object, "query_srq");

	if (result == 0)
		srq_query(srq->srq, attr);
	return verb_result(result);
}

static int destroy_srq(struct ibv_srq *verbs)
{
	return object_destroy(&user_srq(verbs)->object);
}

static HOT_PATH int post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *requests,
                                  struct ibv_recv_wr **bad)
{
	struct srq *srq = user_srq(verbs)->srq;

	if (likely(srq))
		return verb_result(srq_post(srq, requests, bad));
	*bad = requests;
	return verb_result(-EBADF);
}

void verbs_offer_srq(struct verbs_context *context)
{
	struct ibv_context_ops *ops = &context->context.ops;

	SET_MIRROR(ops, create_srq, create_srq);
	SET_MIRROR(ops, modify_srq, modify_srq);
	SET_MIRROR(ops, query_srq, query_srq);
	SET_MIRROR(ops, destroy_srq, destroy_srq);
	context->create_srq_ex = create_srq_ex;
	context->get_srq_num = get_srq_num;
	ops->post_srq_recv = post_srq_recv;
}
