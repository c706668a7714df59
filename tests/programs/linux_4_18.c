/* linux_4_18 COMMAND...: runs it with the later system calls and flags refused as 4.18 would. */
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_tun.h>
#include <linux/seccomp.h>
#include <netinet/udp.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define REFUSE(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define UNLESS(test, value, skip) BPF_JUMP(BPF_JMP | BPF_##test | BPF_K, (uint32_t)(value), 0, skip)
#define REFUSE_IF(call, argument, test, value, error)                                              \
	LOAD(nr), UNLESS(JEQ, SYS_##call, 3), LOAD(args[argument]), UNLESS(test, value, 1),        \
		REFUSE(error)

enum {
	FIRST_LATER_CALL = 424, /* pidfd_send_signal; then io_uring, clone3, close_range... */
	LAST_SECCOMP_OPERATION = 2,
	LAST_SECCOMP_FLAG = 4,
	LAST_WAITID_TYPE = 2,
	LAST_PRCTL = 53,
};

static const struct sock_filter RULES[] = {
	LOAD(nr),
	UNLESS(JGE, FIRST_LATER_CALL, 1),
	REFUSE(ENOSYS),
	REFUSE_IF(madvise, 2, JGT, MADV_KEEPONFORK, EINVAL),
	REFUSE_IF(mremap, 3, JSET, ~(MREMAP_MAYMOVE | MREMAP_FIXED), EINVAL),
	REFUSE_IF(memfd_create, 1, JSET, 0x18, EINVAL), /* MFD_NOEXEC_SEAL and MFD_EXEC */
	REFUSE_IF(seccomp, 0, JGT, LAST_SECCOMP_OPERATION, EINVAL),
	REFUSE_IF(seccomp, 1, JGE, 2 * LAST_SECCOMP_FLAG, EINVAL),
	REFUSE_IF(waitid, 0, JGT, LAST_WAITID_TYPE, EINVAL),
	REFUSE_IF(ioctl, 1, JEQ, TUNSETCARRIER, EINVAL),
	/* Some file systems had it, but not eventfd, pipes or sockets. */
	REFUSE_IF(preadv2, 5, JSET, RWF_NOWAIT, EOPNOTSUPP),
	LOAD(args[1]),
	UNLESS(JEQ, SOL_UDP, 5),
	REFUSE_IF(setsockopt, 2, JGT, UDP_SEGMENT, ENOPROTOOPT),
	LOAD(args[0]),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PR_SET_PTRACER, 5, 0),
	REFUSE_IF(prctl, 0, JGT, LAST_PRCTL, EINVAL),
	BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
};

int main(int argc, char **argv)
{
	const struct sock_fprog filter = { sizeof(RULES) / sizeof(*RULES), (void *)RULES };

	if (argc < 2)
		errx(2, "usage: linux_4_18 COMMAND...");
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		err(1, "seccomp");
	if (syscall(SYS_pidfd_open, getpid(), 0) >= 0 || madvise(NULL, 0, MADV_COLD) == 0)
		errx(1, "the filter has no effect");
	execvp(argv[1], argv + 1);
	err(127, "%s", argv[1]);
}
