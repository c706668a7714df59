/*
 * Starts a program by one of libc's calls, and ends as it does.
 *
 *     start_by execv|execvp|fexecve|execveat|posix_spawn|posix_spawnp|vfork|system PROGRAM
 *     start_by refused|listener PROGRAM    under a seccomp filter that refuses seccomp, or listens
 *     start_by interruptible PROGRAM       with seccomp as before Linux 5.19
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <spawn.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	WAIT_KILLABLE_RECV = 1 << 5
};

/* Takes `action` on the calls of seccomp that have one of the flags in `judged`. */
static void install_filter(unsigned judged, unsigned action, unsigned flags)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_seccomp, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, judged, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags,
	            &(struct sock_fprog){ sizeof(rules) / sizeof(*rules), rules }) < 0)
		err(2, "cannot install a filter");
}

static int start(const char *way, char **words)
{
	pid_t child = -1;
	int status = -1;

	if (strcmp(way, "system") == 0)
		return system(words[0]); /* NOLINT(cert-env33-c) */
	if (strcmp(way, "execv") == 0)
		execv(words[0], words);
	else if (strcmp(way, "execvp") == 0)
		execvp(words[0], words);
	else if (strcmp(way, "fexecve") == 0)
		fexecve(open(words[0], O_RDONLY | O_CLOEXEC), words, environ);
	else if (strcmp(way, "execveat") == 0)
		syscall(SYS_execveat, open("/", O_PATH), words[0] + 1, words, environ, 0);
	else if (strcmp(way, "posix_spawn") == 0)
		errno = posix_spawn(&child, words[0], NULL, NULL, words, environ);
	else if (strcmp(way, "posix_spawnp") == 0)
		errno = posix_spawnp(&child, words[0], NULL, NULL, words, environ);
	else if ((child = vfork()) == 0) /* NOLINT */
		_exit(execv(words[0], words));
	if (child < 0 || waitpid(child, &status, 0) < 0)
		err(2, "cannot start %s", words[0]);
	return status;
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: start_by WAY PROGRAM");
	if (strcmp(argv[1], "refused") == 0)
		install_filter(~0U, SECCOMP_RET_ERRNO | EPERM, 0);
	if (strcmp(argv[1], "interruptible") == 0)
		install_filter(WAIT_KILLABLE_RECV, SECCOMP_RET_ERRNO | EINVAL, 0);
	if (strcmp(argv[1], "listener") == 0)
		install_filter(0, SECCOMP_RET_ALLOW, SECCOMP_FILTER_FLAG_NEW_LISTENER);
	const int status = start(argv[1], argv + 2);

	return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
