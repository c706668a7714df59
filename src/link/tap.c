#include "link/tap.h"

#include "base/sys.h"
#include "subnet/directory.h"

#include <sys/socket.h>

static int open_socket(int directory, bool listens)
{
	const struct sockaddr_un address = directory_socket_address(directory, TAP_SOCKET);
	const int fd = (int)sys(socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return fd;
	return fd_or_error(fd, listens ? sys(bind, fd, &address, sizeof(address))
	                               : sys(connect, fd, &address, sizeof(address)));
}

int tap_bind(int directory)
{
	sys(unlinkat, directory, TAP_SOCKET, 0);
	return open_socket(directory, true);
}

int tap_connect(int directory)
{
	return open_socket(directory, false);
}

static int connected_socket(struct tap *tap)
{
	int known = tap->socket;

	if (known >= 0)
		return known;
	const int fresh = fd_keep(tap_connect(tap->directory));

	if (atomic_compare_exchange_strong(&tap->socket, &known, fresh))
		return fresh;
	fd_release(fresh);
	return known;
}

bool tap_wants(const struct fabric *fabric, struct passage passage)
{
	const struct selection *ports = &fabric->root->captured;

	return fabric->root->capturing && (passage_uses(fabric, &passage, ports, PORT_SENDS) ||
	                                   passage_uses(fabric, &passage, ports, PORT_RECEIVES));
}

bool tap_may_want(const struct fabric *fabric, uint32_t near, uint32_t far)
{
	const struct selection *ports = &fabric->root->captured;

	return fabric->root->capturing &&
	       (port_may_use(fabric, near, ports) || port_may_use(fabric, far, ports));
}

void tap_packet(struct tap *tap, const struct packet *packet, bool corrupted)
{
	const int fd = connected_socket(tap);
	struct tap_datagram datagram;

	if (fd < 0)
		return;
	datagram.time = clock_read(CLOCK_REALTIME);
	datagram.verb = corrupted ? TAP_CORRUPTED_PACKET : TAP_PACKET;
	const size_t size = TAP_HEADER_SIZE + packet_encode(packet, datagram.bytes);

	sys_retry(sendto, fd, &datagram, size, MSG_NOSIGNAL, NULL, 0);
}

void tap_close(struct tap *tap)
{
	fd_release(tap->socket);
}
