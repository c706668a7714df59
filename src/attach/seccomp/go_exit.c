#include "attach/seccomp/go_exit.h"

#include "attach/seccomp/filter.h"
#include "attach/seccomp/serve.h"
#include "base/list.h"
#include "base/program.h"
#include "base/sys.h"
#include "base/thread.h"

#include <stdlib.h>

static void *exit_on_request(void *unused UNUSED)
{
	pthread_setname_np(pthread_self(), "softband");
	const long status = sys_retry(getpgid, FILTER_AWAIT_EXIT, 0L, 0L, 0L, 0L, 0L);

	if (status >= 0)
		_exit((int)status);
	return NULL;
}

void go_exit_follow(void)
{
	if (filter_is_installed() && program_examine("/proc/self/exe").kind == PROGRAM_GO)
		thread_start(NULL, exit_on_request, NULL);
}

/* The server's side: those threads' calls, which it has not answered. */
struct waiter {
	struct list link;
	struct trap call;
};

static struct list waiters = { &waiters, &waiters };

static void forget(struct waiter *waiter)
{
	list_remove(&waiter->link);
	free(waiter);
}

long serve_await_exit(struct trap *call)
{
	list_for_each(struct waiter, earlier, &waiters, link)
		if (!trap_is_pending(&earlier->call))
			forget(earlier);
	struct waiter *waiter = malloc(sizeof(*waiter));

	if (!waiter)
		return -ENOMEM;
	waiter->call = *call;
	list_append(&waiters, &waiter->link);
	return TRAP_ANSWERED;
}

long serve_exit(struct trap *call)
{
	list_for_each(struct waiter, waiter, &waiters, link) {
		const struct proc_path sibling = trap_proc(call, "task/%d", waiter->call.thread);

		if (sys(faccessat, AT_FDCWD, sibling.text, F_OK) < 0)
			continue;
		const bool takes_over = trap_answer(&waiter->call, call->args[0] & UINT8_MAX);

		forget(waiter);
		if (takes_over)
			return TRAP_ANSWERED;
	}
	return TRAP_CONTINUE;
}
