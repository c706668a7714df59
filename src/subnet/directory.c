#include "subnet/directory.h"

#include "base/sys.h"
#include "subnet/environment.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>

enum {
	FABRIC_NAME_MAX = 128
};

static const char *variable(const char *name)
{
	const char *value = environment_get(name);

	return value && *value ? value : NULL;
}

const char *directory_fabric_name(void)
{
	return variable(ENV_FABRIC) ?: "default";
}

int directory_not_up(struct error *err)
{
	return fail(err, ENODEV, "fabric '%s' is not up; start it with `softband up`",
	            directory_fabric_name());
}

struct sockaddr_un directory_socket_address(int directory, const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", directory,
	         name);
	return address;
}

static int refuse_foreign(int code, const char *path, const struct stat *status, struct error *err)
{
	return fail(err, code, "%s belongs to user %u; set " ENV_DIR " to a folder of your own",
	            path, status->st_uid);
}

static int explain_unopened(int code, int parent, const char *name, const char *path,
                            struct error *err)
{
	struct stat status;

	if ((code == EACCES || code == ENOTDIR || code == ELOOP) &&
	    sys(newfstatat, parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	    status.st_uid != (uid_t)sys(geteuid))
		return refuse_foreign(code, path, &status, err);
	return fail(err, code, "cannot open the folder %s: %s", path, strerror(code));
}

static int open_directory(int parent, const char *name, const char *path, bool create, int flags,
                          struct error *err)
{
	for (;;) {
		const int fd = sys_open(parent, name, O_RDONLY | O_DIRECTORY | flags);

		if (fd >= 0)
			return fd;
		if (fd != -ENOENT || !create)
			return explain_unopened(-fd, parent, name, path, err);
		const int made = (int)sys(mkdirat, parent, name, 0700);

		/* An ending fabric may remove its directory at once, but a broken link stays. */
		if (made < 0 && (made != -EEXIST || !(flags & O_NOFOLLOW)))
			create = false;
		if (made < 0 && made != -EEXIST)
			return fail(err, -made, "cannot create the folder %s: %s", path,
			            strerror(-made));
	}
}

static int check_private(int fd, const char *path, struct error *err)
{
	struct stat status;
	const int result = (int)sys(fstat, fd, &status);

	if (result < 0)
		return fail(err, -result, "cannot examine %s: %s", path, strerror(-result));
	if (status.st_uid != (uid_t)sys(geteuid))
		return refuse_foreign(EPERM, path, &status, err);
	if (status.st_mode & (S_IRWXG | S_IRWXO))
		return fail(err, EPERM,
		            "%s is open to other users (mode %03o), and must have mode 700; remove "
		            "it, or set " ENV_DIR " to a folder of your own",
		            path, status.st_mode & ACCESSPERMS);
	return 0;
}

static int open_private(int parent, const char *name, const char *path, bool create,
                        struct error *err)
{
	const int fd = open_directory(parent, name, path, create, O_NOFOLLOW, err);

	return fd < 0 ? fd : fd_or_error(fd, check_private(fd, path, err));
}

static void name_default_base(char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "/dev/shm/softband-%u", (uid_t)sys(geteuid));
}

int directory_open_default_base(bool create, char path[PATH_MAX], struct error *err)
{
	name_default_base(path);
	return open_private(AT_FDCWD, path, path, create, err);
}

int directory_base_path(char path[PATH_MAX], struct error *err)
{
	const char *base = variable(ENV_DIR);
	char current[PATH_MAX] = "";

	if (!base)
		name_default_base(path);
	else if (base[0] != '/' && sys(getcwd, current, sizeof(current)) < 0)
		return fail(err, EINVAL, ENV_DIR " is relative, and the current folder is gone");
	else if (snprintf(path, PATH_MAX, "%s%s%s", current, current[0] ? "/" : "", base) >=
	         PATH_MAX)
		return fail(err, ENAMETOOLONG, ENV_DIR " is too long");
	return 0;
}

