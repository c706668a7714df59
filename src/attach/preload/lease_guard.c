#include "attach/preload/lease_guard.h"

#include "attach/attach.h"
#include "base/sys.h"
#include "loop/lease.h"

static _Atomic int guarded = -1;
static uint64_t inode;

void lease_guard_start(void)
{
	guarded = lease_ensure(&inode);
}

int lease_guard_number(void)
{
	return guarded;
}

int lease_guard_find(unsigned first, unsigned last)
{
	const int fd = guarded;

	if (likely(fd < 0 || (unsigned)fd < first || (unsigned)fd > last))
		return -1;
	/* A raw system call may have closed it, and the number may be the program's by now. */
	return lease_inode(fd) == inode ? fd : -1;
}

void lease_guard_vacate(int fd)
{
	if (likely(lease_guard_find((unsigned)fd, (unsigned)fd) < 0))
		return;
	const int moved = (int)sys(fcntl, fd, F_DUPFD, fd);

	if (!in_vfork_child())
		guarded = moved;
}
