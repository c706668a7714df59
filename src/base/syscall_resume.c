#include "base/syscall_resume.h"

_Thread_local nsec_t epoll_wait_deadline;

#ifdef __x86_64__

#include "base/sys.h"

#include <linux/major.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/time.h>

enum {
	/* The kernel's own result for "make the call again, unless a handler runs". */
	RESTART_UNLESS_HANDLED = -514,
	RED_ZONE = 128,
};

/* A socket's timeout would start again, and its low-water mark would not be waited for. */
static bool read_resumes(long fd)
{
	struct timeval timeout = { 0 };
	int least = 0;
	const long result = sys(getsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, &timeout,
	                        &(socklen_t){ sizeof(timeout) });

	if (result)
		return result == -ENOTSOCK;
	sys(getsockopt, fd, SOL_SOCKET, SO_RCVLOWAT, &least, &(socklen_t){ sizeof(least) });
	return !timerisset(&timeout) && least <= 1;
}

bool syscall_sleep_resumes(long number, const long arguments[6])
{
	switch (number) {
	case SYS_futex:
	case SYS_restart_syscall:
	case SYS_nanosleep:
	case SYS_clock_nanosleep:
	case SYS_pause:
	case SYS_rt_sigsuspend:
	case SYS_poll:
	case SYS_ppoll:
	case SYS_select:
	case SYS_pselect6:
	case SYS_epoll_wait:
	case SYS_epoll_pwait:
	case SYS_wait4:
	case SYS_waitid:
		return true;
	case SYS_read:
	case SYS_readv:
	case SYS_accept:
	case SYS_accept4:
		return read_resumes(arguments[0]);
	case SYS_rt_sigtimedwait: /* its timeout would start again */
		return !arguments[2];
	case SYS_recvfrom:
		return !(arguments[3] & MSG_WAITALL) && read_resumes(arguments[0]);
	case SYS_recvmsg:
		return !(arguments[2] & MSG_WAITALL) && read_resumes(arguments[0]);
	default:
		return false;
	}
}

/* What is left of a transfer. It lies on the thread's stack, and starts with what it restores. */
struct transfer {
	long registers[6], instruction_pointer, stack_pointer;
	long number, arguments[6]; /* of a call for one buffer */
	uint8_t buffer_at, length_at;
	const struct iovec *parts;
	size_t count, done;
	struct iovec only;
};

/* The interrupted code expects every register but rax, rcx and r11 to be as it left them. */
__attribute__((target("general-regs-only"), no_stack_protector,
               no_sanitize("address", "thread", "undefined"))) static size_t
finish_transfer(struct transfer *transfer)
{
	long *words = transfer->arguments;
	size_t skip = transfer->done;

	for (size_t i = 0; i < transfer->count; i++) {
		const struct iovec *part = &transfer->parts[i];
		const size_t at = skip < part->iov_len ? skip : part->iov_len;
		long result = transfer->number;

		skip -= at;
		if (at == part->iov_len)
			continue;
		words[transfer->buffer_at] = (long)part->iov_base + (long)at;
		words[transfer->length_at] = (long)(part->iov_len - at);
		/* With xor, attach/sockets/bypass.c would take it for a program's own read. */
		__asm__ volatile("mov %4, %%r10; sub %%r8, %%r8; sub %%r9, %%r9; syscall"
		                 : "+a"(result)
		                 : "D"(words[0]), "S"(words[1]), "d"(words[2]), "r"(words[3])
		                 : "rcx", "r8", "r9", "r10", "r11", "memory");
		transfer->done += result > 0 ? (size_t)result : 0;
		if (result != words[transfer->length_at])
			break;
	}
	return transfer->done;
}

/*
 * Calls rax with the transfer, and goes back to where the thread was. The unwind rules let
 * pthread_cancel find the thread's cleanups: the caller's rsp is at rsp + 56, and its rip at + 48.
 */
__attribute__((naked)) static void enter_transfer(void)
{
	__asm__(".cfi_escape 0x0f, 3, 0x77, 56, 0x06; .cfi_escape 0x10, 16, 2, 0x77, 48\n"
	        "mov %rsp, %rdi; call *%rax\n"
	        "mov (%rsp), %rdi; mov 8(%rsp), %rsi; mov 16(%rsp), %rdx\n"
	        "mov 24(%rsp), %r10; mov 32(%rsp), %r8; mov 40(%rsp), %r9\n"
	        "mov 48(%rsp), %rcx; mov 56(%rsp), %rsp\n"
	        ".cfi_def_cfa %rsp, 0; .cfi_register %rip, %rcx; jmp *%rcx");
}

/* /dev/zero and /dev/urandom fill the whole buffer. Other files may give less anyway. */
static bool is_endless(long fd)
{
	struct stat file = { 0 };

	return !sys(fstat, fd, &file) && S_ISCHR(file.st_mode) && major(file.st_rdev) == MEM_MAJOR;
}

