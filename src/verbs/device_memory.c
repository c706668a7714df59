/* The adapter's own memory is a block of the segment, which peers reach without a system call. */
#include "mem/grace.h"
#include "verbs/driver.h"

#include <errno.h>

enum {
	LOG_ALIGNMENT_MAX = 12
};

int device_memory_alloc(struct hca *hca, uint32_t node, size_t length, uint32_t log_alignment,
                        struct device_memory *memory)
{
	const uint32_t most = adapter_of(hca->fabric, node)->max_dm_size;
	const int refusal = verb_permitted(hca, node, "alloc_dm") ?: verb_check_feature(hca, node, "alloc_dm", most, "device memory") ?: verb_check_limit(hca, node, "alloc_dm", "length", length, "max_dm_size", most);

	if (refusal)
		return refusal;
	if (!length || log_alignment > LOG_ALIGNMENT_MAX)
		return verb_refuse(hca, node, EINVAL, "alloc_dm",
		                   "length must be from 1 to max_dm_size, and log_align_req at "
		                   "most 12");
	const uint64_t alignment = UINT64_C(1) << log_alignment;
	const bool fits =
		atomic_fetch_add(&driver_of(hca)->device_memory_used, length) + length <= most;
	const offset_t block = fits ? hca_allocate(hca, length + alignment - 1) : 0;

	if (!block) {
		driver_of(hca)->device_memory_used -= length;
		return verb_refuse(hca, node, ENOMEM, "alloc_dm",
		                   "the program would hold more than max_dm_size, or shared memory "
		                   "is full");
	}
	*memory = (struct device_memory){
		.bytes = segment_at(&hca->fabric->segment, align_up(block, alignment)),
		.length = length,
		.block = block,
	};
	return 0;
}

void device_memory_free(struct hca *hca, const struct device_memory *memory)
{
	driver_of(hca)->device_memory_used -= memory->length;
	process_lock(hca->process);
	if (!hca->process->inherited)
		free_after_grace_period(&hca->memory,
		                        &(struct deferred_free){ .blocks = { memory->block } });
	process_unlock(hca->process);
}
