#include "mem/visitors.h"

#include "base/pid_namespace.h"
#include "base/sys.h"

/* An ID that has been reused looks alive, which only puts off a switch. */
static bool has_ended(int32_t thread)
{
	return sys(kill, thread, 0) == -ESRCH ||
	       (thread_state(thread, thread) == 'Z' && proc_is_ours());
}

bool process_has_visitors(struct process_record *process)
{
	bool any = false;

	for (size_t i = 0; i < VISITORS_MAX; i++) {
		int32_t thread = process->visitors[i];

		if (thread && has_ended(thread))
			atomic_compare_exchange_strong(&process->visitors[i], &thread, 0);
		else if (thread)
			any = true;
	}
	return any;
}

static _Atomic int32_t *claim_entry(struct process_record *process, int32_t thread)
{
	for (size_t i = 0; i < VISITORS_MAX; i++) {
		int32_t none = 0;

		if (atomic_compare_exchange_strong(&process->visitors[i], &none, thread))
			return &process->visitors[i];
	}
	process_has_visitors(process); /* frees the entries of the dead */
	return NULL;
}

/* It holds no entry while it waits, since the switch may be waiting for visitors. */
static _Atomic int32_t *enter(struct process_record *process)
{
	const int32_t thread = gettid();

	for (struct backoff wait = BACKOFF_FOR_LOCK; process_record_alive(process);
	     backoff_pause(&wait)) {
		_Atomic int32_t *entry = process->switcher ? NULL : claim_entry(process, thread);

		if (entry && !process->switcher)
			return entry;
		visit_end(entry);
	}
	return NULL;
}

_Atomic int32_t *visit_begin(const struct fabric *fabric, uint64_t pid_namespace, int32_t pid)
{
	pool_for_each(struct process_record, other, &fabric->segment, POOL_PROCESS)
		if (other->pid == pid && other->pid_namespace == pid_namespace &&
		    process_record_alive(other))
			return enter(other);
	return NULL;
}

void visit_end(_Atomic int32_t *entry)
{
	if (entry)
		*entry = 0;
}
