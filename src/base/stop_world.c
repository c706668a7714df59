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
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/* A thread that waits for a disk, or for its child of vfork, cannot stop. */
#define STOP_TIMEOUT SEC

enum {
	THREADS_MAX = 1024,
	/* In place of a system call's number. */
	WAITS_FOR_PAGE = -1,
	RUNNING = -2,
	UNKNOWN = -3,
};

struct tracer {
	uint8_t stack[64 << 10];
	struct stopped_thread threads[THREADS_MAX];
	struct world *world;
	int tasks; /* our directory of threads in /proc */
	int32_t caller, leader;
	bool worked;
};

struct call {
	long number, arguments[6];
};

static _Atomic bool tracer_was_killed, shares_memory;

static bool may_stop(const struct world *world)
{
	return !tracer_was_killed && (!shares_memory || world->best_effort);
}

/* The system call in which a thread sleeps. */
static struct call call_of(const struct tracer *tracer, int32_t thread)
{
	char name[32], text[256], *rest = text;

	snprintf(name, sizeof(name), "%d/syscall", thread);
	if (sys_read_text(tracer->tasks, name, text, sizeof(text)) <= 0)
		return (struct call){ .number = UNKNOWN };
	struct call call = { .number = text[0] == 'r' ? RUNNING : strtol(text, &rest, 10) };

	for (size_t i = 0; i < ARRAY_SIZE(call.arguments); i++)
		call.arguments[i] = (long)strtoul(rest, &rest, 0);
	return call;
}

static bool may_be_interrupted(struct call call)
{
	return call.number == RUNNING || call.number == WAITS_FOR_PAGE ||
	       syscall_sleep_resumes(call.number, call.arguments);
}

static bool interrupt(const struct tracer *tracer, int32_t id)
{
	struct world *world = tracer->world;

	for (size_t i = 0; i < world->count; i++)
		if (world->threads[i].id == id)
			return true;
	if (world->count == THREADS_MAX || !may_be_interrupted(call_of(tracer, id)) ||
	    sys(ptrace, PTRACE_SEIZE, (long)id, 0L, 0L))
		return world->best_effort;
	sys(ptrace, PTRACE_INTERRUPT, (long)id, 0L, 0L);
	world->threads[world->count++] = (struct stopped_thread){ .id = id };
	return true;
}

static bool interrupt_unless_leader(const char *name, void *argument)
{
	const struct tracer *tracer = argument;
	const int32_t id = (int32_t)strtol(name, NULL, 10);

	return id == tracer->leader || interrupt(tracer, id);
}

/*
 * False if it has neither stopped nor ended. One that only lacks a CPU is waited for, since it has
 * been interrupted, and nobody else would resume its call.
 */
static bool await_stop(const struct tracer *tracer, struct stopped_thread *thread,
                       struct backoff *wait)
{
	struct user_regs_struct registers = { 0 };
	int status = 0;
	long result;

	for (bool stuck = false;
	     !(result = sys(wait4, thread->id, &status, __WALL | WNOHANG, NULL));) {
		if (stuck)
			return false;
		if (backoff_pause(wait))
			continue;
		stuck = call_of(tracer, thread->id).number != RUNNING;
		sched_yield();
	}
	if (result < 0 || !WIFSTOPPED(status) ||
	    sys(ptrace, PTRACE_GETREGS, (long)thread->id, 0L, &registers))
		return true;
	thread->signal = status >> 16 ? 0 : WSTOPSIG(status);
	thread->stack_pointer = registers.rsp;
	thread->thread_pointer = registers.fs_base;
	if (syscall_resume(&registers))
		sys(ptrace, PTRACE_SETREGS, (long)thread->id, 0L, &registers);
	return true;
}

/*
 * Until a look finds no new thread, since one that was running may have started another. The leader
 * is last: once it is traced, a signal that the process ignores cuts short other threads' waits.
 */
static bool stop_all(struct tracer *tracer)
{
	struct world *world = tracer->world;
	struct backoff wait = { .yields = 20, .sleep_for = STOP_TIMEOUT };

	for (size_t known = 0;;) {
		bool all = directory_walk(tracer->tasks, interrupt_unless_leader, tracer) &&
		           interrupt(tracer, tracer->leader);

		if (known == world->count)
			return all;
		for (; known < world->count; known++)
			all &= await_stop(tracer, &world->threads[known], &wait);
		if (!all && !world->best_effort)
			return false;
	}
}

/* Once it waits for us, its death will end us. Until then another thread's exec may have won. */
static bool await_caller(const struct tracer *tracer)
{
	struct backoff wait = { .sleep_for = STOP_TIMEOUT };
	struct call call;

	sys(prctl, PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L);
	do
		call = call_of(tracer, tracer->caller);
	while (call.number != SYS_wait4 && call.number != UNKNOWN && backoff_pause(&wait));
	return call.number == SYS_wait4 && (int32_t)call.arguments[0] == sys(getpid);
}

static int trace(void *argument)
{
	struct tracer *tracer = argument;
	struct world *world = tracer->world;

	tracer->worked =
		await_caller(tracer) && stop_all(tracer) && may_stop(world) && world->work(world);
	/* Our end lets the others go, all at once. */
	for (size_t i = 0; i < world->count; i++)
		if (world->threads[i].signal)
			sys(ptrace, PTRACE_DETACH, (long)world->threads[i].id, 0L,
			    (long)world->threads[i].signal);
	return 0;
}

/* The child could not stop us, and a debugger's breakpoint would kill it. */
static bool is_traced(void)
{
	char status[1024];

	return sys_read_text(AT_FDCWD, "/proc/thread-self/status", status, sizeof(status)) <= 0 ||
	       !strstr(status, "\nTracerPid:\t0\n");
}

void world_note_clone(uint64_t flags, int (*run)(void *argument))
{
	/* The parent of a vfork cannot be stopped until its child has let go. */
	if ((flags & (CLONE_VM | CLONE_THREAD | CLONE_VFORK)) == CLONE_VM && run != trace)
		shares_memory = true;
}

bool world_stop_for_work(struct world *world)
{
	/* The child must use the IDs that /proc has, and must not become an init. */
	const bool may = may_stop(world) && pid_namespace_is_uniform() && !is_traced();
	struct tracer *tracer = may ? sys_map_pages(0, sizeof(*tracer)) : NULL;
	const int saved_errno = errno;
	int status = 0;

	if (!tracer)
		return false;
	tracer->world = world;
	tracer->caller = gettid();
	tracer->leader = getpid();
	tracer->tasks = sys_open(AT_FDCWD, "/proc/self/task", O_RDONLY | O_DIRECTORY);
	world->threads = tracer->threads;
	world->count = 0;
	ptracer_allow();
	/* It ends with no signal, so the program's SIGCHLD handler and wait() do not see it. */
	const pid_t child = clone(trace, tracer->stack + sizeof(tracer->stack),
	                          CLONE_VM | CLONE_FILES | CLONE_UNTRACED | CLONE_PARENT_SETTID,
	                          tracer, world->tracer);

	if (child > 0)
		sys_retry(wait4, child, &status, __WCLONE, NULL);
	if (WIFSIGNALED(status)) /* as by a seccomp filter, which would kill the next too */
		tracer_was_killed = true;
	const bool worked = tracer->worked;

	ptracer_disallow();
	sys_close(tracer->tasks);
	sys(munmap, tracer, sizeof(*tracer));
	errno = saved_errno;
	return worked;
}

#else

void world_note_clone(uint64_t flags UNUSED, int (*run)(void *argument) UNUSED)
{
}

bool world_stop_for_work(struct world *world UNUSED)
{
	return false;
}

#endif
