/*
 * libc's syscall(). Calls that change what a descriptor is, or wait for several, go the way of
 * their libc functions. A socket that is used through here is relayed, and left to the kernel.
 */
#include "attach/pinning.h"
#include "attach/preload/forks.h"
#include "attach/real.h"
#include "attach/sockets/stream.h"
#include "base/sys.h"

#include <sys/prctl.h>

__attribute__((no_sanitize("address"))) long libc_syscall(long number, ...)
{
	SYSCALL_ARGUMENTS(words, number);
	return real()->syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

static void relay_polled(const struct pollfd *fds, long count)
{
	for (long i = 0; fds && i < count && streams_exist(); i++)
		streams_relay(fds[i].fd);
}

/* Relays the sockets that the kernel is to answer for. */
static void prepare(long number, const long words[6])
{
	switch (number) {
	case SYS_unshare:
	case SYS_setns:
		streams_relay_all();
		break;
	case SYS_setuid:
	case SYS_setreuid:
	case SYS_setresuid:
	case SYS_chroot:
		if (geteuid() == 0)
			streams_disable_sdp(number == SYS_chroot);
		break;
#ifdef SYS_poll
	case SYS_poll:
#endif
	case SYS_ppoll:
		relay_polled((const struct pollfd *)words[0], words[1]);
		break;
	case SYS_splice:
	case SYS_sendfile:
		streams_relay((int)words[number == SYS_splice ? 2 : 1]);
		__attribute__((fallthrough));
	case SYS_read:
	case SYS_readv:
	case SYS_preadv2:
	case SYS_recvfrom:
	case SYS_recvmsg:
	case SYS_recvmmsg:
	case SYS_write:
	case SYS_writev:
	case SYS_pwritev2:
	case SYS_sendto:
	case SYS_sendmmsg:
	case SYS_accept:
	case SYS_accept4:
	case SYS_shutdown:
	case SYS_getpeername:
	case SYS_ioctl:
		streams_relay((int)words[0]);
		break;
	default:
		break;
	}
}

static long call_kernel(long number, long words[6])
{
	prepare(number, words);
	const long result = mappings_syscall(number, words);

	if (unlikely(number == SYS_io_uring_setup || number == SYS_io_uring_enter) && result >= 0)
		bypass_note();
	return result;
}

/* Makes libc's call if `needed`. None is a cancellation point when it comes through syscall(). */
#define BY_LIBC(needed, call)                                                                      \
	({                                                                                         \
		int cancel_state_;                                                                 \
		if (!(needed))                                                                     \
			break;                                                                     \
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);                    \
		const long result_ = (call);                                                       \
		pthread_setcancelstate(cancel_state_, NULL);                                       \
		result_;                                                                           \
	})

EXPORT __attribute__((no_sanitize("address"))) long syscall(long number, ...)
{
	SYSCALL_ARGUMENTS(words, number);
	const int fd = (int)words[0], int1 = (int)words[1], int2 = (int)words[2],
		  int3 = (int)words[3];
	void *const at1 = (void *)words[1], *const at2 = (void *)words[2];
	void *const at3 = (void *)words[3], *const at4 = (void *)words[4];

	switch (number) {
	case SYS_close:
		return BY_LIBC(files_exist(), close(fd));
	case SYS_close_range:
		return BY_LIBC(files_exist(), close_range((unsigned)fd, (unsigned)int1, int2));
	case SYS_dup:
		return BY_LIBC(files_exist(), dup(fd));
	case SYS_dup3:
		return BY_LIBC(files_exist(), dup3(fd, int1, int2));
	case SYS_sendmsg:
		return BY_LIBC(files_exist(), sendmsg(fd, at1, int2));
	case SYS_epoll_ctl:
		return BY_LIBC(files_exist(), epoll_ctl(fd, int1, int2, at3));
	case SYS_epoll_pwait:
		return BY_LIBC(files_exist(), epoll_pwait(fd, at1, int2, int3, at4));
	case SYS_epoll_pwait2:
		return BY_LIBC(files_exist(), epoll_pwait2(fd, at1, int2, at3, at4));
#ifdef SYS_dup2
	case SYS_dup2:
		return BY_LIBC(files_exist(), dup2(fd, int1));
	case SYS_epoll_wait:
		return BY_LIBC(files_exist(), epoll_wait(fd, at1, int2, int3));
#endif
	case SYS_fcntl:
		return BY_LIBC(file_is_ours(fd), fcntl(fd, int1, at2));
	case SYS_connect:
		return BY_LIBC(file_is_ours(fd),
		               connect(fd, (struct sockaddr *)at1, (socklen_t)int2));
	case SYS_listen:
		return BY_LIBC(file_is_ours(fd), listen(fd, int1));
#ifdef SYS_fork
	case SYS_fork:
#endif
	case SYS_clone:
	case SYS_clone3:
		streams_relay_all();
		return forks_syscall(number, words);
	case SYS_process_vm_readv:
		return process_vm_readv(fd, at1, words[2], at3, words[4], words[5]);
	case SYS_process_vm_writev:
		return process_vm_writev(fd, at1, words[2], at3, words[4], words[5]);
	case SYS_prctl:
		return BY_LIBC(true, prctl(fd, words[1], words[2], words[3], words[4]));
	case SYS_execve:
		return BY_LIBC(true, execve((char *)words[0], at1, at2));
	case SYS_execveat:
		return BY_LIBC(true, execveat(fd, at1, at2, at3, (int)words[4]));
	default:
		break;
	}
	return call_kernel(number, words);
}
