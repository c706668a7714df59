/*
 * A caller's netlink socket is one that we have made through the preload, and still hold. It binds
 * and polls the socket itself, and we send and receive for it.
 */
#include "attach/real.h"
#include "attach/seccomp/caller.h"
#include "attach/seccomp/filter.h"
#include "attach/seccomp/serve.h"
#include "attach/seccomp/tracee.h"
#include "base/list.h"
#include "base/sys.h"

#include <linux/rtnetlink.h>

enum {
	DATAGRAM_MAX = 65536,
	PARTS_MAX = 16,
};

struct shared_socket {
	struct list link;
	int fd, protocol;
	ino_t inode;
	char holder[sizeof(struct proc_path)]; /* the caller's descriptor, in /proc */
	pid_t repeating_thread; /* whose request has gone, though its call has not ended */
};

/* Any of the calls, as a message whose pointers are the caller's. */
struct transfer {
	bool sends;
	int flags;
	struct msghdr message;
	struct iovec parts[PARTS_MAX];
	size_t size;
};

static struct list sockets = { &sockets, &sockets };

static ino_t inode_of(const char *path)
{
	struct stat status;

	return sys(newfstatat, AT_FDCWD, path, &status, 0) == 0 ? status.st_ino : 0;
}

/* Before each new socket, which may want the address of one that its caller has closed. */
static void drop_closed_sockets(void)
{
	list_for_each(struct shared_socket, shared, &sockets, link) {
		if (inode_of(shared->holder) == shared->inode)
			continue;
		close(shared->fd);
		list_remove(&shared->link);
		free(shared);
	}
}

/* Linux gives out the lowest number, so no other thread is about to get this one. */
static int find_free_number(const struct trap *call)
{
	if (!inode_of(trap_proc(call, "fd/%d", FILTER_FD_FIRST - 1).text))
		for (int number = FILTER_FD_LAST; number >= FILTER_FD_FIRST; number--)
			if (!inode_of(trap_proc(call, "fd/%d", number).text))
				return number;
	return -1;
}

static bool share(const struct trap *call, int fd, bool close_on_exec)
{
	struct shared_socket *shared = calloc(1, sizeof(*shared));
	const int number = find_free_number(call);
	struct stat status;

	if (!shared || number < 0 || fstat(fd, &status) < 0) {
		free(shared);
		return false;
	}
	*shared = (struct shared_socket){ .fd = fd,
		                          .protocol = (int)call->args[2],
		                          .inode = status.st_ino };
	snprintf(shared->holder, sizeof(shared->holder), "/proc/%d/fd/%d", caller_pid(), number);
	const long result = trap_answer_with_fd(call, fd, number, close_on_exec);

	if (result == -EBADF || result == -EMFILE)
		caller_report(call, "asks for the interfaces with a `ulimit -n` below 1024");
	if (result != TRAP_ANSWERED) {
		free(shared);
		return false;
	}
	list_append(&sockets, &shared->link);
	return true;
}

long serve_netlink_socket(struct trap *call)
{
	const int type = (int)call->args[1], protocol = (int)call->args[2];

	drop_closed_sockets();
	if (!(protocol == NETLINK_RDMA ||
	      (protocol == NETLINK_ROUTE && caller_shares_network(call))) ||
	    !caller_adopt(call, false))
		return TRAP_CONTINUE;
	const int fd = socket(AF_NETLINK, type, protocol);

	if (fd >= 0 && share(call, fd, type & SOCK_CLOEXEC))
		return TRAP_ANSWERED;
	close(fd);
	return TRAP_CONTINUE;
}

/* False if the call is left to the kernel. */
static bool decode(struct trap *call, struct transfer *transfer)
{
	const uint64_t *args = call->args;
	struct msghdr *message = &transfer->message;
	const int number = call->number;

	*transfer = (struct transfer){
		.sends = number == SYS_write || number == SYS_sendto || number == SYS_sendmsg,
		.message.msg_iovlen = 1,
		.parts = { { (void *)args[1], args[2] } },
	};
	if (number == SYS_sendto || number == SYS_recvfrom) {
		transfer->flags = (int)args[3];
		message->msg_name = (void *)args[4];
		message->msg_namelen = (socklen_t)args[5];
		if (number == SYS_recvfrom && args[4] &&
		    trap_read(call, args[5], &message->msg_namelen, sizeof(socklen_t)) < 0)
			return false;
	} else if (number == SYS_sendmsg || number == SYS_recvmsg) {
		transfer->flags = (int)args[2];
		if (trap_read(call, args[1], message, sizeof(*message)) < 0 ||
		    message->msg_iovlen > PARTS_MAX ||
		    trap_read(call, (uintptr_t)message->msg_iov, transfer->parts,
		              message->msg_iovlen * sizeof(struct iovec)) < 0)
			return false;
	}
	for (size_t i = 0; i < message->msg_iovlen; i++)
		transfer->size += MIN(transfer->parts[i].iov_len, (size_t)INT_MAX);
	if (transfer->sends)
		return transfer->size <= DATAGRAM_MAX;
	/* An empty read takes no datagram, and a repeated call must find the same room for a name.
	 */
	return (number != SYS_read || transfer->size) &&
	       (!message->msg_name || message->msg_namelen >= sizeof(struct sockaddr_nl));
}

