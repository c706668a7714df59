#include "cli/check/open_files.h"

#include "base/pidfd.h"
#include "base/sys.h"
#include "cli/allocate.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/time.h>

#define DOORBELL_PATH "/*/bell-[0-9a-f]*" /* anybody may open any other FIFO */

enum {
	EPOLL_DEPTH_MAX = 5 /* the kernel's */
};

struct open_file {
	pid_t pid;
	int fd;
	char name[PATH_MAX]; /* such as "pipe:[123]" */
};

static bool name_file(struct open_file *file)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", file->pid, file->fd);
	const ssize_t length = readlink(path, file->name, sizeof(file->name) - 1);

	file->name[MAX(length, 0)] = '\0';
	return length > 0;
}

static bool has_name(const struct open_file *file, const char *start)
{
	return strncmp(file->name, start, strlen(start)) == 0;
}

typedef bool file_test(const struct open_file *file, const void *context);

static bool process_has(pid_t pid, file_test *test, const void *context)
{
	struct open_file file = { .pid = pid };
	bool has = false;

	snprintf(file.name, sizeof(file.name), "/proc/%d/fd", pid);
	DIR *directory = opendir(file.name);

	for (const struct dirent *entry; directory && !has && (entry = readdir(directory));) {
		file.fd = (int)strtol(entry->d_name, NULL, 10);
		has = *entry->d_name != '.' && name_file(&file) && test(&file, context);
	}
	if (directory)
		closedir(directory);
	return has;
}

static bool job_has(const struct descendants *job, file_test *test, const void *context)
{
	descendants_for_each(process, job)
		if (process_has(process->pid, test, context))
			return true;
	return false;
}

static bool is_same(const struct open_file *file, const void *other)
{
	return strcmp(file->name, ((const struct open_file *)other)->name) == 0;
}

static int copy_descriptor(const struct open_file *file)
{
	static bool has_warned;
	const int pidfd = pidfd_of(file->pid);
	const int copy = (int)sys(pidfd_getfd, pidfd, file->fd, 0);

	sys_close(pidfd);
	if (copy == -ENOSYS && !has_warned)
		fputs("softband: without pidfd_getfd (Linux 5.6), a deadlock that involves a "
		      "socket ends "
		      "only by --timeout\n",
		      stderr);
	has_warned |= copy == -ENOSYS;
	return copy;
}

struct connection {
	struct in6_addr addresses[2]; /* its own, and its peer's */
	in_port_t ports[2];
};

/* False for all but a TCP connection that has nothing left to send or to repeat. */
static bool read_idle_connection(int socket, struct connection *connection)
{
	int protocol = 0, unsent = 1;

	getsockopt(socket, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){ sizeof(protocol) });
	for (int end = 0; end < 2; end++) {
		union {
			struct sockaddr any;
			struct sockaddr_in v4;
			struct sockaddr_in6 v6;
		} name = { .v6 = { 0 } };
		socklen_t size = sizeof(name);

		if (protocol != IPPROTO_TCP ||
		    (end ? getpeername : getsockname)(socket, &name.any, &size))
			return false;
		connection->ports[end] = name.v4.sin_port;
		connection->addresses[end] =
			name.any.sa_family == AF_INET6
				? name.v6.sin6_addr
				: (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff),
			                                            name.v4.sin_addr.s_addr } };
	}
	return ioctl(socket, SIOCOUTQ, &unsent) == 0 && !unsent;
}

static bool is_far_end(const struct open_file *file, const void *context)
{
	const struct connection *near = context;
	const int socket = has_name(file, "socket:") ? copy_descriptor(file) : -1;
	struct connection far;
	bool is = socket >= 0 && read_idle_connection(socket, &far);

	for (int end = 0; end < 2; end++)
		is = is && far.ports[end] == near->ports[!end] &&
		     IN6_ARE_ADDR_EQUAL(&far.addresses[end], &near->addresses[!end]);
	sys_close(socket);
	return is;
}

static bool has_timeout(int socket, int option)
{
	struct timeval time = { 0 };

	getsockopt(socket, SOL_SOCKET, option, &time, &(socklen_t){ sizeof(time) });
	return timerisset(&time);
}

/* Neither end of a socketpair has a name, and the process that made it may have ended. */
static bool has_local_peer_in(const struct descendants *job, int socket)
{
	struct sockaddr own = { 0 }, peer = { 0 };
	socklen_t own_size = sizeof(own), peer_size = sizeof(peer);
	struct ucred maker = { 0 };

	if (getsockname(socket, &own, &own_size) < 0 || own.sa_family != AF_UNIX ||
	    getpeername(socket, &peer, &peer_size) < 0)
		return false;
	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &maker, &(socklen_t){ sizeof(maker) });
	return MAX(own_size, peer_size) == sizeof(sa_family_t) || descendants_find(job, maker.pid);
}

static bool socket_may_wake(const struct descendants *job, const struct open_file *file)
{
	const int socket = copy_descriptor(file);
	struct connection connection;
	const bool is_private =
		socket >= 0 && !has_timeout(socket, SO_RCVTIMEO) &&
		!has_timeout(socket, SO_SNDTIMEO) &&
		(has_local_peer_in(job, socket) || (read_idle_connection(socket, &connection) &&
	                                            job_has(job, is_far_end, &connection)));

	sys_close(socket);
	return !is_private;
}

static bool may_wake(const struct descendants *job, pid_t pid, int fd, unsigned depth);

/* For an epoll set or a timerfd. NOLINTNEXTLINE(misc-no-recursion): sets nest only so deep */
static bool content_may_wake(const struct descendants *job, const struct open_file *file,
                             unsigned depth)
{
	char line[256];

	snprintf(line, sizeof(line), "/proc/%d/fdinfo/%d", file->pid, file->fd);
	FILE *info = fopen(line, "re");
	bool may = !info;

	while (!may && fgets(line, sizeof(line), info))
		if (strncmp(line, "tfd:", strlen("tfd:")) == 0)
			may = may_wake(job, file->pid, (int)strtol(line + strlen("tfd:"), NULL, 10),
			               depth + 1);
		else if (strncmp(line, "it_", strlen("it_")) == 0)
			may = !strstr(line, "(0, 0)");
	if (info)
		fclose(info);
	return may;
}

/* What the job has inherited from this process leads outside. NOLINTNEXTLINE(misc-no-recursion) */
static bool may_wake(const struct descendants *job, pid_t pid, int fd, unsigned depth)
{
	struct open_file file = { .pid = pid, .fd = fd };

	if (depth > EPOLL_DEPTH_MAX || !name_file(&file))
		return true;
	if (has_name(&file, "anon_inode:[eventpoll]") || has_name(&file, "anon_inode:[timerfd]"))
		return content_may_wake(job, &file, depth);
	if (process_has(getpid(), is_same, &file))
		return true;
	if (has_name(&file, "socket:"))
		return socket_may_wake(job, &file);
	return !has_name(&file, "pipe:") && !has_name(&file, "anon_inode:[eventfd]") &&
	       fnmatch(DOORBELL_PATH, file.name, 0) != 0;
}

bool file_may_wake(const struct descendants *job, pid_t pid, int fd)
{
	return may_wake(job, pid, fd, 0);
}
