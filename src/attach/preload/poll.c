/* libc's poll, select and epoll. Those that involve no SDP socket pass straight through. */
#include "attach/sockets/poll.h"
#include "attach/polled.h"
#include "attach/preload/file_call.h"
#include "attach/sockets/epoll.h"
#include "attach/sockets/stream.h"
#include "base/sys.h"
#include "base/syscall_resume.h"

#include <string.h>
#include <sys/time.h>

static nsec_t deadline_in(int milliseconds)
{
	return milliseconds < 0 ? NEVER
	       : milliseconds   ? clock_now() + (nsec_t)milliseconds * MSEC
	                        : 0;
}

static bool is_valid(const struct timespec *timeout)
{
	return !timeout || (timeout->tv_sec >= 0 && (nsec_t)timeout->tv_nsec < SEC);
}

static bool any_needs_us(const struct pollfd *fds, nfds_t count)
{
	for (nfds_t i = 0; i < count && files_exist(); i++)
		if (poll_needs_us(fds[i].fd))
			return true;
	return false;
}

/* libc's header says that the array is only written, and the compiler would believe it. */
static struct pollfd *readable(struct pollfd *fds)
{
	__asm__("" : "+r"(fds));
	return fds;
}

/* NULL for a call that does not wait. */
static struct thread_record *begin_poll(const struct pollfd *fds, nfds_t count, bool waits,
                                        bool has_timeout)
{
	return waits ? polled_begin_poll(fds, count, has_timeout ? SOURCE_TIMEOUT : 0) : NULL;
}

static bool allows_wait(const struct timespec *timeout)
{
	return !timeout || timeout->tv_sec || timeout->tv_nsec;
}

EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (likely(!any_needs_us(readable(fds), count)))
		return WHILE_POLLED(begin_poll(readable(fds), count, timeout, timeout > 0),
		                    real()->poll(fds, count, timeout));
	return (int)KEEPING_ERRNO(poll_mixed(fds, count, deadline_in(timeout), NULL));
}

EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                 const sigset_t *mask)
{
	if (likely(!any_needs_us(readable(fds), count)) || !is_valid(timeout))
		return WHILE_POLLED(begin_poll(readable(fds), count, allows_wait(timeout), timeout),
		                    real()->ppoll(fds, count, timeout, mask));
	return (int)KEEPING_ERRNO(poll_mixed(fds, count, deadline_after(timeout), mask));
}

EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t size)
{
	if (size / sizeof(*fds) < count)
		__chk_fail();
	return poll(fds, count, timeout);
}

EXPORT int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                       const sigset_t *mask, size_t size)
{
	if (size / sizeof(*fds) < count)
		__chk_fail();
	return ppoll(fds, count, timeout, mask);
}

enum {
	SETS = 3,
	SMALL_SELECT = 16,
};

/* What each of select's sets asks for, and what satisfies it. */
static const short ASKS[SETS] = { POLLIN, POLLOUT, POLLPRI };
static const short ANSWERS[SETS] = { POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI };

/* A program's sets may be larger than an fd_set. */
struct select_sets {
	int end;
	fd_mask *sets[SETS];
};

static struct select_sets sets_of(int end, fd_set *reading, fd_set *writing, fd_set *urgent)
{
	/* Some pass their limit on descriptors with plain sets, and the kernel lets them. */
	if (end > FD_SETSIZE && end >= getdtablesize())
		end = FD_SETSIZE;
	return (struct select_sets){
		end, { (fd_mask *)reading, (fd_mask *)writing, (fd_mask *)urgent }
	};
}

static fd_mask bit_of(int fd)
{
	return (fd_mask)(1UL << fd % NFDBITS);
}

/* The first selected descriptor from `fd` on, or the end. */
static int next_selected(const struct select_sets *selection, int fd)
{
	for (; fd < selection->end; fd += NFDBITS - fd % NFDBITS) {
		unsigned long word = 0;

		for (int set = 0; set < SETS; set++)
			word |= selection->sets[set]
			                ? (unsigned long)selection->sets[set][fd / NFDBITS]
			                : 0;
		if (word >>= fd % NFDBITS)
			return MIN(fd + __builtin_ctzl(word), selection->end);
	}
	return selection->end;
}

#define for_each_selected(fd, selection)                                                           \
	for (int fd = next_selected(selection, 0); (fd) < (selection)->end;                        \
	     (fd) = next_selected(selection, (fd) + 1))

