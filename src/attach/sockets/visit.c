/* The descriptors that a process has, or that a message carries. */
#include "attach/sockets/stream.h"
#include "base/sys.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

/* Without malloc, for a child of vfork. */
void descriptors_visit(void (*visit)(int fd, int argument), int argument)
{
	const int directory = sys_open(AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY);
	_Alignas(struct dirent64) char entries[1024];

	for (long size; (size = sys(getdents64, directory, entries, sizeof(entries))) > 0;) {
		for (long at = 0; at < size;) {
			const struct dirent64 *entry = (const struct dirent64 *)(entries + at);

			if (entry->d_name[0] != '.')
				visit((int)strtol(entry->d_name, NULL, 10), argument);
			at += entry->d_reclen;
		}
	}
	sys_close(directory);
}

void descriptors_visit_in(const struct msghdr *message, void (*visit)(int fd, int argument),
                          int argument)
{
	const uint8_t *end = (const uint8_t *)message->msg_control + message->msg_controllen;

	for (struct cmsghdr *part = message->msg_control ? CMSG_FIRSTHDR(message) : NULL; part;
	     part = CMSG_NXTHDR((struct msghdr *)message, part)) {
		if (part->cmsg_len > (size_t)(end - (const uint8_t *)part))
			return;
		if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len;
		     at += sizeof(int)) {
			int fd;

			memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
			visit(fd, argument);
		}
	}
}
