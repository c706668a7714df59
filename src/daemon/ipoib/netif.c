#include "daemon/ipoib/netif.h"

#include "base/sys.h"
#include "ulp/ipoib/merge.h"
#include "wire/pkey.h"

#include <linux/if_tun.h>
#include <net/if_arp.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#define TUN_PATH "/dev/net/tun"
#define HOP_MEMORY (5 * MSEC)

enum {
	TX_BATCH = 8
};

int tun_open(struct error *err)
{
	const int fd = sys_open(AT_FDCWD, TUN_PATH, O_RDWR | O_NONBLOCK);

	if (fd >= 0)
		return fd;
	if (fd == -EMFILE)
		return fail(err, EMFILE, "cannot open " TUN_PATH ": %s", strerror(EMFILE));
	return fail(
		err, -fd, "--ipoib needs a TUN device, but " TUN_PATH ": %s. %s", strerror(-fd),
		fd == -EACCES
			? "Allow it with `sudo chmod 666 " TUN_PATH "`, as most systems do"
			: "Load it with `sudo modprobe tun`; give a container `--device " TUN_PATH
			  "`");
}

static void receive(struct ipoib_upper *upper, const struct virtio_net_hdr *offload,
                    const struct iovec *parts, uint32_t count)
{
	struct netif *netif = container_of(upper, struct netif, upper);
	struct virtio_net_hdr header = *offload;
	struct iovec all[1 + MERGE_PARTS];

	all[0] = (struct iovec){ &header, sizeof(header) };
	memcpy(all + 1, parts, count * sizeof(*parts));
	/* The stack counts what it refuses, and often answers before the call returns. */
	sys(writev, netif->tun, all, 1 + count);
	netif->readable = true;
}

static void state_changed(struct ipoib_upper *upper, const struct ipoib_state *state)
{
	struct netif *netif = container_of(upper, struct netif, upper);
	const struct ipoib_state old = netif->state;
	const int carrier = state->carrier || !state->tried;

	netif->state = *state;
	if (old.mtu != state->mtu) {
		netif->mtu = state->mtu;
		netlink_set_mtu(netif->host->netlink, netif->index, netif->mtu);
	}
	if (ioctl(netif->tun, TUNSETCARRIER, &carrier) < 0)
		netlink_set_dormant(netif->host->netlink, netif->index, !carrier);
	if (netif->up && (old.mtu != state->mtu || old.datagram_mtu != state->datagram_mtu))
		netif_configure(netif);
}

static void mtu_changed(struct ipoib_upper *upper, const struct in6_addr *destination, uint32_t mtu)
{
	netif_route(container_of(upper, struct netif, upper), destination, mtu);
}

/* A TUN device is not told the gateway. Asking for each packet would double its cost. */
static struct in6_addr next_hop(struct ipoib_upper *upper, const struct in6_addr *destination)
{
	struct netif *netif = container_of(upper, struct netif, upper);
	struct known_hop *known = &netif->hops[mix64(destination->s6_addr32[3]) % KNOWN_HOPS];
	const nsec_t now = clock_now();

	if (now >= known->until || !ip_equal(&known->destination, destination))
		*known = (struct known_hop){ *destination,
			                     netlink_next_hop(netif->host->netlink, netif->index,
			                                      destination),
			                     now + HOP_MEMORY };
	return known->hop;
}

static void seeking(struct ipoib_upper *upper, const struct in6_addr *destination)
{
	const struct netif *netif = container_of(upper, struct netif, upper);
	const uint32_t port = netif_port_at(netif, destination);

	if (port != NO_INDEX)
		netif->host->wake(netif->host, port_node(netif->host->fabric, port)->host);
}

static int make_device(struct netif *netif, struct error *err)
{
	struct ifreq request = { .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR };

	netif->tun = tun_open(err);
	if (netif->tun < 0)
		return netif->tun;
	memcpy(request.ifr_name, netif->name, sizeof(request.ifr_name));
	if (ioctl(netif->tun, TUNSETIFF, &request) < 0 ||
	    ioctl(netif->tun, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN) <
	            0 ||
	    !(netif->index = if_nametoindex(netif->name)))
		return fail(
			err, errno,
			"--ipoib cannot make the TUN device %s: %m. A security module may forbid "
			"it: see the kernel's log",
			netif->name);
	/* It still has no link address: the preload adds that. */
	ioctl(netif->tun, TUNSETLINK, (unsigned long)ARPHRD_INFINIBAND);
	return netlink_prepare(netif->host->netlink, netif->index);
}

int netif_open(struct netif *netif, struct error *err)
{
	const struct fabric *fabric = netif->host->fabric;

	netif->upper =
		(struct ipoib_upper){ receive, state_changed, mtu_changed, next_hop, seeking };
	snprintf(netif->name, sizeof(netif->name), netif->child ? "ib%u.%04x" : "ib%u",
	         fabric->ports[netif->port].interface, netif->pkey | PKEY_FULL);
	netif->tun = -1;
	netif->forecasts = calloc(fabric->root->port_room, sizeof(*netif->forecasts));
	err->text[0] = '\0';
	int result = netif->forecasts ? make_device(netif, err) : -ENOMEM;

	if (!result)
		result = ipoib_open(netif->adapter, netif->port, netif->pkey, netif->name,
		                    &netif->upper, &netif->interface);
	if (!result)
		result = netif_configure(netif);
	if (!result) {
		netif_read_addresses(netif);
		return 0;
	}
	if (!err->text[0])
		error_set(err, "cannot set up %s: %s", netif->name, strerror(-result));
	netif_close(netif);
	return result;
}

void netif_close(struct netif *netif)
{
	if (netif->interface)
		ipoib_close(netif->interface);
	sys_close(netif->tun);
	free(netif->forecasts);
}

/* IGMP, or MLD behind its router alert: the only word that we get of the stack's groups. */
static bool is_membership_report(const uint8_t *packet)
{
	if (packet[0] >> 4 == 4)
		return ((const struct iphdr *)packet)->protocol == IPPROTO_IGMP;
	return ((const struct ip6_hdr *)packet)->ip6_nxt == IPPROTO_HOPOPTS;
}

bool netif_transmit(struct netif *netif, nsec_t *wake_at)
{
	unsigned count = 0;

	for (; netif->readable && count < TX_BATCH; count++) {
		struct virtio_net_hdr offload = { 0 };
		nsec_t retry_at;
		uint8_t *packet = ipoib_buffer(netif->interface, &retry_at);

		if (!packet) {
			*wake_at = MIN(*wake_at, retry_at);
			break;
		}
		const struct iovec parts[] = { { &offload, sizeof(offload) },
			                       { packet, IP_PACKET_MAX } };
		const long size =
			sys(readv, netif->tun, parts, ARRAY_SIZE(parts)) - (long)sizeof(offload);

		netif->readable = size > 0;
		if (!netif->readable)
			break;
		const bool groups_changed = is_membership_report(packet);

		ipoib_send(netif->interface, &offload, (uint32_t)size);
		if (groups_changed)
			netif_read_groups(netif);
	}
	return count;
}
