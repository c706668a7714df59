/* Protection domains and memory regions. */
#include "base/memcheck.h"
#include "base/ptracer.h"
#include "mem/mappable.h"
#include "mem/pin_table.h"
#include "subnet/settings.h"
#include "transport/explain.h"
#include "verbs/driver.h"
#include "verbs/memlock.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
	KNOWN_ACCESS = IBV_ACCESS_LOCAL_WRITE | REGION_REMOTE | IBV_ACCESS_MW_BIND |
	               IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |
	               IBV_ACCESS_OPTIONAL_RANGE,
};

/* What a program asks to register. */
struct span {
	void *address;
	size_t length;
	uint64_t iova;
	unsigned access;
};

struct region {
	struct hca *hca;
	struct pd *pd;
	struct region_record *shared;
	uint32_t key;
	struct span span;
	struct pin pin; /* not attached if the memory is on demand, or in the segment */
};

int pd_alloc(struct hca *hca, uint32_t node, struct pd *pd)
{
	const int result = verb_permitted(hca, node, "alloc_pd");

	if (!result)
		*pd = (struct pd){ .node = node, .number = driver_of(hca)->next_pd++ };
	return result;
}

int pd_dealloc(const struct pd *pd)
{
	return pd->users ? -EBUSY : 0;
}

static bool is_ours(const struct hca *hca, const struct span *span)
{
	return !(span->access & IBV_ACCESS_ON_DEMAND) &&
	       segment_contains(&hca->fabric->segment, span->address, span->length);
}

/* An on-demand region of the whole address space. */
static bool is_implicit(const struct span *span)
{
	return span->access & IBV_ACCESS_ON_DEMAND && !span->address && !span->iova &&
	       span->length == SIZE_MAX;
}

static int check_paging(struct hca *hca, uint32_t node, const char *verb, bool implicit)
{
	const uint32_t caps = adapter_of(hca->fabric, node)->general_odp_caps;

	return verb_check_feature(hca, node, verb, caps & IBV_ODP_SUPPORT, "on-demand paging")
	               ?: verb_check_feature(hca, node, verb,
	                                     !implicit || caps & IBV_ODP_SUPPORT_IMPLICIT,
	                                     "implicit on-demand paging");
}

static int check_model(struct hca *hca, uint32_t node, const char *verb, const struct span *span)
{
	const struct adapter_model *model = adapter_of(hca->fabric, node);
	const int refusal = span->access & IBV_ACCESS_ON_DEMAND
	                            ? check_paging(hca, node, verb, is_implicit(span))
	                            : 0;

	if (refusal || is_implicit(span))
		return refusal;
	if (!span->length && model->quirks.refuses_empty_region)
		return verb_fail(hca, node, EINVAL, verb,
		                 adapter_lacks(model, "regions of 0 bytes"));
	return verb_check_limit(hca, node, verb, "the length", span->length, "max_mr_size",
	                        model->max_mr_size);
}

static const char *fault_in_request(const struct hca *hca, const struct span *span)
{
	const uint64_t page = (uint64_t)getpagesize();
	const uintptr_t address = (uintptr_t)span->address;
	const unsigned access = span->access;

	if (access & ~(unsigned)KNOWN_ACCESS)
		return "an access flag is unknown";
	if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too";
	if (is_implicit(span))
		return NULL;
	if (!span->length && is_ours(hca, span))
		return NULL;
	/* Linux asks only that the range touch a page. */
	if (!span->length && address % page == 0)
		return "the length is 0, and the address is at the start of a page";
	if ((address ^ span->iova) % page)
		return "the IOVA and the address must have the same offset in a page";
	if (align_up(address + span->length, page) <= address ||
	    span->iova + span->length < span->iova)
		return "the range runs past the end of the address space";
	return NULL;
}

static uint64_t pinned_bytes(const struct span *span)
{
	const uint64_t page = (uint64_t)getpagesize();

	return span->access & IBV_ACCESS_ON_DEMAND
	               ? 0
	               : align_up((uintptr_t)span->address % page + span->length, page);
}

static bool needs_ptracer(const struct hca *hca, const struct span *span)
{
	return hca->memory.cross_memory && span->access & (REGION_WRITABLE | REGION_REMOTE) &&
	       !is_ours(hca, span);
}

static void count_on_demand(struct hca *hca, const struct span *span, int change)
{
	if (span->access & IBV_ACCESS_ON_DEMAND)
		mappable_count_on_demand(&hca->memory, change);
}

