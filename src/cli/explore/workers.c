#include "cli/explore/workers.h"

#include "cli/allocate.h"
#include "cli/run/child.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define PERIOD (200 * MSEC)

struct assignment {
	const struct workers *workers;
	struct point point;
	FILE *report;
};

static int work(void *context)
{
	const struct assignment *assignment = context;
	struct outcome outcome = { 0 };
	struct error err;

	if (isolation_enter(assignment->workers->isolation, &err) < 0)
		outcome.invalid = err.text;
	else
		outcome = attempt_run(&assignment->workers->plan, assignment->point);
	outcome_write(assignment->report, &outcome);
	return fflush(assignment->report) ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* One that cannot be started looks like one that has ended without a report. */
void workers_start(struct workers *workers, uint32_t task, struct point point)
{
	FILE *report = fdopen(memfd_create("outcome", MFD_CLOEXEC), "r+");
	struct assignment assignment = { workers, point, report };

	workers->all[workers->running++] =
		(struct worker){ report ? child_start(work, &assignment, NULL) : -1, report, task };
}

static bool has_ended(const struct worker *worker)
{
	return worker->pid < 0 ||
	       waitid(P_PID, (id_t)worker->pid, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT) < 0;
}

static struct worker *find_ended(struct workers *workers)
{
	for (uint32_t i = 0; i < workers->running; i++)
		if (has_ended(&workers->all[i]))
			return &workers->all[i];
	return NULL;
}

/* A replay's worker shares the terminal, and knows whether Ctrl-C is meant for a debugger. */
static void await_news(struct workers *workers)
{
	if (workers->plan.is_replay) {
		child_await(workers->all[0].pid, PERIOD, &workers->interruption);
		return;
	}
	child_await(-1, PERIOD, &workers->interruption);
	for (uint32_t i = 0; workers->interruption && i < workers->running; i++)
		if (!has_ended(&workers->all[i]))
			kill(workers->all[i].pid, SIGTERM);
}

bool workers_await(struct workers *workers, uint32_t *task, struct outcome *outcome)
{
	if (!find_ended(workers))
		await_news(workers);
	struct worker *worker = find_ended(workers);

	if (!worker)
		return false;
	if (!worker->report || fseek(worker->report, 0, SEEK_SET) < 0 ||
	    !outcome_read(worker->report, outcome))
		*outcome = (struct outcome){
			.invalid = copy_of("a run could not be started, or its worker was "
			                   "killed. Try a lower --jobs")
		};
	workers->interruption = workers->interruption ?: child_pending_end();
	outcome->interrupted |= workers->interruption && outcome->invalid;
	if (worker->report)
		fclose(worker->report);
	*task = worker->task;
	*worker = workers->all[--workers->running];
	return true;
}
