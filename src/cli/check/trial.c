#include "cli/check/trial.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "cli/check/log_reader.h"
#include "cli/check/progress.h"
#include "cli/check/text.h"
#include "cli/check/thread_stacks.h"
#include "cli/cli.h"
#include "cli/run/child.h"
#include "cli/run/expect_traffic.h"
#include "cli/run/job.h"
#include "cli/run/job_check.h"
#include "cli/run/job_fabrics.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

#define TICK (10 * MSEC)
/* How long a command has to end by itself, after a signal that asks for that. */
#define INTERRUPTION_GRACE (5 * SEC)

struct trial {
	const struct trial_plan *plan;
	struct results *results;
	struct run *run;
	struct job job;
	struct log_reader reader;
	struct traffic_watch traffic;
	struct progress progress;
};

static void add_waiting_threads(struct trial *trial, const char *kind, char *text)
{
	struct result found = { .text = text, .is_error = true };

	text_copy(found.kind, sizeof(found.kind), kind);
	thread_stacks_add(&found);
	results_add(trial->results, &found)->count++;
}

/* A suspicion that stands is the likelier cause. */
static void report_no_end(struct trial *trial, const char *kind, char *text)
{
	log_reader_poll(&trial->reader);
	if (!log_reader_has_suspicion(&trial->reader)) {
		add_waiting_threads(trial, kind, text);
		return;
	}
	log_reader_confirm_suspicions(&trial->reader);
	cli_fail("%s", text);
	free(text);
}

static bool has_hung(struct trial *trial)
{
	const struct finding_log *log = trial->job.findings;

	if (clock_now() - trial->progress.looked_at < PROGRESS_PERIOD)
		return false;
	progress_look(&trial->progress, log->changes + traffic_watch_packets(&trial->traffic));
	if (!log->has_outsiders && progress_is_impossible(&trial->progress))
		report_no_end(
			trial, "hang",
			copy_of("The job can never go on: each of its threads waits without a "
		                "timeout, and nothing is left that could wake one."));
	else if (progress_has_stalled(&trial->progress) && log_reader_has_suspicion(&trial->reader))
		report_no_end(trial, "hang", copy_of("The job has made no progress since."));
	else
		return false;
	return true;
}

static bool has_timed_out(struct trial *trial, nsec_t start)
{
	const nsec_t timeout = trial->plan->timeout;

	if (!timeout || clock_now() - start < timeout)
		return false;
	report_no_end(trial, "timeout",
	              formatted("The job did not end within the --timeout of %s.",
	                        text_of_duration(timeout).text));
	return true;
}

/* Returns the command's wait status, or -ETIMEDOUT if it has yet to be ended. */
static int watch(struct trial *trial, pid_t command)
{
	const nsec_t start = clock_now();
	nsec_t give_up_at = NEVER;
	int status;

	trial->progress.looked_at = start;
	while ((status = child_await(command, TICK, &trial->run->interruption)) == -EAGAIN) {
		log_reader_poll(&trial->reader);
		if (trial->run->interruption)
			give_up_at = MIN(give_up_at, clock_now() + INTERRUPTION_GRACE);
		if (clock_now() > give_up_at)
			return W_EXITCODE(0, trial->run->interruption);
		if (has_timed_out(trial, start) || has_hung(trial))
			return -ETIMEDOUT;
	}
	return status;
}

static void explain_failure(struct trial *trial, bool was_cut_short)
{
	const struct run *run = trial->run;
	const bool is_first = results_first_failure(trial->results) == run;
	const bool in_full = is_first && !was_cut_short;
	struct result use;

	cli_fail("the run with seed %" PRIu64 " %s%s. %s", run->seed,
	         was_cut_short ? "was ended" : text_of_status(run->status).text,
	         was_cut_short ? "" : ", without a finding",
	         run->freedoms ? "The adapter had used these freedoms:"
	                       : "The adapter had used none of its freedoms.");
	for (enum freedom freedom = 0; freedom < FREEDOM_COUNT; freedom++)
		if (in_full && log_reader_get(&trial->reader, LOG_FIRST_FREEDOM + freedom, &use)) {
			text_write_freedom(stderr, freedom, &use);
			result_free(&use);
		}
	if (!in_full && run->freedoms)
		text_write_freedom_names(stderr, run->freedoms);
	if (is_first)
		job_fabrics_explain(trial->job.directory.path);
}

