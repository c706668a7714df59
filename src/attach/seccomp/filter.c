#include "attach/seccomp/filter.h"

#include "base/sys.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif

/* Linux usually maps libraries above LIBRARIES_START, and programs below it. */
#ifdef __x86_64__
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#define LIBRARIES_START 0x700000000000
#else
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#define LIBRARIES_START 0xf00000000000
#endif

/* What getppid fails with, if its first argument is FILTER_BYPASS. */
#define INSTALLED EALREADY

/* Each rule starts with the call's number loaded, and skips itself if that is another call's. */
#define LOAD_AT(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define LOAD(field) LOAD_AT(offsetof(struct seccomp_data, field))
#define IF(test, value, then, otherwise) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, then, otherwise)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define NOTIFY_OR_ALLOW                                                                            \
	LOAD(args[5]), IF(BPF_JEQ, FILTER_BYPASS, 1, 0), RETURN(SECCOMP_RET_USER_NOTIF),           \
		RETURN(SECCOMP_RET_ALLOW)

#define ALWAYS(call) IF(BPF_JEQ, SYS_##call, 0, 4), NOTIFY_OR_ALLOW,
#define UNLESS_FLAG(call, index, flag)                                                             \
	IF(BPF_JEQ, SYS_##call, 0, 6), LOAD(args[index]), IF(BPF_JSET, flag, 3, 0), NOTIFY_OR_ALLOW,
#define IN_RANGE(call, index, first, last)                                                         \
	IF(BPF_JEQ, SYS_##call, 0, 7), LOAD(args[index]), IF(BPF_JGE, first, 0, 4),                \
		IF(BPF_JGT, last, 3, 0), NOTIFY_OR_ALLOW,
/* Status 5 is Go's last resort, and must end it even if the server has been killed. */
#define GO_EXIT                                                                                    \
	IF(BPF_JEQ, SYS_exit_group, 0, 8), LOAD(args[0]), IF(BPF_JEQ, 5, 5, 0),                    \
		LOAD_AT(offsetof(struct seccomp_data, instruction_pointer) + 4),                   \
		IF(BPF_JGE, LIBRARIES_START >> 32, 3, 0), NOTIFY_OR_ALLOW,
#define ON_NETLINK(call) IN_RANGE(call, 0, FILTER_FD_FIRST, FILTER_FD_LAST)

/* clang-format off */
static const struct sock_filter RULES[] = {
	LOAD(arch), IF(BPF_JEQ, NATIVE_ARCH, 1, 0), RETURN(SECCOMP_RET_ALLOW),
	LOAD(nr),
	FILTER_NETLINK_CALLS(ON_NETLINK)
	FILTER_PATH_CALLS(ALWAYS)
	UNLESS_FLAG(newfstatat, 3, AT_EMPTY_PATH) /* which is how libc makes fstat */
	UNLESS_FLAG(statx, 2, AT_EMPTY_PATH)
	ALWAYS(getdents64)
	ALWAYS(getcwd)
	ALWAYS(uname)
	IN_RANGE(rt_sigaction, 0, SIGCHLD, SIGCHLD)
	IN_RANGE(getpgid, 0, FILTER_AWAIT_EXIT, FILTER_AWAIT_EXIT)
	GO_EXIT
	IN_RANGE(socket, 0, AF_NETLINK, AF_NETLINK)
	IN_RANGE(ioctl, 1, SIOCGIFNAME, SIOCGIFMAP)
	IF(BPF_JEQ, SYS_getppid, 0, 3), LOAD(args[0]), IF(BPF_JEQ, FILTER_BYPASS, 0, 1),
	RETURN(SECCOMP_RET_ERRNO | INSTALLED),
	RETURN(SECCOMP_RET_ALLOW),
};
/* clang-format on */

static int install(unsigned long flags)
{
	const struct sock_fprog program = { ARRAY_SIZE(RULES), (struct sock_filter *)RULES };

	/* Without SPEC_ALLOW, Linux before 5.16 slows a filtered process, as a sandbox. */
	flags |= SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
	const int result = (int)sys(seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);

	/* Root does without this, and keeps its set-user-ID programs. */
	if (result != -EACCES || sys(prctl, PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
		return result;
	return (int)sys(seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

/* From Linux 5.19, no signal interrupts a call that the server has begun to answer. */
int filter_install(void)
{
	const int result = install(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);

	return result == -EINVAL ? install(0) : result;
}

bool filter_defers_signals(void)
{
	return sys(seccomp, SECCOMP_SET_MODE_FILTER,
	           SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
	           NULL) != -EINVAL;
}

bool filter_is_installed(void)
{
	return sys(getppid, FILTER_BYPASS) == -INSTALLED;
}
