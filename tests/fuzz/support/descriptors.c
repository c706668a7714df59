#include "descriptors.h"

#include "unit/support/sim.h"

#include <dirent.h>
#include <string.h>
#include <sys/socket.h>

unsigned descriptors_open(void)
{
	DIR *directory = opendir("/proc/self/fd");
	unsigned count = 0;

	assert_non_null(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

void send_with(int socket, const void *bytes, size_t size, const int fds[ATTACHED_MAX],
               unsigned count)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(ATTACHED_MAX * sizeof(int))];
	} rights = { .header = { CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	const struct msghdr message = { .msg_iov = &(struct iovec){ (void *)bytes, size },
		                        .msg_iovlen = 1,
		                        .msg_control = &rights,
		                        .msg_controllen = count ? rights.header.cmsg_len : 0 };

	memcpy(CMSG_DATA(&rights.header), fds, count * sizeof(int));
	assert_int_equal(sendmsg(socket, &message, MSG_NOSIGNAL), size);
}
