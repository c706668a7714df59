/* The kernel answers first, so it is the one to check the descriptor and the argument. */
#include "attach/net/interface.h"
#include "attach/real.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>

static bool next_ipv4(const struct interface *interface, uint32_t *cursor,
                      struct interface_address *address)
{
	while (interface_next_address(interface, cursor, address))
		if (address->own.any.sa_family == AF_INET)
			return true;
	return false;
}

static int answer_address(const struct interface *interface, unsigned long code,
                          struct ifreq *request)
{
	struct interface_address first;

	if (!next_ipv4(interface, &(uint32_t){ 0 }, &first))
		return -EADDRNOTAVAIL;
	request->ifr_addr = (code == SIOCGIFNETMASK   ? first.netmask
	                     : code == SIOCGIFBRDADDR ? first.broadcast
	                                              : first.own)
	                            .any;
	return 0;
}

/* Without a buffer, the caller asks how much room it needs. */
static void add_to_list(struct ifconf *list, int room)
{
	struct interface_address address;
	struct interface interface;

	for (uint32_t port = NO_INDEX; interface_next(&port, &interface);) {
		for (uint32_t cursor = 0; next_ipv4(&interface, &cursor, &address);
		     list->ifc_len += (int)sizeof(struct ifreq)) {
			struct ifreq entry;

			if (!list->ifc_buf)
				continue;
			if (room - list->ifc_len < (int)sizeof(entry))
				return;
			memset(&entry, 0,
			       sizeof(entry)); /* an initialiser may leave the union's end */
			entry.ifr_addr = address.own.any;
			memcpy(entry.ifr_name, interface.name, IF_NAMESIZE);
			memcpy(list->ifc_buf + list->ifc_len, &entry, sizeof(entry));
		}
	}
}

static int answer_ethtool(const struct interface *interface, void *data)
{
	struct ethtool_cmd *settings = data;
	struct ethtool_value *link = data;

	switch (link->cmd) {
	case ETHTOOL_GLINK:
		link->data = !!(interface->flags & IFF_RUNNING);
		return 0;
	case ETHTOOL_GSET:
		*settings = (struct ethtool_cmd){ .cmd = ETHTOOL_GSET,
			                          .duplex = DUPLEX_FULL,
			                          .port = PORT_OTHER };
		ethtool_cmd_speed_set(settings, interface->mbps);
		return 0;
	case ETHTOOL_GDRVINFO:
		*(struct ethtool_drvinfo *)data = (struct ethtool_drvinfo){
			.cmd = ETHTOOL_GDRVINFO, .driver = "softband", .version = SOFTBAND_VERSION
		};
		return 0;
	default:
		return -EOPNOTSUPP;
	}
}

static int answer(const struct interface *interface, unsigned long code, struct ifreq *request)
{
	switch (code) {
	case SIOCGIFNAME:
		memcpy(request->ifr_name, interface->name, IF_NAMESIZE);
		return 0;
	case SIOCGIFINDEX:
		request->ifr_ifindex = (int)interface->index;
		return 0;
	case SIOCGIFFLAGS:
		request->ifr_flags = (short)interface->flags;
		return 0;
	case SIOCGIFMTU:
		request->ifr_mtu = (int)interface->mtu;
		return 0;
	case SIOCGIFTXQLEN:
		request->ifr_qlen = INTERFACE_QUEUE_LENGTH;
		return 0;
	case SIOCGIFMETRIC:
	case SIOCGIFMAP:
		memset(&request->ifr_ifru, 0, sizeof(request->ifr_ifru));
		return 0;
	case SIOCGIFADDR:
	case SIOCGIFDSTADDR:
	case SIOCGIFNETMASK:
	case SIOCGIFBRDADDR:
		return answer_address(interface, code, request);
	case SIOCGIFHWADDR:
		request->ifr_hwaddr.sa_family = interface->type;
		memcpy(request->ifr_hwaddr.sa_data, interface->link_address,
		       sizeof(request->ifr_hwaddr.sa_data));
		return 0;
	case SIOCETHTOOL:
		return request->ifr_data ? answer_ethtool(interface, request->ifr_data) : -EFAULT;
	default:
		return -EOPNOTSUPP;
	}
}

static bool names_interface(unsigned long code)
{
	return (code >= SIOCGIFNAME && code <= SIOCETHTOOL) || code == SIOCGIFMAP;
}

int interface_ioctl(int fd, unsigned long request, void *argument)
{
	if (likely(!names_interface(request)) || !argument)
		return real()->ioctl(fd, request, argument);
	const int saved_errno = errno;
	const int room = request == SIOCGIFCONF ? ((struct ifconf *)argument)->ifc_len : 0;
	const int result = real()->ioctl(fd, request, argument);
	struct ifreq *about = argument;
	struct interface interface;

	if (result == 0 && request == SIOCGIFCONF)
		add_to_list(argument, room);
	if (result == 0 && request == SIOCGIFHWADDR &&
	    interface_of_kernel(about->ifr_name, &interface))
		answer(&interface, request, about);
	if (result == 0 || errno != ENODEV ||
	    !(request == SIOCGIFNAME ? interface_by_index((unsigned)about->ifr_ifindex, &interface)
	                             : interface_by_name(about->ifr_name, &interface)))
		return result;
	errno = saved_errno;
	return (int)libc_result(answer(&interface, request, about));
}
