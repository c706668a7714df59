/*
 * A program with no use for RDMA, timing itself.
 *
 *     bystander start [COMMAND...]   milliseconds to start it, or /bin/true, and see it end
 *     bystander open                 per cent by which open and close are slower than libc's own
 *
 * Each takes the best of many short rounds, and the second alternates them, since the difference
 * is smaller than the noise between two runs.
 */
#include "../tests/programs/seconds.h"

#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	STARTS = 300,
	ROUNDS = 1000,
	OPENS = 100,
};

static double time_start(char **command)
{
	const double start = seconds_now();
	pid_t child;
	int status;

	if (posix_spawnp(&child, command[0], NULL, NULL, command, environ) ||
	    waitpid(child, &status, 0) < 0 || status)
		errx(1, "cannot run %s", command[0]);
	return seconds_now() - start;
}

/* An absolute path and a relative one, which takes a longer look. */
static double time_opens(typeof(open) *open_file, typeof(close) *close_file)
{
	const double start = seconds_now();

	for (int i = 0; i < OPENS; i++)
		if (close_file(open_file(i % 2 ? "/usr/bin/env" : "bin/env", O_RDONLY)) < 0)
			err(1, "cannot open /usr/bin/env");
	return seconds_now() - start;
}

static double compare_opens(void)
{
	void *libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
	double ours = INFINITY, theirs = INFINITY;

	if (!libc || chdir("/usr") < 0)
		errx(1, "cannot find libc or /usr");
	for (int round = 0; round < ROUNDS; round++) {
		const double plain = time_opens(dlsym(libc, "open"), dlsym(libc, "close"));
		const double preloaded = time_opens(open, close);

		theirs = MIN(theirs, plain);
		ours = MIN(ours, preloaded);
	}
	return 100 * (ours / theirs - 1);
}

int main(int argc, char **argv)
{
	char *usual[] = { (char[]){ "/bin/true" }, NULL };
	double best = INFINITY;

	if (argc == 2 && strcmp(argv[1], "open") == 0)
		return printf("%.2f\n", compare_opens()) < 0;
	if (argc < 2 || strcmp(argv[1], "start") != 0)
		errx(2, "usage: bystander start [COMMAND...] | open");
	for (int i = 0; i < STARTS; i++) {
		const double seconds = time_start(argc > 2 ? argv + 2 : usual);

		best = MIN(best, seconds);
	}
	return printf("%.4f\n", best * 1e3) < 0;
}
