#include "mem/copy.h"

#include "base/sys.h"
#include "mem/view.h"

bool remote_is_reachable(const struct address_space *remote)
{
	return remote->mapped ||
	       (!remote->indirect && memory_may_cross(remote->memory, remote->process));
}

static uint8_t *our_mapping(const struct address_space *remote, const struct region_record *region,
                            uint32_t length)
{
	if (region->in_segment)
		return segment_at(&remote->memory->fabric->segment, region->in_segment);
	return view_of(remote->memory->views, region, remote->process, length);
}

struct payload remote_payload(struct address_space *remote, struct extents *extents)
{
	struct payload payload = extents_payload(extents);

	remote->indirect = extents_are_indirect(extents);
	uint8_t *mapping = extents->count == 1 && !remote->indirect
	                           ? our_mapping(remote, extents->regions[0], extents->length)
	                           : NULL;

	remote->mapped = mapping || !extents->count;
	if (mapping)
		extents->parts[0].iov_base = mapping + ((uintptr_t)extents->parts[0].iov_base -
		                                        extents->regions[0]->address);
	payload.remote = remote;
	return payload;
}

/* The size of the aligned word, of up to eight bytes, that ends the part. */
static size_t tail_of(const struct iovec *part)
{
	const uintptr_t end = (uintptr_t)part->iov_base + part->iov_len;
	size_t size = sizeof(uint64_t);

	while (end & (size - 1) || size > part->iov_len)
		size /= 2;
	return size;
}

static void store_word(uint8_t *to, const uint8_t *from, size_t size)
{
	union {
		uint64_t u64;
		uint32_t u32;
		uint16_t u16;
		uint8_t u8;
	} word = { 0 };

	memcpy(&word, from, size);
	if (size == 8)
		__atomic_store_n((uint64_t *)to, word.u64, __ATOMIC_RELEASE);
	else if (size == 4)
		__atomic_store_n((uint32_t *)to, word.u32, __ATOMIC_RELEASE);
	else if (size == 2)
		__atomic_store_n((uint16_t *)to, word.u16, __ATOMIC_RELEASE);
	else
		__atomic_store_n(to, word.u8, __ATOMIC_RELEASE);
}

static bool move(const struct section *guard, const struct iovec *to, const uint8_t *from,
                 size_t tail)
{
	uint8_t *start = to->iov_base;
	const size_t body = to->iov_len - tail;

	if (guard && guarded_copy_works())
		return guarded_copy(start, from, body, tail, &guard->cancelled,
		                    section_sequence(guard));
	if (guard && section_is_cancelled(guard))
		return false;
	memmove(start, from, body);
	if (tail)
		store_word(start + body, from + body, tail);
	return true;
}

static enum copy_result copy_mapped(const struct payload *to, const struct payload *from,
                                    bool in_order, const struct section *guard)
{
	const struct iovec *target = to->parts, *source = from->parts;
	size_t target_done = 0, source_done = 0;

	for (size_t left = to->length; left;) {
		const struct iovec piece = {
			(uint8_t *)target->iov_base + target_done,
			MIN(target->iov_len - target_done, source->iov_len - source_done),
		};

		left -= piece.iov_len;
		if (!move(guard, &piece, (const uint8_t *)source->iov_base + source_done,
		          in_order && !left ? tail_of(&piece) : 0))
			return COPY_AGAIN;
		if ((target_done += piece.iov_len) == target->iov_len) {
			target++;
			target_done = 0;
		}
		if ((source_done += piece.iov_len) == source->iov_len) {
			source++;
			source_done = 0;
		}
	}
	return COPY_DONE;
}

