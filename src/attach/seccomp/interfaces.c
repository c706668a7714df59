/* The ioctls that list interfaces, or ask about one of ours. */
#include "attach/net/interface.h"
#include "attach/real.h"
#include "attach/seccomp/caller.h"
#include "attach/seccomp/serve.h"
#include "base/sys.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>

enum {
	LISTED_MAX = 4096
};

static int ask(unsigned long code, void *argument)
{
	const int fd = (int)sys(socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	const int result = fd < 0 ? fd : interface_ioctl(fd, code, argument) < 0 ? -errno : 0;

	sys_close(fd);
	return result;
}

static long list_interfaces(struct trap *call)
{
	static struct ifreq entries[LISTED_MAX];
	struct ifconf theirs;

	if (trap_read(call, call->args[2], &theirs, sizeof(theirs)) < 0)
		return TRAP_CONTINUE;
	struct ifconf own = { MIN(theirs.ifc_len, (int)sizeof(entries)),
		              { .ifcu_req = theirs.ifc_req ? entries : NULL } };
	const int result = ask(SIOCGIFCONF, &own);

	theirs.ifc_len = own.ifc_len;
	return result
	               ?: trap_write(call, (uintptr_t)theirs.ifc_req, entries,
	                             theirs.ifc_req ? (size_t)own.ifc_len : 0)
	               ?: trap_write(call, call->args[2], &theirs, sizeof(theirs));
}

static long ask_ethtool(struct trap *call, struct ifreq request)
{
	const uintptr_t theirs = (uintptr_t)request.ifr_data;
	union {
		struct ethtool_value link;
		struct ethtool_cmd settings;
		struct ethtool_drvinfo driver;
	} data = { 0 };

	if (trap_read(call, theirs, &data.link.cmd, sizeof(data.link.cmd)) < 0)
		return -EFAULT;
	const size_t size = data.link.cmd == ETHTOOL_GLINK      ? sizeof(data.link)
	                    : data.link.cmd == ETHTOOL_GSET     ? sizeof(data.settings)
	                    : data.link.cmd == ETHTOOL_GDRVINFO ? sizeof(data.driver)
	                                                        : 0;

	request.ifr_data = (void *)&data;
	return size ? ask(SIOCETHTOOL, &request) ?: trap_write(call, theirs, &data, size)
	            : -EOPNOTSUPP;
}

static bool is_about_ours(unsigned long code, const struct ifreq *request)
{
	struct interface interface;

	if (code == SIOCGIFNAME)
		return interface_by_index((unsigned)request->ifr_ifindex, &interface);
	return interface_by_name(request->ifr_name, &interface) ||
	       (code == SIOCGIFHWADDR && interface_of_kernel(request->ifr_name, &interface));
}

long serve_interface_ioctl(struct trap *call)
{
	const unsigned long code = (unsigned)call->args[1];
	struct ifreq request;

	if ((code > SIOCETHTOOL && code != SIOCGIFMAP) || !caller_shares_network(call) ||
	    !caller_adopt(call, false))
		return TRAP_CONTINUE;
	if (code == SIOCGIFCONF)
		return list_interfaces(call);
	if (trap_read(call, call->args[2], &request, sizeof(request)) < 0)
		return TRAP_CONTINUE;
	request.ifr_name[IF_NAMESIZE - 1] = '\0';
	if (!is_about_ours(code, &request))
		return TRAP_CONTINUE;
	if (code == SIOCETHTOOL)
		return ask_ethtool(call, request);
	return ask(code, &request) ?: trap_write(call, call->args[2], &request, sizeof(request));
}
