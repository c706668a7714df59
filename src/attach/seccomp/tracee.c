#include "attach/seccomp/tracee.h"

#include "attach/seccomp/filter.h"
#include "base/sys.h"

#include <elf.h>
#include <sys/uio.h>
#include <sys/wait.h>

/* The kernel's own ERESTARTSYS and ERESTARTNOINTR. */
enum {
	WITHDRAWN = -512,
	RESTART_CALL = -513,
};

int tracee_await_stop(pid_t thread)
{
	siginfo_t info = { 0 };

	sys(waitid, P_PID, thread, &info, WSTOPPED | WEXITED | WNOWAIT | __WALL, NULL);
	return info.si_code == CLD_TRAPPED ? info.si_status : 0;
}

bool tracee_move_registers(pid_t thread, long request, struct user_regs_struct *registers)
{
	return sys(ptrace, request, thread, (long)NT_PRSTATUS,
	           &(struct iovec){ registers, sizeof(*registers) }) == 0;
}

int tracee_seize(const struct trap *call)
{
	const long result =
		sys(ptrace, PTRACE_SEIZE, call->thread, 0L, (long)PTRACE_O_TRACESYSGOOD);

	if (result < 0)
		return (int)result;
	sys(ptrace, PTRACE_INTERRUPT, call->thread, 0L, 0L);
	trap_answer(call, RESTART_CALL);
	return tracee_await_stop(call->thread);
}

void tracee_release(const struct trap *call, int stop)
{
	sys(ptrace, PTRACE_DETACH, call->thread, 0L, stop < NSIG ? (long)stop : 0L);
}

#ifdef __x86_64__

static bool set_result(const struct trap *call, long result)
{
	struct user_regs_struct now;

	if (!tracee_move_registers(call->thread, PTRACE_GETREGSET, &now) ||
	    ((long)now.rax != WITHDRAWN && (long)now.rax != RESTART_CALL) ||
	    (int)now.orig_rax != call->number || now.rip != call->instruction ||
	    now.rdi != call->args[0] || now.rsi != call->args[1])
		return false;
	now.rax = (uint64_t)result;
	return tracee_move_registers(call->thread, PTRACE_SETREGSET, &now);
}

bool tracee_answer_once(const struct trap *call, long result)
{
	if (result == TRAP_CONTINUE || filter_defers_signals() || !trap_is_pending(call))
		return trap_answer(call, result);
	const int stop = tracee_seize(call);

	if (stop < 0)
		return trap_answer(call, result);
	const bool answered = stop && set_result(call, result);

	tracee_release(call, stop);
	return answered;
}

#else

bool tracee_answer_once(const struct trap *call, long result)
{
	return trap_answer(call, result);
}

#endif