/* `pages` is NULL if the region has no new ones to pin. */
static void publish(struct region *region, const struct span *span, struct page_run *pages)
{
	const struct segment *segment = &region->hca->fabric->segment;
	struct region_record *record = region->shared;

	if (needs_ptracer(region->hca, span))
		ptracer_allow();
	if (needs_ptracer(region->hca, &region->span))
		ptracer_disallow();
	count_on_demand(region->hca, span, 1);
	region->span = *span;
	record->pd = region->pd->number;
	record->access &= region->pin.region ? REGION_INDIRECT : 0;
	record->access |= span->access;
	record->iova = span->access & IBV_ACCESS_ZERO_BASED ? 0 : span->iova;
	record->length = span->length;
	record->address = (uintptr_t)span->address;
	record->in_segment =
		is_ours(region->hca, span) ? segment_offset(segment, span->address) : 0;
	for (size_t i = 0; i < REGION_CQS; i++)
		record->cqs[i] = 0;
	record->more_cqs = false;
	record->revision++;
	if (pages)
		pin_attach(&region->hca->memory, &region->pin, record, pages);
	record->key = record->copy_out_key = region->key;
	observe(region->hca, region_opened, region->hca, record);
	if (span->access & IBV_ACCESS_LOCAL_WRITE && span->address)
		memcheck_expect_writes((uintptr_t)span->address, span->length);
}

/*
 * Charges for the pages, in place of `replaced` bytes that stay charged meanwhile. Unless `pages`
 * is NULL, it also faults them in and gets ready to pin them.
 */
static int get_pages(struct hca *hca, uint32_t node, const char *verb, const struct span *span,
                     uint64_t replaced, struct page_run **pages)
{
	const uint64_t bytes = pinned_bytes(span);
	const bool writable = span->access & REGION_WRITABLE;
	const char *fault = fault_in_request(hca, span);
	int result = fault ? verb_refuse(hca, node, EINVAL, verb, fault)
	                   : memlock_charge(hca, verb, bytes, replaced);

	if (result || !bytes || is_ours(hca, span) || !pages)
		return result;
	if (pages_populate((uintptr_t)span->address, span->length, writable))
		result = verb_refuse(
			hca, node, EFAULT, verb,
			writable ? "part of the range is not mapped, or is read-only"
				 : "part of the range is not mapped, or cannot be read");
	else if (!(*pages = pin_reserve(&hca->memory)))
		result = -ENOMEM;
	if (result)
		memlock_refund(hca, bytes);
	return result;
}

int region_register(struct hca *hca, struct pd *pd, void *address, size_t length, uint64_t iova,
                    unsigned access, struct region **result)
{
	const struct span span = { address, length, iova, access };
	int refusal = verb_permitted(hca, pd->node, "reg_mr")
	                      ?: check_model(hca, pd->node, "reg_mr", &span);

	if (refusal)
		return refusal;
	struct region *region = malloc(sizeof(*region));
	struct region_record *record = region ? region_claim(&hca->memory) : NULL;
	struct page_run *pages = NULL;

	if (!record) {
		free(region);
		return verb_refuse(hca, pd->node, ENOMEM, "reg_mr",
		                   "the fabric has max_mr regions, or shared memory is full");
	}
	refusal = get_pages(hca, pd->node, "reg_mr", &span, 0, &pages);
	if (refusal) {
		hca_release(hca, POOL_REGION, &record->record);
		free(region);
		return refusal;
	}
	*region = (struct region){
		.hca = hca, .pd = pd, .shared = record, .key = region_make_key(&hca->memory, record)
	};
	pd->users++;
	publish(region, &span, pages);
	*result = region;
	return 0;
}

uint32_t region_key(const struct region *region)
{
	return region->key;
}

static void copy_out_waiting_payloads(struct hca *hca, const struct region_record *region)
{
	process_lock(hca->process);
	if (region->more_cqs)
		list_for_each(struct cq, cq, &hca->cqs, link)
			cq_copy_out_all(cq);
	for (size_t i = 0; i < REGION_CQS; i++) {
		const struct cq_record *cq = hca_find(hca, POOL_CQ, region->cqs[i]);

		if (cq && record_owner(&cq->record) == hca->process->handle && cq->cookie)
			cq_copy_out_all(cq->cookie);
	}
	process_unlock(hca->process);
}

/* On return nobody touches its memory any more. */
static void withdraw(struct region *region)
{
	struct hca *hca = region->hca;

	region->shared->key = 0;
	grace_period_wait_own(&hca->memory);
	copy_out_waiting_payloads(hca, region->shared);
	region->shared->copy_out_key = 0;
	count_on_demand(hca, &region->span, -1);
}

static int check_changeable(const struct region *region)
{
	struct hca *hca = region->hca;
	const struct adapter_model *model = adapter_of(hca->fabric, region->pd->node);

	if (!adapter_has(model, FEATURE_REREGISTRATION))
		return verb_fail(hca, region->pd->node, EOPNOTSUPP, "rereg_mr",
		                 adapter_lacks(model, "way to change a region"));
	if (windows_use(hca, region->shared))
		return verb_refuse(hca, region->pd->node, EBUSY, "rereg_mr",
		                   "a window is bound to the region");
	return 0;
}

