/*
 * libc's calls that start a program. SDP's sockets must hear of them, and a program that goes round
 * glibc is put under the seccomp filter.
 *
 * Also warns when a program is about to leave the fabric, since a test that finds no device often
 * passes. Scripts run many such programs for other ends, so it speaks only of the process that
 * `softband run` became, and of programs that use RDMA.
 */
#include "attach/paths/path.h"
#include "attach/real.h"
#include "attach/seccomp/enter.h"
#include "attach/seccomp/filter.h"
#include "attach/sockets/stream.h"
#include "base/program.h"
#include "base/ptracer.h"
#include "base/sys.h"
#include "subnet/directory.h"
#include "subnet/unreached.h"

#include <alloca.h>
#include <signal.h>
#include <string.h>

enum {
	WORDS_SEARCHED_MAX = 32 /* each is looked for along PATH, which delays the start */
};

static pid_t command_pid; /* noted early, since the program may clear its own environment */

__attribute__((constructor)) static void note_command(void)
{
	const char *pid = getenv(ENV_COMMAND_PID);

	command_pid = pid ? (pid_t)strtol(pid, NULL, 10) : 0;
}

/* The last entry that starts with `prefix`, or NULL. */
static const char *find_variable(char *const *environment, const char *prefix)
{
	const char *found = NULL;

	for (; environment && *environment; environment++)
		if (strncmp(*environment, prefix, strlen(prefix)) == 0)
			found = *environment;
	return found;
}

static bool names_preload(char *const *environment)
{
	return strstr(find_variable(environment, "LD_PRELOAD=") ?: "", PRELOAD_NAME);
}

static bool stays_on_fabric(char *const *environment)
{
	return names_preload(environment) && find_variable(environment, ENV_HOST "=");
}

/* As in `sudo ibv_devinfo`. */
static bool names_rdma_program(char *const *words, char path[PATH_MAX])
{
	for (size_t i = 0; words && i < WORDS_SEARCHED_MAX && words[i]; i++)
		if (i > 0 && program_find(words[i], path) && program_uses_rdma(path))
			return true;
	return false;
}

/* It joins a fabric by itself, as in `env -i softband run`, and gives its own warnings. */
static bool is_softband(const char *name)
{
	return strcmp(basename(name), "softband") == 0;
}

/* A program that is about to start. */
struct start {
	const char *name;
	char *const *words, *const *environment;
	bool searches; /* along PATH, for a name without a slash */
	bool becomes;  /* it replaces this process */
	bool by_fd;    /* so the launcher could not execute it */
};

/* Out of line, for its buffer. */
__attribute__((noinline)) static void warn_of(const struct start *start, const char *path,
                                              const char *obstacle, bool cuts_off_children)
{
	char other[PATH_MAX];

	if ((start->becomes && command_pid == getpid() && !getenv(ENV_IPOIB)) ||
	    program_uses_rdma(path) ||
	    (cuts_off_children && names_rdma_program(start->words, other)))
		unreached_report(STDERR_FILENO, start->name, obstacle);
}

/* Installs the filter, or warns. True if the program must instead start by way of the launcher. */
static bool reach(const struct start *start, const char *path)
{
	if (!stays_on_fabric(start->environment)) {
		/* Otherwise the server answers it, and warns if that is not enough. */
		if (names_preload(start->environment) || !filter_is_installed())
			warn_of(start, path,
			        "is started without LD_PRELOAD or " ENV_HOST " in its environment",
			        true);
		return false;
	}
	const struct program program = program_examine(path);

	if (program.obstacle)
		warn_of(start, path, program.obstacle, program_privilege(path));
	if (program.obstacle || program.kind == PROGRAM_GLIBC || filter_is_installed() ||
	    sys(faccessat, AT_FDCWD, path, X_OK) < 0)
		return false;
	if (!start->by_fd && (!start->becomes || seccomp_needs_launcher(program.kind)))
		return true;
	const char *obstacle = seccomp_enter();

	if (obstacle)
		warn_of(start, path, obstacle, false);
	return false;
}

/* A crash handler starts its reporter from there, with little room to spare. */
static bool is_on_signal_stack(void)
{
	stack_t stack;

	return sys(sigaltstack, NULL, &stack) == 0 && stack.ss_flags & SS_ONSTACK;
}

static bool is_examined(const char *name)
{
	return command_pid && !path_is_null(name) && !is_on_signal_stack() &&
	       !is_softband(program_invocation_name) && !is_softband(name);
}

/* The launcher, and the program that it is to execute. */
struct launch {
	char launcher[PATH_MAX], path[PATH_MAX];
};

static bool plan_launch(const struct start *start, struct launch *launch)
{
	const bool is_local = !start->searches && !strchr(start->name, '/');

	snprintf(launch->launcher, PATH_MAX, "%s%s", is_local ? "./" : "", start->name);
	return program_find(launch->launcher, launch->path) && reach(start, launch->path) &&
	       seccomp_find_launcher(launch->launcher);
}

/* A struct launch that lasts until the caller returns, or NULL to start the program as it is. */
#define EXAMINE(program, ...)                                                                      \
	({                                                                                         \
		struct launch *launch_ = is_examined(program) ? alloca(sizeof(*launch_)) : NULL;   \
		launch_ &&plan_launch(&(struct start){ program, __VA_ARGS__ }, launch_) ? launch_  \
											: NULL;    \
	})

static bool takes_preload(const char *path)
{
	const struct program program = program_examine(path);

	return !program.obstacle && (program.kind == PROGRAM_GLIBC || program.kind == PROGRAM_GO);
}