/* Puts the far side's parts where their owner can cancel them. Returns how many there are. */
static size_t announce(struct section *section, const struct payload *far, bool in_order)
{
	if (!far->count)
		return 0;
	struct iovec *last = &section->remote[far->count - 1];

	memcpy(section->remote, far->parts, far->count * sizeof(*far->parts));
	const size_t tail = tail_of(&far->parts[far->count - 1]);
	const size_t body = far->parts[far->count - 1].iov_len - tail;

	if (!in_order || !body)
		return far->count;
	last[0].iov_len = body;
	last[1] = (struct iovec){ (uint8_t *)last->iov_base + body, tail };
	return far->count + 1;
}

static long cross(const struct payload *near, const struct payload *far, bool writing,
                  bool in_order)
{
	struct section *section = far->remote->section;
	const size_t count = announce(section, far, in_order);
	const long pid = far->remote->process->pid;

	atomic_thread_fence(memory_order_seq_cst);
	if (section_is_cancelled(section))
		return -ECANCELED;
	if (!process_record_alive(far->remote->process))
		return -ESRCH;
	return writing ? sys(process_vm_writev, pid, near->parts, (size_t)near->count,
	                     section->remote, count, 0L)
	               : sys(process_vm_readv, pid, near->parts, (size_t)near->count,
	                     section->remote, count, 0L);
}

static enum copy_result judge(const struct address_space *remote, long result)
{
	if (result == -ESRCH || !process_record_alive(remote->process))
		return COPY_GONE;
	if (section_is_cancelled(remote->section))
		return COPY_AGAIN;
	if (result >= 0 || result == -EFAULT || result == -ENOMEM)
		return COPY_FAULT;
	*memory_refusal(remote->memory, remote->process) = record_handle(&remote->process->record);
	return COPY_REFUSED;
}

/* The kernel moves just under 2 GiB in a call, and a message may be 2 GiB. */
enum {
	CALL_MAX = 1 << 30
};

static struct payload slice(const struct payload *whole, size_t offset, struct iovec *parts)
{
	struct payload part = { parts, 0, 0, whole->remote };

	for (uint32_t i = 0; i < whole->count && part.length < CALL_MAX; i++) {
		const size_t skipped = MIN(offset, whole->parts[i].iov_len);
		const size_t size = MIN(whole->parts[i].iov_len - skipped, CALL_MAX - part.length);

		offset -= skipped;
		if (size)
			parts[part.count++] =
				(struct iovec){ (uint8_t *)whole->parts[i].iov_base + skipped,
				                size };
		part.length += (uint32_t)size;
	}
	return part;
}

static enum copy_result copy_in_one_call(const struct payload *near, const struct payload *far,
                                         bool writing, bool in_order)
{
	long result = cross(near, far, writing, in_order);

	/* A cancellation that was meant for an earlier critical section may have cut it short. */
	if (unlikely(result >= 0 && result != far->length))
		result = cross(near, far, writing, in_order);
	return likely(result == far->length) ? COPY_DONE : judge(far->remote, result);
}

static COLD enum copy_result copy_in_slices(const struct payload *near, const struct payload *far,
                                            bool writing, bool in_order)
{
	struct iovec near_parts[HCA_MAX_SGE + 1], far_parts[HCA_MAX_SGE];
	enum copy_result result = COPY_DONE;

	for (size_t done = 0; done < far->length && result == COPY_DONE; done += CALL_MAX) {
		const struct payload here = slice(near, done, near_parts);
		const struct payload there = slice(far, done, far_parts);

		result = copy_in_one_call(&here, &there, writing, in_order);
	}
	return result;
}

enum copy_result payload_move(const struct payload *to, const struct payload *from, bool in_order)
{
	const struct address_space *remote = to->remote ?: from->remote;

	if (!remote || remote->mapped)
		return copy_mapped(to, from, in_order, remote ? remote->section : NULL);
	if (!remote_is_reachable(remote))
		return COPY_REFUSED;

	const bool writing = to->remote;
	const struct payload *near = writing ? from : to, *far = writing ? to : from;

	return likely(far->length && far->length <= CALL_MAX)
	               ? copy_in_one_call(near, far, writing, writing && in_order)
	               : copy_in_slices(near, far, writing, writing && in_order);
}
