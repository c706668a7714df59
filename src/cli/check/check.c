/* softband check [OPTION...] [--] COMMAND... */
#include "base/exit_status.h"
#include "base/text.h"
#include "cli/check/options.h"
#include "cli/check/summary.h"
#include "cli/cli.h"
#include "cli/run/child.h"

#include <sys/wait.h>

enum {
	RUNS_MAX = 1000000
};

static struct check_options check;
static uint64_t runs = 1;

static bool take_runs(UNUSED int option, const char *value)
{
	return check_options_expect(&check, text_to_number(value, RUNS_MAX, &runs) && runs,
	                            "--runs takes a number from 1 to a million", value);
}

/* As a wait status. */
static int outcome(const struct run *last)
{
	const struct run *failure = results_first_failure(&check.results);

	if (results_total(&check.results).errors)
		return W_EXITCODE(EXIT_FOUND_ERROR, 0);
	if (last->invalid)
		return W_EXITCODE(EXIT_RUN_FAILED, 0);
	if (last->interruption && (last->status || check.results.run_count < runs))
		return W_EXITCODE(0, last->interruption);
	return failure ? failure->status : 0;
}

static int run_all(UNUSED void *context)
{
	struct report_subject subject = { &check.results, "check", check.words, 0 };
	const struct run *last;
	const uint64_t first_seed = check.plan.terms.seed;

	do {
		check.plan.terms.seed = first_seed + check.results.run_count;
		last = trial_run(&check.plan, &check.results);
	} while (check.results.run_count < runs && !last->interruption && !last->invalid &&
	         !last->never_started);
	int status = outcome(last);

	subject.exit_status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
	if (!check_options_report(&check, &subject))
		status = status ?: W_EXITCODE(EXIT_RUN_FAILED, 0);
	if (!last->never_started || check.results.run_count > 1)
		summary_print(&subject);
	return exit_status_as(status);
}

int cmd_check(int argc, char **argv)
{
	static const struct option OPTIONS[] = { { "runs", required_argument, NULL, OWN_OPTIONS },
		                                 CHECK_OPTIONS,
		                                 { 0 } };

	check = (struct check_options){ .command = "check",
		                        .table = OPTIONS,
		                        .take_own = take_runs };
	return check_options_read(&check, argc, argv) && check_options_prepare(&check, runs > 1)
	               ? child_run_childless(run_all)
	               : EXIT_RUN_FAILED;
}
