#include "cli/check/summary.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "cli/check/repeat.h"
#include "cli/check/text.h"
#include "cli/cli.h"

#include <inttypes.h>

enum {
	UNUSED_SHOWN_MAX = 5
};

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

/* A finding is printed when it first appears, before its count is known. */
static void print_repeats(const struct results *results)
{
	results_for_each(result, results) {
		const struct frame *frame = result_frame(result);

		if (!result->suppression && result->count > 1)
			cli_fail("%s%s%s: %" PRIu64 " times in %" PRIu64 " run%s", result->kind,
			         frame ? " at " : "", frame ? text_of_place(frame).text : "",
			         result->count, result->runs, plural(result->runs));
	}
}

void summary_print_unused(const struct suppressions *suppressions)
{
	char places[1024] = "";
	uint32_t count = 0;

	for (uint32_t i = 0; i < suppressions->count; i++) {
		const struct suppression *suppression = &suppressions->all[i];

		if (!suppression->used && ++count <= UNUSED_SHOWN_MAX)
			text_append(places, sizeof(places), "%s%s:%u", count > 1 ? ", " : "",
			            suppression->file, suppression->line);
	}
	if (count)
		cli_fail("%u suppression%s matched nothing: %s%s", count, plural(count), places,
		         count > UNUSED_SHOWN_MAX ? ", ..." : "");
}

static const struct run *run_to_repeat(const struct results *results)
{
	const struct run *failure = results_first_failure(results);

	for (uint32_t i = 0; i < results->run_count; i++)
		if (results->runs[i].has_error)
			return &results->runs[i];
	return failure && !failure->interruption && !failure->invalid ? failure : NULL;
}

void summary_append_totals(char *line, size_t size, struct totals totals)
{
	text_append(line, size, "%u error%s", totals.errors, plural(totals.errors));
	if (totals.warnings)
		text_append(line, size, " and %u warning%s", totals.warnings,
		            plural(totals.warnings));
}

void summary_print(const struct report_subject *subject)
{
	const struct results *results = subject->results;
	const struct totals totals = results_total(results);
	const struct run *last = &results->runs[results->run_count - 1];
	const struct run *bad = run_to_repeat(results);
	char *repeat =
		bad ? repeat_command(subject->command, bad->seed, NULL, subject->words) : NULL;
	char line[256] = "";

	print_repeats(results);
	summary_print_unused(&results->suppressions);
	if (bad && bad->nested_errors)
		cli_fail("a `softband check` inside the job found an error");
	if (last->invalid)
		cli_fail("%s", last->invalid);
	if (last->invalid && results->run_count == 1 && !results->count && !bad)
		return;
	summary_append_totals(line, sizeof(line), totals);
	text_append(line, sizeof(line), " in %u run%s", results->run_count,
	            plural(results->run_count));
	if (totals.failed_runs && !totals.errors)
		text_append(line, sizeof(line), ", of which %u failed", totals.failed_runs);
	if (totals.suppressed)
		text_append(line, sizeof(line), "; %u suppressed", totals.suppressed);
	fprintf(stderr, "softband: %s%s.%s%s\n", line, last->interruption ? "; interrupted" : "",
	        repeat ? " Repeat it with: " : "", repeat ?: "");
	free(repeat);
}
