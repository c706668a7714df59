/* A process's life, from its admission to the clean-up after it. */
#include "loop/process.h"

#include "base/pid_namespace.h"
#include "base/sys.h"
#include "loop/doorbell.h"
#include "loop/findings.h"
#include "loop/inbox.h"
#include "loop/points/crash.h"
#include "loop/probe.h"
#include "loop/trace.h"
#include "shm/block.h"

#include <stdlib.h>
#include <string.h>

/* How long an exiting program waits for its lock, and for room in its peers' inboxes. */
#define EXIT_TIMEOUT (200 * MSEC)

/* Stands for the owner of a process's own record, which has none. */
enum {
	THE_FABRIC = 1
};

handle_t process_admit(const struct fabric *fabric, uint32_t host)
{
	pthread_mutexattr_t robust;

	if (pool_has_reached(&fabric->segment, POOL_PROCESS, PROCESSES_MAX))
		return 0;
	struct process_record *record =
		pool_claim(&fabric->segment, POOL_PROCESS, sizeof(*record), THE_FABRIC);

	if (!record)
		return 0;
	if (!inbox_provide(fabric, record)) {
		pool_release(&fabric->segment, POOL_PROCESS, &record->record);
		return 0;
	}
	record->joined = record->reaped = record->orderly = record->offers_mapping = false;
	record->switcher = 0;
	for (size_t i = 0; i < VISITORS_MAX; i++)
		record->visitors[i] = 0;
	record->polling = POLLING_OFF;
	record->spinners = record->sleepers = 0;
	event_count_disarm(&record->helper);
	record->host = host;
	record->pid = 0;
	record->program[0] = '\0';
	pthread_mutexattr_init(&robust);
	pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&record->owner.life, &robust);
	return record_handle(&record->record);
}

static void init_locks(struct process *process)
{
	pthread_mutexattr_t recursive;

	pthread_mutexattr_init(&recursive);
	pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
	pthread_mutex_init(&process->loop.lock, &recursive);
	lock_release(&process->timers.lock);
}

static void record_identity(struct process_record *record)
{
	record->pid_namespace = pid_namespace_id();
	record->pid = getpid();
	strncpy(record->program, program_invocation_short_name, sizeof(record->program) - 1);
}

int process_open(struct process *process, const struct fabric *fabric, handle_t handle,
                 const nsec_t *virtual_now, struct error *err)
{
	struct process_record *record = process_find(fabric, handle);
	uint64_t seed = handle;

	if (!record)
		return fail(err, ENOSPC,
		            "the fabric has no room for another program: it takes %d, each with "
		            "300 KB of shared memory",
		            PROCESSES_MAX - 1);
	if (!virtual_now)
		sys(getrandom, &seed, sizeof(seed), 0);
	*process = (struct process){
		.fabric = fabric,
		.shared = record,
		.handle = handle,
		.host = record->host,
		.virtual_now = virtual_now,
		.loop.config_epoch = fabric->root->config_epoch,
		.random_state = mix64(seed),
		.timers.first_deadline = NEVER,
		.loop.supervisor_socket = -1,
		.loop.doorbell = fd_keep(doorbell_open(fabric, POOL_PROCESS, handle, O_NONBLOCK)),
	};
	init_locks(process);
	list_init(&process->loop.hooks);
	record_identity(record);
	trace_note_join(process);
	process->loop.outbox = outbox_open(process);
	process->loop.doorbells = doorbells_open(fabric);
	if (process->loop.doorbell >= 0 && process->loop.outbox && process->loop.doorbells) {
		/* With one doorbell open, a program out of descriptors can still ring any. */
		doorbell_take(process->loop.doorbells, POOL_PROCESS, handle, NULL, 0);
		if (process->host != NO_INDEX)
			findings_note_join(process);
		crashes_watch(process);
		return 0;
	}
	const int code = process->loop.doorbell < 0 ? -process->loop.doorbell : ENOMEM;

	process_close(process);
	return fail(err, code, "cannot join the fabric: %s", strerror(code));
}

static struct process_hooks *hooks_of(struct list *link)
{
	return container_of(link, struct process_hooks, link);
}

