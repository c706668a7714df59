#include "cli/check/results.h"

#include "cli/allocate.h"
#include "cli/check/stacks.h"
#include "cli/check/text.h"

struct run *results_add_run(struct results *results, uint64_t seed)
{
	struct run *run = append_to(results->runs, results->run_count);

	*run = (struct run){ .seed = seed };
	return run;
}

static bool is_repeat(const struct result *a, const struct result *b)
{
	bool equal = strcmp(a->kind, b->kind) == 0 && a->is_error == b->is_error &&
	             a->cause == b->cause && (a->cause || a->stack_count == b->stack_count);

	for (uint32_t i = 0; equal && !a->cause && i < a->stack_count; i++)
		equal = stack_equals(&a->stacks[i], &b->stacks[i]);
	return equal;
}

static struct result *merge(struct results *results, struct result *found, const struct run *run)
{
	struct suppression *suppression = suppressions_find(&results->suppressions, found->kind,
	                                                    found->stacks, found->stack_count);

	if (suppression)
		suppression->used = true;
	for (uint32_t i = 0; i < results->count; i++)
		if (results->all[i]->suppression == suppression &&
		    is_repeat(results->all[i], found)) {
			result_free(found);
			return results->all[i];
		}
	struct result *result = allocate(1, sizeof(*result));

	*result = *found;
	result->seed = run->seed;
	result->point = run->point;
	result->suppression = suppression;
	*append_to(results->all, results->count) = result;
	if (!suppression)
		text_print_result(result);
	return result;
}

struct result *results_add(struct results *results, struct result *found)
{
	struct run *run = &results->runs[results->run_count - 1];
	struct result *result = merge(results, found, run);

	for (uint32_t i = 0; i < run->found_count; i++)
		if (run->found[i] == result)
			return result;
	*append_to(run->found, run->found_count) = result;
	run->has_error |= result->is_error && !result->suppression;
	result->runs++;
	return result;
}

void result_free(struct result *result)
{
	for (uint32_t i = 0; i < result->stack_count; i++)
		free(result->stacks[i].frames);
	free(result->stacks);
	free(result->text);
	free(result->details);
}

struct totals results_total(const struct results *results)
{
	struct totals totals = { 0 };

	results_for_each(result, results)
		++*(result->suppression ? &totals.suppressed
		    : result->is_error  ? &totals.errors
		                        : &totals.warnings);
	for (const struct run *run = results->runs; run < results->runs + results->run_count;
	     run++) {
		totals.errors += run->nested_errors;
		totals.failed_runs += run->status && !run->interruption;
	}
	return totals;
}

const struct run *results_first_failure(const struct results *results)
{
	for (uint32_t i = 0; i < results->run_count; i++)
		if (results->runs[i].status)
			return &results->runs[i];
	return NULL;
}
