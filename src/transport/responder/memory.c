/* What a request may touch of the owner's memory, and how it gets there. */
#include "transport/responder/job.h"
#include "transport/window.h"

/* How long a sender lets a polling receiver catch up, before it copies payloads out itself. */
enum {
	COPY_OUT_SPINS = 200
};

static const char *operation(const struct job *job)
{
	if (job->traits & OP_SEND)
		return "a Send";
	return job->traits & OP_WRITE ? "a Write" : job->traits & OP_READ ? "a Read" : "an atomic";
}

bool job_may_page(struct job *job)
{
	return qp_can_page(job->hca->fabric, job->qp, job->traits, true) ||
	       job_refuse(job, SYNDROME_NAK_OPERATION, IBV_WC_LOC_PROT_ERR,
	                  failure(NO_REMOTE_PAGING, operation(job), job_receiver(job),
	                          job_model(job)->title));
}

/* For an R_Key that no region grants. */
static bool authorise_by_window(struct job *job, unsigned access, struct extents *extents)
{
	const struct fabric *fabric = job->hca->fabric;
	struct ibv_sge range = extents->refused;
	struct failure fault;

	if (window_translate(fabric, job->domain, job->qp, access, &range, &fault) &&
	    extents_resolve(fabric, job->domain, (struct stretch){ &range, 0, range.length }, 0,
	                    extents))
		return job_may_use(job, extents);
	return job_refuse(job, SYNDROME_NAK_ACCESS, IBV_WC_LOC_ACCESS_ERR,
	                  failure(BAD_RKEY, operation(job), job_receiver(job), fault));
}

bool job_authorise(struct job *job, struct stretch stretch, unsigned access,
                   struct extents *extents)
{
	switch (remote_access_check(job->hca->fabric, job->qp, job->domain, stretch, access,
	                            extents)) {
	case REQUEST_FITS:
		return job_may_use(job, extents);
	case REQUEST_NOT_ALLOWED:
		return job_refuse_invalid(job, QP_ACCESS_DENIED, operation(job), job_receiver(job),
		                          job->qp->attr.qp_access_flags);
	case REQUEST_NO_ROOM:
		return job_refuse_invalid(job, NO_RESPONDER_RESOURCES, operation(job),
		                          job_receiver(job));
	default:
		return authorise_by_window(job, access, extents);
	}
}

/* False if such a payload waits in the CQ, and we cannot copy it out. */
static bool clear_cq(const struct address_space *space, struct cq_record *cq,
                     struct copy_out_filter filter)
{
	for (struct backoff wait = { .spins = COPY_OUT_SPINS };
	     cq_has_payload(space->memory->fabric, cq, &filter);) {
		/* An XRC QP may still hold another program's receive, with its addresses. */
		if (record_owner(&cq->record) != record_handle(&space->process->record))
			break;
		if (!space->foreign) {
			struct cq *ours = cq->cookie;

			if (ours)
				cq_copy_out_all(ours);
			break;
		}
		if (!backoff_pause(&wait))
			return cq_copy_out_for_owner(cq, *space);
	}
	return true;
}

bool responder_copy_out_earlier(const struct address_space *space, const struct qp_record *qp,
                                struct responder *responder, bool writes,
                                const struct extents *extents)
{
	const struct fabric *fabric = space->memory->fabric;
	struct cq_record *own = segment_at(&fabric->segment, qp->recv_cq);

	if (unlikely(responder->has_bounced) && writes) {
		if (!clear_cq(space, own, (struct copy_out_filter){ .qp = qp }))
			return false;
		responder->has_bounced = false;
	}
	for (uint32_t part = 0; part < extents->count; part++) {
		const uint64_t start = (uintptr_t)extents->parts[part].iov_base;
		const struct copy_out_filter range = { start, start + extents->parts[part].iov_len,
			                               NULL };

		if (!clear_cq(space, own, range))
			return false;
		for (size_t i = 0; i < REGION_CQS && extents->regions[part]->cqs[i]; i++) {
			struct cq_record *cq = pool_find(&fabric->segment, POOL_CQ,
			                                 extents->regions[part]->cqs[i]);

			if (cq && cq != own && !clear_cq(space, cq, range))
				return false;
		}
	}
	return true;
}

bool job_copied(struct job *job, enum copy_result result)
{
	if (likely(result == COPY_DONE))
		return true;
	if (result == COPY_FAULT)
		return job_refuse(job, SYNDROME_NAK_OPERATION, IBV_WC_LOC_PROT_ERR,
		                  failure(NO_PAGE, job_receiver(job)));
	/* Later requests try again, since a region that is being made mappable is indirect. */
	if (result == COPY_REFUSED && job->space.indirect)
		return job_divert(job);
	if (result != COPY_GONE)
		job->verdict = result == COPY_AGAIN ? VERDICT_AGAIN : VERDICT_UNREACHABLE;
	return false;
}

bool job_store(struct job *job, struct extents *extents, const struct payload *payload)
{
	const bool in_order = job->traits & (OP_WRITE | OP_LAST);

	if (unlikely(!job_copy_out_earlier(job, extents)))
		return job_divert(job);
	return job_copied(job, memory_store(&job->space, extents, payload, in_order));
}
