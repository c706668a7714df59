#include "cli/explore/tally.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "cli/check/repeat.h"
#include "cli/check/stacks.h"
#include "cli/check/summary.h"
#include "cli/check/text.h"
#include "cli/cli.h"
#include "cli/explore/faults.h"

#include <inttypes.h>
#include <unistd.h>

#define TERMINAL_PERIOD (200 * MSEC)
#define LOG_PERIOD (10 * SEC)

enum {
	UNREACHED_SHOWN_MAX = 5
};

static const char *const VERDICT_NAMES[VERDICTS] = {
	"not run",   "not reached", "survived", "failed cleanly",
	"peer gone", "hung",        "finding",  "crashed",
};

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static void add_site(struct tally *tally, const struct logged_site *site, uint32_t faults,
                     unsigned round)
{
	for (enum point_fault fault = POINT_NONE + 1; fault < POINT_FAULTS; fault++) {
		const uint64_t count = site->occurrences[fault];
		const uint64_t occurrences[] = { 1, count, (count + 1) / 2 };
		const struct point point = { site->key, fault, occurrences[round] };

		if (faults & POINT_BIT(fault) && count > round)
			*append_to(tally->tasks, tally->count) =
				(struct task){ .point = point, .name = point_name(&point, site) };
	}
}

/* Every site's first occurrence comes before any later one, for a user who does not wait. */
void tally_add_points(struct tally *tally, const struct point_log *log, uint32_t faults)
{
	for (unsigned round = 0; round < 3; round++)
		for (uint32_t order = 1; order <= MIN(log->site_count, LOG_SITES); order++)
			for (size_t i = 0; i < LOG_SITES; i++)
				if (log->sites[i].order == order)
					add_site(tally, &log->sites[i], faults, round);
}

static enum verdict_kind verdict_for(const struct result *result)
{
	return strcmp(result->kind, "crash") == 0       ? VERDICT_CRASHED
	       : strcmp(result->kind, "hang") == 0      ? VERDICT_HUNG
	       : strcmp(result->kind, "peer_gone") == 0 ? VERDICT_PEER_GONE
	       : result->is_error                       ? VERDICT_FINDING
	                                                : VERDICT_NOT_RUN;
}

static enum verdict_kind judge(const struct outcome *outcome)
{
	enum verdict_kind verdict = outcome->status || outcome->program_failed
	                                    ? VERDICT_FAILED_CLEANLY
	                                    : VERDICT_SURVIVED;

	for (uint32_t i = 0; i < outcome->found_count; i++)
		verdict = MAX(verdict, verdict_for(&outcome->found[i]));
	return outcome->struck ? verdict : VERDICT_NOT_REACHED;
}

static void close_line(struct tally *tally)
{
	if (tally->line_is_open)
		fputs("\r\033[K", stderr);
	tally->line_is_open = false;
}

static char *replay_command(const struct tally *tally, const struct result *result)
{
	return repeat_command(tally->subject.command, result->seed, result->point,
	                      tally->subject.words);
}

static void add_found(struct tally *tally, struct result *found)
{
	const uint32_t known = tally->results->count;
	const uint64_t count = found->count;

	close_line(tally);
	found->count = 0;
	struct result *result = results_add(tally->results, found);

	result->count += count;
	if (tally->results->count == known || result->suppression)
		return;
	char *command = replay_command(tally, result);

	fprintf(stderr, "  Replay it with: %s\n", command);
	free(command);
}

void tally_record(struct tally *tally, struct task *task)
{
	struct outcome *outcome = &task->outcome;
	struct run *run = results_add_run(tally->results, tally->seed);

	task->verdict = judge(outcome);
	run->point = task->name;
	run->verdict = VERDICT_NAMES[task->verdict];
	run->missed_point = task->verdict == VERDICT_NOT_REACHED;
	run->status = outcome->status;
	run->duration = outcome->duration;
	for (uint32_t i = 0; i < outcome->found_count; i++)
		add_found(tally, &outcome->found[i]);
	outcome->found_count = 0;
	outcome_free(outcome);
	tally->done++;
}

static struct phrase rounded_time(nsec_t time)
{
	const unsigned seconds = (unsigned)(time / SEC) + 1;
	struct phrase phrase;

	if (seconds < 120)
		snprintf(phrase.text, sizeof(phrase.text), "%u s", seconds);
	else
		snprintf(phrase.text, sizeof(phrase.text), "%u min", (seconds + 30) / 60);
	return phrase;
}

