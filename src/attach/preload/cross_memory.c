/* The program's own cross-memory calls, which must not meet a page that is being made mappable. */
#include "attach/attach.h"
#include "attach/real.h"
#include "base/sys.h"
#include "mem/mappable.h"
#include "verbs/verbs.h"

static ssize_t visit(long number, pid_t pid, const struct iovec *local, unsigned long local_count,
                     const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
	struct stack *stack = attach_joined();
	struct process_record *visited =
		stack ? mappable_begin_visit(hca_memory(stack->hca), pid) : NULL;
	const long result =
		libc_syscall(number, pid, local, local_count, remote, remote_count, flags);

	mappable_end_visit(visited);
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