static bool selection_needs_us(const struct select_sets *selection)
{
	if (files_exist())
		for_each_selected(fd, selection)
			if (poll_needs_us(fd))
				return true;
	return false;
}

static struct thread_record *begin_select(const struct select_sets *selection, bool waits,
                                          bool has_timeout)
{
	if (!waits || !files_exist())
		return NULL;
	struct blocked blocked = { "select", .sources = has_timeout ? SOURCE_TIMEOUT : 0 };

	for_each_selected(fd, selection)
		polled_add(&blocked, fd);
	return polled_begin(&blocked);
}

static bool answers(const struct pollfd *entry, int set)
{
	return entry->events & ASKS[set] && entry->revents & ANSWERS[set];
}

/* poll tells of a hang-up unasked. Where select would not, the descriptor is left out. */
static int count_answers(struct pollfd *fds, nfds_t count)
{
	int total = 0;

	for (nfds_t i = 0; i < count; i++) {
		const int here = answers(&fds[i], 0) + answers(&fds[i], 1) + answers(&fds[i], 2);

		if (fds[i].revents & POLLNVAL)
			return -EBADF;
		if (fds[i].revents && !here)
			fds[i].fd = -1;
		total += here;
	}
	return total;
}

static int select_with(const struct select_sets *selection, struct pollfd *fds, nsec_t deadline,
                       const sigset_t *mask)
{
	nfds_t count = 0;
	int result;

	for_each_selected(fd, selection) {
		fds[count] = (struct pollfd){ .fd = fd };
		for (int set = 0; set < SETS; set++)
			if (selection->sets[set] && selection->sets[set][fd / NFDBITS] & bit_of(fd))
				fds[count].events |= ASKS[set];
		count++;
	}
	while ((result = poll_mixed(fds, count, deadline, mask)) > 0 &&
	       !(result = count_answers(fds, count)))
		continue;
	for (int set = 0; result >= 0 && set < SETS; set++) {
		if (!selection->sets[set])
			continue;
		memset(selection->sets[set], 0,
		       howmany((size_t)selection->end, NFDBITS) * sizeof(fd_mask));
		for (nfds_t i = 0; i < count; i++)
			if (answers(&fds[i], set))
				selection->sets[set][fds[i].fd / NFDBITS] |= bit_of(fds[i].fd);
	}
	return result;
}

static int select_mixed(const struct select_sets *selection, nsec_t deadline, const sigset_t *mask)
{
	struct pollfd small[SMALL_SELECT];
	size_t count = 0;
	int result;

	for_each_selected(fd, selection)
		count++;
	if (count <= SMALL_SELECT)
		return select_with(selection, small, deadline, mask);
	struct pollfd *large = malloc(count * sizeof(*large));

	if (!large)
		return -ENOMEM;
	pthread_cleanup_push(free, large);
	result = select_with(selection, large, deadline, mask);
	pthread_cleanup_pop(true);
	return result;
}

EXPORT int select(int end, fd_set *reading, fd_set *writing, fd_set *urgent,
                  struct timeval *timeout)
{
	const struct select_sets selection = sets_of(end, reading, writing, urgent);
	struct timespec left;

	if (likely(!selection_needs_us(&selection)) ||
	    (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0)))
		return WHILE_POLLED(
			begin_select(&selection, !timeout || timerisset(timeout), timeout),
			real()->select(end, reading, writing, urgent, timeout));
	if (timeout)
		left = (struct timespec){ MIN(timeout->tv_sec, INT32_MAX) +
			                          timeout->tv_usec / 1000000,
			                  timeout->tv_usec % 1000000 * 1000 };
	const nsec_t deadline = deadline_after(timeout ? &left : NULL);
	const int result = (int)KEEPING_ERRNO(select_mixed(&selection, deadline, NULL));

	if (timeout && time_until(deadline, &left))
		*timeout = (struct timeval){ left.tv_sec, left.tv_nsec / 1000 };
	return result;
}

