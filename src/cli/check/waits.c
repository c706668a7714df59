#include "cli/check/waits.h"

#include "base/maps.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/allocate.h"
#include "cli/check/open_files.h"
#include "daemon/processes.h"
#include "subnet/directory.h"
#include "transport/qp.h"

#include <linux/futex.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/uio.h>

enum timeout_form {
	NO_TIMEOUT,
	ALWAYS,
	POINTER,
	MILLISECONDS,
};

#define CALL(name, kind, form, at)                                                                 \
	{                                                                                          \
		SYS_##name, #name, kind, form, at                                                  \
	}

static const struct call {
	long number;
	const char *name;
	enum wait_kind kind;
	enum timeout_form form;
	unsigned timeout_at; /* which argument */
} CALLS[] = {
	CALL(nanosleep, WAIT_SLEEP, ALWAYS, 0),
	CALL(clock_nanosleep, WAIT_SLEEP, ALWAYS, 0),
	CALL(wait4, WAIT_CHILD, NO_TIMEOUT, 0),
	CALL(waitid, WAIT_CHILD, NO_TIMEOUT, 0),
	CALL(rt_sigsuspend, WAIT_SIGNAL, NO_TIMEOUT, 0),
	CALL(rt_sigtimedwait, WAIT_SIGNAL, POINTER, 2),
	CALL(futex, WAIT_FUTEX, POINTER, 3),
	CALL(flock, WAIT_LOCK, NO_TIMEOUT, 0),
	CALL(read, WAIT_DESCRIPTOR, NO_TIMEOUT, 0),
	CALL(readv, WAIT_DESCRIPTOR, NO_TIMEOUT, 0),
	CALL(recvfrom, WAIT_DESCRIPTOR, NO_TIMEOUT, 0),
	CALL(recvmsg, WAIT_DESCRIPTOR, NO_TIMEOUT, 0),
	CALL(write, WAIT_DESCRIPTOR, NO_TIMEOUT, 0),
	CALL(writev, WAIT_DESCRIPTOR, NO_TIMEOUT, 0),
	CALL(sendto, WAIT_DESCRIPTOR, NO_TIMEOUT, 0),
	CALL(sendmsg, WAIT_DESCRIPTOR, NO_TIMEOUT, 0),
	CALL(accept, WAIT_DESCRIPTOR, NO_TIMEOUT, 0),
	CALL(accept4, WAIT_DESCRIPTOR, NO_TIMEOUT, 0),
	CALL(epoll_pwait, WAIT_DESCRIPTOR, MILLISECONDS, 3),
	CALL(epoll_pwait2, WAIT_DESCRIPTOR, POINTER, 3),
	CALL(ppoll, WAIT_POLL, POINTER, 2),
	CALL(pselect6, WAIT_SELECT, POINTER, 4),
#ifdef SYS_poll
	CALL(pause, WAIT_SIGNAL, NO_TIMEOUT, 0),
	CALL(epoll_wait, WAIT_DESCRIPTOR, MILLISECONDS, 3),
	CALL(poll, WAIT_POLL, MILLISECONDS, 2),
	CALL(select, WAIT_SELECT, POINTER, 4),
#endif
};

/* After a stop, as for reading its stack, a thread shows the same registers but not its call. */
static long original_call(pid_t tid, long number, const char *registers)
{
	static struct seen {
		uint64_t digest;
		long number;
	} seen[256];
	struct seen *last = &seen[(size_t)tid % ARRAY_SIZE(seen)];
	const uint64_t digest = text_hash((uint64_t)tid, registers);

	if (number != SYS_restart_syscall || last->digest != digest)
		*last = (struct seen){ digest, number };
	return last->number;
}

struct wait wait_of(const struct thread *thread)
{
	struct wait wait = { 0 };
	char text[256], *at;

	snprintf(text, sizeof(text), "/proc/%d/syscall", thread->tid);
	if (thread->state != 'S' || sys_read_text(AT_FDCWD, text, text, sizeof(text)) <= 0)
		return wait;
	const long shown = strtol(text, &at, 10), number = original_call(thread->tid, shown, at);
	const struct call *call = at == text ? CALLS + ARRAY_SIZE(CALLS) : CALLS;

	while (call < CALLS + ARRAY_SIZE(CALLS) && call->number != number)
		call++;
	if (call == CALLS + ARRAY_SIZE(CALLS))
		return wait;
	for (size_t i = 0; i < ARRAY_SIZE(wait.arguments); i++)
		wait.arguments[i] = strtoull(at, &at, 16);
	const uint64_t timeout = wait.arguments[call->timeout_at];

	wait.kind = call->kind;
	wait.call = call->name;
	wait.has_timeout = call->form == ALWAYS || (call->form == POINTER && timeout) ||
	                   (call->form == MILLISECONDS && (int)timeout >= 0);
	return wait;
}

static bool peek(const struct thread *thread, uint64_t address, void *bytes, size_t size)
{
	return process_vm_readv(thread->tid, &(struct iovec){ bytes, size }, 1,
	                        &(struct iovec){ (void *)address, size }, 1, 0) == (ssize_t)size;
}

