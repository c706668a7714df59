#include "link/explain.h"

#include "link/fault.h"
#include "link/multicast.h"
#include "link/power.h"
#include "link/route.h"
#include "subnet/ethernet.h"
#include "subnet/managers.h"
#include "subnet/name.h"

#define TOO_BIG                                                                                    \
	"sent {size}-byte packets, but port {port} of {node} carries {mtu}, so they were dropped"
#define DOWN "sent packets to {address}, but port {port} of {node} is down"
#define INACTIVE                                                                                   \
	"sent packets to {address}, but no subnet manager has made port {port} of {node} active"

CAUSE(NEIGHBOUR_MTU_LOW, TOO_BIG,
      "Lower path_mtu to {mtu}, or raise its NeighborMTU with ibportstate.");
CAUSE(SWITCH_MTU_LOW, TOO_BIG,
      "Lower path_mtu to {mtu}, or raise port.mtu on {switch}/{switch_port}.");
CAUSE(HOST_MTU_LOW, TOO_BIG, "Lower path_mtu or raise port.mtu on {limiter}.");
CAUSE(POWERED_OFF, "sent packets to {address}, but {node} has lost power",
      "Run a program on {node} to power it on, then connect again.");
CAUSE(UNPLUGGED, "sent packets to {address}, but {node} is unplugged",
      "Put it back with `softband fault plug`, then connect again.");
CAUSE(BAD_CABLE, "sent packets that were lost on the bad cable at port {port} of {node}",
      FAULT_RULE_CURE);
CAUSE(SWITCH_OFF, "sent packets to {address}, but {node} has lost power",
      "Power it on with `softband fault port-up {node}`.");
CAUSE(HOST_GONE, "sent packets to {address}, but {node} has been removed",
      "Bring it back with `softband host add`, then connect again.");
CAUSE(NO_MANAGER, INACTIVE, "None is running. " NO_MANAGER_CURE);
CAUSE(NOT_SWEPT, INACTIVE, "Wait for its sweep, or read its log.");
CAUSE(INTERFACE_DOWN, DOWN, "Look at `ip address show {interface}`.");
CAUSE(NO_CABLE, DOWN, "It has no cable: use another port, or `softband cable add`.");
CAUSE(PORT_DISABLED, DOWN, "Bring it up with `softband fault port-up {node}/{port}`.");
CAUSE(NOT_MULTICAST, "sent packets to multicast LID {lid:x} that are not multicast datagrams",
      "Send from a UD QP to QP 0xffffff, with is_global and the MGID.");
CAUSE(UNKNOWN_GID, "sent packets to GID {gid}, which no port has",
      "Set grh.dgid to an entry of the peer's GID table: `ibv_devinfo -v`.");
#define FROM_HOLE "sent packets from GID index {index} of {node}, whose address {gid} "
CAUSE(SOURCE_GID_GONE, FROM_HOLE "has been removed",
      "Add it again with `softband address add`, look up its index, and connect again.");
CAUSE(SOURCE_GID_MOVED, FROM_HOLE "has moved to index {moved}",
      "Look the index up again after IBV_EVENT_GID_CHANGE, and connect again.");
CAUSE(SOURCE_ADDRESS_GONE, "sent packets from {gid}, which is not in the GID table of {node}",
      "See `show_gids` there, and `softband address add`.");
CAUSE(TARGET_GID_GONE, "sent packets to {gid}, which is not in the GID table of {node}",
      "See `show_gids` there, and `softband address add`.");
CAUSE(UNKNOWN_LID, "sent packets to LID {lid}, but no port has that LID",
      "Check the dlid in the address against `softband status`.");
CAUSE(NOT_ROUTED, "sent packets to {address} ({target}), but {node} has no route there",
      "Look for a missing cable, or a port in `softband fault list`.");
CAUSE(OTHER_SUBNET, "sent packets to {address}, which {target} has in another subnet",
      "Use two ports of the same rail: see `softband status`.");
CAUSE(UNANSWERED, "sent packets that arrived, but got no answer",
      "Check that the peer is running, and its QP's number and state.");