void tally_show_progress(struct tally *tally)
{
	const nsec_t now = clock_now();
	const bool is_terminal = isatty(STDERR_FILENO);
	const uint32_t errors = results_total(tally->results).errors;

	if (!tally->done || tally->done == tally->count ||
	    now - tally->shown_at < (is_terminal ? TERMINAL_PERIOD : LOG_PERIOD))
		return;
	tally->shown_at = now;
	close_line(tally);
	fprintf(stderr, "softband: %u of %u points, %u error%s, about %s left%s", tally->done,
	        tally->count, errors, plural(errors),
	        rounded_time((now - tally->started_at) / tally->done * (tally->count - tally->done))
	                .text,
	        is_terminal ? "" : "\n");
	tally->line_is_open = is_terminal;
}

void tally_finish(struct tally *tally, int interruption)
{
	close_line(tally);
	for (struct task *task = tally->tasks; task < tally->tasks + tally->count; task++) {
		if (task->verdict)
			continue;
		struct run *run = results_add_run(tally->results, tally->seed);

		run->point = task->name;
		run->verdict = VERDICT_NAMES[VERDICT_NOT_RUN];
		run->interruption = interruption;
		run->missed_point = true;
	}
}

/* POINT_NONE stands for all faults. The column of those that have not run may be left out. */
static void print_row(const struct tally *tally, enum point_fault fault, bool with_unrun)
{
	uint32_t counts[VERDICTS] = { 0 }, total = 0;

	for (const struct task *task = tally->tasks; task < tally->tasks + tally->count; task++)
		if (!fault || task->point.fault == fault) {
			counts[task->verdict]++;
			total++;
		}
	if (!total)
		return;
	fprintf(stderr, "%-9s  %6u", fault ? fault_words[fault].name : "all", total);
	for (enum verdict_kind verdict = !with_unrun; verdict < VERDICTS; verdict++)
		fprintf(stderr, "  %*u", (int)strlen(VERDICT_NAMES[verdict]), counts[verdict]);
	fputc('\n', stderr);
}

static uint32_t count_verdict(const struct tally *tally, enum verdict_kind verdict)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < tally->count; i++)
		count += tally->tasks[i].verdict == verdict;
	return count;
}

static void print_table(const struct tally *tally)
{
	const bool with_unrun = count_verdict(tally, VERDICT_NOT_RUN);

	fputs("fault      points", stderr);
	for (enum verdict_kind verdict = !with_unrun; verdict < VERDICTS; verdict++)
		fprintf(stderr, "  %s", VERDICT_NAMES[verdict]);
	fputc('\n', stderr);
	for (enum point_fault fault = POINT_NONE + 1; fault < POINT_FAULTS; fault++)
		print_row(tally, fault, with_unrun);
	print_row(tally, POINT_NONE, with_unrun);
}

static void print_unreached(const struct tally *tally)
{
	uint32_t count = 0;

	for (const struct task *task = tally->tasks; task < tally->tasks + tally->count; task++)
		if (task->verdict == VERDICT_NOT_REACHED && ++count <= UNREACHED_SHOWN_MAX)
			cli_fail("not reached: %s", task->name);
	if (count > UNREACHED_SHOWN_MAX)
		cli_fail("not reached: %u more, which a --report names",
		         count - UNREACHED_SHOWN_MAX);
}

static void print_errors(const struct tally *tally)
{
	results_for_each(result, tally->results) {
		if (!result->is_error || result->suppression)
			continue;
		const struct frame *frame =
			result->stack_count ? stack_own_frame(result->stacks) : NULL;
		char *command = replay_command(tally, result);

		cli_fail("%s%s%s, at %" PRIu64 " point%s: %s", result->kind, frame ? " in " : "",
		         frame ? text_of_place(frame).text : "", result->runs, plural(result->runs),
		         command);
		free(command);
	}
}

void tally_print(const struct tally *tally)
{
	const struct totals totals = results_total(tally->results);
	const uint32_t unrun = count_verdict(tally, VERDICT_NOT_RUN);
	const uint32_t tried = tally->count - unrun - count_verdict(tally, VERDICT_NOT_REACHED);
	char line[256] = "";

	print_table(tally);
	print_unreached(tally);
	print_errors(tally);
	summary_print_unused(&tally->results->suppressions);
	summary_append_totals(line, sizeof(line), totals);
	text_append(line, sizeof(line), " at %u of %u point%s, in %s", tried, tally->count,
	            plural(tally->count), rounded_time(clock_now() - tally->started_at).text);
	if (totals.suppressed)
		text_append(line, sizeof(line), "; %u suppressed", totals.suppressed);
	cli_fail("%s%s.", line, unrun ? "; interrupted" : "");
}
