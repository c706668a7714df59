#include "cli/check/descendants.h"

#include "base/pid_namespace.h"
#include "base/pidfd.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/allocate.h"
#include "cli/run/child.h"
#include "daemon/processes.h"
#include "subnet/directory.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#define HELPER_NAME "softband"
#define TERM_GRACE SEC
#define KILL_TIMEOUT (2 * SEC)

enum {
	STATUS_SIZE = 8192
};

/* What follows a field's name in a file like /proc/PID/status. */
static const char *field(const char *text, const char *name)
{
	const char *at = strstr(text, name);

	return at ? at + strlen(name) : "";
}

static uint64_t number_in(const char *text, const char *name)
{
	return strtoull(field(text, name), NULL, 10);
}

static bool read_file(pid_t pid, const char *name, char text[STATUS_SIZE])
{
	char path[64];

	*text = '\0';
	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return sys_read_text(AT_FDCWD, path, text, STATUS_SIZE) > 0;
}

static pid_t next_number(DIR *directory)
{
	uint64_t number;

	for (const struct dirent *entry; directory && (entry = readdir(directory));)
		if (text_to_number(entry->d_name, INT32_MAX, &number))
			return (pid_t)number;
	if (directory)
		closedir(directory);
	return 0;
}

/* A program may be named as our helper thread is, but only that blocks every signal. */
static void read_thread(struct descendant *process, pid_t tid)
{
	char text[STATUS_SIZE];

	if (!read_file(tid, "status", text) || strchr("ZX", *field(text, "\nState:\t")))
		return;
	const bool is_helper = tid != process->pid && strstr(text, "Name:\t" HELPER_NAME "\n") &&
	                       *field(text, "\nSigBlk:\t") == 'f';

	process->has_device |= is_helper;
	*append_to(process->threads, process->thread_count) = (struct thread){
		.tid = tid,
		.state = *field(text, "\nState:\t"),
		.is_ours = is_helper || process->is_daemon,
		.is_traced = number_in(text, "\nTracerPid:"),
		.switches = number_in(text, "\nvoluntary_ctxt_switches:") +
		            number_in(text, "\nnonvoluntary_ctxt_switches:"),
		.caught_signals = strtoull(field(text, "\nSigCgt:"), NULL, 16),
	};
}

static void read_process(struct descendant *process)
{
	char text[STATUS_SIZE];
	clockid_t clock;
	struct timespec time = { 0 };

	process->is_daemon = processes_getenv(process->pid, ENV_DAEMON_OF, text, sizeof(text));
	read_file(process->pid, "comm", text);
	text[strcspn(text, "\n")] = '\0';
	text_copy(process->program, sizeof(process->program), text);
	read_file(process->pid, "io", text);
	process->work = number_in(text, "rchar:") + number_in(text, "wchar:");
	read_file(process->pid, "stat", text);
	const char *minor_faults = strrchr(text, ')');

	for (int skipped = 0; minor_faults && skipped < 8; skipped++)
		minor_faults = strchr(minor_faults + 1, ' ');
	process->work += strtoull(minor_faults ?: "", NULL, 10);
	if (clock_getcpuclockid(process->pid, &clock) == 0)
		clock_gettime(clock, &time);
	process->cpu_time = (nsec_t)time.tv_sec * SEC + (nsec_t)time.tv_nsec;
	snprintf(text, sizeof(text), "/proc/%d/task", process->pid);
	DIR *threads = opendir(text);

	for (pid_t tid; (tid = next_number(threads));)
		read_thread(process, tid);
}

struct relation {
	pid_t pid, parent;
};

static void add_children(struct descendants *descendants, pid_t parent,
                         const struct relation *relations, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		struct descendant process = { .pid = relations[i].pid, .parent = parent };

		if (relations[i].parent != parent || descendants_find(descendants, process.pid))
			continue;
		read_process(&process);
		if (process.thread_count)
			*append_to(descendants->all, descendants->count) = process;
	}
}

void descendants_read(struct descendants *descendants)
{
	DIR *proc = child_exists() && proc_is_ours() ? opendir("/proc") : NULL;
	struct relation *relations = NULL;
	uint32_t count = 0;

	descendants_free(descendants);
	for (pid_t pid; (pid = next_number(proc));)
		*append_to(relations, count) = (struct relation){ pid, processes_parent(pid) };
	add_children(descendants, getpid(), relations, count);
	for (uint32_t i = 0; i < descendants->count; i++) {
		const uint32_t before = descendants->count;

		add_children(descendants, descendants->all[i].pid, relations, count);
		descendants->all[i].has_children = descendants->count > before;
	}
	free(relations);
}

void descendants_free(struct descendants *descendants)
{
	descendants_for_each(process, descendants)
		free(process->threads);
	free(descendants->all);
	*descendants = (struct descendants){ 0 };
}

const struct descendant *descendants_find(const struct descendants *descendants, pid_t pid)
{
	descendants_for_each(process, descendants)
		if (process->pid == pid)
			return process;
	return NULL;
}

/* Judged again once it is held, so that a PID which has been reused never gets the signal. */
static void send_signal(const struct descendant *process, int signal)
{
	const int pidfd = pidfd_of(process->pid);
	const pid_t parent = processes_parent(process->pid);

	if (parent == process->parent || parent == getpid()) {
		pidfd_signal(pidfd, signal);
		pidfd_signal(pidfd, SIGCONT);
	}
	sys_close(pidfd);
}

/* Signal zero sends nothing. Returns whether there were any. */
static bool signal_all(int signal, bool with_daemons)
{
	struct descendants descendants = { 0 };
	bool any = false;

	while (waitpid(-1, NULL, WNOHANG) > 0)
		continue;
	descendants_read(&descendants);
	descendants_for_each(process, &descendants) {
		if (process->is_daemon && !with_daemons)
			continue;
		any = true;
		if (signal)
			send_signal(process, signal);
	}
	descendants_free(&descendants);
	return any;
}

void descendants_end(int signal, bool with_daemons)
{
	const nsec_t start = clock_now();

	for (nsec_t waited = 0;
	     waited < TERM_GRACE + KILL_TIMEOUT && signal_all(signal, with_daemons);) {
		const struct timespec pause = clock_timespec(MSEC + waited / 8);

		nanosleep(&pause, NULL);
		waited = clock_now() - start;
		signal = waited > TERM_GRACE ? SIGKILL : 0;
	}
}
