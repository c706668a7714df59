#include "base/stop_world.h"

#ifdef __x86_64__

#include "base/backoff.h"
#include "base/directory_walk.h"
#include "base/pid_namespace.h"
#include "base/ptracer.h"
#include "base/sys.h"
#include "base/syscall_resume.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/* A thread that waits for a disk, or for its child of vfork, cannot stop. */
#define STOP_TIMEOUT SEC

enum {
	THREADS_MAX = 1024
};

struct tracer {
	uint8_t stack[64 << 10];
	struct stopped_thread threads[THREADS_MAX];
	struct world *world;
	int tasks; /* our directory of threads in /proc */
	bool worked;
};

static bool may_be_interrupted(int tasks, int32_t thread)
{
	char name[32], text[256], *rest = text;
	long call[7];

	snprintf(name, sizeof(name), "%d/syscall", thread);
	if (sys_read_text(tasks, name, text, sizeof(text)) <= 0)
		return false;
	if (text[0] == 'r' || text[0] == '-') /* it is running, or waits for a page */
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(call); i++)
		call[i] = (long)strtoul(rest, &rest, 0);
	return syscall_sleep_resumes(call[0], call + 1);
}

static bool interrupt(const char *name, void *argument)
{
	const struct tracer *tracer = argument;
	struct world *world = tracer->world;
	const long id = strtol(name, NULL, 10);

	for (size_t i = 0; i < world->count; i++)
		if (world->threads[i].id == id)
			return true;
	if (world->count == THREADS_MAX || !may_be_interrupted(tracer->tasks, (int32_t)id) ||
	    sys(ptrace, PTRACE_SEIZE, id, 0L, 0L))
		return false;
	sys(ptrace, PTRACE_INTERRUPT, id, 0L, 0L);
	world->threads[world->count++] = (struct stopped_thread){ .id = (int32_t)id };
	return true;
}

/* False if it has neither stopped nor ended. */
static bool await_stop(struct stopped_thread *thread, struct backoff *wait)
{
	struct user_regs_struct registers = { 0 };
	int status = 0;
	long result;

	while (!(result = sys(wait4, thread->id, &status, __WALL | WNOHANG, NULL)))
		if (!backoff_pause(wait))
			return false;
	if (result < 0 || !WIFSTOPPED(status) ||
	    sys(ptrace, PTRACE_GETREGS, (long)thread->id, 0L, &registers))
		return true;
	thread->stopped = true;
	thread->signal = status >> 16 ? 0 : WSTOPSIG(status);
	thread->stack_pointer = registers.rsp;
	thread->thread_pointer = registers.fs_base;
	if (syscall_resume(&registers))
		sys(ptrace, PTRACE_SETREGS, (long)thread->id, 0L, &registers);
	return true;
}

/* Until a look finds no new thread, since one that was running may have started another. */
static bool stop_all(struct tracer *tracer)
{
	struct world *world = tracer->world;
	struct backoff wait = { .yields = 20, .sleep_for = STOP_TIMEOUT };

	for (size_t known = 0;;) {
		bool all = directory_walk(tracer->tasks, interrupt, tracer);

		if (known == world->count)
			return all && known;
		for (; known < world->count; known++)
			all &= await_stop(&world->threads[known], &wait);
		if (!all)
			return false;
	}
}

static int trace(void *argument)
{
	struct tracer *tracer = argument;
	struct world *world = tracer->world;

	sys(prctl, PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L);
	*world->tracer = (int32_t)sys(getpid);
	tracer->worked = stop_all(tracer) && world->work(world);
	for (size_t i = 0; i < world->count; i++)
		if (world->threads[i].stopped)
			sys(ptrace, PTRACE_DETACH, (long)world->threads[i].id, 0L,
			    (long)world->threads[i].signal);
	return 0;
}

bool world_stop_for_work(struct world *world)
{
	/* The child must use the IDs that /proc has, and must not become an init. */
	struct tracer *tracer =
		pid_namespace_is_uniform() ? sys_map_pages(0, sizeof(*tracer)) : NULL;
	const int saved_errno = errno;

	if (!tracer)
		return false;
	tracer->world = world;
	tracer->tasks = sys_open(AT_FDCWD, "/proc/self/task", O_RDONLY | O_DIRECTORY);
	world->threads = tracer->threads;
	world->count = 0;
	ptracer_allow();
	/* With no signal at its end, the program's SIGCHLD handler and wait() know nothing of it.
	 */
	const pid_t child = clone(trace, tracer->stack + sizeof(tracer->stack),
	                          CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_UNTRACED, tracer);

	if (child > 0)
		sys_retry(wait4, child, NULL, __WCLONE, NULL);
	const bool worked = tracer->worked;

	ptracer_disallow();
	sys_close(tracer->tasks);
	sys(munmap, tracer, sizeof(*tracer));
	errno = saved_errno;
	return worked;
}

#else

bool world_stop_for_work(struct world *world UNUSED)
{
	return false;
}

#endif
