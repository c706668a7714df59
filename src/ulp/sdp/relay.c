#include "ulp/sdp/relay.h"

#include "base/sys.h"
#include "link/route.h"
#include "loop/control.h"
#include "sm/path.h"
#include "ulp/sdp/tcp.h"

#include <poll.h>
#include <string.h>

static int send_request(int channel, struct relay_request request, int fd)
{
	_Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(2 * sizeof(int))];
	struct iovec part = { &request, sizeof(request) };
	const struct msghdr message = { NULL, 0, &part, 1, control, sizeof(control), 0 };

	if (request.verb == RELAY_ARRIVE || request.verb == RELAY_CHECK)
		return (int)MIN(
			sys(sendto, channel, &request, sizeof(request), MSG_NOSIGNAL, NULL, 0), 0);
	const uint32_t family = tcp_option(fd, SOL_SOCKET, SO_DOMAIN);
	const int fds[] = { fd, (int)sys(socket, family, SOCK_STREAM | SOCK_CLOEXEC, 0) };

	*(struct cmsghdr *)control =
		(struct cmsghdr){ CMSG_LEN(sizeof(fds)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA((struct cmsghdr *)control), fds, sizeof(fds));
	const long result = fds[1] < 0 ? fds[1] : sys(sendmsg, channel, &message, MSG_NOSIGNAL);

	sys_close(fds[1]);
	return (int)MIN(result, 0);
}

int relay_ask(int directory, struct relay_request request, int fd)
{
	const int channel = control_connect_at(directory, RELAY_SOCKET);
	int32_t answer = -ECONNRESET;

	if (channel < 0)
		return channel;
	const int result = send_request(channel, request, fd)
	                           ?: control_await(channel, POLLIN, CONTROL_TIMEOUT);

	if (!result)
		sys(read, channel, &answer, sizeof(answer));
	sys_close(channel);
	return result ?: answer;
}

uint64_t relay_identity(uint16_t port, const union cma_address *name)
{
	uint64_t identity = UINT64_C(1) << 63 | (uint64_t)port << 16;

	if (!name)
		return identity;
	/* This word has an IPv4 address whether it is mapped or not. */
	const uint32_t host = name->family == AF_INET ? name->in.sin_addr.s_addr
	                                              : name->in6.sin6_addr.s6_addr32[3];

	return identity | mix64(host) << 32 | cma_address_number(name);
}

bool relay_has_path(const struct fabric *fabric, uint32_t host, const union cma_address *peer)
{
	const uint32_t target = cma_address_port(fabric, peer);
	const uint16_t pkey = cma_address_partition(fabric, peer);
	struct path path;

	if (target == NO_INDEX)
		return false;
	host_for_each_port(source, fabric, &fabric->hosts[host])
		if (cma_address_routes_by(fabric, peer, source) &&
		    path_to_port(fabric, source, target, &path) == 0 &&
		    path_choose_partition(fabric, source, target, pkey, &path) == 0)
			return !port_is_unpowered(fabric, target);
	return false;
}

uint64_t relay_network(void)
{
	struct stat status;

	return sys(newfstatat, AT_FDCWD, "/proc/self/ns/net", &status, 0) ? 0 : status.st_ino;
}
