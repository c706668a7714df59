#include "attach/net/netlink.h"

#include "attach/attach.h"
#include "attach/file.h"
#include "attach/real.h"
#include "base/list.h"
#include "base/sys.h"
#include "subnet/directory.h"
#include "subnet/environment.h"

#include <linux/rtnetlink.h>

enum {
	DATAGRAM_SIZE = 3776, /* what Linux gives a reader that has not shown more room */
	PENDING_MAX = 64,     /* older ones are left to the kernel's answer */
};

struct pending {
	struct list link;
	struct netlink_request request;
};

struct netlink {
	struct file file;
	const struct netlink_family *family;
	ino_t inode;
	pthread_mutex_t lock;
	struct list requests;
	unsigned pending_count;
	/* Stands for the kernel's next datagram, which stays queued until this has been read. */
	struct netlink_reply reply;
	size_t delivered;
};

static ino_t socket_inode(int fd)
{
	struct stat status;

	return sys(fstat, fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

/* Any program may have such a socket, and some close it without libc and use the number again. */
static bool was_closed(const struct netlink *netlink, int fd)
{
	return socket_inode(fd) != netlink->inode;
}

static void drop_pending(struct netlink *netlink, struct pending *pending)
{
	list_remove(&pending->link);
	netlink->pending_count--;
	free(pending);
}

/* Returns the length of the whole. */
static size_t gather(const struct msghdr *message, struct netlink_request *request)
{
	size_t length = 0;

	for (size_t i = 0; i < message->msg_iovlen; length += message->msg_iov[i++].iov_len)
		if (length < sizeof(*request) && message->msg_iov[i].iov_len)
			memcpy((char *)request + length, message->msg_iov[i].iov_base,
			       MIN(message->msg_iov[i].iov_len, sizeof(*request) - length));
	return length;
}

/* For a link that cannot exist. A sandbox's kernel may leave a mere NLMSG_NOOP unanswered. */
static long send_dummy(int fd, uint32_t sequence)
{
	const struct {
		struct nlmsghdr header;
		struct ifinfomsg link;
	} request = { { sizeof(request), RTM_GETLINK, NLM_F_REQUEST, sequence, 0 },
		      { .ifi_index = INT32_MAX } };

	return sys(write, fd, &request, sizeof(request));
}

static ssize_t send_request(struct file *file, int fd, const struct msghdr *message, int flags)
{
	struct netlink *netlink = container_of(file, struct netlink, file);
	const struct netlink_family *family = netlink->family;
	struct netlink_request request = { 0 };

	if (was_closed(netlink, fd))
		return FILE_PASS;
	const size_t length = gather(message, &request);

	if (!NLMSG_OK(&request.header, length) || !family->concerns_us(&request))
		return family->replaces_kernel ? (ssize_t)length : sys(sendmsg, fd, message, flags);
	struct pending *pending = malloc(sizeof(*pending));

	if (!pending)
		return -ENOBUFS;
	pending->request = request;
	pthread_mutex_lock(&netlink->lock);
	const long result = family->replaces_kernel || !request_is_dump(&request)
	                            ? send_dummy(fd, request.header.nlmsg_seq)
	                            : sys(sendmsg, fd, message, flags);

	list_append(&netlink->requests, &pending->link);
	netlink->pending_count++;
	if (result < 0)
		drop_pending(netlink, pending);
	else if (netlink->pending_count > PENDING_MAX)
		drop_pending(netlink, container_of(netlink->requests.next, struct pending, link));
	pthread_mutex_unlock(&netlink->lock);
	return result < 0 ? result : (ssize_t)length;
}

static bool ends_answer(const struct nlmsghdr *message)
{
	return message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR;
}

static struct pending *pending_ended_by(const struct netlink *netlink,
                                        const struct nlmsghdr *message)
{
	if (ends_answer(message))
		list_for_each(struct pending, pending, &netlink->requests, link)
			if (pending->request.header.nlmsg_seq == message->nlmsg_seq)
				return pending;
	return NULL;
}

/* Any other refusal than "no such device" is of the request itself, and stands. */
static bool leaves_it_to_us(const struct nlmsghdr *ending)
{
	int error = 0;

	if (ending->nlmsg_len >= NLMSG_LENGTH(sizeof(error)))
		memcpy(&error, NLMSG_DATA(ending), sizeof(error));
	return error == 0 || error == -ENODEV;
}

static void answer(struct netlink *netlink, const struct netlink_request *request, uint32_t port)
{
	struct netlink_reply *reply = &netlink->reply;
	const bool is_dump = request_is_dump(request);

	reply->header = (struct nlmsghdr){ .nlmsg_flags = is_dump ? NLM_F_MULTI : 0,
		                           .nlmsg_seq = request->header.nlmsg_seq,
		                           .nlmsg_pid = port };
	const struct nlmsgerr outcome = { netlink->family->answer(request, reply),
		                          request->header };

	if (is_dump && outcome.error == 0) {
		reply_begin(reply, NLMSG_DONE, &outcome.error, sizeof(outcome.error));
	} else if (outcome.error || request->header.nlmsg_flags & NLM_F_ACK) {
		reply->header.nlmsg_flags = NLM_F_CAPPED;
		reply_begin(reply, NLMSG_ERROR, &outcome, sizeof(outcome));
	}
}

static bool amends(const struct netlink *netlink)
{
	return netlink->family->amend && environment_get(ENV_IPOIB);
}

static void drop_reply(struct netlink *netlink)
{
	free(netlink->reply.bytes);
	netlink->reply = (struct netlink_reply){ 0 };
	netlink->delivered = 0;
}

/* Makes a reply of the kernel's next datagram, if that ends the answer to a request or is amended.
 */
static void prepare_reply(struct netlink *netlink, int fd, size_t size)
{
	struct nlmsghdr *datagram = malloc(size);
	long left = datagram
	                    ? sys(recvfrom, fd, datagram, size, MSG_PEEK | MSG_DONTWAIT, NULL, NULL)
	                    : 0;
	bool changed = false;

	for (struct nlmsghdr *message = datagram; NLMSG_OK(message, left);
	     message = NLMSG_NEXT(message, left)) {
		struct pending *pending = pending_ended_by(netlink, message);
		const bool ours =
			pending && (netlink->family->replaces_kernel || leaves_it_to_us(message));

		if (ours) {
			answer(netlink, &pending->request, message->nlmsg_pid);
		} else {
			netlink->reply.message = netlink->reply.size;
			reply_bytes(&netlink->reply, message, message->nlmsg_len);
			changed |=
				amends(netlink) && netlink->family->amend(message, &netlink->reply);
		}
		if (pending)
			drop_pending(netlink, pending);
		changed |= ours;
	}
	free(datagram);
	if (!changed)
		drop_reply(netlink);
}

/* Whole messages. Linux too sends the one that ends an answer on its own, and callers count on
 * that. */
static size_t next_datagram(const struct netlink *netlink)
{
	size_t size = 0;

	while (netlink->delivered + size < netlink->reply.size) {
		const struct nlmsghdr *message =
			(const struct nlmsghdr *)(netlink->reply.bytes + netlink->delivered + size);

		if (size && (size + message->nlmsg_len > DATAGRAM_SIZE || ends_answer(message)))
			break;
		size += NLMSG_ALIGN(message->nlmsg_len);
	}
	return size;
}

static size_t scatter(struct msghdr *message, const uint8_t *bytes, size_t size)
{
	const struct sockaddr_nl kernel = { .nl_family = AF_NETLINK };
	size_t done = 0;

	for (size_t i = 0; i < message->msg_iovlen && done < size; i++) {
		const size_t part = MIN(message->msg_iov[i].iov_len, size - done);

		if (part)
			memcpy(message->msg_iov[i].iov_base, bytes + done, part);
		done += part;
	}
	if (message->msg_name)
		memcpy(message->msg_name, &kernel, MIN(message->msg_namelen, sizeof(kernel)));
	message->msg_namelen = message->msg_name ? sizeof(kernel) : 0;
	message->msg_controllen = 0;
	message->msg_flags = done < size ? MSG_TRUNC : 0;
	return done;
}

static ssize_t deliver(struct netlink *netlink, int fd, struct msghdr *message, int flags)
{
	ssize_t result = -ENOBUFS;

	if (!netlink->reply.failed) {
		const size_t size = next_datagram(netlink);
		const size_t copied =
			scatter(message, netlink->reply.bytes + netlink->delivered, size);

		netlink->delivered += flags & MSG_PEEK ? 0 : size;
		result = (ssize_t)(flags & MSG_TRUNC ? size : copied);
	}
	if (result < 0 || netlink->delivered == netlink->reply.size) {
		drop_reply(netlink);
		sys(recvfrom, fd, NULL, 0, MSG_DONTWAIT, NULL, NULL);
	}
	return result;
}

static ssize_t receive_reply(struct file *file, int fd, struct msghdr *message, int flags)
{
	struct netlink *netlink = container_of(file, struct netlink, file);

	if (was_closed(netlink, fd))
		return FILE_PASS;
	/* With no room offered, since the kernel sizes later datagrams by the most it has seen. */
	ssize_t result =
		sys_cancellable(recvfrom, fd, NULL, 0, flags | MSG_PEEK | MSG_TRUNC, NULL, NULL);

	if (result < 0)
		return result;
	pthread_mutex_lock(&netlink->lock);
	if (!netlink->reply.size && (netlink->pending_count || amends(netlink)) && result)
		prepare_reply(netlink, fd, (size_t)result);
	const bool ours = netlink->reply.size || netlink->reply.failed;

	if (ours)
		result = deliver(netlink, fd, message, flags);
	pthread_mutex_unlock(&netlink->lock);
	return ours ? result : sys_cancellable(recvmsg, fd, message, flags);
}

static ssize_t write_request(struct file *file, int fd, const void *bytes, size_t size)
{
	struct iovec part = { (void *)bytes, size };

	return send_request(file, fd, &(struct msghdr){ .msg_iov = &part, .msg_iovlen = 1 }, 0);
}

static ssize_t read_reply(struct file *file, int fd, void *bytes, size_t room)
{
	struct iovec part = { bytes, room };

	return receive_reply(file, fd, &(struct msghdr){ .msg_iov = &part, .msg_iovlen = 1 }, 0);
}

static void release(struct file *file)
{
	struct netlink *netlink = container_of(file, struct netlink, file);

	list_for_each(struct pending, pending, &netlink->requests, link)
		free(pending);
	drop_reply(netlink);
	free(netlink);
}

static const struct file_ops netlink_ops = {
	.read = read_reply,
	.write = write_request,
	.send = send_request,
	.receive = receive_reply,
	.release = release,
};

static int adopt(int fd, const struct netlink_family *family)
{
	struct netlink *netlink = malloc(sizeof(*netlink));

	if (!netlink)
		return -ENOMEM;
	*netlink = (struct netlink){ .file.ops = &netlink_ops,
		                     .family = family,
		                     .inode = socket_inode(fd),
		                     .lock = PTHREAD_MUTEX_INITIALIZER };
	list_init(&netlink->requests);
	const int result = file_install(&netlink->file, fd);

	if (result < 0)
		free(netlink);
	return result;
}

int netlink_socket(int type, int protocol)
{
	if ((protocol != NETLINK_RDMA && protocol != NETLINK_ROUTE) || in_vfork_child() ||
	    !attach_names_view())
		return real()->socket(AF_NETLINK, type, protocol);
	const int fd = real()->socket(AF_NETLINK, type, NETLINK_ROUTE);

	if (fd < 0)
		return -1;
	const int result = adopt(fd, protocol == NETLINK_RDMA ? &netlink_rdma : &netlink_route);

	if (result < 0)
		sys_close(fd);
	return (int)libc_result(result);
}
