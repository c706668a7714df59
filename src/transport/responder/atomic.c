/* Compare-and-swap and fetch-and-add, and the results that are kept for a repeated request. */
#include "transport/responder/job.h"

/* A zero-based region or window may start anywhere, and the CPU needs the memory itself aligned. */
bool job_word_is_aligned(struct job *job, const struct extents *extents)
{
	if (likely((uintptr_t)extents->parts[0].iov_base % sizeof(uint64_t) == 0))
		return true;
	return job_refuse_invalid(job, UNALIGNED_MEMORY, job_receiver(job),
	                          job->packet->virtual_address);
}

static void answer_atomic(struct job *job, uint64_t original)
{
	job_reply(job, &(struct packet){ .opcode = IBV_OPCODE_RC_ATOMIC_ACKNOWLEDGE,
	                                 .psn = job->packet->psn,
	                                 .syndrome = SYNDROME_ACK_NO_CREDITS,
	                                 .original = original });
}

void repeat_atomic(struct job *job)
{
	const struct atomic_result *results = job->responder->atomics;

	for (size_t i = 0; i < HCA_MAX_RD_ATOMIC; i++)
		if (results[i].valid && results[i].psn == job->packet->psn)
			answer_atomic(job, results[i].original);
}

static bool operate(struct job *job, struct extents *extents, struct atomic_step *step)
{
	if (!job_copy_out_earlier(job, extents) || (job->space.foreign && !job->delivery->sender))
		return job_divert(job);

	const enum copy_result result = memory_atomic(&job->space, extents, step);

	/* The owner's memory may still be open to other requests. */
	return result == COPY_REFUSED ? job_divert(job) : job_copied(job, result);
}

bool respond_to_atomic(struct job *job)
{
	struct responder *responder = job->responder;
	const struct packet *packet = job->packet;
	const struct ibv_sge range = { packet->virtual_address, sizeof(uint64_t), packet->rkey };
	struct atomic_step step = { job_is(job, IBV_OPCODE_RC_FETCH_ADD), packet->swap_or_add,
		                    packet->compare };
	struct extents extents;

	if (unlikely(job_model(job)->atomic_cap == IBV_ATOMIC_NONE))
		return job_refuse_missing(job, "an atomic", "atomics");
	if (unlikely(range.addr % sizeof(uint64_t)))
		return job_refuse_invalid(job, UNALIGNED_ATOMIC, job_receiver(job), range.addr);
	if (!job_authorise(job, (struct stretch){ &range, 0, range.length },
	                   IBV_ACCESS_REMOTE_ATOMIC, &extents) ||
	    !job_word_is_aligned(job, &extents) || !operate(job, &extents, &step))
		return false;
	responder->atomics[responder->next_atomic++ % HCA_MAX_RD_ATOMIC] =
		(struct atomic_result){ packet->psn, true, step.value };
	route_tally_request(&responder->route, HW_RX_ATOMIC_REQUESTS);
	job_advance(job, 1);
	answer_atomic(job, step.value);
	return true;
}
