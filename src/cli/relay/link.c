/* A program without the preload sees the link's addresses, so they are SDP's where they can be. */
#include "cli/relay/link.h"

#include "base/sys.h"
#include "fabric/control.h"
#include "sdp/relay.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>

/* Loopback connects within the call, unless a firewall is in the way. */
#define PATIENCE (200 * MSEC)

static void set_option(int fd, int level, int name, int value)
{
	sys(setsockopt, fd, level, name, &value, sizeof(value));
}

static int prepare_end(int fd)
{
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, SOL_SOCKET, SO_OOBINLINE, 1);
	return fd;
}

static union cma_address name_of(int fd)
{
	union cma_address address = { 0 };

	sys(getsockname, fd, &address, &(socklen_t){ sizeof(address) });
	return address;
}

static int bind_host(int fd, union cma_address address)
{
	cma_address_set_number(&address, 0);
	if (address.family == AF_INET && name_of(fd).family == AF_INET6)
		address = sdp_mapped(&address);
	return (int)sys(bind, fd, &address, cma_address_size(&address));
}

/* To the address, or else to the loopback's, with any port. */
static int bind_near(int fd, union cma_address address)
{
	if (bind_host(fd, address) == 0)
		return 0;
	cma_address_set_loopback(&address);
	return bind_host(fd, address);
}

static int start_connecting(int fd, const union cma_address *to)
{
	const int result = (int)sys(connect, fd, to, cma_address_size(to));

	return result == -EINPROGRESS ? 0 : result;
}

static int accept_from(int listener, const union cma_address *expected)
{
	const nsec_t deadline = clock_now() + PATIENCE;

	while (clock_now() < deadline && control_await(listener, POLLIN, PATIENCE) == 0) {
		union cma_address from = { 0 };
		const int fd = (int)sys(accept4, listener, &from, &(socklen_t){ sizeof(from) },
		                        SOCK_CLOEXEC | SOCK_NONBLOCK);

		if (fd < 0 || memcmp(&from, expected, cma_address_size(expected)) == 0)
			return fd;
		sys_close(fd);
	}
	return -ETIMEDOUT;
}

int link_to_socket(int real, int spare, const struct sdp_ends *ends)
{
	set_option(spare, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	int result = bind_near(spare, sdp_name(ends, true))
	                     ?: (int)sys(fcntl, spare, F_SETFL, O_NONBLOCK)
	                     ?: (int)sys(listen, spare, 8);

	if (result)
		return result;
	const union cma_address to = name_of(spare);
	const long flags = sys(fcntl, real, F_GETFL);

	set_option(real, IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 0); /* it would put the connect off */
	/* A client's is bound already. */
	set_option(real, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	bind_host(real, sdp_name(ends, false));
	sys(fcntl, real, F_SETFL, flags | O_NONBLOCK);
	result = start_connecting(real, &to);
	const union cma_address from = name_of(real);

	result = result ?: accept_from(spare, &from);
	/* A second call completes a connect, so that the program's own gives EISCONN. */
	if (result >= 0)
		start_connecting(real, &to);
	sys(fcntl, real, F_SETFL, flags);
	return result < 0 ? result : prepare_end(result);
}

static bool is_of_machine(const union cma_address *address)
{
	const int probe = (int)sys(socket, address->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	const bool is = bind_host(probe, *address) == 0;

	sys_close(probe);
	return is;
}

int link_to_listener(struct sdp_socket *socket)
{
	union cma_address to = sdp_name(sdp_ends(socket), false);
	const uint16_t port = cma_address_number(&to);
	const int fd = (int)sys(socket, to.family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return fd;
	/* A host's IPv6 address exists only on the fabric, and the loopback's port stands for it.
	 */
	if (to.family == AF_INET6 && !is_of_machine(&to))
		cma_address_set_loopback(&to);
	set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	bind_host(fd, sdp_name(sdp_ends(socket), true));
	sdp_set_identity(socket, relay_identity(port, NULL));
	const int result = start_connecting(prepare_end(fd), &to);
	const union cma_address from = name_of(fd);

	sdp_set_identity(socket, result ? 0 : relay_identity(port, &from));
	if (result)
		sys_close(fd);
	return result ?: fd;
}