void process_bind_life(struct process *process)
{
	pthread_mutex_lock(&process->shared->owner.life);
	process->shared->joined = true;
}

void process_close(struct process *process)
{
	while (!list_empty(&process->loop.hooks)) {
		struct process_hooks *hooks = hooks_of(process->loop.hooks.previous);

		list_remove(&hooks->link);
		if (hooks->close)
			hooks->close(hooks);
	}
	if (process->shared->joined)
		pthread_mutex_unlock(&process->shared->owner.life);
	free(process->probes.ring);
	outbox_close(process->loop.outbox);
	doorbells_close(process->loop.doorbells);
	process_forget_namespaces(process);
	fd_release(process->loop.doorbell);
}

void process_after_fork(struct process *process)
{
	process->defunct = process->inherited = true;
	process->loop.servicing = false;
	process->loop.source = NULL;
	init_locks(process);
	doorbells_after_fork(process->loop.doorbells);
	process_forget_namespaces(process);
	fd_release(process->loop.doorbell);
	fd_release(process->loop.supervisor_socket);
	process->loop.doorbell = process->loop.supervisor_socket = -1;
}

uint64_t process_random(struct process *process)
{
	uint64_t secret;

	/* Peers see some of these numbers, and one from the generator would give the rest away. */
	if (unlikely(process->fabric->root->gateway) && !process->virtual_now &&
	    sys(getrandom, &secret, sizeof(secret), 0) == sizeof(secret))
		return secret;
	return mix64(process->random_state++);
}

void process_at_exit(struct process *process)
{
	struct backoff wait = { .sleep_for = EXIT_TIMEOUT };
	struct list *all = &process->loop.hooks;

	if (process->defunct)
		return;
	process->shared->orderly = true;
	/*
	 * exit may come from a signal handler that interrupted us. A program's ThreadSanitizer
	 * would miss pthread_mutex_clocklock, and then object to the unlock.
	 */
	while (pthread_mutex_trylock(&process->loop.lock))
		if (!backoff_pause(&wait))
			return;
	for (struct list *at = all->previous; at != all && !process->loop.servicing;
	     at = at->previous)
		if (hooks_of(at)->at_exit)
			hooks_of(at)->at_exit(hooks_of(at));
	process_unlock(process);
	while (!outbox_flush(process->loop.outbox) && backoff_pause(&wait))
		continue;
}

/* With every record that it still owns. */
static void free_process(const struct segment *segment, struct record *process)
{
	for (enum pool_id pool = 0; pool < POOL_COUNT; pool++)
		if (pool != POOL_PROCESS)
			pool_release_owned(segment, pool, record_handle(process));
	blocks_free_owned(segment, record_handle(process));
	pool_release(segment, POOL_PROCESS, process);
}

bool process_reap(struct process *supervisor, handle_t dead)
{
	struct process_record *record = process_find(supervisor->fabric, dead);
	struct list *all = &supervisor->loop.hooks;
	bool rescued = true, done = true;

	if (!record)
		return true;
	if (!record->reaped)
		trace_note_fabric(supervisor->fabric, .kind = TRACE_PROCESS_ENDED, .process = dead,
		                  .orderly = record->orderly);
	probes_settle(supervisor->fabric, record, !record->orderly);
	process_lock(supervisor);
	for (struct list *at = all->previous; rescued && at != all; at = at->previous)
		rescued = !hooks_of(at)->rescue || hooks_of(at)->rescue(hooks_of(at), dead);
	for (struct list *at = all->next; rescued && at != all; at = at->next)
		done &= !hooks_of(at)->reap || hooks_of(at)->reap(hooks_of(at), dead);
	record->reaped |= rescued;
	if (rescued && done)
		free_process(&supervisor->fabric->segment, &record->record);
	process_unlock(supervisor);
	return rescued && done;
}

bool host_has_processes(const struct fabric *fabric, uint32_t host)
{
	pool_for_each(const struct process_record, process, &fabric->segment, POOL_PROCESS)
		if (process->host == host && !process->reaped)
			return true;
	return false;
}
