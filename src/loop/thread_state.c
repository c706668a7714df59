/* Whether another process's thread runs, by our /proc or by that of its own PID namespace. */
#include "base/sys.h"
#include "loop/process.h"

#include <stdio.h>
#include <string.h>

/* `proc` is AT_FDCWD for our own. */
static char state_in(int proc, int32_t pid, int32_t thread)
{
	char path[64], text[128];

	snprintf(path, sizeof(path), "%s%d/task/%d/stat", proc == AT_FDCWD ? "/proc/" : "", pid,
	         thread);
	const char *name_end =
		sys_read_text(proc, path, text, sizeof(text)) > 0 ? strrchr(text, ')') : NULL;

	if (!name_end || !name_end[1])
		return '?';
	return name_end[2];
}

char thread_state(int32_t pid, int32_t thread)
{
	return state_in(AT_FDCWD, pid, thread);
}

/* -1 if we have none. */
static int proc_of(const struct process *self, uint64_t pid_namespace)
{
	if (pid_namespace == self->shared->pid_namespace)
		return AT_FDCWD;
	for (size_t i = 0; pid_namespace && i < OTHER_NAMESPACES_MAX; i++)
		if (self->namespaces[i].id == pid_namespace)
			return self->namespaces[i].proc;
	return -1;
}

char process_thread_state(const struct process *self, const struct process_record *process,
                          int32_t thread)
{
	const int proc = proc_of(self, process->pid_namespace);

	if (proc == -1)
		return '?';
	const char state = state_in(proc, process->pid, thread);

	if (state != 't')
		return state;
	/* A thread that the process itself is holding for a moment is as alive as its holder. */
	const int32_t switcher = process->switcher;

	return switcher > 0 ? state_in(proc, switcher, switcher)
	                    : state_in(proc, process->pid, thread);
}

static void forget(struct other_namespace *namespace)
{
	if (atomic_exchange(&namespace->id, 0))
		fd_release(namespace->proc);
}

static bool has_processes(const struct fabric *fabric, uint64_t pid_namespace)
{
	pool_for_each(const struct process_record, process, &fabric->segment, POOL_PROCESS)
		if (process->pid_namespace == pid_namespace)
			return true;
	return false;
}

/* Forgets the namespaces whose processes have all gone. NULL if no entry is free even so. */
static struct other_namespace *make_room(struct process *self)
{
	struct other_namespace *unused = NULL;

	for (size_t i = 0; i < OTHER_NAMESPACES_MAX; i++) {
		struct other_namespace *namespace = &self->namespaces[i];

		if (namespace->id && !has_processes(self->fabric, namespace->id))
			forget(namespace);
		if (!namespace->id)
			unused = namespace;
	}
	return unused;
}

/* The descriptor keeps its namespace in being, so no other can get the same ID. */
bool process_watch_threads(struct process *self, const struct process_record *other, int proc)
{
	const uint64_t id = other->pid_namespace;
	struct other_namespace *unused =
		proc >= 0 && id && proc_of(self, id) == -1 ? make_room(self) : NULL;

	if (unused) {
		unused->proc = fd_keep(proc);
		unused->id = id;
	} else {
		sys_close(proc);
	}
	return process_thread_state(self, other, owner_thread(&other->owner)) != '?';
}

void process_forget_namespaces(struct process *self)
{
	for (size_t i = 0; i < OTHER_NAMESPACES_MAX; i++)
		forget(&self->namespaces[i]);
}
