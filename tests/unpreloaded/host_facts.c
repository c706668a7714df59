/*
 * Prints what it finds of its host. It is built for glibc, statically and for musl, and all must
 * print the same.
 *
 *     host_facts                  sysfs, interfaces and names
 *     host_facts open PATH        opens it for reading and writing
 *     host_facts exec COMMAND...
 */
#include <arpa/inet.h>
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

static void print_file(int directory, const char *path)
{
	const int fd = openat(directory, path, O_RDONLY);
	char text[128] = "";

	if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
		err(1, "cannot read %s", path);
	printf("%s: %s", path, text);
	close(fd);
}

static void print_entries(const char *path, const char *stem)
{
	struct dirent **entries;
	const int count = scandir(path, &entries, NULL, alphasort);

	if (count < 0)
		err(1, "cannot list %s", path);
	printf("%s:", path);
	for (int i = 0; i < count; i++)
		if (strncmp(entries[i]->d_name, stem, strlen(stem)) == 0)
			printf(" %s", entries[i]->d_name);
	puts("");
}

static void print_paths(void)
{
	char path[PATH_MAX] = "";
	struct statfs system;
	struct stat status;
	glob_t found;

	print_entries("/sys/class", "infiniband");
	print_entries("/sys/class/net", "");
	print_entries("/dev", "infiniband");
	print_entries("/dev/infiniband", "");
	if (glob("/sys/class/inf*d/*/ports/1/*id", 0, NULL, &found))
		errx(1, "no port");
	print_file(AT_FDCWD, found.gl_pathv[0]);
	print_file(AT_FDCWD, "//sys/./class/../class/infiniband/softband0/node_guid");
	print_file(open("/sys/class", O_RDONLY), "infiniband/softband0/ports/1/state");
	print_file(open("/sys/class/net/ib0", O_PATH), "address");
	if (readlink("/sys/class/infiniband/softband0", path, sizeof(path) - 1) < 0)
		err(1, "readlink");
	printf("link: %s\n", path);
	printf("real: %s\n", realpath("/sys/class/infiniband/softband0", path));
	if (stat("/dev/infiniband/uverbs0", &status) < 0 ||
	    statfs("/sys/class/infiniband", &system) < 0)
		err(1, "stat");
	printf("device: %o %u:%u, access %d, in %lx\n", status.st_mode, major(status.st_rdev),
	       minor(status.st_rdev), access("/dev/infiniband/rdma_cm", R_OK | W_OK),
	       (long)system.f_type);
	printf("missing: %d\n", stat("/sys/class/infiniband/none", &status) < 0 ? errno : 0);
	printf("writing: %d\n", open("/sys/class/net/ib0/mtu", O_WRONLY) < 0 ? errno : 0);
}

static void print_from_inside(void)
{
	char path[PATH_MAX];

	if (chdir("/sys/class") < 0 || chdir("infiniband/softband0/ports") < 0 || chdir("1") < 0)
		err(1, "chdir");
	printf("directory: %s\n", getcwd(path, sizeof(path)));
	print_file(AT_FDCWD, "lid");
	print_file(AT_FDCWD, "../../node_desc");
	printf("into a file: %d\n", chdir("lid") < 0 ? errno : 0);
}

static const char *figures(const struct sockaddr *address)
{
	return inet_ntoa(((const struct sockaddr_in *)address)->sin_addr);
}

static void print_interfaces(void)
{
	const int fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct ifreq entries[64] = { 0 }, request = { .ifr_name = "ib0" };
	struct ifconf list = { sizeof(entries), { .ifcu_req = entries } };
	struct ifaddrs *all;

	if (getifaddrs(&all) < 0 || ioctl(fd, SIOCGIFCONF, &list) < 0 ||
	    ioctl(fd, SIOCGIFMTU, &request) < 0)
		err(1, "cannot ask for the interfaces");
	for (const struct ifaddrs *one = all; one; one = one->ifa_next)
		if (one->ifa_addr && one->ifa_addr->sa_family == AF_INET)
			printf("interface: %s %s\n", one->ifa_name, figures(one->ifa_addr));
	for (size_t i = 0; i < (size_t)list.ifc_len / sizeof(*entries); i++)
		printf("configured: %s %s\n", entries[i].ifr_name, figures(&entries[i].ifr_addr));
	printf("mtu: %d, named: %s\n", request.ifr_mtu,
	       if_indextoname(if_nametoindex("ib0"), (char[IF_NAMESIZE]){ 0 }));
	freeifaddrs(all);
}

static void print_names(void)
{
	char name[NI_MAXHOST];

	gethostname(name, sizeof(name));
	printf("name: %s\n", name);
#ifndef WITHOUT_RESOLVER
	struct addrinfo *found;

	if (getaddrinfo("n3", NULL, &(struct addrinfo){ .ai_family = AF_INET }, &found) ||
	    getnameinfo(found->ai_addr, found->ai_addrlen, name, sizeof(name), NULL, 0,
	                NI_NAMEREQD))
		errx(1, "cannot look up n3");
	printf("resolved: %s %s\n", name, figures(found->ai_addr));
	freeaddrinfo(found);
#endif
}

int main(int argc, char **argv)
{
	if (argc == 3 && strcmp(argv[1], "open") == 0) {
		if (open(argv[2], O_RDWR) < 0)
			err(3, "%s", argv[2]);
		return 0;
	}
	if (argc > 2 && strcmp(argv[1], "exec") == 0) {
		execvp(argv[2], argv + 2);
		err(127, "%s", argv[2]);
	}
	print_paths();
	print_from_inside();
	print_interfaces();
	print_names();
	return 0;
}
