/* A descriptor with a few bytes, over a Unix socket that keeps messages whole. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static inline bool send_descriptor(int channel, int fd, struct iovec body)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = { 0 };
	const struct msghdr message = { NULL, 0, &body, 1, control, sizeof(control), 0 };

	*CMSG_FIRSTHDR(&message) = (struct cmsghdr){ CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &fd, sizeof(fd));
	return TEMP_FAILURE_RETRY(sendmsg(channel, &message, MSG_NOSIGNAL)) ==
	       (ssize_t)body.iov_len;
}

/* Negative if none came. */
static inline int receive_descriptor(int channel, struct iovec body, int flags)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct msghdr message = { NULL, 0, &body, 1, control, sizeof(control), 0 };
	int fd = -1;

	if (TEMP_FAILURE_RETRY(recvmsg(channel, &message, flags)) == (ssize_t)body.iov_len &&
	    CMSG_FIRSTHDR(&message))
		memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(fd));
	return fd;
}
