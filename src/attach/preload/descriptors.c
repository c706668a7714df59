/* libc's calls on descriptors. Anyone else's pass straight through. */
#include "attach/net/interface.h"
#include "attach/net/netlink.h"
#include "attach/preload/file_call.h"
#include "attach/preload/lease_guard.h"
#include "attach/sockets/stream.h"
#include "base/sys.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio_ext.h>

#define OPERATE(file, operation, ...)                                                              \
	((file)->ops->operation ? (file)->ops->operation(file, __VA_ARGS__) : FILE_PASS)

/* Out of line, so that other descriptors do not pay for the cleanup handler's setjmp. */
__attribute__((noinline)) static ssize_t read_file(struct file *file, int fd, void *bytes,
                                                   size_t room)
{
	return OURS_OR_REAL(FILE_CALL(file, OPERATE(file, read, fd, bytes, room)),
	                    real()->read(fd, bytes, room));
}

__attribute__((noinline)) static ssize_t write_file(struct file *file, int fd, const void *bytes,
                                                    size_t size)
{
	return OURS_OR_REAL(FILE_CALL(file, OPERATE(file, write, fd, bytes, size)),
	                    real()->write(fd, bytes, size));
}

EXPORT ssize_t read(int fd, void *bytes, size_t room)
{
	struct file *file = file_get(fd);

	return file ? read_file(file, fd, bytes, room) : real()->read(fd, bytes, room);
}

EXPORT ssize_t __read_chk(int fd, void *bytes, size_t room, size_t real_room)
{
	struct file *file = room <= real_room ? file_get(fd) : NULL;

	return file ? read_file(file, fd, bytes, room)
	            : real()->__read_chk(fd, bytes, room, real_room);
}

EXPORT ssize_t write(int fd, const void *bytes, size_t size)
{
	struct file *file = file_get(fd);

	return file ? write_file(file, fd, bytes, size) : real()->write(fd, bytes, size);
}

/* Like libc, takes the one optional argument as a pointer whatever it is. */
#define OPTIONAL_ARGUMENT(last)                                                                    \
	({                                                                                         \
		va_list arguments_;                                                                \
		va_start(arguments_, last);                                                        \
		void *argument_ = va_arg(arguments_, void *);                                      \
		va_end(arguments_);                                                                \
		argument_;                                                                         \
	})

/* Runs an operation that does not block, if `fd` is ours. */
#define CONTROL(fd, operation, ...)                                                                \
	({                                                                                         \
		struct file *file_ = file_get(fd);                                                 \
		const int outcome_ =                                                               \
			file_ ? OPERATE(file_, operation, fd, __VA_ARGS__) : FILE_PASS;            \
		file_put(file_);                                                                   \
		outcome_;                                                                          \
	})

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	void *argument = OPTIONAL_ARGUMENT(request);

	return (int)OURS_OR_REAL(CONTROL(fd, ioctl, request, argument),
	                         interface_ioctl(fd, request, argument));
}

/* libc exports its list of open streams, but no longer declares it. */
extern FILE *stdio_list __asm__("_IO_list_all");
void stdio_list_lock(void) __asm__("_IO_list_lock");
void stdio_list_unlock(void) __asm__("_IO_list_unlock");

static bool is_used_by_stdio(int fd)
{
	bool is = false;

	stdio_list_lock();
	for (const FILE *file = stdio_list; file; file = file->_chain)
		is |= file->_fileno == fd;
	stdio_list_unlock();
	return is;
}

static int note_copy(int from, int to)
{
	if (to < 0 || to == from)
		return to;
	file_copied(from, to);
	if (to <= STDERR_FILENO)
		streams_review(to);
	else if (file_is_ours(to) && is_used_by_stdio(to))
		streams_relay(to);
	return to;
}

EXPORT int fcntl(int fd, int command, ...)
{
	void *argument = OPTIONAL_ARGUMENT(command);
	const int result = (int)OURS_OR_REAL(CONTROL(fd, fcntl, command, argument),
	                                     real()->fcntl(fd, command, argument));

	return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? note_copy(fd, result) : result;
}
EXPORT_ALIAS(fcntl64, fcntl);

EXPORT int dup(int fd)
{
	return note_copy(fd, real()->dup(fd));
}

EXPORT int dup2(int from, int to)
{
	if (unlikely(fd_is_kept(to)))
		return (int)libc_result(-EBUSY);
	lease_guard_vacate(to);
	return note_copy(from, real()->dup2(from, to));
}

EXPORT int dup3(int from, int to, int flags)
{
	if (unlikely(fd_is_kept(to)))
		return (int)libc_result(-EBUSY);
	lease_guard_vacate(to);
	return note_copy(from, real()->dup3(from, to, flags));
}

static NEVER_INLINE int close_suspect(int fd)
{
	if (fd_is_kept(fd) || lease_guard_find((unsigned)fd, (unsigned)fd) >= 0)
		return 0;
	return file_close(fd);
}

/* Flattened: after a system call, each call and return is mispredicted. */
EXPORT __attribute__((flatten)) int close(int fd)
{
	if (unlikely(fd < files_end() || fd_is_kept(fd) || fd == lease_guard_number() ||
	             !real_is_resolved()))
		return close_suspect(fd);
	return real_functions.close(fd);
}

/* libc closes a stream's descriptor without passing through close(). */
EXPORT int fclose(FILE *stream)
{
	const int saved_errno = errno;
	const unsigned fd = (unsigned)fileno_unlocked(stream);

	errno = saved_errno;
	const int flushed = file_is_ours((int)fd) && __fpending(stream) ? fflush(stream) : 0;

	file_forget(fd, fd);
	return real()->fclose(stream) ?: flushed;
}

/* The lowest descriptor in the range that must stay open, or -1. */
static int first_shielded(unsigned first, unsigned last)
{
	const int kept = fd_next_kept(first);

	if (kept < 0 || (unsigned)kept > last)
		return lease_guard_find(first, last);
	const int lease = lease_guard_find(first, (unsigned)kept);

	return lease >= 0 ? lease : kept;
}

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
	if (first > last || (flags & ~CLOSE_RANGE_UNSHARE))
		return real()->close_range(first, last, flags);
	/* Where the kernel lacks the call nothing gets closed, so nothing may be forgotten. */
	if (real()->close_range(UINT_MAX, UINT_MAX, flags) < 0)
		return -1;
	file_forget(first, last);
	for (int kept; (kept = first_shielded(first, last)) >= 0; first = (unsigned)kept + 1)
		if ((unsigned)kept > first)
			real()->close_range(first, (unsigned)kept - 1, 0);
	return first <= last ? real()->close_range(first, last, 0) : 0;
}

EXPORT void closefrom(int first)
{
	if (close_range((unsigned)MAX(first, 0), UINT_MAX, 0) == 0)
		return;
	for (int fd = first, end = fd_table_size(); fd < end; fd++)
		close(fd);
}

EXPORT int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK)
		return netlink_socket(type, protocol);
	return (int)OURS_OR_REAL(stream_socket(domain, type, protocol),
	                         real()->socket(domain, type, protocol));
}
