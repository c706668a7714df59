/* libc's calls after which this process could not have its SDP sockets relayed: they go first. */
#include "attach/real.h"
#include "attach/sockets/stream.h"

EXPORT int chroot(const char *path)
{
	if (geteuid() == 0)
		streams_disable_sdp(true);
	return real()->chroot(path);
}

EXPORT int unshare(int flags)
{
	if (flags & (CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUSER))
		streams_relay_all();
	return real()->unshare(flags);
}

EXPORT int setns(int fd, int type)
{
	streams_relay_all();
	return real()->setns(fd, type);
}
