/* Regions and address handles. */
#include "attach/attach.h"
#include "attach/pinning.h"
#include "attach/verbs/uverbs.h"
#include "attach/verbs/verbs.h"

struct user_mr {
	struct object object;
	struct region *region;
	struct user_dm *dm;
	struct ibv_mr verbs;
	struct {
		uint32_t type;
		uint32_t access; /* ibv_fork_init leaves on-demand regions alone */
		uint8_t rest[PRIVATE_MR_ROOM];
	} private_fields;
};

struct mr_request {
	struct ibv_pd *pd;
	void *address;
	size_t length;
	uint64_t iova;
	unsigned access;
	struct user_dm *dm;
};

struct user_ah {
	struct object object;
	struct ah ah;
};

struct ah_request {
	struct ibv_pd *pd;
	const struct ibv_ah_attr *attr;
};

static int check_device_memory(const struct object *object, const struct mr_request *request)
{
	const struct device_memory *memory = &request->dm->memory;

	if ((request->access & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND)) !=
	    IBV_ACCESS_ZERO_BASED)
		return object_refuse(object, EINVAL, "reg_dm_mr",
		                     "device memory must be zero-based, and not on demand");
	if (!device_memory_contains(memory, request->iova - (uintptr_t)memory->bytes,
	                            request->length))
		return object_refuse(object, EINVAL, "reg_dm_mr",
		                     "the range is outside the device memory");
	return object_check_part(object, &request->dm->object);
}

static int make_mr(struct object *object, struct context *context UNUSED, void *argument)
{
	struct user_mr *mr = container_of(object, struct user_mr, object);
	const struct mr_request *request = argument;
	const int refusal = object_check_part(object, &user_pd(request->pd)->object)
	                            ?: request->dm ? check_device_memory(object, request)
	                                           : 0;

	if (refusal)
		return refusal;
	pinning_start(hca_memory(object->stack->hca));
	const int result =
		region_register(object->stack->hca, pd_of(request->pd), request->address,
	                        request->length, request->iova, request->access, &mr->region);

	if (result < 0)
		return result;
	const uint32_t key = region_key(mr->region);

	mr->verbs = (struct ibv_mr){
		.pd = request->pd, .length = request->length, .lkey = key, .rkey = key
	};
	object_show(object, &mr->verbs);
	mr->private_fields.access = request->access;
	mr->dm = request->dm;
	if (mr->dm)
		mr->dm->users++;
	return 0;
}

static int unmake_mr(struct object *object)
{
	struct user_mr *mr = container_of(object, struct user_mr, object);
	const int result = region_deregister(mr->region);

	if (result < 0)
		return result;
	if (mr->dm)
		mr->dm->users--;
	return 0;
}

static struct ibv_mr *create_mr(struct mr_request request)
{
	return OBJECT_CREATE(struct user_mr, request.pd->context, &request, make_mr, unmake_mr,
	                     .quota = QUOTA_MR, .create_verb = "reg_mr", .destroy_verb = "dereg_mr",
	                     .busy = "a window is bound to the region");
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                             int access)
{
	return create_mr((struct mr_request){ pd, address, length, iova, (unsigned)access, NULL });
}

static struct ibv_mr *reg_mr_without_iova(struct ibv_pd *pd, void *address, size_t length,
                                          int access)
{
	return reg_mr(pd, address, length, (uintptr_t)address, access);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *verbs, uint64_t offset,
                                size_t length, unsigned access)
{
	struct user_dm *dm = user_dm(verbs);
	const uintptr_t start = (uintptr_t)dm->memory.bytes + offset;

	return create_mr((struct mr_request){ pd, (void *)start, length, start, access, dm });
}

static int check_change(const struct user_mr *mr, int flags, struct ibv_pd *pd)
{
	if (mr->dm)
		return object_refuse(&mr->object, EOPNOTSUPP, "rereg_mr",
		                     "the region is on device memory");
	if (!flags)
		return object_refuse(&mr->object, EINVAL, "rereg_mr",
		                     "the flags ask for no change");
	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		return 0;
	if (!pd || pd->context != mr->verbs.context)
		return object_refuse(&mr->object, EINVAL, "rereg_mr",
		                     "the new PD must be of the region's context");
	return object_check(&user_pd(pd)->object, "rereg_mr");
}

static int rereg_mr(struct ibv_mr *verbs, int flags, struct ibv_pd *pd, void *address,
                    size_t length, int access)
{
	struct user_mr *mr = container_of(verbs, struct user_mr, verbs);
	const bool moves = flags & IBV_REREG_MR_CHANGE_PD;
	const int refusal = object_check(&mr->object, "rereg_mr") ?: check_change(mr, flags, pd);

	if (refusal)
		return verb_result(refusal);
	const struct region_change change = { flags, moves ? pd_of(pd) : NULL, address, length,
		                              (unsigned)access };

	return verb_result(region_reregister(mr->region, &change));
}

static int advise_mr(struct ibv_pd *verbs, enum ibv_advise_mr_advice advice, uint32_t flags,
                     struct ibv_sge *ranges, uint32_t count)
{
	const struct stack *stack = attach_stack();

	if (!stack)
		return verb_result(-EIO);
	return verb_result(
		object_check(&user_pd(verbs)->object, "advise_mr")
			?: regions_advise(stack->hca, pd_of(verbs), advice, flags, ranges, count));
}

static int dereg_mr(struct ibv_mr *verbs)
{
	return object_destroy(&container_of(verbs, struct user_mr, verbs)->object);
}

static int make_ah(struct object *object, struct context *context UNUSED, void *argument)
{
	const struct ah_request *request = argument;
	struct ah *ah = &container_of(object, struct user_ah, object)->ah;

	object_show(object, &ah->verbs);
	return object_check_part(object, &user_pd(request->pd)->object)
	               ?: ah_create(object->stack->hca, pd_of(request->pd), request->attr, ah);
}

static int unmake_ah(struct object *object)
{
	ah_destroy(&container_of(object, struct user_ah, object)->ah);
	return 0;
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	static const struct object_kind kind = {
		.size = sizeof(struct user_ah),
		.quota = QUOTA_AH,
		.create_verb = "create_ah",
		.destroy_verb = "destroy_ah",
		.create = make_ah,
		.destroy = unmake_ah,
	};
	struct user_ah *ah = object_create(&kind, pd->context, &(struct ah_request){ pd, attr });

	return ah ? &ah->ah.verbs : NULL;
}

static int destroy_ah(struct ibv_ah *verbs)
{
	return object_destroy(&container_of(verbs, struct user_ah, ah.verbs)->object);
}

void verbs_offer_memory(struct verbs_context *context, bool with_iova)
{
	struct ibv_context_ops *ops = &context->context.ops;

	SET_MIRROR(ops, reg_mr, with_iova ? (void *)reg_mr : (void *)reg_mr_without_iova);
	SET_MIRROR(ops, rereg_mr, rereg_mr);
	SET_MIRROR(ops, dereg_mr, dereg_mr);
	context->reg_dm_mr = reg_dm_mr;
	context->advise_mr = advise_mr;
	SET_MIRROR(ops, create_ah, create_ah);
	SET_MIRROR(ops, destroy_ah, destroy_ah);
}