int directory_open_base(bool create, char path[PATH_MAX], struct error *err)
{
	if (!variable(ENV_DIR))
		return directory_open_default_base(create, path, err);
	return directory_base_path(path, err)
	               ?: open_directory(AT_FDCWD, path, path, create, 0, err);
}

static int append(char path[PATH_MAX], const char *name, struct error *err)
{
	const size_t used = strlen(path);

	if (snprintf(path + used, PATH_MAX - used, "/%s", name) >= (int)(PATH_MAX - used))
		return fail(err, ENAMETOOLONG, ENV_DIR " is too long");
	return 0;
}

/* Seen from outside, a private job's name leads into the job's own SOFTBAND_DIR. */
static int enter_job(int base, const char *name, char path[PATH_MAX])
{
	char inner[FABRIC_NAME_MAX + sizeof("./" JOB_FABRICS)];

	if (strncmp(name, JOB_STEM, strlen(JOB_STEM)) != 0)
		return base;
	snprintf(inner, sizeof(inner), ".%s", name);
	const int job = open_private(base, inner, path, false, NULL);
	const int fabrics = job < 0 ? job : open_private(job, JOB_FABRICS, path, false, NULL);

	sys_close(job);
	if (fabrics < 0)
		return base;
	sys_close(base);
	append(path, strcat(inner, "/" JOB_FABRICS), NULL);
	return fabrics;
}

int directory_open(bool create, char path[PATH_MAX], struct error *err)
{
	const char *name = directory_fabric_name();
	char own_path[PATH_MAX];

	if (name[0] == '.' || strchr(name, '/') || strlen(name) > FABRIC_NAME_MAX)
		return fail(err, EINVAL,
		            ENV_FABRIC " cannot be '%.80s': a name has at most %d characters, "
		                       "no slash and no leading dot",
		            name, FABRIC_NAME_MAX);
	path = path ?: own_path;
	int base = directory_open_base(create, path, err);

	if (base < 0)
		return base;
	base = enter_job(base, name, path);
	const int directory =
		append(path, name, err) ?: open_private(base, name, path, create, err);

	sys_close(base);
	return directory;
}

/* Not every file system drops the link count of a removed directory, but none finds it by name. */
static bool is_removed(int directory)
{
	struct stat own, named;
	char name[FABRIC_NAME_MAX + sizeof("../")];

	snprintf(name, sizeof(name), "../%s", directory_fabric_name());
	return sys(fstat, directory, &own) < 0 || sys(newfstatat, directory, name, &named, 0) < 0 ||
	       own.st_ino != named.st_ino;
}

int directory_lock(int directory, bool wait)
{
	const int result = (int)sys_retry(flock, directory, LOCK_EX | (wait ? 0 : LOCK_NB));

	if (result < 0 || !is_removed(directory))
		return result;
	directory_unlock(directory);
	return -ESTALE;
}

void directory_unlock(int directory)
{
	sys(flock, directory, LOCK_UN);
}

static bool is_among(const char *name, const char *const *names)
{
	while (names && *names && fnmatch(*names, name, FNM_EXTMATCH) != 0)
		names++;
	return names && *names;
}

/* Counts the entries but those spared and, if asked, removes them with all that they hold. */
static unsigned sweep(int parent, const char *name, const char *const *spared, bool remove)
{
	const int fd = sys_open(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
	DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	unsigned count = 0;

	if (!directory) {
		sys_close(fd);
		return 0;
	}
	for (const struct dirent *entry; (entry = readdir(directory));) {
		if (is_among(entry->d_name, (const char *const[]){ ".", "..", NULL }) ||
		    is_among(entry->d_name, spared))
			continue;
		count++;
		if (remove && sys(unlinkat, fd, entry->d_name, 0) == -EISDIR) {
			sweep(fd, entry->d_name, NULL, true);
			sys(unlinkat, fd, entry->d_name, AT_REMOVEDIR);
		}
	}
	closedir(directory);
	return count;
}

bool directory_is_empty(int directory, const char *const *spared)
{
	return sweep(directory, ".", spared, false) == 0;
}

void directory_empty(int directory, const char *const *spared)
{
	sweep(directory, ".", spared, true);
}