int region_reregister(struct region *region, const struct region_change *change)
{
	struct hca *hca = region->hca;
	const uint64_t old_bytes = pinned_bytes(&region->span);
	struct span span = region->span;

	if (change->flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		span = (struct span){ change->address, change->length, (uintptr_t)change->address,
			              span.access };
	if (change->flags & IBV_REREG_MR_CHANGE_ACCESS)
		span.access = change->access;
	/* As in Linux, pages are looked up again only for a new range, or to make them writable. */
	const bool keeps_pages =
		!(change->flags & IBV_REREG_MR_CHANGE_TRANSLATION) && region->pin.region &&
		pinned_bytes(&span) &&
		(region->span.access & REGION_WRITABLE || !(span.access & REGION_WRITABLE));
	struct page_run *pages = NULL;
	const int refusal = verb_permitted(hca, region->pd->node, "rereg_mr")
	                            ?: check_changeable(region) ?: check_model(hca, region->pd->node, "rereg_mr", &span)
	                            ?: get_pages(hca, region->pd->node, "rereg_mr", &span, old_bytes, keeps_pages ? NULL : &pages);

	if (refusal)
		return refusal;
	if (change->flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		observe(hca, region_closes, hca, region->shared);
	withdraw(region);
	if (!keeps_pages)
		pin_detach(&hca->memory, &region->pin);
	memlock_refund(hca, old_bytes);
	if (change->flags & IBV_REREG_MR_CHANGE_PD) {
		region->pd->users--;
		region->pd = change->pd;
		region->pd->users++;
	}
	publish(region, &span, pages);
	mappable_release(&hca->memory);
	return 0;
}

int region_deregister(struct region *region)
{
	struct hca *hca = region->hca;

	if (!hca->process->inherited) {
		if (windows_use(hca, region->shared))
			return -EBUSY;
		observe(hca, region_closes, hca, region->shared);
		withdraw(region);
		pin_detach(&hca->memory, &region->pin);
		mappable_release(&hca->memory);
		if (needs_ptracer(hca, &region->span))
			ptracer_disallow();
		hca_release(hca, POOL_REGION, &region->shared->record);
	}
	memlock_refund(hca, pinned_bytes(&region->span));
	region->pd->users--;
	free(region);
	return 0;
}

static int advise_range(struct hca *hca, const struct pd *pd, enum ibv_advise_mr_advice advice,
                        bool waits, const struct ibv_sge *range)
{
	const struct region_record *region = region_at_key(hca->fabric, range->lkey);
	const bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	const struct domain domain = { hca->process->handle, pd->number };
	const unsigned access = writable ? IBV_ACCESS_LOCAL_WRITE : 0;
	const enum access_fault fault = region_check(region, domain, range, access);

	if (fault)
		return verb_fail(hca, pd->node,
		                 fault == ACCESS_OUT_OF_BOUNDS ? EFAULT
		                 : fault == ACCESS_UNKNOWN_KEY ? ENOENT
		                                               : EPERM,
		                 "advise_mr", access_fault(hca->fabric, domain, range, access));
	if (!(region->access & IBV_ACCESS_ON_DEMAND))
		return verb_refuse(hca, pd->node, EINVAL, "advise_mr",
		                   "the region is not on demand");
	/* We have no page table of our own to fill with the pages that are present. */
	if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || !range->length)
		return 0;
	const int result = pages_populate(region->address + range->addr - region->iova,
	                                  range->length, writable);

	return waits && result ? verb_refuse(hca, pd->node, -result, "advise_mr",
	                                     "part of the range has no usable page")
	                       : 0;
}

int regions_advise(struct hca *hca, const struct pd *pd, enum ibv_advise_mr_advice advice,
                   uint32_t flags, const struct ibv_sge *ranges, uint32_t count)
{
	if (hca->process->defunct)
		return -EIO;
	int result = check_paging(hca, pd->node, "advise_mr", false);

	if (result)
		return result;
	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return verb_refuse(hca, pd->node, EOPNOTSUPP, "advise_mr", "the advice is unknown");
	if (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH || !count)
		return verb_refuse(hca, pd->node, EINVAL, "advise_mr",
		                   "a flag is unknown, or the list is empty");
	for (uint32_t i = 0; i < count && !result; i++)
		result = advise_range(hca, pd, advice, flags, &ranges[i]);
	return result;
}

/* clang-format off */
const struct setting_definition memory_settings[] = {
	{ SETTING_MEMLOCK, "memlock", TAKES_SIZE, UINT64_MAX, "a size, such as 65536 or 64K, or unlimited",
	  .words = { { "unlimited", UINT64_MAX } } },
	{ 0 },
};
/* clang-format on */