char *trial_why_invalid(const struct finding_log *log, const struct run *run,
                        const char *no_traffic)
{
	const uint64_t lost = finding_log_lost(log, SEVERITY_ERROR) +
	                      (run->status ? finding_log_lost(log, SEVERITY_SUSPICION) : 0);

	if (log->escaped)
		return formatted(
			"%.*s, which was started outside the job and so is not checked. Let "
			"the job start its fabrics itself",
			(int)sizeof(log->escape), log->escape);
	if (lost)
		return formatted("%" PRIu64 " findings were lost: a run has room for %d different "
		                 "ones, and a program may be killed while it reports one",
		                 lost, LOG_FINDINGS);
	if (run->interruption || run->never_started)
		return NULL;
	if (!log->device_opened)
		return copy_of("no program of the job opened a device, so nothing was checked. One "
		               "that is static, or runs under sudo or `env -i`, finds none: see "
		               "`softband help run`");
	if (no_traffic && !run->status)
		return copy_of(no_traffic);
	return NULL;
}

/* The checked job that this one is a part of, if any, learns how it went. */
static void tell_outer_job(const struct run *run, bool device_opened)
{
	struct finding_log *outer = job_check_open();

	if (!outer)
		return;
	outer->device_opened |= device_opened;
	outer->nested_errors += run->has_error;
	finding_log_close(outer);
}

static void run_command(struct trial *trial, pid_t command)
{
	struct finding_log *log = trial->job.findings;
	struct run *run = trial->run;
	const int status = watch(trial, command);

	run->status = status < 0 ? W_EXITCODE(EXIT_CUT_SHORT, 0) : status;
	log_reader_poll(&trial->reader);
	if (status > 0)
		log_reader_confirm_suspicions(&trial->reader);
	if (status >= 0)
		job_has_programs(&trial->job);
	descendants_end(SIGTERM, false);
	log_reader_finish(&trial->reader);
	for (enum freedom freedom = 0; freedom < FREEDOM_COUNT; freedom++)
		run->freedoms |= (uint32_t)finding_log_has_freedom(log, freedom) << freedom;
	run->never_started = !child_has_run(run->status) && !log->device_opened;
	run->nested_errors = log->nested_errors;
	run->has_error |= run->nested_errors;
	const char *no_traffic = traffic_watch_end(&trial->traffic);

	run->invalid = trial_why_invalid(log, run,
	                                 trial->plan->request.expects_traffic ? no_traffic : NULL);
	if (finding_log_lost(log, SEVERITY_WARNING))
		cli_fail("there were more warnings than a run has room for");
	if (run->status && (status < 0 || !run->has_error) && !run->interruption &&
	    log->device_opened)
		explain_failure(trial, status < 0);
	else if (run->invalid && !log->device_opened)
		job_fabrics_explain(trial->job.directory.path);
}

static int run_job(struct trial *trial, struct error *err)
{
	struct run_request request = trial->plan->request;
	const int result = traffic_watch_start(&trial->traffic, trial->job.directory.path, err);

	if (result < 0)
		return result;
	log_reader_start(&trial->reader, trial->job.findings, trial->results);
	const pid_t command = job_start(&trial->job, run_start, &request, err);

	if (command < 0)
		traffic_watch_end(&trial->traffic);
	else
		run_command(trial, command);
	return MIN(command, 0);
}

const struct run *trial_run(const struct trial_plan *plan, struct results *results)
{
	struct trial trial = { .plan = plan, .results = results };
	const nsec_t start = clock_now();
	struct error err;

	trial.run = results_add_run(results, plan->terms.seed);
	child_hold_signals();
	job_check_announce();
	int result = job_open(&trial.job, plan->fabric, &plan->terms, &err);

	if (result == 0) {
		trial.job.findings->points.on = plan->points;
		result = run_job(&trial, &err);
		if (plan->points)
			memcpy(plan->points, &trial.job.findings->points, sizeof(*plan->points));
		const bool device_opened = trial.job.findings->device_opened;

		job_close(&trial.job);
		descendants_end(0, true);
		tell_outer_job(trial.run, device_opened);
	}
	if (result < 0)
		trial.run->invalid = copy_of(err.text);
	progress_free(&trial.progress);
	trial.run->duration = clock_now() - start;
	trial.run->interruption = trial.run->interruption ?: child_pending_end();
	return trial.run;
}
