/* The host's own name, and the others' for resolvers that read /etc/hosts themselves. */
#include "attach/real.h"
#include "attach/seccomp/caller.h"
#include "attach/seccomp/serve.h"
#include "base/sys.h"
#include "subnet/address.h"
#include "subnet/directory.h"
#include "subnet/environment.h"

#include <arpa/inet.h>

long serve_uname(struct trap *call)
{
	struct utsname names;

	if (!caller_adopt(call, false) || uname(&names) < 0)
		return TRAP_CONTINUE;
	return trap_write(call, call->args[0], &names, sizeof(names));
}

static void write_hosts(FILE *file, const struct fabric *fabric)
{
	fabric_for_each_host(index, fabric) {
		const struct host *host = &fabric->hosts[index];
		const uint32_t port = host->main_port;

		if (port != NO_INDEX && fabric->ports[port].address)
			fprintf(file, "%s\t%s\n", inet_ntoa(port_ipv4(&fabric->ports[port])),
			        host->name);
	}
}

int serve_open_hosts(const struct trap *call)
{
	/* Those namespaces have such a file already. */
	if (environment_get(ENV_IPOIB))
		return -EEXIST;
	const int fd = (int)sys(memfd_create, "hosts", MFD_CLOEXEC);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
	char own[sizeof("/proc/self/fd/-2147483648")];

	if (!file) {
		sys_close(fd);
		return -EMFILE;
	}
	const int theirs = sys_open(AT_FDCWD, trap_proc(call, "root/etc/hosts").text, O_RDONLY);

	write_hosts(file, &attach_view()->fabric);
	fflush(file);
	while (sys(sendfile, fd, theirs, NULL, 1L << 20) > 0)
		continue;
	sys_close(theirs);
	sys(fchmod, fd, 0644);
	snprintf(own, sizeof(own), "/proc/self/fd/%d", fd);
	const int readable = sys_open(AT_FDCWD, own, O_RDONLY);

	fclose(file);
	return readable;
}
