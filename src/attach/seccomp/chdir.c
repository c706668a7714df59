/*
 * No process can change another's directory, and seccomp cannot change a call's arguments. So the
 * thread is traced for this one call: it is made to repeat it, and given the other path.
 */
#include "attach/seccomp/caller.h"
#include "attach/seccomp/filter.h"
#include "attach/seccomp/serve.h"
#include "base/sys.h"

#include <elf.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

enum {
	RESTART_CALL = -513, /* the kernel's own ERESTARTNOINTR */
	RED_ZONE = 128,
	PLACE_MAX = 384, /* Go keeps only some more than this free below its stack pointer */
	AT_INTERRUPT = PTRACE_EVENT_STOP << 8 | SIGTRAP,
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

/* Why it has stopped, or zero if it has ended. Then its status is left for the main loop. */
static int await_stop(pid_t thread)
{
	siginfo_t info = { 0 };

	sys(waitid, P_PID, thread, &info, WSTOPPED | WEXITED | WNOWAIT | __WALL, NULL);
	return info.si_code == CLD_TRAPPED ? info.si_status : 0;
}

static int step(pid_t thread)
{
	sys(ptrace, PTRACE_SYSCALL, thread, 0L, 0L);
	return await_stop(thread);
}

static bool move_registers(pid_t thread, long request, struct user_regs_struct *registers)
{
	return sys(ptrace, request, thread, (long)NT_PRSTATUS,
	           &(struct iovec){ registers, sizeof(*registers) }) == 0;
}

/* For a thread that has stopped on entering the call. */
static void redirect(const struct trap *call, const char *place)
{
	struct user_regs_struct original, changed;

	if (!move_registers(call->thread, PTRACE_GETREGSET, &original))
		return;
	changed = original;
	changed.FIRST_ARGUMENT = original.STACK - RED_ZONE - (strlen(place) + 1);
	changed.SIXTH_ARGUMENT = FILTER_BYPASS;
	if (sys(pwrite64, call->memory, place, strlen(place) + 1, changed.FIRST_ARGUMENT) < 0)
		changed.FIRST_ARGUMENT = 0;
	if (!move_registers(call->thread, PTRACE_SETREGSET, &changed) ||
	    step(call->thread) != AT_CALL ||
	    !move_registers(call->thread, PTRACE_GETREGSET, &changed))
		return;
	original.RESULT = changed.RESULT;
	move_registers(call->thread, PTRACE_SETREGSET, &original);
}

static bool is_still_in_call(const struct trap *call)
{
	struct user_regs_struct registers;

	return move_registers(call->thread, PTRACE_GETREGSET, &registers) &&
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
	if (sys(ptrace, PTRACE_SEIZE, call->thread, 0L, (long)PTRACE_O_TRACESYSGOOD) < 0) {
		caller_report(call,
		              "enters a directory of the fabric's sysfs, and cannot be traced");
		return -EPERM;
	}
	sys(ptrace, PTRACE_INTERRUPT, call->thread, 0L, 0L);
	trap_answer(call, RESTART_CALL);
	int stop = await_stop(call->thread);

	if (stop == AT_INTERRUPT && is_still_in_call(call) &&
	    (stop = step(call->thread)) == AT_CALL && is_still_in_call(call))
		redirect(call, place);
	/* A signal that came first is delivered, and the call then comes to us again. */
	sys(ptrace, PTRACE_DETACH, call->thread, 0L, stop < NSIG ? (long)stop : 0L);
	return TRAP_ANSWERED;
}
