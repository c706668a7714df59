/* The forms of `run` that stay, as the command's parent. */
#include "cli/run/run.h"

#include "base/exit_status.h"
#include "cli/cli.h"
#include "cli/run/child.h"
#include "cli/run/expect_traffic.h"
#include "cli/run/job.h"
#include "cli/run/job_fabrics.h"

#include <sys/wait.h>

/* Returns the wait status to end with, or a negative errno. `job` is NULL on a shared fabric. */
static int run_command(struct job *job, struct run_request *request, struct error *err)
{
	struct traffic_watch traffic;
	int result = request->expects_traffic
	                     ? traffic_watch_start(&traffic, job ? job->directory.path : NULL, err)
	                     : 0;

	if (result < 0)
		return result;
	result = job ? job_start(job, run_start, request, err)
	             : child_start(run_start, request, err);
	if (result >= 0)
		result = child_finish(result);
	const char *complaint = request->expects_traffic ? traffic_watch_end(&traffic) : NULL;

	if (!complaint || result)
		return result;
	cli_fail("%s", complaint);
	return W_EXITCODE(EXIT_RUN_FAILED, 0);
}

static void finish(struct job *job, int status)
{
	if (job_has_programs(job) && status == 0) {
		cli_fail("fabric '%s' stays up until the programs that the job left running have "
		         "ended",
		         directory_fabric_name());
		job_detach(job);
		return;
	}
	if (status != 0 && !job_fabrics_explain(job->directory.path) && child_has_run(status))
		job_print_why();
	job_close(job);
}

static int run_job(struct fabric_options *options, struct run_request *request, struct error *err)
{
	struct job job;
	int result = fabric_options_load(options, err);

	if (result < 0)
		return result;
	result = job_open(&job, &options->plan, NULL, err);
	topology_free(&options->topology);
	if (result < 0)
		return result;
	result = run_command(&job, request, err);
	if (result < 0)
		job_close(&job);
	else
		finish(&job, result);
	return result;
}

int run_as_parent(struct fabric_options *private, struct run_request *request)
{
	struct error err;
	const int status = private ? run_job(private, request, &err)
	                           : run_join(request->host, &err) ?: run_command(NULL, request, &err);

	if (status >= 0)
		return exit_status_as(status);
	cli_fail("%s", err.text);
	return EXIT_RUN_FAILED;
}
