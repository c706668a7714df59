#include "cli/explore/attempt.h"

#include "base/sys.h"
#include "base/text.h"
#include "cli/allocate.h"
#include "cli/explore/cause.h"
#include "cli/explore/faults.h"
#include "cli/explore/watch.h"
#include "cli/queues/queues.h"
#include "cli/run/child.h"
#include "cli/run/job.h"
#include "cli/run/job_check.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum {
	OUTPUT_LINES = 8
};

struct attempt {
	struct watch watch;
	struct job job;
	struct outcome outcome;
};

static void write_indented(FILE *out, const char *heading, const char *text)
{
	if (*text)
		fprintf(out, "  %s:\n", heading);
	for (size_t length; *text; text += length + (text[length] != '\0')) {
		length = strcspn(text, "\n");
		fprintf(out, "%s%.*s\n", length ? "    " : "", (int)length, text);
	}
}

static void write_last_output(FILE *out, int output)
{
	char text[OUTPUT_KEPT + 1] = "";
	const off_t size = lseek(output, 0, SEEK_END);
	ssize_t start = pread(output, text, OUTPUT_KEPT, MAX(size - OUTPUT_KEPT, 0)) - 1;

	for (unsigned lines = 0; start > 0; start--)
		if (text[start - 1] == '\n' && ++lines == OUTPUT_LINES)
			break;
	write_indented(out, "The job's last output", text + MAX(start, 0));
}

static void write_queues(FILE *out, const struct fabric *fabric)
{
	struct json_object *report = queues_report(fabric, EVERY_PORT);
	char *text;
	size_t size;
	FILE *plain = allocated(open_memstream(&text, &size));

	queues_print(report, plain);
	fclose(plain);
	write_indented(out, "Queues", text);
	free(text);
	json_object_put(report);
}

/* Says which fault led to it, and what the job last wrote. */
static void add_circumstances(struct attempt *attempt, struct result *result, bool with_queues)
{
	struct watch *watch = &attempt->watch;
	const struct fabric *fabric = with_queues ? watch_fabric(watch) : NULL;
	char *const text = result->text;
	size_t size;
	FILE *out = allocated(open_memstream(&result->details, &size));

	if (fabric)
		write_queues(out, fabric);
	if (watch->output >= 0)
		write_last_output(out, watch->output);
	fclose(out);
	result->text = formatted("%s %s", text, attempt->outcome.effect ?: "No fault had struck.");
	free(text);
	if (attempt->outcome.struck)
		log_reader_add_stack(&watch->reader, &watch->striker.log->sites[0].stack, result);
}

static void add_result(struct attempt *attempt, struct result *result)
{
	result->count = MAX(result->count, 1);
	*append_to(attempt->outcome.found, attempt->outcome.found_count) = *result;
}

/* A crash that only a parent has seen has no stack, so its fault stands for its cause. */
static void add_finding(struct attempt *attempt, uint32_t index, uint64_t count)
{
	struct result found;

	if (!log_reader_get(&attempt->watch.reader, index, &found))
		return;
	const uint32_t own_stacks = found.stack_count;

	if (found.is_error) {
		add_circumstances(attempt, &found, index >= LOG_FIRST_SUSPICION);
		found.cause = cause_of(&found, own_stacks ?: found.stack_count, false);
	}
	found.count = count;
	add_result(attempt, &found);
}

static bool is_kind(const struct logged_finding *entry, const char *kind)
{
	char its_kind[32];

	failure_word(&entry->failure, FAILURE_KIND, "", its_kind, sizeof(its_kind));
	return strcmp(its_kind, kind) == 0;
}

/* After a failure a receiver may stop posting, and a program that gives up need not tidy. */
static bool is_direct_effect(const struct attempt *attempt, const struct logged_finding *entry)
{
	const bool failed = attempt->outcome.status || attempt->outcome.program_failed;

	return attempt->outcome.struck &&
	       (is_kind(entry, "rnr_retries_exceeded") || (failed && is_kind(entry, "leak")));
}

/* A sanitizer that has reported goes on to abort. */
static bool repeats_crash(const struct attempt *attempt, const struct logged_finding *entry)
{
	return attempt->job.findings->points.has_crash && is_kind(entry, "sanitizer_report");
}

