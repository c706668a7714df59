/*
 * What Linux shows of an adapter's PCI function. Each adapter is below a root port and a host
 * bridge of its own, in a domain that leaves the machine's devices as they are.
 */
#include "attach/paths/sysfs.h"
#include "base/sys.h"
#include "subnet/ethernet.h"
#include "wire/rate.h"

#include <linux/pci_regs.h>
#include <stdio.h>
#include <stdlib.h>

#define NUMA_NODES "/sys/devices/system/node/"

enum {
	CLASS_ETHERNET = 0x020000,
	CLASS_INFINIBAND = 0x020700,
	CLASS_BRIDGE = 0x060400,
	/* The generic root port that virtual machines have. */
	ROOT_PORT_VENDOR = 0x1b36,
	ROOT_PORT_DEVICE = 0x000c,
	EXPRESS_AT = 0x40, /* in the configuration space */
	LANES = 16,
	OLDEST_GENERATION = 3,
	NEWEST_GENERATION = 6,
	NUMA_NODES_MAX = 64,
};

struct function {
	unsigned bus;
	uint32_t class, vendor, device, revision;
	unsigned generation;
	long numa_node;
};

static unsigned root_bus(unsigned adapter)
{
	return 2 * adapter;
}

struct pci_text sysfs_pci_address(unsigned adapter)
{
	struct pci_text address;

	snprintf(address.text, sizeof(address.text), PCI_DOMAIN "%02x:00.0", root_bus(adapter) + 1);
	return address;
}

struct pci_text sysfs_adapter(unsigned adapter)
{
	const unsigned bus = root_bus(adapter);
	struct pci_text path;

	snprintf(path.text, sizeof(path.text),
	         "devices/pci" PCI_DOMAIN "%02x/" PCI_DOMAIN "%02x:00.0/" PCI_DOMAIN "%02x:00.0",
	         bus, bus, bus + 1);
	return path;
}

static unsigned gigatransfers(unsigned generation)
{
	return 1U << generation;
}

/* The oldest that does not slow the adapter's ports, since middleware takes the lower rate. */
static unsigned generation_for(const struct fabric *fabric, const struct node *node)
{
	unsigned generation = OLDEST_GENERATION;
	uint32_t mbps = 0;

	for (unsigned number = 1; number <= node->port_count; number++) {
		const struct port *port = &fabric->ports[node->first_port + number];

		mbps += link_mbps(port->rated_width, port->rated_speed);
	}
	while (generation < NEWEST_GENERATION && gigatransfers(generation) * LANES * 1000 < mbps)
		generation++;
	return generation;
}

/*
 * Scripts hand the node to numactl, so it is one of the machine's. A host's adapters are divided in
 * order among those that have CPUs.
 */
static long numa_node_for(unsigned adapter, unsigned adapters)
{
	char list[TREE_PATH_SIZE], *at = list;
	long nodes[NUMA_NODES_MAX];
	unsigned count = 0;

	if (sys_read_text(AT_FDCWD, NUMA_NODES "has_cpu", list, sizeof(list)) <= 0)
		return 0;
	do {
		long node = strtol(at, &at, 10);
		const long last = *at == '-' ? strtol(at + 1, &at, 10) : node;

		while (node <= last && count < NUMA_NODES_MAX)
			nodes[count++] = node++;
	} while (*at++ == ',');
	return count ? nodes[adapter * count / adapters] : 0;
}

static bool copy_line(struct tree *tree, const char *name, const char *source)
{
	char line[TREE_PATH_SIZE];

	if (sys_read_text(AT_FDCWD, source, line, sizeof(line)) <= 0 || !strchr(line, '\n'))
		return false;
	tree_text(tree, name, "%.*s", (int)strcspn(line, "\n"), line);
	return true;
}

static void write_cpus(struct tree *tree, long numa_node, const char *list, const char *mask)
{
	char source[sizeof(NUMA_NODES "node-9223372036854775808/cpulist")];

	snprintf(source, sizeof(source), NUMA_NODES "node%ld/cpulist", numa_node);
	if (!copy_line(tree, list, source))
		copy_line(tree, list, "/sys/devices/system/cpu/online");
	snprintf(source, sizeof(source), NUMA_NODES "node%ld/cpumap", numa_node);
	copy_line(tree, mask, source);
}

static void put(uint8_t *config, unsigned at, unsigned size, uint32_t value)
{
	const uint32_t little = htole32(value);

	memcpy(config + at, &little, size);
}