/* Between `bytes` and the caller's parts. */
static int copy_parts(struct trap *call, const struct transfer *transfer, char *bytes, size_t size)
{
	int result = 0;

	for (size_t i = 0, done = 0; i < transfer->message.msg_iovlen && !result; i++) {
		const uintptr_t address = (uintptr_t)transfer->parts[i].iov_base;
		const size_t part = MIN(transfer->parts[i].iov_len, size - done);

		result = transfer->sends ? trap_read(call, address, bytes + done, part)
		                         : trap_write(call, address, bytes + done, part);
		done += part;
	}
	return result;
}

/* Linux judges a change by its sender's capabilities, so the caller must send that itself. */
static bool only_asks(const struct iovec *datagram)
{
	long left = (long)datagram->iov_len;

	for (const struct nlmsghdr *message = datagram->iov_base; NLMSG_OK(message, left);
	     message = NLMSG_NEXT(message, left))
		if (message->nlmsg_type % 4 != RTM_GETLINK % 4)
			return false;
	return true;
}

static long send_for(struct trap *call, struct shared_socket *shared,
                     const struct transfer *transfer, struct msghdr *own)
{
	const bool is_repeat = shared->repeating_thread == call->thread;

	own->msg_namelen = transfer->message.msg_name
	                           ? MIN(transfer->message.msg_namelen, own->msg_namelen)
	                           : 0;
	if (copy_parts(call, transfer, own->msg_iov->iov_base, transfer->size) < 0 ||
	    trap_read(call, (uintptr_t)transfer->message.msg_name, own->msg_name,
	              own->msg_namelen) < 0 ||
	    (shared->protocol == NETLINK_ROUTE && !only_asks(own->msg_iov)))
		return TRAP_CONTINUE;
	if (!is_repeat && sendmsg(shared->fd, own, transfer->flags | MSG_DONTWAIT) < 0)
		return -errno;
	shared->repeating_thread =
		tracee_answer_once(call, (long)transfer->size) ? 0 : call->thread;
	return TRAP_ANSWERED;
}

static int describe_sender(struct trap *call, const struct transfer *transfer,
                           const struct msghdr *own)
{
	struct msghdr message = transfer->message;
	int result = 0;

	if (message.msg_name) {
		message.msg_namelen = own->msg_namelen;
		result = trap_write(call, (uintptr_t)message.msg_name, own->msg_name,
		                    own->msg_namelen);
	}
	message.msg_controllen = 0;
	message.msg_flags = own->msg_flags;
	if (result || (call->number != SYS_recvmsg && !message.msg_name))
		return result;
	return call->number == SYS_recvmsg
	               ? trap_write(call, call->args[1], &message, sizeof(message))
	               : trap_write(call, call->args[5], &message.msg_namelen, sizeof(socklen_t));
}

/* Linux answers a request at once, so a caller that would wait is not waiting for one of ours. */
static long receive_for(struct trap *call, const struct shared_socket *shared,
                        const struct transfer *transfer, struct msghdr *own)
{
	const int flags = transfer->flags | MSG_DONTWAIT;
	const ssize_t size = recvmsg(shared->fd, own, flags | MSG_PEEK);

	if (size < 0)
		return errno == EAGAIN ? TRAP_CONTINUE : -errno;
	const int result = copy_parts(call, transfer, own->msg_iov->iov_base,
	                              MIN((size_t)size, own->msg_iov->iov_len))
	                           ?: describe_sender(call, transfer, own);

	if (tracee_answer_once(call, result ?: size) && !(flags & MSG_PEEK))
		(void)recvmsg(shared->fd, own, flags);
	return TRAP_ANSWERED;
}

long serve_netlink_io(struct trap *call)
{
	static _Alignas(struct nlmsghdr) char bytes[DATAGRAM_MAX];
	const ino_t inode = inode_of(trap_proc(call, "fd/%d", (int)call->args[0]).text);
	struct shared_socket *found = NULL;
	struct transfer transfer;

	list_for_each(struct shared_socket, shared, &sockets, link)
		found = shared->inode == inode ? shared : found;
	if (!found || !caller_adopt(call, false) || !decode(call, &transfer))
		return TRAP_CONTINUE;
	struct msghdr own = { .msg_name = &(struct sockaddr_nl){ 0 },
		              .msg_namelen = sizeof(struct sockaddr_nl),
		              .msg_iov =
		                      &(struct iovec){ bytes, MIN(transfer.size, sizeof(bytes)) },
		              .msg_iovlen = 1 };

	return transfer.sends ? send_for(call, found, &transfer, &own)
	                      : receive_for(call, found, &transfer, &own);
}
