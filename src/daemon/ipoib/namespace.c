#include "daemon/ipoib/namespace.h"

#include "base/sys.h"
#include "subnet/address.h"

#include <arpa/inet.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#define OWN_USER_NAMESPACE "/proc/self/ns/user"

static int refuse(struct error *err, int code, const char *kind, const char *limit)
{
	if (code == ENOSPC)
		return fail(
			err, code,
			"--ipoib needs a %s namespace, but the system allows no more. Raise the "
			"limit with `sudo sysctl user.max_%s_namespaces=10000`",
			kind, limit);
	return fail(err, code, "--ipoib needs a %s namespace, but that is forbidden here (%s). %s",
	            kind, strerror(code), NAMESPACE_CURE);
}

static int write_text(const char *path, const char *text)
{
	const int fd = sys_open(AT_FDCWD, path, O_WRONLY);
	const long result = fd < 0 ? fd : sys(write, fd, text, strlen(text));

	sys_close(fd);
	return (int)MIN(result, 0);
}

static int map_to_itself(const char *path, unsigned id)
{
	char line[32];

	snprintf(line, sizeof(line), "%u %u 1", id, id);
	return write_text(path, line);
}

struct capabilities {
	struct __user_cap_header_struct header;
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
};

static struct capabilities own_capabilities(void)
{
	struct capabilities own = { .header.version = _LINUX_CAPABILITY_VERSION_3 };

	sys(capget, &own.header, own.sets);
	return own;
}

/* Root needs no user namespace, in which it would lose its right to other users' files. */
int namespace_gain_caps(struct error *err)
{
	const uint32_t needed = CAP_TO_MASK(CAP_SYS_ADMIN) | CAP_TO_MASK(CAP_NET_ADMIN);
	const unsigned user = geteuid(), group = getegid();

	if ((own_capabilities().sets[0].effective & needed) != needed) {
		const int result = (int)sys(unshare, CLONE_NEWUSER)
		                           ?: write_text("/proc/self/setgroups", "deny")
		                           ?: map_to_itself("/proc/self/uid_map", user)
		                           ?: map_to_itself("/proc/self/gid_map", group);

		if (result)
			return refuse(err, -result, "user", "user");
	}
	const int fd = sys_open(AT_FDCWD, OWN_USER_NAMESPACE, O_RDONLY);

	return fd < 0 ? refuse(err, -fd, "user", "user") : fd;
}

int namespace_new_network(struct error *err)
{
	const int fd = (int)sys(unshare, CLONE_NEWNET)
	                       ?: sys_open(AT_FDCWD, "/proc/self/ns/net", O_RDONLY);

	if (fd < 0)
		return refuse(err, -fd, "network", "net");
	/* There is no router to ask for. */
	write_text("/proc/sys/net/ipv6/conf/default/router_solicitations", "0");
	return fd;
}

/* ns/net would be plainer, but is closed for programs with file capabilities, such as ping. */
uint64_t namespace_of_process(pid_t pid)
{
	struct stat status;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/net/dev", pid);
	return stat(path, &status) < 0 ? 0 : status.st_ino;
}

static void write_hosts_from(FILE *file, const struct fabric *fabric, uint32_t first)
{
	char text[INET6_ADDRSTRLEN];

	for (uint32_t index = first; index < fabric->root->host_count; index++) {
		const struct host *host = &fabric->hosts[index];

		if (host->main_port == NO_INDEX || !fabric->ports[host->main_port].address)
			continue;
		const struct in_addr ipv4 = port_ipv4(&fabric->ports[host->main_port]);
		const struct in6_addr ipv6 = port_ipv6(&fabric->ports[host->main_port]);

		fprintf(file, "%s %s\n", inet_ntop(AF_INET, &ipv4, text, sizeof(text)), host->name);
		fprintf(file, "%s %s\n", inet_ntop(AF_INET6, &ipv6, text, sizeof(text)),
		        host->name);
	}
}

static void write_hosts(FILE *file, const struct fabric *fabric)
{
	FILE *machine = fopen("/etc/hosts", "re");

	write_hosts_from(file, fabric, 0);
	for (int byte; machine && (byte = getc(machine)) != EOF;)
		putc(byte, file);
	if (machine)
		fclose(machine);
}

/* A name means its IPv4 address first, as it does through the preload. */
static void write_preference(FILE *file, const struct fabric *fabric UNUSED)
{
	fputs("precedence ::ffff:0:0/96 100\n", file);
}

