#include "attach/attach.h"
#include "attach/preload/heap.h"

#include "attach/preload/lease_guard.h"
#include "attach/real.h"
#include "attach/seccomp/go_exit.h"
#include "attach/verbs/lifetime.h"
#include "base/sys.h"
#include "loop/findings.h"
#include "loop/points/crash.h"
#include "loop/points/points.h"
#include "loop/probe.h"
#include "subnet/directory.h"
#include "subnet/environment.h"
#include "subnet/outline.h"

#include <limits.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static _Atomic pid_t own_pid; /* whose memory this is */

static pthread_mutex_t tables = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local unsigned tables_depth __attribute__((tls_model("initial-exec")));

static pthread_mutex_t joining = PTHREAD_MUTEX_INITIALIZER;
static struct stack *_Atomic joined;
static const struct view *_Atomic viewed, *_Atomic outlined;

static void enter_child(void)
{
	struct stack *inherited = atomic_exchange(&joined, NULL);

	own_pid = getpid();
	pthread_mutex_init(&joining, NULL);
	if (inherited)
		stack_after_fork(inherited);
	attach_unlock();
}

static void follow_forks(void)
{
	own_pid = getpid();
	pthread_atfork(attach_lock, attach_unlock, enter_child);
}

void attach_lock(void)
{
	pthread_once(&once, follow_forks);
	if (tables_depth++ == 0)
		pthread_mutex_lock(&tables);
}

void attach_unlock(void)
{
	if (tables_depth == 1)
		pthread_mutex_unlock(&tables);
	tables_depth--;
}

/* Without pthread_once: an ending thread gets here when ThreadSanitizer can no longer take that. */
bool in_vfork_child(void)
{
	const pid_t own = own_pid;

	return own && getpid() != own;
}

/* Runs `attach` under a lock and uncancelled, and hides what it does to errno. */
static void run_attach(void (*attach)(int directory, const char *path, const char *host))
{
	const char *host = environment_get(ENV_HOST);
	const int saved_errno = errno;
	char path[PATH_MAX];
	int cancel_state;

	if (!host)
		return;
	pthread_once(&once, follow_forks);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&joining);
	const int directory = directory_open(false, path, NULL);

	if (directory >= 0)
		attach(directory, path, host);
	sys_close(directory);
	pthread_mutex_unlock(&joining);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

void attach_warn_no_device(const struct error *err)
{
	static _Atomic bool told;
	char line[sizeof(err->text) + 16];

	if (!atomic_exchange(&told, true))
		sys(write, STDERR_FILENO, line,
		    (size_t)snprintf(line, sizeof(line), "softband: %s\n", err->text));
}

static void start_checking(struct checker *checker)
{
	heap_watch(checker);
#ifndef __SANITIZE_THREAD__ /* that build's subject is our own code */
	check_use_sanitizers(checker);
#endif
}

static void join(int directory, const char *path UNUSED, const char *host)
{
	struct stack *stack = joined ? NULL : calloc(1, sizeof(*stack));
	struct error err;

	if (!stack)
		return;
	if (stack_join(stack, directory, host, &err) == 0) {
		if (stack->checker)
			start_checking(stack->checker);
		joined = stack;
		go_exit_follow();
		return;
	}
	attach_warn_no_device(&err);
	free(stack);
}

struct stack *attach_stack(void)
{
	if (unlikely(!joined) && !in_vfork_child())
		run_attach(join);
	return attach_joined();
}

struct stack *attach_joined(void)
{
	struct stack *stack = joined;

	return stack && !stack->process.defunct ? stack : NULL;
}

static void open_view(int directory, const char *path, const char *host)
{
	static char directory_path[PATH_MAX];
	static struct view view = { .directory = directory_path };

	if (viewed || fabric_open(&view.fabric, directory, NULL) < 0)
		return;
	view.host = fabric_find_host(&view.fabric, host);
	/* Resolved, so that it can be recognised at the front of what realpath returns. */
	if (view.host == NO_INDEX || !real()->realpath(path, directory_path)) {
		fabric_close(&view.fabric);
		return;
	}
	/* The mapping is enough, and a shell may want these numbers for itself. */
	fd_release(view.fabric.directory);
	fd_release(view.fabric.segment.fd);
	view.fabric.directory = view.fabric.segment.fd = -1;
	viewed = &view;
}

