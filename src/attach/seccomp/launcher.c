#include "attach/seccomp/launcher.h"

#include "attach/real.h"
#include "attach/seccomp/enter.h"
#include "attach/seccomp/filter.h"
#include "attach/seccomp/server.h"
#include "attach/seccomp/stand_in.h"
#include "subnet/directory.h"
#include "subnet/unreached.h"

#include <string.h>

enum {
	EXIT_CANNOT_EXECUTE = 126,
	EXIT_NOT_FOUND = 127,
};

static int number_of(const char *text)
{
	return (int)strtol(text ?: "", NULL, 10);
}

/* musl's loader gives up on a library that was linked with glibc. */
static void drop_our_preloads(void)
{
	char *list = getenv("LD_PRELOAD"), *end = list, *rest;

	if (!list)
		return;
	for (char *path = strtok_r(list, " :", &rest); path; path = strtok_r(NULL, " :", &rest)) {
		const size_t length = strlen(path);

		if (strstr(path, LIBRARY_STEM))
			continue;
		end = (char *)memmove(end, path, length) + length;
		*end++ = ':';
	}
	*(end == list ? end : end - 1) = '\0';
}

static const char *enter(void)
{
	if (filter_is_installed())
		return NULL;
	return seccomp_needs_ancestor() ? seccomp_obstacle() ?: stand_in_enter() : seccomp_enter();
}

static int launch(const char *path, char **words)
{
	const bool is_command = number_of(getenv(ENV_COMMAND_PID)) == getpid();
	const char *obstacle = enter(), *name = words[0] ?: path;

	if (obstacle && ((is_command && !getenv(ENV_IPOIB)) || program_uses_rdma(path)))
		unreached_report(STDERR_FILENO, name, obstacle);
	if (obstacle && program_examine(path).kind == PROGRAM_MUSL)
		drop_our_preloads();
	execv(path, words);
	const int cause = errno;

	fprintf(stderr, "softband: cannot run '%s': %s\n", name, strerror(cause));
	return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

EXPORT int softband_seccomp_main(int argc, char **argv)
{
	if (argc >= 3 && strcmp(argv[1], "exec-filtered") == 0)
		return launch(argv[2], argv + 3);
	if (argc == 7 && strcmp(argv[1], "serve-filtered") == 0)
		return server_run(&(struct server_plan){ argv[2], argv[3], number_of(argv[4]),
		                                         number_of(argv[5]), number_of(argv[6]) });
	fputs(SECCOMP_PROGRAM ": only softband starts this\n", stderr);
	return 2;
}