static bool write_file(int directory, const char *name, const struct fabric *fabric,
                       void (*write)(FILE *file, const struct fabric *fabric))
{
	unlinkat(directory, name, 0);
	const int fd = openat(directory, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "w");

	if (!file) {
		sys_close(fd);
		return false;
	}
	write(file, fabric);
	return fclose(file) == 0;
}

int namespace_write_files(int directory, const struct fabric *fabric, struct error *err)
{
	if (!write_file(directory, IPOIBD_HOSTS_FILE, fabric, write_hosts) ||
	    !write_file(directory, IPOIBD_GAI_FILE, fabric, write_preference))
		return fail(err, errno, "cannot write the fabric's hosts file: %m%s",
		            errno == ENOSPC ? "; " NO_MEMORY_CURE : "");
	return 0;
}

void namespace_add_hosts(const struct fabric *fabric, uint32_t first)
{
	const int fd =
		openat(fabric->directory, IPOIBD_HOSTS_FILE, O_WRONLY | O_APPEND | O_CLOEXEC);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "a");

	if (!file) {
		sys_close(fd);
		return;
	}
	putc('\n', file);
	write_hosts_from(file, fabric, first);
	fclose(file);
}

static int bind_mount(const char *directory, const char *name, const char *target)
{
	char source[2 * PATH_MAX];

	snprintf(source, sizeof(source), "%s/%s", directory, name);
	return (int)sys(mount, source, target, NULL, MS_BIND, NULL);
}

/* Only these two directories, since a whole new /sys would hide what is mounted below the old. */
static void show_interfaces_in_sysfs(const char *directory)
{
	char place[2 * PATH_MAX];

	snprintf(place, sizeof(place), "%s/ipoib-sysfs", directory);
	mkdir(place, 0700);
	if (mount("sysfs", place, "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
		return;
	bind_mount(place, "class/net", "/sys/class/net");
	bind_mount(place, "devices/virtual/net", "/sys/devices/virtual/net");
	umount2(place, MNT_DETACH);
}

/* A system may lack gai.conf, and a container may refuse sysfs; little depends on either. */
static int enter_mounts(const char *directory, struct error *err)
{
	int result = (int)sys(unshare, CLONE_NEWNS)
	                     ?: (int)sys(mount, NULL, "/", NULL, MS_REC | MS_SLAVE, NULL);

	if (result)
		return refuse(err, -result, "mount", "mnt");
	result = bind_mount(directory, IPOIBD_HOSTS_FILE, "/etc/hosts");
	if (result)
		return fail(err, -result, "--ipoib cannot mount the hosts' names on /etc/hosts: %s",
		            strerror(-result));
	bind_mount(directory, IPOIBD_GAI_FILE, "/etc/gai.conf");
	show_interfaces_in_sysfs(directory);
	return 0;
}

/*
 * These outlast exec, and hold only in the fabric's namespaces. The first is for a nested `run`,
 * and the others for ping, tcpdump, ip and servers.
 */
static void keep_capabilities(void)
{
	static const unsigned KEPT[] = { CAP_SYS_ADMIN, CAP_NET_ADMIN, CAP_NET_RAW,
		                         CAP_NET_BIND_SERVICE };
	struct capabilities own = own_capabilities();

	for (size_t i = 0; i < ARRAY_SIZE(KEPT); i++)
		own.sets[0].inheritable |= CAP_TO_MASK(KEPT[i]);
	sys(capset, &own.header, own.sets);
	for (size_t i = 0; i < ARRAY_SIZE(KEPT); i++)
		prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, (unsigned long)KEPT[i], 0UL, 0UL);
}

int namespace_enter(const struct namespaces *namespaces, const char *directory, struct error *err)
{
	struct stat ours, theirs;

	if (stat(OWN_USER_NAMESPACE, &ours) < 0 || fstat(namespaces->user, &theirs) < 0)
		return fail(err, errno, "cannot get the host's namespaces: %m");
	const bool outside = ours.st_ino != theirs.st_ino;

	if ((outside && setns(namespaces->user, CLONE_NEWUSER) < 0) ||
	    setns(namespaces->network, CLONE_NEWNET) < 0)
		return fail(
			err, errno,
			"cannot enter the host's namespaces: %m. Run this from where the fabric's "
			"first --ipoib program was run, not from another user namespace");
	if (outside)
		keep_capabilities();
	return enter_mounts(directory, err);
}
