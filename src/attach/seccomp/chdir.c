/*
 * No process can change another's directory, and seccomp cannot change a call's arguments. So the
 * thread is traced for this one call: it is made to repeat it, and given the other path.
 */
#include "attach/seccomp/caller.h"
#include "attach/seccomp/filter.h"
#include "attach/seccomp/serve.h"
#include "attach/seccomp/tracee.h"
#include "base/sys.h"

#include <string.h>

enum {
	RED_ZONE = 128,
	PLACE_MAX = 384, /* Go keeps only some more than this free below its stack pointer */
	AT_CALL = 0x80 | SIGTRAP,
};

#ifdef __x86_64__
#define FIRST_ARGUMENT rdi
#define SIXTH_ARGUMENT r9
#define RESULT rax
#define STACK rsp
#else
#define FIRST_ARGUMENT regs[0]
#define SIXTH_ARGUMENT regs[5]
#define RESULT regs[0]
#define STACK sp
#endif

static int step(pid_t thread)
{
	sys(ptrace, PTRACE_SYSCALL, thread, 0L, 0L);
	return tracee_await_stop(thread);
}

/* For a thread that has stopped on entering the call. */
static void redirect(const struct trap *call, const char *place)
{
	struct user_regs_struct original, changed;

	if (!tracee_move_registers(call->thread, PTRACE_GETREGSET, &original))
		return;
	changed = original;
	changed.FIRST_ARGUMENT = original.STACK - RED_ZONE - (strlen(place) + 1);
	changed.SIXTH_ARGUMENT = FILTER_BYPASS;
	if (sys(pwrite64, call->memory, place, strlen(place) + 1, changed.FIRST_ARGUMENT) < 0)
		changed.FIRST_ARGUMENT = 0;
	if (!tracee_move_registers(call->thread, PTRACE_SETREGSET, &changed) ||
	    step(call->thread) != AT_CALL ||
	    !tracee_move_registers(call->thread, PTRACE_GETREGSET, &changed))
		return;
	original.RESULT = changed.RESULT;
	tracee_move_registers(call->thread, PTRACE_SETREGSET, &original);
}

static bool is_still_in_call(const struct trap *call)
{
	struct user_regs_struct registers;

	return tracee_move_registers(call->thread, PTRACE_GETREGSET, &registers) &&
	       registers.FIRST_ARGUMENT == call->args[0];
}

long serve_chdir(struct trap *call, const char *place)
{
	const int probe = sys_open(AT_FDCWD, place, O_PATH | O_DIRECTORY);

	sys_close(probe);
	if (probe < 0)
		return probe;
	if (strlen(place) >= PLACE_MAX)
		return -ENAMETOOLONG;
	int stop = tracee_seize(call);

	if (stop < 0) {
		caller_report(call,
		              "enters a directory of the fabric's sysfs, and cannot be traced");
		return -EPERM;
	}
	if (stop == AT_INTERRUPT && is_still_in_call(call) &&
	    (stop = step(call->thread)) == AT_CALL && is_still_in_call(call))
		redirect(call, place);
	tracee_release(call, stop);
	return TRAP_ANSWERED;
}
