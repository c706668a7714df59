#include "attach/preload/forks.h"

#include "attach/pinning.h"
#include "attach/real.h"
#include "attach/sockets/stream.h"
#include "base/stop_world.h"
#include "base/sys.h"
#include "mem/mappable.h"

#define FORKING(fork, call)                                                                        \
	({                                                                                         \
		struct memory *memory_ = pinning_mappable_memory();                                \
		long child_ = -1;                                                                  \
		if (!memory_) {                                                                    \
			child_ = (call);                                                           \
		} else if (mappable_before_fork(memory_, fork)) {                                  \
			child_ = (call);                                                           \
			mappable_after_fork(fork, child_ == 0);                                    \
		} else {                                                                           \
			errno = ENOMEM;                                                            \
		}                                                                                  \
		child_;                                                                            \
	})

pid_t inner_fork(void)
{
	struct mappable_fork fork = { 0 };

	return (pid_t)FORKING(&fork, real()->_Fork());
}

/* No fork handler announces this child, so its SDP sockets are relayed first. */
EXPORT pid_t _Fork(void)
{
	streams_relay_all();
	return inner_fork();
}

struct clone_start {
	struct mappable_fork fork;
	int (*run)(void *argument);
	void *argument;
};

static int enter_clone(void *argument)
{
	const struct clone_start *start = argument;

	if (start->fork.table)
		mappable_after_fork(&start->fork, true);
	return start->run(start->argument);
}

EXPORT __attribute__((no_sanitize("address"))) int clone(int (*run)(void *argument), void *stack,
                                                         int flags, void *argument, ...)
{
	struct clone_start start = { { .shares_files = flags & CLONE_FILES }, run, argument };
	va_list rest;

	va_start(rest, argument);
	void *parent_id = va_arg(rest, void *), *storage = va_arg(rest, void *);
	void *child_id = va_arg(rest, void *);

	va_end(rest);
	if (!(flags & CLONE_VM) || flags & (CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUSER))
		streams_relay_all();
	world_note_clone((unsigned)flags, run);
	if (flags & CLONE_VM || !run)
		return real()->clone(run, stack, flags, argument, parent_id, storage, child_id);
	return (int)FORKING(&start.fork, real()->clone(enter_clone, stack, flags, &start, parent_id,
	                                               storage, child_id));
}

long forks_syscall(long number, const long words[6])
{
	const uint64_t flags = number == SYS_clone                ? (uint64_t)words[0]
	                       : number == SYS_clone3 && words[0] ? *(const uint64_t *)words[0]
	                                                          : 0;
	struct mappable_fork fork = { .shares_files = flags & CLONE_FILES };

	world_note_clone(flags, NULL);
#define CALL libc_syscall(number, words[0], words[1], words[2], words[3], words[4], words[5])
	return flags & CLONE_VM ? CALL : FORKING(&fork, CALL);
}
