#include "base/sys.h"

#include "base/util.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
	KEPT_FROM = 200,
	KEPT_LIMIT = 1 << 20, /* Linux's default ceiling on descriptor numbers */
};

/* Descriptors belong to the process, so this is global. */
static _Atomic uint64_t kept[KEPT_LIMIT / 64];
static _Atomic int highest_kept;

__attribute__((weak, no_sanitize("address"))) long libc_syscall(long number, ...)
{
	SYSCALL_ARGUMENTS(words, number);
	return syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

int sys_read_text(int directory, const char *name, char *text, size_t room)
{
	const int fd = sys_open(directory, name, O_RDONLY);

	if (fd < 0)
		return fd;
	const long length = sys(read, fd, text, room - 1);

	sys_close(fd);
	text[MAX(length, 0)] = '\0';
	return (int)length;
}

int fd_table_size(void)
{
	static const char LABEL[] = "\nFDSize:";
	char status[512];
	const char *line =
		sys_read_text(AT_FDCWD, "/proc/thread-self/status", status, sizeof(status)) > 0
			? strstr(status, LABEL)
			: NULL;

	return line ? (int)strtol(line + strlen(LABEL), NULL, 10) : getdtablesize();
}

int fd_keep(int fd)
{
	if (fd >= 0 && fd < KEPT_FROM) {
		const int moved = (int)sys(fcntl, fd, F_DUPFD_CLOEXEC, KEPT_FROM);

		if (moved >= 0) {
			sys_close(fd);
			fd = moved;
		}
	}
	if (fd < 0 || fd >= KEPT_LIMIT)
		return fd;
	kept[fd / 64] |= UINT64_C(1) << fd % 64;
	for (int seen = highest_kept; seen < fd;)
		atomic_compare_exchange_weak(&highest_kept, &seen, fd);
	return fd;
}

void fd_release(int fd)
{
	if (fd >= 0 && fd < KEPT_LIMIT)
		kept[fd / 64] &= ~(UINT64_C(1) << fd % 64);
	sys_close(fd);
}

bool fd_is_kept(int fd)
{
	return likely(fd >= 0 && fd < KEPT_LIMIT) && (kept[fd / 64] >> fd % 64 & 1);
}

int fd_next_kept(unsigned from)
{
	for (unsigned fd = from; fd <= (unsigned)highest_kept; fd++)
		if (fd_is_kept((int)fd))
			return (int)fd;
	return -1;
}
