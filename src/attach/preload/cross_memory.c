/* The program's own cross-memory calls, which must not meet a page that is being made mappable. */
#include "attach/attach.h"
#include "attach/real.h"
#include "base/pid_namespace.h"
#include "base/sys.h"
#include "mem/visitors.h"

static _Atomic int32_t *begin_visit(pid_t pid)
{
	const struct stack *stack = attach_joined();

	if (stack)
		return visit_begin(&stack->fabric, stack->process.shared->pid_namespace, pid);
	/* Unwinders read their own process so, in signal handlers, where no view can be opened. */
	const struct view *view = pid == getpid() ? NULL : attach_view();

	return view ? visit_begin(&view->fabric, pid_namespace_id(), pid) : NULL;
}

static ssize_t visit(long number, pid_t pid, const struct iovec *local, unsigned long local_count,
                     const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
	_Atomic int32_t *entry = begin_visit(pid);
	const long result =
		libc_syscall(number, pid, local, local_count, remote, remote_count, flags);

	visit_end(entry);
	return result;
}

EXPORT ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                                const struct iovec *remote, unsigned long remote_count,
                                unsigned long flags)
{
	return visit(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

EXPORT ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
                                 const struct iovec *remote, unsigned long remote_count,
                                 unsigned long flags)
{
	return visit(SYS_process_vm_writev, pid, local, local_count, remote, remote_count, flags);
}