static bool waits_for_all(long fd, long flags)
{
	int type = 0;

	return (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL &&
	       !sys(getsockopt, fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) &&
	       type == SOCK_STREAM;
}

static void take_parts(struct transfer *transfer, long number, const void *parts, size_t count)
{
	transfer->number = number;
	transfer->parts = parts;
	transfer->count = count;
}

/* False unless the call should move all its bytes. */
static bool describe(struct transfer *transfer)
{
	long *words = transfer->arguments;
	const struct msghdr *message = (const struct msghdr *)words[1];

	switch (transfer->number) {
	case SYS_writev:
		take_parts(transfer, SYS_write, (const void *)words[1], (size_t)words[2]);
		return true;
	case SYS_readv:
		take_parts(transfer, SYS_read, (const void *)words[1], (size_t)words[2]);
		return is_endless(words[0]);
	case SYS_sendmsg:
		take_parts(transfer, SYS_sendto, message->msg_iov, message->msg_iovlen);
		words[3] = words[2];
		return true;
	case SYS_recvmsg:
		take_parts(transfer, SYS_recvfrom, message->msg_iov, message->msg_iovlen);
		words[3] = words[2];
		return !message->msg_controllen && waits_for_all(words[0], words[3]);
	case SYS_getrandom:
		transfer->buffer_at = 0;
		transfer->length_at = 1;
		return true;
	case SYS_sendfile:
		transfer->buffer_at = 4; /* it has none */
		transfer->length_at = 3;
		return true;
	case SYS_write:
	case SYS_sendto:
		return true;
	case SYS_read:
	case SYS_pread64:
		return is_endless(words[0]);
	case SYS_recvfrom:
		return waits_for_all(words[0], words[3]);
	default:
		return false;
	}
}

static bool resume_transfer(struct user_regs_struct *registers, const long arguments[6])
{
	struct transfer transfer = { .instruction_pointer = (long)registers->rip,
		                     .stack_pointer = (long)registers->rsp,
		                     .number = (long)registers->orig_rax,
		                     .buffer_at = 1,
		                     .length_at = 2,
		                     .done = registers->rax };

	memcpy(transfer.registers, arguments, sizeof(transfer.registers));
	memcpy(transfer.arguments, arguments, sizeof(transfer.arguments));
	if (!describe(&transfer))
		return false;
	struct transfer *kept = (void *)((registers->rsp - RED_ZONE - sizeof(*kept)) & -16ULL);

	transfer.only = (struct iovec){ (void *)arguments[transfer.buffer_at],
		                        (size_t)arguments[transfer.length_at] };
	if (!transfer.parts && transfer.done >= transfer.only.iov_len)
		return false;
	if (!transfer.parts)
		take_parts(&transfer, transfer.number, &kept->only, 1);
	*kept = transfer;
	registers->rsp = (uintptr_t)kept;
	registers->rip = (uintptr_t)enter_transfer;
	registers->rax = (uintptr_t)finish_transfer;
	registers->orig_rax = -1ULL;
	return true;
}

/* The variable is as far from every thread's pointer. */
static void shorten_epoll_wait(struct user_regs_struct *registers)
{
	const uintptr_t offset =
		(uintptr_t)&epoll_wait_deadline - (uintptr_t)__builtin_thread_pointer();
	const nsec_t deadline = *(const nsec_t *)(registers->fs_base + offset), now = clock_now();

	if (deadline && (int)registers->r10 > 0)
		registers->r10 = deadline > now ? (deadline - now + MSEC - 1) / MSEC : 0;
}

/* Byte by byte, or attach/sockets/bypass.c would find the instruction in the comparison. */
static bool is_at_syscall(const struct user_regs_struct *registers)
{
	const volatile uint8_t *code = (const uint8_t *)registers->rip;

	return code[0] == 0x0f && code[1] == 0x05;
}

bool syscall_resume(struct user_regs_struct *registers)
{
	const long number = (long)registers->orig_rax, result = (long)registers->rax;
	const long arguments[] = {
		(long)registers->rdi, (long)registers->rsi, (long)registers->rdx,
		(long)registers->r10, (long)registers->r8,  (long)registers->r9
	};

	/* After an earlier stop the kernel may have stepped back to make the call again. */
	if (result > 0 && result == number && is_at_syscall(registers))
		return false;
	if (result > 0)
		return resume_transfer(registers, arguments);
	/* close has let go of the descriptor by then. */
	if (result != -EINTR || number < 0 || number == SYS_close)
		return false;
	if (number == SYS_epoll_pwait)
		shorten_epoll_wait(registers);
	registers->rax = (unsigned long long)RESTART_UNLESS_HANDLED;
	return true;
}

#endif
