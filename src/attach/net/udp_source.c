#include "attach/net/udp_source.h"

#include "attach/host.h"
#include "base/sys.h"
#include "subnet/address.h"

static bool is_unbound_udp(int fd)
{
	struct sockaddr_in name = { 0 };
	socklen_t name_size = sizeof(name), type_size = sizeof(int);
	int type = 0;

	return sys(getsockopt, fd, SOL_SOCKET, SO_TYPE, &type, &type_size) == 0 &&
	       type == SOCK_DGRAM && sys(getsockname, fd, &name, &name_size) == 0 &&
	       name.sin_family == AF_INET && !name.sin_port && !name.sin_addr.s_addr;
}

void udp_choose_source(int fd, const struct sockaddr *destination, socklen_t size)
{
	const struct sockaddr_in *peer = (const struct sockaddr_in *)destination;

	if (!peer || size < sizeof(*peer) || peer->sin_family != AF_INET ||
	    network_of_ipv4(peer->sin_addr) == NO_INDEX || !is_unbound_udp(fd))
		return;
	const struct view *view = attach_names_view();
	const uint32_t network = network_of_ipv4(peer->sin_addr);

	if (!view || !fabric_uses_network(&view->fabric, network))
		return;
	const uint32_t port = host_port_in_network(&view->fabric, view_host(view), network);

	if (port == NO_INDEX || !port_has_interface(&view->fabric, &view->fabric.ports[port]))
		return;
	const struct sockaddr_in source = { .sin_family = AF_INET,
		                            .sin_addr = port_ipv4(&view->fabric.ports[port]) };

	sys(bind, fd, &source, sizeof(source));
}