static void add_findings(struct attempt *attempt)
{
	struct logged_finding entry;

	for (uint32_t i = 0; i < LOG_FINDINGS; i++)
		if (finding_log_read(attempt->job.findings, i, &entry) &&
		    !is_direct_effect(attempt, &entry) && !repeats_crash(attempt, &entry))
			add_finding(attempt, i, entry.count);
}

/* What a program that still hangs is suspected of is the better explanation. */
static void add_hang(struct attempt *attempt)
{
	struct watch *watch = &attempt->watch;
	const uint32_t before = attempt->outcome.found_count;
	struct logged_finding entry;

	for (uint32_t i = LOG_FIRST_SUSPICION; i < LOG_FIRST_FREEDOM; i++)
		if (finding_log_read(attempt->job.findings, i, &entry) &&
		    !is_direct_effect(attempt, &entry) &&
		    descendants_find(&watch->progress.job, entry.origin.pid))
			add_finding(attempt, i, 1);
	if (attempt->outcome.found_count > before)
		return;
	add_circumstances(attempt, &watch->hang, true);
	add_result(attempt, &watch->hang);
}

static void follow(struct attempt *attempt, pid_t command)
{
	struct watch *watch = &attempt->watch;
	struct outcome *outcome = &attempt->outcome;
	const struct finding_log *log = attempt->job.findings;
	const int status = watch_command(watch, command);

	if (status >= 0)
		watch_leftovers(watch);
	outcome->status = status < 0 ? W_EXITCODE(EXIT_CUT_SHORT, 0) : status;
	outcome->interrupted = watch->interruption;
	outcome->program_failed = log->points.program_failed;
	outcome->struck = log->points.strike == STRIKE_DONE;
	outcome->effect = outcome->struck ? point_describe(&log->points) : NULL;
	add_findings(attempt);
	if (watch->hang.text && !log->points.has_crash) {
		add_hang(attempt);
		outcome->assumed_hang = watch->assumed_hang;
	}
	if (watch->tested_place)
		patience_settle(watch->plan->patience, watch->tested_place,
		                watch->confirms_place ? PATIENCE_HANGS : PATIENCE_ENDS);
	outcome->invalid =
		trial_why_invalid(log, &(struct run){ .interruption = watch->interruption }, NULL);
	striker_close(&watch->striker);
	descendants_end(SIGKILL, false);
}

/* A script's `kill 0` must reach only the job. A replay's debugger needs the terminal. */
static int start_command(void *context)
{
	const struct watch *watch = context;
	struct run_request request = watch->plan->trial->request;

	if (!watch->plan->is_replay || !isatty(STDIN_FILENO))
		setsid();
	if (watch->output >= 0) {
		dup2(sys_open(AT_FDCWD, "/dev/null", O_RDONLY), STDIN_FILENO);
		dup2(watch->output, STDOUT_FILENO);
		dup2(watch->output, STDERR_FILENO);
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	}
	return run_start(&request);
}

static int run_job(struct attempt *attempt, struct point point, struct error *err)
{
	struct watch *watch = &attempt->watch;
	struct finding_log *log = attempt->job.findings;

	log->points.on = true;
	log->points.target = point;
	watch->striker =
		(struct striker){ .log = &log->points, .stall_time = watch->plan->stall_time };
	log_reader_start(&watch->reader, log, NULL);
	watch->output = watch->plan->is_replay ? -1 : memfd_create("output", MFD_CLOEXEC);
	if (!watch->plan->is_replay && fcntl(watch->output, F_SETFL, O_APPEND) < 0)
		return fail(err, errno, "cannot make a file for the job's output: %m");
	const pid_t command = job_start(&attempt->job, start_command, watch, err);

	if (command >= 0)
		follow(attempt, command);
	return MIN(command, 0);
}

struct outcome attempt_run(const struct attempt_plan *plan, struct point point)
{
	struct attempt attempt = { .watch.plan = plan };
	const nsec_t start = clock_now();
	struct error err;

	child_hold_signals();
	job_check_announce();
	int result = job_open(&attempt.job, plan->trial->fabric, &plan->trial->terms, &err);

	if (result == 0) {
		result = run_job(&attempt, point, &err);
		job_close(&attempt.job);
		descendants_end(0, true);
	}
	if (result < 0)
		attempt.outcome.invalid = copy_of(err.text);
	attempt.outcome.duration = clock_now() - start;
	return attempt.outcome;
}