const struct view *attach_view(void)
{
	if (unlikely(!viewed))
		run_attach(open_view);
	return viewed;
}

void attach_close_view(void)
{
	const struct view *view = atomic_exchange(&viewed, NULL);

	if (view)
		fabric_close((struct fabric *)&view->fabric);
}

bool attach_explain_no_view(const char *program, struct error *err)
{
	bool has_host = false;
	struct error cause;
	struct fabric fabric;
	const int directory = directory_open(false, NULL, &cause);
	const int result = directory < 0 ? directory : fabric_open(&fabric, directory, &cause);

	sys_close(directory);
	if (result == 0) {
		const char *host = environment_get(ENV_HOST);

		error_set(err, "%s finds no device, because fabric '%s' has no host '%s'", program,
		          directory_fabric_name(), host);
		has_host = fabric_find_host(&fabric, host) != NO_INDEX;
		fabric_close(&fabric);
	} else if (result == -ENOENT) {
		error_set(err, "%s finds no device, because fabric '%s' is not up", program,
		          directory_fabric_name());
	} else if (result == -EACCES || result == -EPERM) {
		error_set(err,
		          "%s runs as user %u, and a fabric serves only the user who started it. "
		          "Change user before `softband run` (%s)",
		          program, geteuid(), cause.text);
	} else {
		*err = cause;
	}
	return !has_host;
}

/* A test that finds no device often passes. */
__attribute__((noinline)) static void warn_of_no_view(void)
{
	const int saved_errno = errno;
	struct error err;

	if (attach_explain_no_view(program_invocation_short_name, &err))
		attach_warn_no_device(&err);
	errno = saved_errno;
}

const struct view *attach_view_or_warn(void)
{
	const struct view *view = attach_view();

	if (!view && environment_get(ENV_HOST))
		warn_of_no_view();
	return view;
}

static void open_outline(int directory, const char *path UNUSED, const char *host)
{
	static struct view view;
	struct fabric fabric;

	if (outlined || fabric_open(&fabric, directory, NULL) < 0)
		return;
	view.host = fabric_find_host(&fabric, host);
	if (view.host != NO_INDEX && fabric_outline(&fabric, &view.fabric))
		outlined = &view;
	fabric_close(&fabric);
}

const struct view *attach_names_view(void)
{
	if (unlikely(!viewed && !outlined))
		run_attach(open_outline);
	return viewed ?: outlined;
}

/* Objects are not taken for leaked at _exit, which skips the code that would free them. */
static void note_status(int status, bool has_cleaned_up)
{
	struct stack *stack = joined;

	if (!stack || stack->process.inherited || in_vfork_child())
		return;
	probes_settle(&stack->fabric, stack->process.shared, status);
	if (stack->checker && has_cleaned_up && status == 0)
		lifetime_at_exit();
	if (status == 0)
		findings_withdraw_all(&stack->process);
	points_note_exit(&stack->process, status);
	crashes_note_exit();
}

static void after_exit_handlers(int status, void *unused UNUSED)
{
	note_status(status, true);
}

__attribute__((constructor)) static void on_load(void)
{
	const int saved_errno = errno;

	real();
	/* The earlier the better: the program's own fork handlers then find the child in order. */
	pthread_once(&once, follow_forks);
	lease_guard_start();
	environment_keep();
	on_exit(after_exit_handlers, NULL);
	errno = saved_errno;
}

__attribute__((destructor)) static void at_exit(void)
{
	struct stack *stack = joined;

	if (stack && !in_vfork_child())
		process_at_exit(&stack->process);
}

EXPORT void _exit(int status)
{
	at_exit();
	note_status(status, false);
	real()->_exit(status);
	__builtin_unreachable();
}
EXPORT_ALIAS(_Exit, _exit);
