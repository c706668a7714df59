/*
 * A fabric whose ports look like RoCE ones. Programs address by GID and see no LIDs. Inside, routes
 * still go by LID, so a packet's are filled in from its GIDs before it leaves.
 *
 * A networked fabric has one host, cabled to a switch that stands for everything beyond this
 * machine: a packet for any other GID goes to that switch's LID, and from there out of a socket.
 */
#pragma once

#include "subnet/address.h"
#include "subnet/gid_table.h"
#include "wire/group.h"
#include "wire/packet.h"

/* The networked fabric's topology: its adapter comes first, and has one port. */
#define NETWORK_TOPOLOGY                                                                           \
	"Ca 1 \"n1\" # \"n1 softband0\"\n"                                                         \
	"Switch 1 \"network\"\n"                                                                   \
	"[1] \"n1\"[1]\n"

enum {
	NETWORK_HOST_PORT = 1,
	NETWORK_SWITCH_PORT = 2, /* its port 0, which has the LID */
};

static inline bool fabric_is_ethernet(const struct fabric *fabric)
{
	return fabric->root->link_layer != LINK_INFINIBAND;
}

static inline bool fabric_is_networked(const struct fabric *fabric)
{
	return fabric->root->link_layer == LINK_NETWORK;
}

/* Turns a fabric just built into an Ethernet one. */
void ethernet_adopt(const struct fabric *fabric);
/* Does so for a port that has got its address later. */
void ethernet_adopt_port(struct port *port);
/* Turns a fabric just built from NETWORK_TOPOLOGY into a networked one. */
int ethernet_adopt_network(const struct fabric *fabric, const struct gid *address,
                           const struct network_interface *interface, struct error *err);

/* The LID as programs see it. */
static inline uint16_t shown_lid(const struct fabric *fabric, uint16_t lid)
{
	return fabric_is_ethernet(fabric) ? 0 : lid;
}

/* As port_gid, but one that the port still has. */
struct gid port_main_gid(const struct fabric *fabric, uint32_t port);
/* The GID from which a port sends to that one, unless the program chooses. */
struct gid ethernet_source(const struct fabric *fabric, uint32_t port, const struct gid *peer);

/* Whether a GID can be another machine's: a unicast address of our own family. */
bool gid_is_beyond(const struct fabric *fabric, const struct gid *gid);
/* Whether it is an IP multicast address. All groups share one MLID, which reaches every host. */
bool gid_is_group(const struct gid *gid);
/* The port at which packets for a GID end: an adapter's, the network's, or NO_INDEX. */
uint32_t ethernet_port_for(const struct fabric *fabric, const struct gid *gid);
/* Fills in the LIDs of a packet that leaves `port`. */
void ethernet_resolve(const struct fabric *fabric, const struct port *port,
                      struct packet_address *address);
