/* softband explore [OPTION...] [--] COMMAND... */
#include "base/exit_status.h"
#include "base/text.h"
#include "cli/allocate.h"
#include "cli/check/options.h"
#include "cli/check/repeat.h"
#include "cli/check/summary.h"
#include "cli/cli.h"
#include "cli/explore/crowd.h"
#include "cli/explore/faults.h"
#include "cli/explore/tally.h"
#include "cli/run/child.h"

#include <sys/wait.h>

#define STALL_TIME (3 * SEC)

enum {
	OPTION_FAULTS = OWN_OPTIONS,
	OPTION_JOBS,
	OPTION_REPLAY,
	OPTION_STALL,
};

static struct check_options options;
static struct workers workers = { .plan.stall_time = STALL_TIME };
static struct tally tally;
static uint32_t faults;
static int failure_to_start; /* the wait status of a replay's command that could not be run */

static bool take_fault(const char *name)
{
	struct nearest nearest = { .word = name };
	const enum point_fault named = fault_by_name(name);

	faults |= POINT_BIT(named);
	if (named)
		return true;
	for (enum point_fault fault = POINT_NONE + 1; fault < POINT_FAULTS; fault++)
		nearest_offer(&nearest, fault_words[fault].name);
	if (nearest_is_close(&nearest))
		cli_usage("explore", "'%s' is not a kind of fault; did you mean %s?", name,
		          nearest_names(&nearest));
	else
		cli_usage("explore",
		          "'%s' is not a kind of fault; `softband help explore` lists them", name);
	return false;
}

static bool take_faults(const char *list)
{
	char *const copy = copy_of(list), *rest;
	bool good = check_options_expect(&options, list[strspn(list, ", ")],
	                                 "--faults takes kinds of faults", list);

	for (const char *name = strtok_r(copy, ", ", &rest); good && name;
	     name = strtok_r(NULL, ", ", &rest))
		good = take_fault(name);
	free(copy);
	return good;
}

static bool take_replay(const char *name)
{
	static struct task task;

	task.name = copy_of(name);
	tally.tasks = &task;
	tally.count = workers.plan.is_replay = true;
	return check_options_expect(&options, point_parse(name, &task.point),
	                            "--replay takes a point as a report names it", name);
}

static bool take_option(int option, const char *value)
{
	uint64_t jobs = 0;
	char expected[48];

	switch (option) {
	case OPTION_FAULTS:
		return take_faults(value);
	case OPTION_REPLAY:
		return take_replay(value);
	case OPTION_STALL:
		repeat_append(&options.words, "--stall");
		repeat_append(&options.words, value);
		return check_options_expect(&options,
		                            text_to_duration(value, SEC, &workers.plan.stall_time),
		                            "--stall takes a number of seconds", value);
	default:
		workers.jobs = text_to_number(value, JOBS_MAX, &jobs) ? (uint32_t)jobs : 0;
		snprintf(expected, sizeof(expected), "--jobs takes a number from 1 to %d",
		         JOBS_MAX);
		return check_options_expect(&options, workers.jobs, expected, value);
	}
}

/* Ends with the reports. `status` is a wait status, which an error overrides. */
static int conclude(int status)
{
	if (results_total(&options.results).errors)
		status = W_EXITCODE(EXIT_FOUND_ERROR, 0);
	tally.subject.exit_status =
		WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
	if (!check_options_report(&options, &tally.subject))
		status = status ?: W_EXITCODE(EXIT_RUN_FAILED, 0);
	return exit_status_as(status);
}

static int give_up(const char *reason)
{
	if (workers.interruption)
		return conclude(W_EXITCODE(0, workers.interruption));
	cli_fail("%s", reason);
	return conclude(W_EXITCODE(EXIT_RUN_FAILED, 0));
}

/* A run that ended early for another's hang counts once that is certain, and otherwise runs again.
 */
static void settle_assumptions(void)
{
	for (struct task *task = tally.tasks; task < tally.tasks + tally.count; task++) {
		const uint64_t place = task->outcome.assumed_hang;

		if (!place)
			continue;
		if (!workers.running)
			patience_settle(workers.plan.patience, place, PATIENCE_ENDS);
		const enum patience_state state = patience_of(workers.plan.patience, place);

		if (state == PATIENCE_HANGS) {
			tally_record(&tally, task);
		} else if (state == PATIENCE_ENDS) {
			outcome_free(&task->outcome);
			task->started = false;
		}
	}
}

static void start_tasks(void)
{
	for (uint32_t i = 0; i < tally.count && workers.running < workers.jobs; i++)
		if (!tally.tasks[i].started) {
			tally.tasks[i].started = true;
			workers_start(&workers, i, tally.tasks[i].point);
		}
}

/* Which thread makes a call, and how often, may be a matter of timing. */
static bool deserves_second_try(const struct task *task, const struct outcome *outcome)
{
	bool has_error = false;

	for (uint32_t i = 0; i < outcome->found_count; i++)
		has_error |= outcome->found[i].is_error;
	return !outcome->struck && !has_error && !task->was_missed && !workers.plan.is_replay;
}