CAUSE(LOOPED, "sent packets to LID {lid}, but they go round in a loop through {node}",
      "Correct the switches' forwarding tables.");
CAUSE(RULE_DROPPED, "sent packets that a fault rule dropped", FAULT_RULE_CURE);
CAUSE(RULE_CORRUPTED,
      "sent packets that a fault rule corrupted, so {node} dropped them for a bad ICRC",
      FAULT_RULE_CURE);
CAUSE(RULE_OVERFLOWED, "sent more packets than a fault rule can delay, so some were dropped",
      FAULT_RULE_CURE);

static struct failure too_big(const struct fabric *fabric, const struct drop *drop)
{
	const struct port *port = &fabric->ports[drop->port];
	const uint32_t peer = port->peer;
	const bool peer_is_narrower = peer != NO_INDEX && fabric->ports[peer].mtu < port->mtu;
	const uint32_t narrow = peer_is_narrower ? peer : drop->port;
	const struct failure node = name_port_node(fabric, drop->port);
	const struct failure limiter = name_port_node(fabric, narrow);

	if (port->sends_at_most == drop->mtu)
		return failure(NEIGHBOUR_MTU_LOW, drop->size, port->number, node, drop->mtu);
	if (port_host_index(fabric, narrow) == NO_INDEX)
		return failure(SWITCH_MTU_LOW, drop->size, port->number, node, drop->mtu, limiter,
		               fabric->ports[narrow].number);
	return failure(HOST_MTU_LOW, drop->size, port->number, node, drop->mtu, limiter);
}

/* A link goes down at both ends, but the cause is at one. */
static uint32_t culprit(const struct fabric *fabric, uint32_t port)
{
	const uint32_t peer = fabric->ports[port].peer;

	if (peer == NO_INDEX || port_is_unpowered(fabric, port))
		return port;
	return port_is_unpowered(fabric, peer) || fabric->ports[peer].physical == PHYSICAL_DISABLED
	               ? peer
	               : port;
}

static struct failure name_address(const struct fabric *fabric, uint16_t lid, const struct gid *gid)
{
	return fabric_is_ethernet(fabric) ? failure(PLAIN_TEXT, gid_text(gid).text)
	                                  : failure(LID_NAME, lid);
}

static struct failure port_down(const struct fabric *fabric, uint32_t down, const struct drop *drop)
{
	const uint32_t index = culprit(fabric, down);
	const struct port *port = &fabric->ports[index];
	const struct failure to = name_address(fabric, drop->dlid, &drop->dgid);
	const struct failure node = name_port_node(fabric, index);

	if (node_is_removed(fabric, port->node))
		return failure(HOST_GONE, to, port_owner(fabric, index));
	if (fabric->nodes[port->node].powered_off)
		return failure(SWITCH_OFF, to, node);
	if (port_is_unplugged(fabric, index))
		return failure(UNPLUGGED, to, node);
	if (port_is_unpowered(fabric, index))
		return failure(POWERED_OFF, to, port_owner(fabric, index));
	if (port->state == PORT_INIT || port->state == PORT_ARMED)
		return failure(*(sm_is_absent(fabric, index) ? &NO_MANAGER : &NOT_SWEPT), to,
		               port->number, node);
	if (fabric_is_networked(fabric) && index != NETWORK_HOST_PORT)
		return failure(INTERFACE_DOWN, to, port->number, node, fabric->root->network.name);
	return failure(*(port->peer == NO_INDEX ? &NO_CABLE : &PORT_DISABLED), to, port->number,
	               node);
}

/* In the subnet of `near`, or in any if that is NO_INDEX. */
static uint32_t port_with_lid(const struct fabric *fabric, uint32_t near, uint16_t lid)
{
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (port_has_lid(&fabric->ports[port], lid) &&
		    (near == NO_INDEX || ports_share_subnet(fabric, near, port)))
			return port;
	return NO_INDEX;
}

static struct failure unknown_address(const struct fabric *fabric, const struct drop *drop)
{
	const uint32_t target = port_with_lid(fabric, NO_INDEX, drop->dlid);

