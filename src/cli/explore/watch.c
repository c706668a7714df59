#include "cli/explore/watch.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "cli/check/waits.h"
#include "cli/explore/hang.h"
#include "cli/run/child.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define TICK (5 * MSEC)
#define LOOK_PERIOD (100 * MSEC)
#define LEFTOVER_PERIOD (20 * MSEC)
#define LEFTOVER_TIME SEC
/* Each comes on top of a multiple of the usual time. Programs often give up after 30 s. */
#define SHORT_PATIENCE SEC
#define PATIENCE (32 * SEC)
/* The CM's longest wait: an MRA's, and then every retry. */
#define PROTOCOL_TIME (90 * SEC)

enum {
	SHORT_FACTOR = 2,
	FACTOR = 10,
	LEAST_CPU_SHARE = 10, /* one part in so many: processes that have ended are not counted */
	QUIET_LOOKS = 3,
};

const struct fabric *watch_fabric(struct watch *watch)
{
	struct striker *striker = &watch->striker;

	if (!striker->has_fabric)
		striker->has_fabric = lifecycle_open(&striker->fabric, NULL) == 0;
	return striker->has_fabric ? &striker->fabric : NULL;
}

/* A tracer such as strace is there for the whole run, but a replay's may be a person. */
static bool is_held(struct watch *watch)
{
	bool held = watch->striker.undo_at;

	watch->is_debugged = false;
	descendants_for_each(process, &watch->progress.job)
		threads_for_each(thread, process) {
			watch->is_debugged |= thread->is_traced && watch->plan->is_replay;
			held |= thread->state == 't';
		}
	return held || watch->is_debugged;
}

static bool waits_for_disk(const struct descendants *job)
{
	descendants_for_each(process, job)
		threads_for_each(thread, process)
			if (thread->state == 'D')
				return true;
	return false;
}

static void look(struct watch *watch)
{
	struct progress *progress = &watch->progress;
	const nsec_t before = progress->looked_at, cpu_before = progress->cpu_time;

	progress_look(progress, 0);
	const nsec_t passed = progress->looked_at - before;
	const nsec_t used = progress->cpu_time - MIN(cpu_before, progress->cpu_time);

	if (!is_held(watch))
		watch->elapsed += progress->was_running || waits_for_disk(&progress->job)
		                          ? MIN(passed, MAX(used, passed / LEAST_CPU_SHARE))
		                          : passed;
	if (!watch->striker.log->strike)
		watch->struck_after = watch->elapsed;
	if (watch->output >= 0)
		fallocate(watch->output, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
		          lseek(watch->output, 0, SEEK_END) - OUTPUT_KEPT);
}

/* Whether only `pid` keeps the job from a deadlock. */
static bool is_stuck_without(const struct descendants *job, pid_t pid)
{
	struct descendants others = { 0 };

	if (!descendants_find(job, pid))
		return false;
	descendants_for_each(process, job)
		if (process->pid != pid)
			*append_to(others.all, others.count) = *process;
	const bool is_stuck = job_is_deadlocked(&others);

	free(others.all);
	return is_stuck;
}

/* Whether the programs' own threads are deadlocked, so that only our timers can move the job. */
static bool is_left_to_timers(const struct descendants *job)
{
	struct descendants programs = { 0 };

	descendants_for_each(process, job) {
		struct descendant *copy = append_to(programs.all, programs.count);

		*copy = *process;
		copy->threads = NULL;
		copy->thread_count = 0;
		threads_for_each(thread, process)
			if (!thread->is_ours)
				*append_to(copy->threads, copy->thread_count) = *thread;
	}
	const bool is_left = job_is_deadlocked(&programs);

	descendants_free(&programs);
	return is_left;
}

static void hurry_timers(struct watch *watch)
{
	struct point_log *log = watch->striker.log;
	const bool is_idle = log->strike == STRIKE_DONE && is_left_to_timers(&watch->progress.job);

	watch->idle_looks = is_idle ? watch->idle_looks + 1 : 0;
	log->is_idle = watch->idle_looks >= QUIET_LOOKS;
}