static void write_config(struct tree *tree, const struct function *function)
{
	const bool is_bridge = function->class == CLASS_BRIDGE;
	const uint32_t link = function->generation | LANES << PCI_EXP_LNKSTA_NLW_SHIFT;
	uint8_t config[PCI_CFG_SPACE_SIZE] = {
		[PCI_CAPABILITY_LIST] = EXPRESS_AT, [EXPRESS_AT] = PCI_CAP_ID_EXP
	};

	put(config, PCI_VENDOR_ID, 4, function->vendor | function->device << 16);
	put(config, PCI_COMMAND, 2, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
	put(config, PCI_STATUS, 2, PCI_STATUS_CAP_LIST);
	put(config, PCI_CLASS_REVISION, 4, function->class << 8 | function->revision);
	if (is_bridge) {
		config[PCI_HEADER_TYPE] = PCI_HEADER_TYPE_BRIDGE;
		config[PCI_PRIMARY_BUS] = (uint8_t)function->bus;
		config[PCI_SECONDARY_BUS] = config[PCI_SUBORDINATE_BUS] =
			(uint8_t)(function->bus + 1);
	} else {
		put(config, PCI_SUBSYSTEM_VENDOR_ID, 4, function->vendor | function->device << 16);
	}
	put(config, EXPRESS_AT + PCI_EXP_FLAGS, 2,
	    2 | (is_bridge ? PCI_EXP_TYPE_ROOT_PORT : PCI_EXP_TYPE_ENDPOINT) << 4);
	put(config, EXPRESS_AT + PCI_EXP_LNKCAP, 4, link);
	put(config, EXPRESS_AT + PCI_EXP_LNKSTA, 2, link);
	tree_bytes(tree, "config", config, sizeof(config));
}

static void write_attributes(struct tree *tree, const struct function *function)
{
	const bool is_bridge = function->class == CLASS_BRIDGE;

	tree_text(tree, "class", "0x%06x", function->class);
	tree_text(tree, "vendor", "0x%04x", function->vendor);
	tree_text(tree, "device", "0x%04x", function->device);
	tree_text(tree, "revision", "0x%02x", function->revision);
	tree_text(tree, "subsystem_vendor", "0x%04x", is_bridge ? 0 : function->vendor);
	tree_text(tree, "subsystem_device", "0x%04x", is_bridge ? 0 : function->device);
	tree_text(tree, "max_link_speed", "%u.0 GT/s PCIe", gigatransfers(function->generation));
	tree_text(tree, "current_link_speed", "%u.0 GT/s PCIe",
	          gigatransfers(function->generation));
	tree_text(tree, "max_link_width", "%d", LANES);
	tree_text(tree, "current_link_width", "%d", LANES);
	tree_text(tree, "numa_node", "%ld", function->numa_node);
	tree_text(tree, "enable", "1");
	tree_text(tree, "irq", "0");
	tree_bytes(tree, "resource", "", 0);
	write_cpus(tree, function->numa_node, "local_cpulist", "local_cpus");
	write_config(tree, function);
}

/* `parent`, under /sys, is the bridge that leads to the function's bus. Returns its own place. */
static struct pci_text write_function(struct tree *tree, const char *parent, const char *to_sys,
                                      const struct function *function)
{
	char bus[sizeof(PCI_DOMAIN "ff")], name[sizeof(PCI_DOMAIN "ff:00.0")];
	struct pci_text place;

	snprintf(bus, sizeof(bus), PCI_DOMAIN "%02x", (uint8_t)function->bus);
	snprintf(name, sizeof(name), "%s:00.0", bus);
	snprintf(place.text, sizeof(place.text), "%.48s/%s", parent, name);
	tree_enter(tree, "sys/%s/pci_bus/%s", parent, bus);
	write_cpus(tree, function->numa_node, "cpulistaffinity", "cpuaffinity");
	tree_enter(tree, "sys/class/pci_bus");
	tree_link(tree, bus, "../../%s/pci_bus/%s", parent, bus);
	tree_enter(tree, "sys/bus/pci/devices");
	tree_link(tree, name, "../../../%s", place.text);
	tree_enter(tree, "sys/%s", place.text);
	tree_link(tree, "subsystem", "%s/bus/pci", to_sys);
	tree_text(tree, "uevent", "%sPCI_CLASS=%X\nPCI_ID=%04X:%04X\nPCI_SLOT_NAME=%s",
	          function->class == CLASS_BRIDGE ? "" : "DRIVER=" PCI_DRIVER "\n", function->class,
	          function->vendor, function->device, name);
	write_attributes(tree, function);
	return place;
}

void sysfs_write_pci(struct tree *tree, const struct fabric *fabric, uint32_t node,
                     unsigned adapter)
{
	const struct adapter_model *model = adapter_of(fabric, node);
	char host_bridge[sizeof("devices/pci" PCI_DOMAIN "ff")];
	unsigned adapters = 0;

	host_for_each_adapter(each, fabric, fabric->nodes[node].host)
		adapters++;
	struct function function = {
		.bus = root_bus(adapter),
		.class = CLASS_BRIDGE,
		.vendor = ROOT_PORT_VENDOR,
		.device = ROOT_PORT_DEVICE,
		.generation = generation_for(fabric, &fabric->nodes[node]),
		.numa_node = numa_node_for(adapter, MAX(adapters, adapter + 1)),
	};

	snprintf(host_bridge, sizeof(host_bridge), "devices/pci" PCI_DOMAIN "%02x",
	         (uint8_t)function.bus);
	const struct pci_text root_port = write_function(tree, host_bridge, "../../..", &function);

	function.bus++;
	function.class = fabric_is_ethernet(fabric) ? CLASS_ETHERNET : CLASS_INFINIBAND;
	function.vendor = (uint16_t)model->pci_vendor;
	function.device = (uint16_t)model->vendor_part_id;
	function.revision = (uint8_t)model->hw_ver;
	const struct pci_text place =
		write_function(tree, root_port.text, "../../../..", &function);

	/* With a PCI one, the provider for the real adapter would claim the device. */
	tree_text(tree, "modalias", "platform:softband");
	tree_link(tree, "driver", "../../../../bus/pci/drivers/" PCI_DRIVER);
	tree_enter(tree, "sys/bus/pci/drivers/" PCI_DRIVER);
	tree_link(tree, sysfs_pci_address(adapter).text, "../../../../%s", place.text);
}
