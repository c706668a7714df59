/* What Linux shows of a port's network interface. */
#include "attach/net/interface.h"
#include "attach/paths/sysfs.h"

#include <net/if_arp.h>

static void enter(struct tree *tree, unsigned adapter, const struct interface *interface,
                  const char *below)
{
	tree_enter(tree, "sys/%s/net/%s%s", sysfs_adapter(adapter).text, interface->name, below);
}

static void write_link_address(struct tree *tree, const char *name, const uint8_t *bytes,
                               size_t size)
{
	char text[sizeof(":00") * LINK_ADDRESS_MAX] = ":";

	for (size_t i = 0; i < size; i++)
		snprintf(text + 3 * i, sizeof(":00"), ":%02x", bytes[i]);
	tree_text(tree, name, "%s", text + 1);
}

void sysfs_write_interface_state(struct tree *tree, unsigned adapter, const struct fabric *fabric,
                                 const struct port *port)
{
	const struct interface interface = interface_of(fabric, port);
	const bool running = interface.flags & IFF_RUNNING;

	enter(tree, adapter, &interface, "");
	tree_text(tree, "operstate", "%s", running ? "up" : "down");
	tree_text(tree, "carrier", "%d", running);
	tree_text(tree, "mtu", "%u", interface.mtu);
	tree_text(tree, "speed", "%u", interface.mbps);
	write_link_address(tree, "address", interface.link_address, interface.link_size);
	write_link_address(tree, "broadcast", interface.link_broadcast, interface.link_size);
	if (interface.type != ARPHRD_INFINIBAND)
		return;
	tree_text(tree, "pkey", "0x%04x", port->pkeys[0]);
	tree_text(tree, "mode", "%s", interface.connected_mode ? "connected" : "datagram");
}

/* Monitors read these for every interface. IP traffic to its address goes by loopback. */
static void write_statistics(struct tree *tree)
{
	static const char *const names[] = {
		"rx_bytes",   "rx_packets", "rx_errors",  "rx_dropped", "tx_bytes",
		"tx_packets", "tx_errors",  "tx_dropped", "multicast",  "collisions",
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		tree_count(tree, names[i], 0);
}

void sysfs_write_interface(struct tree *tree, unsigned adapter, const struct fabric *fabric,
                           const struct port *port)
{
	const struct interface interface = interface_of(fabric, port);

	if (fabric_is_networked(fabric)) {
		tree_enter(tree, "sys/%s/net", sysfs_adapter(adapter).text);
		tree_link(tree, interface.name, "/sys/class/net/%s", interface.name);
		return;
	}
	enter(tree, adapter, &interface, "");
	tree_link(tree, "device", "../../../%s", sysfs_pci_address(adapter).text);
	tree_text(tree, "uevent", "INTERFACE=%s\nIFINDEX=%u", interface.name, interface.index);
	tree_text(tree, "type", "%u", interface.type);
	tree_text(tree, "addr_len", "%u", interface.link_size);
	tree_text(tree, "ifindex", "%u", interface.index);
	tree_text(tree, "iflink", "%u", interface.index);
	tree_text(tree, "flags", "0x%x", INTERFACE_FLAGS);
	tree_text(tree, "duplex", "full");
	tree_text(tree, "tx_queue_len", "%d", INTERFACE_QUEUE_LENGTH);
	tree_text(tree, "dev_id", "0x%x", port->number - 1);
	tree_text(tree, "dev_port", "%d", port->number - 1);
	enter(tree, adapter, &interface, "/statistics");
	write_statistics(tree);
	tree_enter(tree, "sys/class/net");
	tree_link(tree, interface.name, "../../%s/net/%s", sysfs_adapter(adapter).text,
	          interface.name);
}
