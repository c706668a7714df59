/* What Linux shows of an adapter, in Linux's layout and formats. */
#include "attach/file.h"
#include "attach/net/interface.h"
#include "attach/paths/sysfs.h"
#include "base/sys.h"
#include "subnet/pkeys.h"
#include "verbs/verbs.h"
#include "wire/rate.h"

#include <rdma/ib_user_mad.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>

#define DEVICE "%s/infiniband/%s"
#define PORT "sys/" DEVICE "/ports/%u"

enum {
	DRIVER_ABI_VERSION = 2,
};

struct adapter {
	const struct fabric *fabric;
	const struct node *node;
	uint32_t node_index;
	unsigned index; /* on its host */
};

struct quad {
	char text[sizeof("0000:0000:0000:0000")];
};

static struct quad quad(uint64_t value)
{
	struct quad quad;

	snprintf(quad.text, sizeof(quad.text), "%04x:%04x:%04x:%04x", (uint16_t)(value >> 48),
	         (uint16_t)(value >> 32), (uint16_t)(value >> 16), (uint16_t)value);
	return quad;
}

static const struct port *port_of(const struct adapter *adapter, uint8_t number)
{
	return &adapter->fabric->ports[adapter->node->first_port + number];
}

static void enter_port(struct tree *tree, const struct adapter *adapter, uint8_t number,
                       const char *below)
{
	tree_enter(tree, PORT "%s", sysfs_adapter(adapter->index).text, adapter->node->device,
	           number, below);
}

static void write_device_number(struct tree *tree, dev_t device)
{
	tree_text(tree, "dev", "%u:%u", major(device), minor(device));
}

static void write_device_node(struct tree *tree, const char *name)
{
	tree_enter(tree, "dev/infiniband");
	tree_text(tree, name, "%s", "");
}

static const char *const STATES[] = {
	[PORT_DOWN] = "DOWN", [PORT_INIT] = "INIT", [PORT_ARMED] = "ARMED", [PORT_ACTIVE] = "ACTIVE"
};
static const char *const PHYSICAL_STATES[] = { [PHYSICAL_POLLING] = "Polling",
	                                       [PHYSICAL_DISABLED] = "Disabled",
	                                       [PHYSICAL_LINK_UP] = "LinkUp" };

static void write_pkeys(struct tree *tree, const struct adapter *adapter, uint8_t number)
{
	enter_port(tree, adapter, number, "/pkeys");
	for (unsigned index = 0; index < node_pkey_count(adapter->fabric, adapter->node_index);
	     index++) {
		char name[sizeof("4294967295")];

		snprintf(name, sizeof(name), "%u", index);
		tree_text(tree, name, "0x%04x", port_pkey_at(port_of(adapter, number), index));
	}
}

static void write_gid_attribute(struct tree *tree, const char *name, bool present,
                                const char *value)
{
	if (present)
		tree_text(tree, name, "%s", value);
	else
		tree_unreadable(tree, name);
}

/* Linux names a GID's interface only on Ethernet, but scripts look for an address this way. */
static void write_gids(struct tree *tree, const struct adapter *adapter, uint8_t number)
{
	const struct fabric *fabric = adapter->fabric;
	const struct port *port = port_of(adapter, number);
	const struct interface interface =
		port->address ? interface_of(fabric, port) : (struct interface){ 0 };
	struct tree types = *tree, interfaces = *tree;
	char name[sizeof("4294967295")];

	enter_port(tree, adapter, number, "/gids");
	enter_port(&types, adapter, number, "/gid_attrs/types");
	enter_port(&interfaces, adapter, number, "/gid_attrs/ndevs");
	for (unsigned index = 0; index < gid_table_size(fabric, port); index++) {
		const struct gid_entry entry = gid_table_entry(fabric, port, index);
		const struct gid gid = entry.present ? entry.gid : (struct gid){ 0 };
		uint64_t prefix;

		memcpy(&prefix, gid.raw, sizeof(prefix));
		snprintf(name, sizeof(name), "%u", index);
		write_gid_attribute(&types, name, entry.present,
		                    entry.udp ? "RoCE v2" : "IB/RoCE v1");
		write_gid_attribute(&interfaces, name, entry.present && port->address,
		                    interface.name);
		tree_text(tree, name, "%s:%s", quad(be64toh(prefix)).text,
		          quad(gid_guid(&gid)).text);
	}
	tree->error = tree->error ?: types.error ?: interfaces.error;
}

