#include "loop/blocked.h"

#include "base/sys.h"

#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An ID's condition variable is among its first private members, which follow the public ones. */
enum {
	PRIVATE_REACH = 128
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static _Thread_local struct process *own_process;
static _Thread_local struct thread_record *own_record;

static void release_record(void *unused UNUSED)
{
	if (own_record && !own_process->inherited)
		pool_release(&own_process->fabric->segment, POOL_THREAD, &own_record->record);
	own_process = NULL;
	own_record = NULL;
}

static void make_key(void)
{
	pthread_key_create(&exit_key, release_record);
}

static COLD void claim_record(struct process *process)
{
	const int saved_errno = errno;

	pthread_once(&once, make_key);
	own_record = pool_claim(&process->fabric->segment, POOL_THREAD, sizeof(*own_record),
	                        process->handle);
	own_process = process;
	if (own_record) {
		blocked_end(own_record, false);
		own_record->thread = gettid();
		pthread_setspecific(exit_key, own_record);
	}
	errno = saved_errno;
}

struct thread_record *blocked_begin(struct process *process, enum blocked_kind kind,
                                    const struct blocked *blocked)
{
	if (process->inherited || process->virtual_now)
		return NULL;
	if (unlikely(own_process != process))
		claim_record(process);
	struct thread_record *thread = own_record;
	const nsec_t now = clock_now();

	if (!thread)
		return NULL;
	const uint32_t state = thread->state + (1 << BLOCKED_KIND_BITS);

	atomic_store_explicit(&thread->state, blocked_state_with(state, BLOCKED_NOWHERE),
	                      memory_order_relaxed);
	atomic_thread_fence(memory_order_release);
	if (now - thread->timed_out_at > BLOCKED_RESUME_WITHIN ||
	    strcmp(thread->blocked.call, blocked->call) != 0)
		thread->since = now;
	thread->timed_out_at = 0;
	thread->blocked = *blocked;
	atomic_store_explicit(&thread->state, blocked_state_with(state, kind),
	                      memory_order_release);
	return thread;
}

void blocked_end(struct thread_record *thread, bool timed_out)
{
	/* A signal handler may have forked during the wait. */
	if (!thread || own_process->inherited)
		return;
	thread->timed_out_at = timed_out ? clock_now() : 0;
	atomic_store_explicit(&thread->state, blocked_state_with(thread->state, BLOCKED_NOWHERE),
	                      memory_order_release);
}

enum blocked_kind blocked_in_librdmacm(const char *pid, int32_t thread, uintptr_t id,
                                       enum blocked_kind unknown)
{
	char text[256], *rest;

	snprintf(text, sizeof(text), "/proc/%s/task/%d/syscall", pid, thread);
	if (sys_read_text(AT_FDCWD, text, text, sizeof(text)) <= 0)
		return unknown;
	const long call = strtol(text, &rest, 10);

	if (call == SYS_futex &&
	    strtoull(rest, NULL, 16) - id - sizeof(struct rdma_cm_id) < PRIVATE_REACH)
		return BLOCKED_ON_ACKS;
	return rest == text ? BLOCKED_PERHAPS : BLOCKED_NOWHERE;
}
