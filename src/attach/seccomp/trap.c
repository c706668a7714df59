#include "attach/seccomp/trap.h"

#include "base/sys.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#ifndef SECCOMP_ADDFD_FLAG_SEND
#define SECCOMP_ADDFD_FLAG_SEND (1UL << 1)
#endif

bool trap_receive(int listener, struct trap *call)
{
	struct seccomp_notif notice = { 0 };

	if (sys(ioctl, listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
		return false;
	*call = (struct trap){ .listener = listener,
		               .number = notice.data.nr,
		               .id = notice.id,
		               .instruction = notice.data.instruction_pointer,
		               .thread = (pid_t)notice.pid,
		               .memory = -1 };
	memcpy(call->args, notice.data.args, sizeof(call->args));
	return true;
}

bool trap_is_pending(const struct trap *call)
{
	return sys(ioctl, call->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

void trap_close(struct trap *call)
{
	sys_close(call->memory);
}

bool trap_answer(const struct trap *call, long result)
{
	struct seccomp_notif_resp answer = { .id = call->id };

	if (result == TRAP_CONTINUE)
		answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
	else if (result < 0)
		answer.error = (int)result;
	else
		answer.val = result;
	return sys(ioctl, call->listener, SECCOMP_IOCTL_NOTIF_SEND, &answer) == 0;
}

long trap_answer_with_fd(const struct trap *call, int fd, int number, bool close_on_exec)
{
	struct seccomp_notif_addfd addition = {
		.id = call->id,
		.flags = SECCOMP_ADDFD_FLAG_SEND | (number < 0 ? 0 : SECCOMP_ADDFD_FLAG_SETFD),
		.srcfd = (uint32_t)fd,
		.newfd = (uint32_t)MAX(number, 0),
		.newfd_flags = close_on_exec ? O_CLOEXEC : 0,
	};
	long result = sys(ioctl, call->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &addition);

	/* Before Linux 5.14 it takes two steps. */
	if (result == -EINVAL) {
		addition.flags &= ~(uint32_t)SECCOMP_ADDFD_FLAG_SEND;
		result = sys(ioctl, call->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &addition);
		if (result >= 0)
			trap_answer(call, result);
	}
	return result < 0 ? result : TRAP_ANSWERED;
}

struct proc_path trap_proc(const struct trap *call, const char *format, ...)
{
	struct proc_path path;
	const size_t used = (size_t)sprintf(path.text, "/proc/%d/", call->thread);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path.text + used, sizeof(path.text) - used, format, arguments);
	va_end(arguments);
	return path;
}

bool trap_find_directory(const struct trap *call, int fd, char path[PATH_MAX])
{
	const struct proc_path link =
		fd == AT_FDCWD ? trap_proc(call, "cwd") : trap_proc(call, "fd/%d", fd);
	const long length = sys(readlinkat, AT_FDCWD, link.text, path, PATH_MAX - 1);

	path[MAX(length, 0)] = '\0';
	return path[0] == '/';
}

/* Containers allow this file where they refuse cross-memory calls. */
static int open_memory(struct trap *call)
{
	if (call->memory < 0)
		call->memory = sys_open(AT_FDCWD, trap_proc(call, "mem").text, O_RDWR);
	return MIN(call->memory, 0);
}

int trap_read(struct trap *call, uint64_t address, void *bytes, size_t size)
{
	return open_memory(call)
	               ?: (sys(pread64, call->memory, bytes, size, address) == (long)size
	                           ? 0
	                           : -EFAULT);
}

/* While the call stands, its buffers are in use, and its thread's number is not another's. */
int trap_write(struct trap *call, uint64_t address, const void *bytes, size_t size)
{
	if (open_memory(call) < 0 || !trap_is_pending(call))
		return -EFAULT;
	return sys(pwrite64, call->memory, bytes, size, address) == (long)size ? 0 : -EFAULT;
}

int trap_read_path(struct trap *call, uint64_t address, char path[PATH_MAX])
{
	enum {
		USUAL_SIZE = 256
	};
	const int result = open_memory(call);

	if (result < 0)
		return result;
	/* A read stops short where the mapping ends. */
	long size = sys(pread64, call->memory, path, USUAL_SIZE, address);

	if (size == USUAL_SIZE && !memchr(path, '\0', USUAL_SIZE))
		size = sys(pread64, call->memory, path, PATH_MAX, address);
	return size > 0 && memchr(path, '\0', (size_t)size) ? 0 : -EFAULT;
}
