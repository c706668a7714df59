/*
 * qemu-user has no cross-memory calls. The simulator's processes are all one, so a file can carry
 * the bytes, and the kernel still finds the faults.
 */
#include "base/sys.h"

#include <sys/mman.h>
#include <sys/uio.h>

static long copy(const long to[2], const long from[2])
{
	const int fd = memfd_create("cross-memory", MFD_CLOEXEC);
	const long written = writev(fd, (const struct iovec *)from[0], (int)from[1]);
	const long result =
		written <= 0 ? written : preadv(fd, (const struct iovec *)to[0], (int)to[1], 0);

	close(fd);
	return result;
}

long libc_syscall(long number, ...)
{
	SYSCALL_ARGUMENTS(words, number);
	if (number == SYS_process_vm_writev)
		return copy(words + 3, words + 1);
	if (number == SYS_process_vm_readv)
		return copy(words + 1, words + 3);
	return syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