	if (target == NO_INDEX)
		return fabric_is_ethernet(fabric) ? failure(UNKNOWN_GID, gid_text(&drop->dgid).text)
		                                  : failure(UNKNOWN_LID, drop->dlid);
	if (fabric->ports[target].state != PORT_ACTIVE)
		return port_down(fabric, target, drop);
	return failure(OTHER_SUBNET, name_address(fabric, drop->dlid, &drop->dgid),
	               name_port_node(fabric, target));
}

/* The subnet manager takes a port that went down out of the tables, which hides the real cause. */
static struct failure no_route(const struct fabric *fabric, const struct drop *drop)
{
	const uint32_t target = port_with_lid(fabric, drop->port, drop->dlid);

	if (fabric->ports[drop->port].state == PORT_INIT)
		return port_down(fabric, drop->port, drop);
	if (lid_is_multicast(drop->dlid))
		return failure(NOT_MULTICAST, drop->dlid);
	if (target == NO_INDEX)
		return unknown_address(fabric, drop);
	if (fabric->ports[target].state != PORT_ACTIVE)
		return port_down(fabric, target, drop);
	return failure(NOT_ROUTED, name_address(fabric, drop->dlid, &drop->dgid),
	               name_port_node(fabric, target), name_port_node(fabric, drop->port));
}

static struct failure source_gid_gone(const struct fabric *fabric, const struct drop *drop)
{
	const struct failure node = name_port_node(fabric, drop->port);
	const int moved =
		gid_table_index(fabric, &fabric->ports[drop->port], &drop->sgid, drop->udp);

	if (!drop->gid_slot)
		return failure(SOURCE_ADDRESS_GONE, gid_text(&drop->sgid).text, node);
	if (moved < 0)
		return failure(SOURCE_GID_GONE, drop->gid_slot - 1, node,
		               gid_text(&drop->sgid).text);
	return failure(SOURCE_GID_MOVED, drop->gid_slot - 1, node, gid_text(&drop->sgid).text,
	               moved);
}

struct failure drop_cause(const struct fabric *fabric, const struct drop *drop)
{
	switch (drop->cause) {
	case DROP_PORT_DOWN:
	case DROP_POWERED_OFF:
		return port_down(fabric, drop->port, drop);
	case DROP_NO_ROUTE:
		return no_route(fabric, drop);
	case DROP_SOURCE_GID:
		return source_gid_gone(fabric, drop);
	case DROP_TARGET_GID:
		return failure(TARGET_GID_GONE, gid_text(&drop->dgid).text,
		               name_port_node(fabric, drop->port));
	case DROP_LOOP:
		return failure(LOOPED, drop->dlid, name_port_node(fabric, drop->port));
	case DROP_TOO_BIG:
		return too_big(fabric, drop);
	case DROP_BAD_CABLE:
		return failure(BAD_CABLE, fabric->ports[drop->port].number,
		               name_port_node(fabric, drop->port));
	case DROP_BY_FAULT:
	case DROP_IGNORED:
		return failure(RULE_DROPPED);
	case DROP_CORRUPTED:
		return failure(RULE_CORRUPTED, name_port_node(fabric, drop->port));
	case DROP_QUEUE_FULL:
		return failure(RULE_OVERFLOWED);
	default:
		return failure(UNANSWERED);
	}
}

static struct failure name_end(const struct fabric *fabric, uint32_t near, uint16_t lid,
                               const struct gid *gid)
{
	uint32_t port = port_with_lid(fabric, near, lid);

	/* A cable that has gone may have taken it out of the subnet. */
	if (port == NO_INDEX)
		port = port_with_lid(fabric, NO_INDEX, lid);
	if (port == NO_INDEX ||
	    (fabric_is_ethernet(fabric) && port_by_gid(fabric, gid) == NO_INDEX))
		return name_address(fabric, lid, gid);
	return name_port_node(fabric, port);
}

struct failure name_target(const struct fabric *fabric, uint32_t port,
                           const struct packet_address *address)
{
	return name_end(fabric, port, address->dlid, &address->dgid);
}

struct failure name_sender(const struct fabric *fabric, uint32_t port,
                           const struct packet_address *address)
{
	return name_end(fabric, port, address->slid, &address->sgid);
}