static bool poll_may_wake(const struct descendants *job, const struct thread *thread,
                          const uint64_t *arguments)
{
	struct pollfd polled;

	for (uint32_t i = 0; i < (uint32_t)arguments[1]; i++)
		if (!peek(thread, arguments[0] + i * sizeof(polled), &polled, sizeof(polled)) ||
		    (polled.fd >= 0 && file_may_wake(job, thread->tid, polled.fd)))
			return true;
	return false;
}

static bool select_may_wake(const struct descendants *job, const struct thread *thread,
                            const uint64_t *arguments)
{
	uint64_t bits = 0;

	for (const uint64_t *set = &arguments[1]; set <= &arguments[3]; set++)
		for (int fd = 0; *set && fd < (int)arguments[0]; fd++)
			if ((fd % 64 == 0 && !peek(thread, *set + fd / 8, &bits, sizeof(bits))) ||
			    (bits >> fd % 64 & 1 && file_may_wake(job, thread->tid, fd)))
				return true;
	return false;
}

/* Anybody may map a file that has a name. */
static bool futex_may_wake(const struct thread *thread, const uint64_t *arguments)
{
	struct mapping mapping;
	char path[32];

	if (arguments[1] & FUTEX_PRIVATE_FLAG)
		return false;
	snprintf(path, sizeof(path), "/proc/%d/maps", thread->tid);
	return !mapping_find(AT_FDCWD, path, arguments[0], &mapping) ||
	       (mapping.shared && !strstr(mapping.path, "/dev/zero") &&
	        !strstr(mapping.path, "/memfd:") && !strstr(mapping.path, "/" SEGMENT_FILE));
}

/* A job whose only work is to wait for a signal that it handles waits for whoever runs it. */
static bool signal_may_wake(const struct descendants *job, const struct descendant *process,
                            const struct thread *thread, const struct wait *wait)
{
	const uint64_t from_people = 1U << (SIGHUP - 1) | 1U << (SIGINT - 1) | 1U << (SIGTERM - 1) |
	                             1U << (SIGUSR1 - 1) | 1U << (SIGUSR2 - 1);

	if (process->has_children ||
	    !(thread->caught_signals & from_people || strcmp(wait->call, "rt_sigtimedwait") == 0))
		return false;
	descendants_for_each(other, job)
		if (other != process && !other->is_daemon && !other->has_children)
			return false;
	return true;
}

static bool open_fabric_of(pid_t pid, struct fabric *fabric)
{
	char base[PATH_MAX], name[NAME_MAX + 1], path[sizeof(base) + sizeof(name)];

	if (!processes_getenv(pid, ENV_DIR, base, sizeof(base)) ||
	    !processes_getenv(pid, ENV_FABRIC, name, sizeof(name)))
		return false;
	snprintf(path, sizeof(path), "%s/%s", base, name);
	const int directory = sys_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
	const bool opened = directory >= 0 && fabric_open(fabric, directory, NULL) == 0;

	sys_close(directory);
	return opened;
}

/* Such a timer wakes no thread of the program until the peer has posted a receive. */
static bool only_retries_for_ever(pid_t pid)
{
	uint32_t endless = 0, others = 0;
	struct fabric fabric;

	if (!open_fabric_of(pid, &fabric))
		return false;
	pool_for_each(const struct qp_record, qp, &fabric.segment, POOL_QP) {
		const struct process_record *owner =
			process_find(&fabric, record_owner(&qp->record));

		if (!owner || owner->pid != pid)
			continue;
		if (qp->requester.rnr_until && qp->attr.rnr_retry == RNR_RETRY_FOR_EVER)
			endless++;
		else
			others += qp->requester.rnr_until || qp->requester.ack_deadline;
	}
	fabric_close(&fabric);
	return endless && !others;
}

static bool thread_may_wake(const struct descendants *job, const struct descendant *process,
                            const struct thread *thread)
{
	const struct wait wait = wait_of(thread);

	if (wait.kind == WAIT_UNKNOWN || thread->is_traced)
		return true;
	if (thread->is_ours)
		return wait.has_timeout &&
		       (process->is_daemon || !only_retries_for_ever(process->pid));
	if (wait.has_timeout)
		return true;
	switch (wait.kind) {
	case WAIT_CHILD:
		return false;
	case WAIT_SIGNAL:
		return signal_may_wake(job, process, thread, &wait);
	case WAIT_FUTEX:
		return futex_may_wake(thread, wait.arguments);
	case WAIT_DESCRIPTOR:
		return file_may_wake(job, thread->tid, (int)wait.arguments[0]);
	case WAIT_POLL:
		return poll_may_wake(job, thread, wait.arguments);
	case WAIT_SELECT:
		return select_may_wake(job, thread, wait.arguments);
	default:
		return true;
	}
}

/* The preload makes an alarm show here too. */
static bool may_have_timer(const struct descendant *process)
{
	char text[32];

	snprintf(text, sizeof(text), "/proc/%d/timers", process->pid);
	return sys_read_text(AT_FDCWD, text, text, sizeof(text)) != 0;
}

bool job_is_deadlocked(const struct descendants *job)
{
	bool has_program = false;

	descendants_for_each(process, job) {
		has_program |= !process->is_daemon;
		if (may_have_timer(process))
			return false;
		threads_for_each(thread, process)
			if (thread_may_wake(job, process, thread))
				return false;
	}
	return has_program;
}
