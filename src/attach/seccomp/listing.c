/*
 * getdents64 on one of the machine's directories that also hold entries of ours, such as
 * /sys/class/net. The kernel answers the first call, and ours are the answer to the second.
 */
#include "attach/paths/path.h"
#include "attach/real.h"
#include "attach/seccomp/caller.h"
#include "attach/seccomp/serve.h"
#include "attach/seccomp/tracee.h"
#include "base/sys.h"

enum {
	LISTINGS_MAX = 64, /* that are between those two calls; the oldest is then forgotten */
};

static struct listing {
	pid_t pid; /* zero if unused */
	int fd;
	unsigned given;
} listings[LISTINGS_MAX];

static struct listing *find_listing(int fd)
{
	for (size_t i = 0; i < LISTINGS_MAX; i++)
		if (listings[i].pid == caller_pid() && listings[i].fd == fd)
			return &listings[i];
	return NULL;
}

static void begin_listing(int fd)
{
	static unsigned next;

	*(find_listing(fd) ?: &listings[next++ % LISTINGS_MAX]) =
		(struct listing){ caller_pid(), fd, 0 };
}

/* -1 on failure. */
static long position_of(const struct trap *call, int fd)
{
	char text[64];

	if (sys_read_text(AT_FDCWD, trap_proc(call, "fdinfo/%d", fd).text, text, sizeof(text)) <= 0)
		return -1;
	return strtol(text + strlen("pos:"), NULL, 10);
}

static bool is_added(const struct trap *call, int fd, const char *directory, const char *name)
{
	char path[PATH_MAX + NAME_MAX + 2], theirs[sizeof(struct proc_path) + NAME_MAX + 1];
	struct stat status;

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	snprintf(theirs, sizeof(theirs), "%s/%s", trap_proc(call, "fd/%d", fd).text, name);
	return path_is_ours(path) &&
	       sys(newfstatat, AT_FDCWD, theirs, &status, AT_SYMLINK_NOFOLLOW) == -ENOENT;
}

/* As many as fit, after those that the caller has had. */
static long give_added(struct trap *call, struct listing *listing, const char *directory,
                       long position)
{
	DIR *stream = opendir(directory);
	unsigned count = 0;
	size_t used = 0;

	for (struct dirent *entry; stream && (entry = readdir(stream));) {
		if (!is_added(call, listing->fd, directory, entry->d_name))
			continue;
		if (count++ < listing->given)
			continue;
		entry->d_off = position;
		if (used + entry->d_reclen > (unsigned)call->args[2] ||
		    trap_write(call, call->args[1] + used, entry, entry->d_reclen) < 0) {
			count--;
			break;
		}
		used += entry->d_reclen;
	}
	if (stream)
		closedir(stream);
	if (tracee_answer_once(call, used ? (long)used : TRAP_CONTINUE))
		*listing = (struct listing){ used ? listing->pid : 0, listing->fd, count };
	return TRAP_ANSWERED;
}

long serve_listing(struct trap *call)
{
	const int fd = (int)call->args[0];
	char directory[PATH_MAX];

	if (!trap_find_directory(call, fd, directory) ||
	    (!is_under(directory, "/sys") && strcmp(directory, "/dev") != 0) ||
	    !caller_adopt(call, false))
		return TRAP_CONTINUE;
	const long position = position_of(call, fd);
	struct listing *listing = find_listing(fd);

	if (position == 0)
		begin_listing(fd);
	return position > 0 && listing ? give_added(call, listing, directory, position)
	                               : TRAP_CONTINUE;
}
