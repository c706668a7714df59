/*
 * A program without the preload cannot be made to repeat an interrupted call (see restart.h), but
 * the kernel does if the handler has SA_RESTART. SIGCHLD gets it: that is the signal which shells
 * meet all the time, and they wait for it by calls that are never repeated.
 */
#include "attach/seccomp/caller.h"
#include "attach/seccomp/serve.h"

#include <signal.h>

long serve_child_handler(struct trap *call)
{
	/* How the kernel's struct sigaction starts. It is a copy that libc has made for the call.
	 */
	struct {
		sighandler_t handler;
		unsigned long flags;
	} action;

	if (call->args[1] && trap_read(call, call->args[1], &action, sizeof(action)) == 0 &&
	    action.handler != SIG_DFL && action.handler != SIG_IGN &&
	    !(action.flags & SA_RESTART) && !caller_is_preloaded(call)) {
		action.flags |= SA_RESTART;
		trap_write(call, call->args[1], &action, sizeof(action));
	}
	return TRAP_CONTINUE;
}
