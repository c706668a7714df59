#include "nbd/listener.h"

#include "base/clock.h"
#include "base/sys.h"
#include "base/text.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

static struct sockaddr_un address_of(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	text_copy(address.sun_path, sizeof(address.sun_path), path);
	return address;
}

static int new_socket(void)
{
	return (int)sys(socket, AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int nbd_listener_clear(const char *path, struct error *err)
{
	const struct sockaddr_un address = address_of(path);
	struct stat status;

	if (strlen(path) >= sizeof(address.sun_path))
		return fail(err, ENAMETOOLONG, "a socket's path has at most %zu bytes",
		            sizeof(address.sun_path) - 1);
	if (lstat(path, &status) < 0)
		return 0;
	if (!S_ISSOCK(status.st_mode))
		return fail(err, EEXIST, "%s exists, and is not a socket", path);
	const int probe = new_socket();
	const long result = sys(connect, probe, &address, sizeof(address));

	sys_close(probe);
	if (result == -EACCES)
		return fail(err, EACCES, "the socket %s is another user's", path);
	if (result != -ECONNREFUSED)
		return fail(err, EADDRINUSE, "the socket %s is in use", path);
	return unlink(path) ? fail(err, errno, "cannot remove the stale socket %s: %m", path) : 0;
}

/* Scripts connect as soon as the file exists, so it has another name until it listens. */
static long listen_at(int fd, int directory, const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path),
	         "/proc/self/fd/%d/.softband-nbd-%" PRIx64, directory, clock_now());
	long result = sys(bind, fd, &address, sizeof(address));

	if (result)
		return result;
	result = sys(listen, fd, SOMAXCONN)
	                 ?: sys(linkat, AT_FDCWD, address.sun_path, AT_FDCWD, path, 0);
	unlink(address.sun_path);
	return result;
}

int nbd_listener_open(const char *path, struct stat *file, struct error *err)
{
	struct sockaddr_un copy = address_of(path);
	const int directory = sys_open(AT_FDCWD, dirname(copy.sun_path), O_PATH | O_DIRECTORY);
	const int fd = directory < 0 ? directory : new_socket();
	/* Whoever may write to the socket has the disk. Linux makes the file with this mode. */
	long result = fd < 0 ? fd : sys(fchmod, fd, 0600);

	result = result ?: listen_at(fd, directory, path);
	sys_close(directory);
	if (!result && lstat(path, file) < 0)
		result = -errno;
	if (result)
		error_set(err, "cannot listen on %s: %s", path, strerror((int)-result));
	return fd_or_error(fd, result);
}

void nbd_listener_remove(const char *path, const struct stat *file)
{
	struct stat present;

	if (lstat(path, &present) == 0 && present.st_dev == file->st_dev &&
	    present.st_ino == file->st_ino)
		unlink(path);
}