__attribute__((noinline)) static bool lacks_preload(const char *name, char *const *environment)
{
	char path[PATH_MAX];

	return program_find(name, path) &&
	       (!stays_on_fabric(environment) || !find_variable(environment, ENV_SDP "=") ||
	        !takes_preload(path));
}

/* To wait for such a program would be in vain, and one of its children might arrive instead. */
static enum relay_verb verb_for(const char *name, char *const *environment)
{
	return streams_exist() && !path_is_null(name) && !is_on_signal_stack() &&
	                       lacks_preload(name, environment)
	               ? RELAY_START
	               : RELAY_PASS;
}

/* Runs an exec, which returns only if it fails. */
#define EXEC(verb, call)                                                                           \
	({                                                                                         \
		struct stack *locked_ = streams_prepare_exec(verb);                                \
		ptracer_before_exec();                                                             \
		const int result_ = (call), errno_after_ = errno;                                  \
		ptracer_after_exec();                                                              \
		streams_resume(locked_);                                                           \
		errno = errno_after_;                                                              \
		result_;                                                                           \
	})

static int exec_launcher(const struct launch *launch, char *const words[],
                         char *const environment[])
{
	char **launch_words = LAUNCH_WORDS(launch->path, words);

	return EXEC(verb_for(launch->path, environment),
	            real()->execve(launch->launcher, launch_words, environment));
}

EXPORT int execve(const char *path, char *const words[], char *const environment[])
{
	const struct launch *launch = EXAMINE(path, words, environment, .becomes = true);

	return launch ? exec_launcher(launch, words, environment)
	              : EXEC(verb_for(path, environment), real()->execve(path, words, environment));
}

EXPORT int execv(const char *path, char *const words[])
{
	return execve(path, words, environ);
}

EXPORT int execvpe(const char *name, char *const words[], char *const environment[])
{
	const struct launch *launch =
		EXAMINE(name, words, environment, .searches = true, .becomes = true);

	return launch ? exec_launcher(launch, words, environment)
	              : EXEC(verb_for(name, environment),
	                     real()->execvpe(name, words, environment));
}

EXPORT int execvp(const char *name, char *const words[])
{
	return execvpe(name, words, environ);
}

__attribute__((noinline)) static void examine_at(int directory, const char *name,
                                                 char *const words[], char *const environment[])
{
	char path[PATH_MAX];

	if (name[0] == '/' || directory == AT_FDCWD)
		snprintf(path, sizeof(path), "%s", name);
	else
		snprintf(path, sizeof(path), "/proc/self/fd/%d%s%s", directory, *name ? "/" : "",
		         name);
	reach(&(struct start){ words && *words ? *words : path, words, environment, .becomes = true,
	                       .by_fd = true },
	      path);
}

EXPORT int fexecve(int fd, char *const words[], char *const environment[])
{
	if (is_examined(""))
		examine_at(fd, "", words, environment);
	return EXEC(RELAY_PASS, real()->fexecve(fd, words, environment));
}

EXPORT int execveat(int directory, const char *path, char *const words[], char *const environment[],
                    int flags)
{
	if (is_examined(path))
		examine_at(directory, path, words, environment);
	return EXEC(RELAY_PASS,
	            (int)libc_syscall(SYS_execveat, directory, path, words, environment, flags));
}

static int exec_list(int (*exec)(const char *name, char *const words[], char *const environment[]),
                     const char *name, const char *first, va_list rest, bool has_environment)
{
	size_t count = 1;
	va_list counted;

	va_copy(counted, rest);
	for (const char *word = first; word; word = va_arg(counted, const char *))
		count++;
	va_end(counted);
	char **words = alloca(count * sizeof(*words)); /* a child of vfork must not call malloc */

	words[0] = (char *)first;
	for (size_t i = 1; i < count; i++)
		words[i] = va_arg(rest, char *);
	return exec(name, words, has_environment ? va_arg(rest, char **) : environ);
}

#define EXEC_LIST(exec, has_environment)                                                           \
	va_list rest;                                                                              \
	va_start(rest, first);                                                                     \
	const int result = exec_list(exec, name, first, rest, has_environment);                    \
	va_end(rest);                                                                              \
	return result

EXPORT int execl(const char *name, const char *first, ...)
{
	EXEC_LIST(execve, false);
}

EXPORT int execle(const char *name, const char *first, ...)
{
	EXEC_LIST(execve, true);
}

EXPORT int execlp(const char *name, const char *first, ...)
{
	EXEC_LIST(execvpe, false);
}

/* The children of system, popen and posix_spawn call exec inside libc, unseen. */
EXPORT int system(const char *command)
{
	streams_pass_over_exec(RELAY_PASS);
	return real()->system(command);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
	streams_pass_over_exec(RELAY_PASS);
	return real()->popen(command, mode);
}

EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int from, int to)
{
	streams_pass(from, to <= STDERR_FILENO);
	return real()->posix_spawn_file_actions_adddup2(actions, from, to);
}

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const words[],
                       char *const environment[])
{
	const struct launch *launch = EXAMINE(path, words, environment, .searches = false);

	streams_pass_over_exec(verb_for(path, environment));
	if (launch)
		return real()->posix_spawn(pid, launch->launcher, actions, attributes,
		                           LAUNCH_WORDS(launch->path, words), environment);
	return real()->posix_spawn(pid, path, actions, attributes, words, environment);
}

EXPORT int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const words[],
                        char *const environment[])
{
	const struct launch *launch = EXAMINE(name, words, environment, .searches = true);

	streams_pass_over_exec(verb_for(name, environment));
	if (launch)
		return real()->posix_spawn(pid, launch->launcher, actions, attributes,
		                           LAUNCH_WORDS(launch->path, words), environment);
	return real()->posix_spawnp(pid, name, actions, attributes, words, environment);
}