/* Nothing can happen before a stall or a `softband wait` ends, so it may as well end now. */
static void skip_idle_time(struct watch *watch)
{
	struct point_log *log = watch->striker.log;
	const pid_t stalled = watch->striker.stalled, awaited = stalled ?: log->waiter;

	watch->stuck_looks =
		log->strike == STRIKE_DONE && is_stuck_without(&watch->progress.job, awaited)
			? watch->stuck_looks + 1
			: 0;
	if (watch->stuck_looks < QUIET_LOOKS)
		return;
	watch->stuck_looks = 0;
	if (stalled)
		striker_undo(&watch->striker);
	else
		log->hopeless_waiter = awaited;
}

static bool find_hang(struct watch *watch, bool deadlocked)
{
	const struct fabric *fabric = watch_fabric(watch);
	const bool has_moved =
		watch->tested_place &&
		watch->tested_place != hang_locate(fabric, watch->striker.log, &watch->progress.job,
	                                           watch->idle_looks);

	watch->hang =
		hang_examine(fabric, watch->striker.log, &watch->progress.job,
	                     deadlocked ? "The job can never go on." : "The job does not end.",
	                     deadlocked || watch->idle_looks);
	/* A slow client may have ended after all, and left its server waiting. */
	watch->confirms_place = watch->hang.is_error || !has_moved;
	return true;
}

/* Whether another run's verdict on this place will do. */
static bool may_assume_hang(struct watch *watch)
{
	struct patience *patience = watch->plan->patience;
	const uint64_t place = hang_locate(watch_fabric(watch), watch->striker.log,
	                                   &watch->progress.job, watch->idle_looks);

	watch->has_lingered = true;
	if (patience_claim(patience, place))
		watch->tested_place = place;
	else if (patience_of(patience, place) != PATIENCE_ENDS)
		watch->assumed_hang = place;
	return watch->assumed_hang && find_hang(watch, false);
}

static bool has_hung(struct watch *watch)
{
	const struct attempt_plan *plan = watch->plan;
	const nsec_t usual = plan->usual_time ?: watch->struck_after, elapsed = watch->elapsed;
	const nsec_t limit = plan->trial->timeout ?: FACTOR * usual + PATIENCE;
	const bool lingers = elapsed >= SHORT_FACTOR * usual + SHORT_PATIENCE;

	if (!watch->reader.log->has_outsiders && progress_is_impossible(&watch->progress))
		return find_hang(watch, true);
	if (!lingers && elapsed < limit)
		return false;
	const struct fabric *fabric = watch_fabric(watch);

	if (fabric && hang_awaits_timeout(fabric) &&
	    elapsed < limit + (plan->trial->timeout ? 0 : PROTOCOL_TIME))
		return false;
	if (elapsed >= limit)
		return find_hang(watch, false);
	return !watch->has_lingered && watch->striker.log->strike == STRIKE_DONE &&
	       may_assume_hang(watch);
}

/* As child_await. Ctrl-C is for a debugger, if there is one. */
static int tick(struct watch *watch, pid_t command)
{
	struct log_reader *reader = &watch->reader;
	const int status = child_await(command, TICK, &watch->interruption);
	const uint32_t changes = reader->log->changes;

	if (watch->interruption == SIGINT && watch->is_debugged)
		watch->interruption = 0;
	if (changes != reader->changes)
		log_reader_open_modules(reader);
	reader->changes = changes;
	striker_serve(&watch->striker);
	return status;
}

int watch_command(struct watch *watch, pid_t command)
{
	int status;

	watch->progress.looked_at = clock_now();
	while ((status = tick(watch, command)) == -EAGAIN && !watch->interruption) {
		if (clock_now() - watch->progress.looked_at < LOOK_PERIOD)
			continue;
		look(watch);
		hurry_timers(watch);
		skip_idle_time(watch);
		if (has_hung(watch))
			break;
	}
	return MAX(status, -1);
}

static bool has_programs(const struct descendants *job)
{
	descendants_for_each(process, job)
		if (!process->is_daemon)
			return true;
	return false;
}

void watch_leftovers(struct watch *watch)
{
	const struct progress *progress = &watch->progress;

	striker_undo(&watch->striker);
	look(watch);
	for (const nsec_t limit = watch->elapsed + LEFTOVER_TIME;
	     has_programs(&progress->job) && !watch->interruption && watch->elapsed < limit &&
	     progress->looked_at - progress->asleep_since < QUIET_LOOKS * LEFTOVER_PERIOD;) {
		tick(watch, -1);
		if (clock_now() - progress->looked_at >= LEFTOVER_PERIOD)
			look(watch);
	}
	tick(watch, -1);
}