/* Returns why a run proved nothing, after which no other is started; or NULL. */
static char *run_tasks(void)
{
	struct outcome outcome;
	char *invalid = NULL;
	uint32_t index;

	tally.started_at = tally.shown_at = clock_now();
	for (start_tasks(); workers.running; tally_show_progress(&tally)) {
		if (!workers_await(&workers, &index, &outcome))
			continue;
		struct task *task = &tally.tasks[index];

		if (outcome.interrupted || outcome.invalid) {
			if (!outcome.interrupted && !invalid)
				invalid = formatted("at point %s, %s", task->name, outcome.invalid);
			if (workers.plan.is_replay && !child_has_run(outcome.status))
				failure_to_start = outcome.status;
			outcome_free(&outcome);
		} else if (deserves_second_try(task, &outcome)) {
			task->started = false;
			task->was_missed = true;
			outcome_free(&outcome);
		} else {
			task->outcome = outcome;
			if (workers.plan.is_replay)
				cli_fail("%s",
				         outcome.effect
				                 ?: "the run did not come to that point. A point's "
				                    "name changes with the binaries");
			if (!outcome.assumed_hang)
				tally_record(&tally, task);
		}
		settle_assumptions();
		if (!workers.interruption && !invalid)
			start_tasks();
	}
	return invalid;
}

static int explore_points(void)
{
	char *invalid = run_tasks();
	const int interruption = tally.done < tally.count ? workers.interruption : 0;

	tally_finish(&tally, interruption);
	if (failure_to_start) {
		free(invalid);
		return conclude(failure_to_start);
	}
	tally_print(&tally);
	if (invalid || tally.done < tally.count) {
		const int status = give_up(invalid ?: "a run was interrupted");

		free(invalid);
		return status;
	}
	return conclude(0);
}

static int stop_after_first_run(const struct run *first)
{
	workers.interruption = first->interruption;
	if (first->never_started)
		return conclude(first->status);
	summary_print(&(struct report_subject){ &options.results, "check", options.words, 0 });
	return give_up("nothing was explored, since the job must first pass without a fault");
}

static int explore(UNUSED void *context)
{
	static struct point_log recorded;

	options.plan.points = &recorded;
	const struct run *first = trial_run(&options.plan, &options.results);

	if (first->status || first->has_error || first->invalid || first->interruption)
		return stop_after_first_run(first);
	if (recorded.overflowed)
		return give_up("the job has too many call sites. Explore its tests one by one");
	tally_add_points(&tally, &recorded, faults ?: UINT32_MAX);
	if (!tally.count)
		return give_up("the job has no failure points of those kinds");
	workers.plan.usual_time = first->duration;
	workers.jobs = MIN(workers.jobs ?: crowd_usual_jobs(), tally.count);
	if (!crowd_arrange(&workers, recorded.binds_ports))
		return give_up(
			"the job passed once, but fails when it is run again without a fault "
			"and without input. Does it leave files behind?");
	cli_fail("exploring %u point%s, %u at a time", tally.count, tally.count == 1 ? "" : "s",
	         workers.jobs);
	return explore_points();
}

static int replay(UNUSED void *context)
{
	workers.jobs = 1;
	return explore_points();
}

/* AddressSanitizer's own status for a crash would look like a clean failure. */
static bool let_sanitizers_abort(void)
{
	static const char *const VARIABLES[] = { "ASAN_OPTIONS", "UBSAN_OPTIONS" };
	bool done = true;

	for (size_t i = 0; i < ARRAY_SIZE(VARIABLES); i++) {
		char *value = formatted("abort_on_error=1:%s", getenv(VARIABLES[i]) ?: "");

		done &= cli_setenv(VARIABLES[i], value);
		free(value);
	}
	return done;
}

int cmd_explore(int argc, char **argv)
{
	static const struct option OPTIONS[] = {
		{ "faults", required_argument, NULL, OPTION_FAULTS },
		{ "jobs", required_argument, NULL, OPTION_JOBS },
		{ "replay", required_argument, NULL, OPTION_REPLAY },
		{ "stall", required_argument, NULL, OPTION_STALL },
		CHECK_OPTIONS,
		{ 0 }
	};

	options = (struct check_options){ .command = "explore",
		                          .table = OPTIONS,
		                          .take_own = take_option };
	if (!check_options_read(&options, argc, argv) ||
	    !check_options_prepare(&options, !workers.plan.is_replay) || !let_sanitizers_abort())
		return EXIT_RUN_FAILED;
	workers.plan.trial = &options.plan;
	workers.plan.patience = patience_create();
	tally.results = &options.results;
	tally.seed = options.plan.terms.seed;
	tally.subject = (struct report_subject){ &options.results, "explore", options.words, 0 };
	return child_run_childless(workers.plan.is_replay ? replay : explore);
}
