/*
 * A program is to blame if it has been shown a failure and still hangs. One that was told nothing
 * could only have found out by a heartbeat, so its wait for a peer that has gone is a warning.
 */
#include "cli/explore/hang.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "cli/check/thread_stacks.h"
#include "cli/check/waits.h"
#include "cli/explore/cause.h"
#include "cm/conn.h"
#include "loop/blocked.h"
#include "transport/qp.h"

#define LONG_TIMEOUT (200 * MSEC)

/* In the order of blame. */
enum role {
	ROLE_NONE,     /* it has no device, or is a daemon */
	ROLE_LISTENER, /* it has no QP, and waits for the next client */
	ROLE_UNAWARE,
	ROLE_KNOWING,
};

bool hang_awaits_timeout(const struct fabric *fabric)
{
	const nsec_t soon = clock_now() + LONG_TIMEOUT;

	pool_for_each(const struct cm_conn, conn, &fabric->segment, POOL_CM_CONN)
		if (conn->state != CM_TIMEWAIT && conn->deadline > soon && conn->deadline != NEVER)
			return true;
	pool_for_each(const struct qp_record, qp, &fabric->segment, POOL_QP)
		if (qp->number && qp->requester.ack_deadline > soon)
			return true;
	return false;
}

/* One that is stuck in its clean-up may still have its listener. */
static bool may_accept(const struct fabric *fabric, handle_t handle,
                       const struct descendant *process)
{
	pool_for_each(const struct thread_record, thread, &fabric->segment, POOL_THREAD)
		if (record_owner(&thread->record) == handle &&
		    blocked_kind_of(thread->state) == BLOCKED_IN_CALL &&
		    thread->blocked.sources & SOURCE_CM_EVENT)
			return true;
	threads_for_each(thread, process) {
		const struct wait wait = wait_of(thread);

		if (!thread->is_ours && wait.kind != WAIT_FUTEX &&
		    strcmp(wait.call ?: "", "read") != 0)
			return true;
	}
	return false;
}

static enum role role_of(const struct fabric *fabric, const struct point_log *log, handle_t process,
                         const struct descendant *descendant)
{
	bool has_qp = false, listens = false, knows = point_log_knows(log, process);

	pool_for_each(const struct qp_record, qp, &fabric->segment, POOL_QP)
		if (qp->number && record_owner(&qp->record) == process) {
			has_qp = true;
			knows |= qp->state >= IBV_QPS_SQE;
		}
	pool_for_each(const struct listener_record, listener, &fabric->segment, POOL_CM_LISTENER)
		listens |= record_owner(&listener->record) == process;
	if (listens && !has_qp && (!knows || may_accept(fabric, process, descendant)))
		return ROLE_LISTENER;
	return knows ? ROLE_KNOWING : ROLE_UNAWARE;
}

struct suspect {
	enum role role;
	const struct descendant *process;
	struct finding_origin origin;
};

static struct suspect find_suspect(const struct fabric *fabric, const struct point_log *log,
                                   const struct descendants *job)
{
	struct suspect worst = { 0 };

	if (!fabric)
		return worst;
	pool_for_each(const struct process_record, record, &fabric->segment, POOL_PROCESS) {
		const struct descendant *process = descendants_find(job, record->pid);

		if (!process || process->is_daemon || !process_record_alive(record) ||
		    record->host >= fabric->root->host_count)
			continue;
		const enum role role =
			role_of(fabric, log, record_handle(&record->record), process);

		if (role <= worst.role)
			continue;
		worst = (struct suspect){ role, process, { .pid = process->pid } };
		text_copy(worst.origin.host, sizeof(worst.origin.host),
		          fabric->hosts[record->host].name);
		text_copy(worst.origin.program, sizeof(worst.origin.program), process->program);
	}
	return worst;
}

/* NULL if it is an error. */
static const char *excuse_for(const struct point_log *log, enum role role)
{
	const enum point_fault fault = log->target.fault;
	const bool peer_is_gone = log->program_failed || fault == POINT_KILL ||
	                          fault == POINT_POWER || fault == POINT_PORT_DOWN ||
	                          fault == POINT_DROP_ALL;

	if (log->strike != STRIKE_DONE || role == ROLE_KNOWING)
		return NULL;
	if (role == ROLE_LISTENER)
		return "listens for a client that will not come. Let the script end the server";
	if (role == ROLE_NONE)
		return peer_is_gone ? "waits for a program that has failed or cannot be reached"
		                    : NULL;
	return peer_is_gone && !log->knowing_program_succeeded
	               ? "has not been shown any failure, and waits for a peer that has gone. Only "
	                 "a heartbeat, a timeout or the CM's events would tell it"
	               : NULL;
}

static const char *blame_for(const struct point_log *log, enum role role)
{
	return role == ROLE_KNOWING ? "has been shown a failure, and neither recovers nor ends"
	       : log->knowing_program_succeeded
	               ? "still waits, though a program that met the failure has ended with success"
	               : "still waits, though no program has failed";
}

struct result hang_examine(const struct fabric *fabric, const struct point_log *log,
                           const struct descendants *job, const char *how, bool blocked)
{
	const struct suspect suspect = find_suspect(fabric, log, job);
	const char *excuse = excuse_for(log, suspect.role);
	struct result hang = {
		.is_error = !excuse,
		.origin = suspect.origin,
		.text = formatted("%s %s %s.", how,
		                  suspect.process ? suspect.origin.program : "The job",
		                  excuse ?: blame_for(log, suspect.role)),
	};

	text_copy(hang.kind, sizeof(hang.kind), excuse ? "peer_gone" : "hang");
	if (suspect.process)
		thread_stacks_add_process(&hang, suspect.process);
	hang.cause = cause_of(&hang, hang.stack_count, !blocked);
	descendants_for_each(process, job)
		if (process != suspect.process)
			thread_stacks_add_process(&hang, process);
	if (!suspect.process && !excuse)
		hang.cause = cause_of(&hang, hang.stack_count, true);
	return hang;
}

/* Reading a thread's stack makes some calls fail with EINTR, epoll_wait for one. */
static bool survives_stop(const struct thread *thread)
{
	const struct wait wait = wait_of(thread);

	return wait.kind != WAIT_SIGNAL &&
	       (wait.kind != WAIT_DESCRIPTOR || strcmp(wait.call, "read") == 0);
}

uint64_t hang_locate(const struct fabric *fabric, const struct point_log *log,
                     const struct descendants *job, bool blocked)
{
	const struct suspect suspect = find_suspect(fabric, log, job);
	struct descendant process = suspect.process ? *suspect.process : (struct descendant){ 0 };
	struct result seen = { 0 };

	process.threads = NULL;
	process.thread_count = 0;
	if (suspect.process)
		threads_for_each(thread, suspect.process)
			if (survives_stop(thread))
				*append_to(process.threads, process.thread_count) = *thread;
	thread_stacks_add_process(&seen, &process);
	text_append(seen.kind, sizeof(seen.kind), "%s %d %d", suspect.origin.program, suspect.role,
	            !excuse_for(log, suspect.role));
	const uint64_t place = cause_of(&seen, seen.stack_count, !blocked);

	result_free(&seen);
	free(process.threads);
	return place;
}
