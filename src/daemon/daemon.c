#include "daemon/daemon.h"

#include "base/sys.h"
#include "base/text.h"
#include "daemon/installed.h"
#include "subnet/placement.h"

#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>

/* An inherited pipe would keep a shell's $(...) waiting, and an inherited lease a fabric up. */
static void keep_only(int report)
{
	const int moved = fcntl(report, F_DUPFD, STDERR_FILENO + 1);

	sys_close(STDIN_FILENO);
	dup2(moved, STDOUT_FILENO);
	dup2(moved, STDERR_FILENO);
	sys(openat, AT_FDCWD, "/dev/null", O_RDWR);
	if (sys(close_range, STDERR_FILENO + 1, ~0U, 0) == 0)
		return;
	for (int fd = fd_table_size() - 1; fd > STDERR_FILENO; fd--)
		sys_close(fd);
}

static _Noreturn void become_daemon(const struct directory *directory, const char *command,
                                    int report)
{
	const char *job = getenv(ENV_JOB);
	char base[PATH_MAX], program[PATH_MAX];

	keep_only(report);
	text_copy(base, sizeof(base), directory->path);
	setenv(ENV_DIR, dirname(base), true);
	unsetenv("LD_PRELOAD");
	unsetenv(ENV_HOST);
	placement_clear();
	unsetenv(ENV_LEASE);
	if (job)
		setenv(ENV_DAEMON_OF, job, true);
	unsetenv(ENV_JOB);
	sys(chdir, "/");
	/* Under valgrind the link itself leads to the tool. But only it outlasts an upgrade. */
	if (installed_program(program, NULL) == 0)
		execl(program, "softband", command, directory_fabric_name(), NULL);
	execl("/proc/self/exe", "softband", command, directory_fabric_name(), NULL);
	dprintf(STDERR_FILENO, "/proc/self/exe: %m");
	_exit(EXIT_FAILURE);
}

/* Through a child that exits at once, so that the command that `run` becomes has no children. */
static int detach(const struct directory *directory, const char *command, int report)
{
	const pid_t child = fork();

	if (child < 0)
		return -errno;
	if (child > 0) {
		while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
			continue;
		return 0;
	}
	setsid();
	const pid_t grandchild = fork();

	if (grandchild == 0)
		become_daemon(directory, command, report);
	if (grandchild < 0)
		dprintf(report, "%s", error_of_start(errno));
	_exit(EXIT_SUCCESS);
}

static void read_report(int fd, char *text, size_t room)
{
	size_t used = 0;

	for (long got = 1; (got > 0 || got == -EINTR) && !memchr(text, '\0', used);
	     used += (size_t)MAX(got, 0))
		got = sys(read, fd, text + used, room - 1 - used);
	text[used] = '\0';
	text[strcspn(text, "\n")] = '\0';
}

int daemon_spawn(const struct directory *directory, const char *command, char *report, size_t room)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	const int result = detach(directory, command, ends[1]);

	sys_close(ends[1]);
	read_report(ends[0], report, room);
	sys_close(ends[0]);
	return result;
}

void daemon_raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

/* A zero byte ends the report, since a tool that watches us may keep its own copy of the pipe. */
void daemon_announce_ready(void)
{
	signal(SIGPIPE, SIG_IGN);
	sys(write, STDOUT_FILENO, "", 1);
	dup2(STDIN_FILENO, STDOUT_FILENO);
	dup2(STDIN_FILENO, STDERR_FILENO);
}