static void write_port_state(struct tree *tree, const struct adapter *adapter, uint8_t number)
{
	const struct port *port = port_of(adapter, number);
	const uint32_t mbps = link_mbps(port->width, port->speed);
	struct ibv_port_attr attr = { 0 };

	hca_query_port(adapter->fabric, adapter->node_index, number, &attr);
	enter_port(tree, adapter, number, "");
	tree_text(tree, "state", "%u: %s", attr.state, STATES[attr.state]);
	tree_text(tree, "phys_state", "%u: %s", attr.phys_state, PHYSICAL_STATES[attr.phys_state]);
	tree_text(tree, "lid", "0x%x", attr.lid);
	tree_text(tree, "lid_mask_count", "%u", attr.lmc);
	tree_text(tree, "sm_lid", "0x%x", attr.sm_lid);
	tree_text(tree, "sm_sl", "%u", attr.sm_sl);
	tree_text(tree, "cap_mask", "0x%08x", attr.port_cap_flags);
	tree_text(tree, "rate", "%u%s Gb/sec (%uX %s)", mbps / 1000, mbps % 1000 ? ".5" : "",
	          port->width, speed_name(port->speed));
	write_pkeys(tree, adapter, number);
	write_gids(tree, adapter, number);
	if (port_has_interface(adapter->fabric, port))
		sysfs_write_interface_state(tree, adapter->index, adapter->fabric, port);
}

static void write_port(struct tree *tree, const struct adapter *adapter, uint8_t number)
{
	const struct port *port = port_of(adapter, number);

	write_port_state(tree, adapter, number);
	enter_port(tree, adapter, number, "");
	sysfs_write_port_counters(tree, adapter->fabric, adapter->node->first_port + number, "");
	tree_text(tree, "link_layer",
	          fabric_is_ethernet(adapter->fabric) ? "Ethernet" : "InfiniBand");
	if (port->address)
		sysfs_write_interface(tree, adapter->index, adapter->fabric, port);
}

static void write_verbs_device(struct tree *tree, const struct adapter *adapter)
{
	char name[NAME_SIZE];

	snprintf(name, sizeof(name), "uverbs%u", adapter->index);
	tree_enter(tree, "sys/%s/infiniband_verbs/%s", sysfs_adapter(adapter->index).text, name);
	tree_link(tree, "device", "../../../%s", sysfs_pci_address(adapter->index).text);
	tree_text(tree, "ibdev", "%s", adapter->node->device);
	tree_text(tree, "abi_version", "%d", DRIVER_ABI_VERSION);
	write_device_number(tree, DEVICE_UVERBS(adapter->index));
	tree_enter(tree, "sys/class/infiniband_verbs");
	tree_link(tree, name, "../../%s/infiniband_verbs/%s", sysfs_adapter(adapter->index).text,
	          name);
	write_device_node(tree, name);
}

static void write_adapter_state(struct tree *tree, const struct adapter *adapter)
{
	tree_enter(tree, "sys/" DEVICE, sysfs_adapter(adapter->index).text, adapter->node->device);
	tree_text(tree, "node_guid", "%s", quad(adapter->node->guid).text);
}

static void write_adapter(struct tree *tree, const struct adapter *adapter)
{
	const struct node *node = adapter->node;
	const struct adapter_model *model = adapter_of(adapter->fabric, adapter->node_index);

	sysfs_write_pci(tree, adapter->fabric, adapter->node_index, adapter->index);
	tree_enter(tree, "sys/" DEVICE, sysfs_adapter(adapter->index).text, node->device);
	tree_link(tree, "device", "../../../%s", sysfs_pci_address(adapter->index).text);
	tree_text(tree, "uevent", "NAME=%s", node->device);
	tree_text(tree, "node_type", "%d: CA", NODE_ADAPTER);
	tree_text(tree, "sys_image_guid", "%s", quad(node->system_guid).text);
	tree_text(tree, "node_desc", "%s", node->description);
	tree_text(tree, "fw_ver", "%s", model->fw_ver);
	tree_text(tree, "hw_rev", "%x", model->hw_ver);
	if (*model->hca_type)
		tree_text(tree, "hca_type", "%s", model->hca_type);
	if (*model->board_id)
		tree_text(tree, "board_id", "%s", model->board_id);
	tree_enter(tree, "sys/class/infiniband");
	tree_link(tree, node->device, "../../" DEVICE, sysfs_adapter(adapter->index).text,
	          node->device);
	write_adapter_state(tree, adapter);
	write_verbs_device(tree, adapter);
}

