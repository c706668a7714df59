/*
 * Who attends to a process's inbox. A sender wakes as few threads as it can: none if one is
 * spinning, else those of the program that are blocked in our calls, else the helper.
 */
#include "loop/doorbell.h"
#include "loop/inbox.h"
#include "loop/source.h"

#include <errno.h>

void process_wake_helper(struct process *process, struct process_record *record)
{
	event_count_ring(&record->helper, process->loop.doorbells, POOL_PROCESS,
	                 record_handle(&record->record));
}

void process_wake(struct process *process, struct process_record *record)
{
	if (record->spinners)
		return;
	if (record->sleepers)
		event_count_wake(&record->waits);
	else if (record->polling != POLLING_ON)
		process_wake_helper(process, record);
}

void process_wake_waiters(struct process *process)
{
	/* Between the caller's store to the condition and the look at the count. */
	process->shared->sleepers += 0;
	if (!process->inherited)
		event_count_wake(&process->shared->waits);
}

static void notify(const struct fabric *fabric, uint32_t host)
{
	struct doorbells *doorbells = doorbells_open(fabric);

	if (!doorbells)
		return;
	pool_for_each(struct process_record, record, &fabric->segment, POOL_PROCESS)
		if (host == NO_INDEX || record->host == host)
			event_count_ring(&record->helper, doorbells, POOL_PROCESS,
			                 record_handle(&record->record));
	doorbells_close(doorbells);
}

void fabric_changed(const struct fabric *fabric)
{
	fabric_tables_changed(fabric);
	notify(fabric, NO_INDEX);
}

void fabric_port_changed(const struct fabric *fabric, uint32_t port)
{
	fabric_tables_changed(fabric);
	if (port_node(fabric, port)->type == NODE_ADAPTER)
		notify(fabric, port_node(fabric, port)->host);
}

void inbox_withdraw(struct process *process, _Atomic uint32_t *attendants)
{
	--*attendants;
	if (inbox_has_mail(process) && !process->shared->spinners) {
		process_service(process);
		if (inbox_has_mail(process))
			process_wake(process, process->shared);
	}
}

static void abandon_sleep(void *argument)
{
	struct process *process = argument;

	process->shared->sleepers--;
	process_wake(process, process->shared);
}

static int sleep_cancellably(struct process *process, uint32_t ticket, nsec_t deadline)
{
	volatile int result;

	pthread_cleanup_push(abandon_sleep, process);
	result = event_count_sleep(&process->shared->waits, ticket, deadline, true);
	pthread_cleanup_pop(false);
	return result;
}

int process_wait(struct process *process, struct condition *condition, nsec_t deadline)
{
	int result = 0;

	if (process_spin(process, condition))
		return 0;
	if (process->inherited)
		return -EIO;
	const nsec_t start = clock_now();

	if (unlikely(process->loop.source))
		source_leave(process);
	while (!condition->holds(condition)) {
		if (result)
			return result;
		process->shared->sleepers++;
		const uint32_t ticket = event_count_arm(&process->shared->waits);

		if (!inbox_has_mail(process) && !condition->holds(condition))
			result = sleep_cancellably(process, ticket, deadline);
		inbox_withdraw(process, &process->shared->sleepers);
		/* A spinner cannot be relied on: its condition may depend on this call. */
		if (inbox_has_mail(process))
			process_service(process);
	}
	process_note_sleep(process, start, 0);
	return 0;
}
