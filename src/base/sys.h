/*
 * System calls that go round every preload, ours included, and are not cancellation points.
 * Each returns a negative errno on failure and leaves `errno` alone.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* libc's syscall(), under a name that a preload which stands in front of that can define. */
long libc_syscall(long number, ...);

/* Declares `words`: like syscall(), it reads six arguments however many there are. */
#define SYSCALL_ARGUMENTS(words, number)                                                           \
	long words[6];                                                                             \
	va_list arguments_;                                                                        \
	va_start(arguments_, number);                                                              \
	for (int i_ = 0; i_ < 6; i_++)                                                             \
		(words)[i_] = va_arg(arguments_, long);                                            \
	va_end(arguments_)

/* sys(write, fd, bytes, length) */
#define sys(name, ...)                                                                             \
	({                                                                                         \
		const int errno_ = errno;                                                          \
		long result_ = libc_syscall(SYS_##name, ##__VA_ARGS__);                            \
		if (result_ == -1)                                                                 \
			result_ = -errno;                                                          \
		errno = errno_;                                                                    \
		result_;                                                                           \
	})

/* As sys, but made again when a signal interrupts it. */
#define sys_retry(...)                                                                             \
	({                                                                                         \
		long retried_;                                                                     \
		do                                                                                 \
			retried_ = sys(__VA_ARGS__);                                               \
		while (retried_ == -EINTR);                                                        \
		retried_;                                                                          \
	})

/* As sys, but a cancellation point, made as libc makes one. Hold no lock across it. */
#define sys_cancellable(...)                                                                       \
	({                                                                                         \
		int type_;                                                                         \
		pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type_); /* NOLINT */           \
		const long outcome_ = sys(__VA_ARGS__);                                            \
		pthread_setcanceltype(type_, NULL);                                                \
		outcome_;                                                                          \
	})

static inline int sys_open(int directory, const char *name, int flags)
{
	return (int)sys(openat, directory, name, flags | O_CLOEXEC, 0600);
}

static inline void sys_close(int fd)
{
	if (fd >= 0)
		sys(close, fd);
}

/* Returns `fd`, or closes it and returns `result` of setting it up, if that is an error. */
static inline int fd_or_error(int fd, long result)
{
	if (result < 0)
		sys_close(fd);
	return result < 0 ? (int)result : fd;
}

/* Private, zeroed pages: at `fixed` unless that is zero. NULL on failure. */
static inline void *sys_map_pages(uintptr_t fixed, size_t size)
{
	const long address = sys(mmap, fixed, size, PROT_READ | PROT_WRITE,
	                         MAP_PRIVATE | MAP_ANONYMOUS | (fixed ? MAP_FIXED : 0), -1, 0L);

	return address < 0 ? NULL : (void *)address;
}

/* Reads a small file as a string, and returns its length. */
int sys_read_text(int directory, const char *name, char *text, size_t room);
/* No open descriptor is this high. It is far below the limit, which may be a billion. */
int fd_table_size(void);

/*
 * Descriptors that we keep inside someone else's process. `fd_keep` moves one up out of the
 * program's way and notes it, so that the preload can shield it from close-everything loops.
 * A negative `fd` passes through both.
 */
int fd_keep(int fd);
void fd_release(int fd);
_Bool fd_is_kept(int fd);
/* The lowest kept descriptor that is at least `from`, or -1. */
int fd_next_kept(unsigned from);
