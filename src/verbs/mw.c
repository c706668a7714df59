/* Allocating memory windows. transport/window.h binds them. */
#include "transport/window.h"
#include "verbs/driver.h"

#include <errno.h>
#include <stdlib.h>

struct window {
	struct hca *hca;
	struct pd *pd;
	struct region_record *shared;
	struct list link;
};

int window_alloc(struct hca *hca, struct pd *pd, enum ibv_mw_type type, struct window **result)
{
	const struct adapter_model *model = adapter_of(hca->fabric, pd->node);
	const int refusal = verb_permitted(hca, pd->node, "alloc_mw");

	if (refusal)
		return refusal;
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return verb_refuse(hca, pd->node, EINVAL, "alloc_mw", "the type must be 1 or 2");
	if (!adapter_has(model, type == IBV_MW_TYPE_1 ? FEATURE_WINDOW_1 : FEATURE_WINDOW_2))
		return verb_fail(hca, pd->node, EOPNOTSUPP, "alloc_mw",
		                 adapter_lacks(model, type == IBV_MW_TYPE_1
		                                              ? "memory windows of type 1"
		                                              : "memory windows of type 2"));
	struct window *window = malloc(sizeof(*window));
	struct region_record *record = window ? region_claim(&hca->memory) : NULL;

	if (!record) {
		free(window);
		return verb_refuse(hca, pd->node, ENOMEM, "alloc_mw",
		                   "the fabric has max_mr regions and windows, or shared memory is "
		                   "full");
	}
	*window = (struct window){ .hca = hca, .pd = pd, .shared = record };
	record->pd = pd->number;
	record->window.first_key = region_make_key(&hca->memory, record);
	record->window.type = (uint8_t)type;
	pd->users++;
	process_lock(hca->process);
	list_append(&driver_of(hca)->windows, &window->link);
	process_unlock(hca->process);
	*result = window;
	return 0;
}

void window_describe(const struct window *window, struct ibv_mw *verbs)
{
	verbs->rkey = window->shared->window.first_key;
	verbs->type = window->shared->window.type;
}

void window_dealloc(struct window *window)
{
	struct hca *hca = window->hca;

	process_lock(hca->process);
	list_remove(&window->link);
	process_unlock(hca->process);
	if (!hca->process->inherited)
		window_unbind(hca, &window->shared->window);
	hca_release(hca, POOL_REGION, &window->shared->record);
	window->pd->users--;
	free(window);
}

bool windows_use(struct hca *hca, const struct region_record *region)
{
	bool used = false;

	if (!(region->access & IBV_ACCESS_MW_BIND))
		return false;
	process_lock(hca->process);
	list_for_each(struct window, window, &driver_of(hca)->windows, link)
		used |= window->shared->window.key &&
		        window->shared->window.region_key == region->key;
	process_unlock(hca->process);
	return used;
}
