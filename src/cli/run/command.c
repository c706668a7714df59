#include "cli/run/run.h"

#include "base/program.h"
#include "cli/cli.h"
#include "daemon/installed.h"
#include "subnet/directory.h"
#include "subnet/unreached.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* Returns on failure. */
static void exec_filtered(const char *path, char **command)
{
	char launcher[PATH_MAX];

	if (installed_file(SECCOMP_PROGRAM, launcher, NULL) == 0)
		execv(launcher, LAUNCH_WORDS(path, command));
}

int run_exec(char **command)
{
	char path[PATH_MAX];
	struct program program = { PROGRAM_GLIBC, NULL };

	if (program_find(command[0], path) && access(path, X_OK) == 0)
		program = program_examine(path);
	if (!getenv(ENV_HOST)) {
		/* `negotiate` has only its preload. */
		if (program.kind == PROGRAM_STATIC || program.kind == PROGRAM_MUSL)
			program.obstacle = "does not use the shared glibc";
	} else if (!program.obstacle && program.kind != PROGRAM_GLIBC) {
		exec_filtered(path, command);
		program.obstacle = "needs " SECCOMP_PROGRAM ", which is not installed";
	}
	/* A real interface needs no preload. */
	if (program.obstacle && (!getenv(ENV_IPOIB) || program_uses_rdma(path)))
		unreached_report(STDERR_FILENO, command[0], program.obstacle);
	execvp(command[0], command);
	const int cause = errno;

	cli_fail("cannot run '%s': %s", command[0], strerror(cause));
	return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}