EXPORT int pselect(int end, fd_set *reading, fd_set *writing, fd_set *urgent,
                   const struct timespec *timeout, const sigset_t *mask)
{
	const struct select_sets selection = sets_of(end, reading, writing, urgent);

	if (likely(!selection_needs_us(&selection)) || !is_valid(timeout))
		return WHILE_POLLED(begin_select(&selection, allows_wait(timeout), timeout),
		                    real()->pselect(end, reading, writing, urgent, timeout, mask));
	return (int)KEEPING_ERRNO(select_mixed(&selection, deadline_after(timeout), mask));
}

EXPORT int epoll_create1(int flags)
{
	const int fd = real()->epoll_create1(flags);

	polled_note_new_epoll(fd);
	if (fd >= 0 && sdp_is_enabled() && !in_vfork_child())
		epoll_install(fd, true);
	return fd;
}

EXPORT int epoll_create(int size)
{
	return size > 0 ? epoll_create1(0) : (int)libc_result(-EINVAL);
}

EXPORT int epoll_ctl(int fd, int operation, int target, struct epoll_event *event)
{
	const int result = (int)OURS_OR_REAL(epoll_control(fd, operation, target, event),
	                                     real()->epoll_ctl(fd, operation, target, event));

	if (result == 0)
		polled_note_epoll_change(fd, operation, target);
	return result;
}

__attribute__((noinline)) static int await_file(struct file *file, int fd,
                                                struct epoll_event *events, int room,
                                                nsec_t deadline, const sigset_t *mask)
{
	return (int)FILE_CALL(
		file, epoll_of(file) ? epoll_await(epoll_of(file), fd, events, room, deadline, mask)
				     : FILE_PASS);
}

static int await_ours(int fd, struct epoll_event *events, int room, nsec_t deadline,
                      const sigset_t *mask)
{
	struct file *file = file_get(fd);

	return file ? await_file(file, fd, events, room, deadline, mask) : FILE_PASS;
}

/* The epoll may have become ours while the kernel had this thread, which is then woken for that. */
static int after_real(int count, int fd, struct epoll_event *events, int room, nsec_t deadline,
                      const sigset_t *mask)
{
	if (count <= 0)
		return count;
	return epoll_filter(events, count)
	               ?: (int)OURS_OR_REAL(await_ours(fd, events, room, deadline, mask), 0);
}

static struct thread_record *begin_epoll(int fd, nsec_t deadline)
{
	return deadline ? polled_begin_epoll(fd, deadline == NEVER ? 0 : SOURCE_TIMEOUT) : NULL;
}

static int real_epoll_pwait(int fd, struct epoll_event *events, int room, int timeout,
                            const sigset_t *mask, nsec_t deadline)
{
	epoll_wait_deadline = deadline;
	const int result = real()->epoll_pwait(fd, events, room, timeout, mask);

	epoll_wait_deadline = 0;
	return result;
}

EXPORT int epoll_pwait(int fd, struct epoll_event *events, int room, int timeout,
                       const sigset_t *mask)
{
	const nsec_t deadline = deadline_in(timeout);

	return (int)OURS_OR_REAL(await_ours(fd, events, room, deadline, mask),
	                         after_real(WHILE_POLLED(begin_epoll(fd, deadline),
	                                                 real_epoll_pwait(fd, events, room, timeout,
	                                                                  mask, deadline)),
	                                    fd, events, room, deadline, mask));
}

EXPORT int epoll_wait(int fd, struct epoll_event *events, int room, int timeout)
{
	return epoll_pwait(fd, events, room, timeout, NULL);
}

/* glibc has it from 2.35. A program may yet find ours, or make the call through syscall(). */
static int real_epoll_pwait2(int fd, struct epoll_event *events, int room,
                             const struct timespec *timeout, const sigset_t *mask)
{
	if (real()->epoll_pwait2)
		return real()->epoll_pwait2(fd, events, room, timeout, mask);
	return (int)libc_result(
		sys_cancellable(epoll_pwait2, fd, events, room, timeout, mask, (long)_NSIG / 8));
}

EXPORT int epoll_pwait2(int fd, struct epoll_event *events, int room,
                        const struct timespec *timeout, const sigset_t *mask)
{
	const nsec_t deadline = deadline_after(timeout);

	return (int)OURS_OR_REAL(
		is_valid(timeout) ? await_ours(fd, events, room, deadline, mask) : -EINVAL,
		after_real(WHILE_POLLED(begin_epoll(fd, deadline),
	                                real_epoll_pwait2(fd, events, room, timeout, mask)),
	                   fd, events, room, deadline, mask));
}
