#include "base/parcel.h"

#include "base/sys.h"

#include <string.h>
#include <sys/socket.h>

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(struct parcel))];
};

ssize_t parcel_send(int socket, struct iovec body, struct parcel parcel, int flags)
{
	size_t size = 0;

	for (size_t i = 0; i < PARCEL_FDS && parcel.fds[i] >= 0; i++)
		size += sizeof(parcel.fds[i]);
	union rights rights = { .header = { .cmsg_len = CMSG_LEN(size),
		                            .cmsg_level = SOL_SOCKET,
		                            .cmsg_type = SCM_RIGHTS } };
	const struct msghdr message = { .msg_iov = &body,
		                        .msg_iovlen = 1,
		                        .msg_control = &rights,
		                        .msg_controllen = size ? CMSG_SPACE(size) : 0 };

	memcpy(CMSG_DATA(&rights.header), &parcel, sizeof(parcel));
	return sys(sendmsg, socket, &message, flags | MSG_NOSIGNAL);
}

ssize_t parcel_receive(int socket, struct iovec body, struct parcel *parcel, int flags)
{
	union rights rights = { 0 };
	struct msghdr message = { .msg_iov = &body,
		                  .msg_iovlen = 1,
		                  .msg_control = &rights,
		                  .msg_controllen = sizeof(rights) };
	const ssize_t size = sys(recvmsg, socket, &message, flags | MSG_CMSG_CLOEXEC);

	*parcel = PARCEL_EMPTY;
	if (size >= 0 && CMSG_FIRSTHDR(&message))
		memcpy(parcel, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
	return size;
}

void parcel_close(struct parcel parcel)
{
	for (size_t i = 0; i < PARCEL_FDS; i++)
		sys_close(parcel.fds[i]);
}