static void write_connection_manager(struct tree *tree)
{
	tree_enter(tree, "sys/devices/virtual/misc/rdma_cm");
	tree_text(tree, "abi_version", "%d", RDMA_USER_CM_ABI_VERSION);
	write_device_number(tree, DEVICE_RDMA_CM);
	tree_enter(tree, "sys/class/misc");
	tree_link(tree, "rdma_cm", "../../devices/virtual/misc/rdma_cm");
	write_device_node(tree, "rdma_cm");
}

static void write_management_device(struct tree *tree, const struct view *view, unsigned index,
                                    const char *stem, dev_t device)
{
	const uint32_t port = host_port(view, index);
	char name[NAME_SIZE];

	snprintf(name, sizeof(name), "%s%u", stem, index);
	tree_enter(tree, "sys/class/infiniband_mad/%s", name);
	tree_text(tree, "ibdev", "%s", port_node(&view->fabric, port)->device);
	tree_text(tree, "port", "%u", view->fabric.ports[port].number);
	write_device_number(tree, device);
	write_device_node(tree, name);
}

static void write_management(struct tree *tree, const struct view *view)
{
	tree_enter(tree, "sys/class/infiniband_mad");
	tree_text(tree, "abi_version", "%d", IB_USER_MAD_ABI_VERSION);
	for (unsigned index = 0; host_port(view, index) != NO_INDEX; index++) {
		if (port_node(&view->fabric, host_port(view, index))->unplugged)
			continue;
		write_management_device(tree, view, index, "umad", DEVICE_UMAD(index));
		if (!fabric_is_ethernet(&view->fabric))
			write_management_device(tree, view, index, "issm", DEVICE_ISSM(index));
	}
}

static void write_each(struct tree *tree, const struct view *view,
                       void (*for_adapter)(struct tree *, const struct adapter *),
                       void (*for_port)(struct tree *, const struct adapter *, uint8_t number))
{
	struct adapter adapter = { .fabric = &view->fabric };

	for (; (adapter.node_index = host_adapter(view, adapter.index)) != NO_INDEX;
	     adapter.index++) {
		adapter.node = &view->fabric.nodes[adapter.node_index];
		if (adapter.node->unplugged)
			continue;
		if (for_adapter)
			for_adapter(tree, &adapter);
		for (unsigned number = 1; number <= adapter.node->port_count; number++)
			for_port(tree, &adapter, (uint8_t)number);
	}
}

void sysfs_write_all(struct tree *tree, const struct view *view)
{
	tree_enter(tree, "sys/class/infiniband_verbs");
	tree_text(tree, "abi_version", "%d", IB_USER_VERBS_ABI_VERSION);
	write_connection_manager(tree);
	write_management(tree, view);
	tree_enter(tree, "sys/class/scsi_host");
	write_each(tree, view, write_adapter, write_port);
}

void sysfs_write_state(struct tree *tree, const struct view *view)
{
	write_each(tree, view, write_adapter_state, write_port_state);
}

void sysfs_write_counters(struct tree *tree, const struct view *view, const char *only)
{
	struct adapter adapter = { .fabric = &view->fabric };

	host_for_each_adapter(node, &view->fabric, view->host) {
		adapter.node = &view->fabric.nodes[node];
		for (unsigned number = 1;
		     !adapter.node->unplugged && number <= adapter.node->port_count; number++) {
			enter_port(tree, &adapter, (uint8_t)number, "");
			sysfs_write_port_counters(tree, adapter.fabric,
			                          adapter.node->first_port + number, only);
		}
		adapter.index++;
	}
}
