/* The functions of libc that the preload interposes. */
#pragma once

#include "base/interpose.h"

#include <aio.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

/* Fortified programs call these, but libc declares them only to such programs. */
ssize_t __read_chk(int fd, void *bytes, size_t room, size_t real_room);
int __open_2(const char *path, int flags);
int __openat_2(int directory, const char *path, int flags);
ssize_t __readlink_chk(const char *path, char *target, size_t room, size_t real_room);
ssize_t __readlinkat_chk(int directory, const char *path, char *target, size_t room,
                         size_t real_room);
int __gethostname_chk(char *name, size_t room, size_t real_room);
char *__getcwd_chk(char *path, size_t room, size_t real_room);
ssize_t __recv_chk(int fd, void *bytes, size_t room, size_t real_room, int flags);
ssize_t __recvfrom_chk(int fd, void *bytes, size_t room, size_t real_room, int flags,
                       __SOCKADDR_ARG from, socklen_t *from_size);
int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t size);
int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                const sigset_t *mask, size_t size);
PRINTF(3, 4) int __dprintf_chk(int fd, int level, const char *format, ...);
PRINTF(3, 0) int __vdprintf_chk(int fd, int level, const char *format, va_list arguments);
_Noreturn void __chk_fail(void);
char *__realpath_chk(const char *path, char *resolved, size_t real_room);

#if !__GLIBC_PREREQ(2, 35)
int epoll_pwait2(int fd, struct epoll_event *events, int room, const struct timespec *timeout,
                 const sigset_t *mask);
#endif

/* clang-format off */
#define REAL_FUNCTIONS(X)                                                                          \
	X(read) X(__read_chk) X(write) X(ioctl) X(fcntl) X(close) X(close_range) X(fclose)         \
	X(dup) X(dup2) X(dup3) X(socket) X(_exit) X(wait4) X(waitid)                                \
	X(open) X(__open_2) X(openat) X(__openat_2) X(fopen) X(opendir) X(scandir) X(glob)         \
	X(rename) X(unlink) X(unlinkat) X(inotify_add_watch) X(chmod)                              \
	X(chdir) X(stat) X(lstat) X(fstat) X(fstatat) X(statx) X(statfs)                           \
	X(access) X(euidaccess) X(faccessat) X(getxattr) X(lgetxattr) X(listxattr) X(llistxattr)   \
	X(readlink) X(__readlink_chk) X(readlinkat) X(__readlinkat_chk)                            \
	X(realpath) X(__realpath_chk) X(canonicalize_file_name)                                    \
	X(fdopendir) X(readdir) X(rewinddir) X(closedir) X(fchdir) X(getcwd) X(__getcwd_chk)       \
	X(send) X(sendto) X(sendmsg) X(recv) X(recvfrom) X(recvmsg) X(if_nameindex)                \
	X(gethostbyaddr) X(gethostbyaddr_r) X(getnameinfo)                                         \
	X(execve) X(execvpe) X(posix_spawn) X(posix_spawnp) X(fexecve) X(system) X(popen)          \
	X(sigaction) X(signal) X(__sysv_signal) X(unshare) X(setns) X(_Fork) X(clone)              \
	X(posix_spawn_file_actions_adddup2) X(syscall) X(chroot)                                   \
	X(uname) X(gethostname) X(__gethostname_chk) X(dlclose)                                    \
	X(setuid) X(seteuid) X(setreuid) X(setresuid)                                              \
	X(getaddrinfo) X(gethostbyname) X(gethostbyname2) X(gethostbyname_r) X(gethostbyname2_r)   \
	X(bind) X(connect) X(listen) X(accept) X(accept4) X(shutdown) X(getsockname)               \
	X(getpeername) X(setsockopt) X(getsockopt) X(sendfile) X(splice) X(sendmmsg) X(recvmmsg)   \
	X(readv) X(writev) X(preadv2) X(pwritev2) X(fdopen) X(vdprintf) X(__vdprintf_chk)          \
	X(poll) X(ppoll) X(select) X(pselect) X(aio_read) X(aio_write) X(lio_listio)               \
	X(epoll_create1) X(epoll_ctl) X(epoll_pwait) X(epoll_pwait2)                               \
	X(getifaddrs) X(freeifaddrs) X(if_nametoindex) X(if_indextoname)
/* clang-format on */

struct real {
#define REAL_POINTER(name) typeof(name) *name;
	REAL_FUNCTIONS(REAL_POINTER)
#undef REAL_POINTER
	_Atomic bool resolved;
};

extern struct real real_functions;
void real_resolve(void);

/* Other libraries' constructors may call us before ours has run. */
/* If so, a wrapper that must save no register can use real_functions directly. */
static inline bool real_is_resolved(void)
{
	return atomic_load_explicit(&real_functions.resolved, memory_order_acquire);
}

static inline const struct real *real(void)
{
	if (unlikely(!real_is_resolved()))
		real_resolve();
	return &real_functions;
}
