/* Address vectors, handles and multicast groups. */
#include "verbs/address.h"
#include "link/explain.h"
#include "link/route.h"
#include "subnet/ethernet.h"
#include "subnet/name.h"
#include "transport/qp.h"
#include "verbs/driver.h"

#include <errno.h>

DECLARE_ID(POOL_GID_USE);

CAUSE(NO_SUCH_PORT, "the device has no port {number}", "");
CAUSE(BEYOND_TABLE, "sgid_index is {index}, but the port's last GID index is {last}", "");
CAUSE(NO_GRH,
      "RoCE needs a GRH, and has no LIDs: set is_global and a GID index, such as {index} "
      "(-g in ibv_rc_pingpong, -x in perftest)",
      "");
#define HOLE "sgid_index is {index}, but that entry of the GID table is empty"
CAUSE(NEVER_FILLED, HOLE, " `show_gids` lists the others; their indexes differ between adapters.");
CAUSE(GID_REMOVED, HOLE ": its address {gid} has been removed", " `show_gids` lists the others.");
CAUSE(GID_MOVED, HOLE ": its address {gid} has moved to index {moved}",
      " Look the index up, and do so again after IBV_EVENT_GID_CHANGE.");
CAUSE(ZERO_GID, "grh.dgid is zero: give both ends a GID index", "");
CAUSE(OTHER_FAMILY,
      "GID index {index} is the {family} address {own}, but the peer's GID is the {other} address "
      "{peer}; use the same kind of GID at both ends: index {usual} is {usual_family}",
      "");
CAUSE(UNRESOLVED, "the peer's MAC address could not be resolved, because {node} {cause}",
      " {cause:cure}");

/* How many of a process's address handles send from one GID entry. It stays until the process ends.
 */
struct gid_use {
	struct record record;
	_Atomic handle_t ready; /* the record's handle, once the rest is this owner's */
	uint32_t port;
	uint8_t index;
	_Atomic uint32_t count;
};

static const char *name_family(const struct gid *gid)
{
	return gid_is_ipv4(gid) ? "IPv4" : "IPv6";
}

static struct failure explain_hole(const struct fabric *fabric, const struct port *port,
                                   uint8_t index)
{
	const struct gid_entry last = gid_table_entry(fabric, port, index);
	const int moved = gid_table_index(fabric, port, &last.gid, last.udp);

	if (gid_is_zero(&last.gid))
		return failure(NEVER_FILLED, index);
	return moved < 0 ? failure(GID_REMOVED, index, gid_text(&last.gid).text)
	                 : failure(GID_MOVED, index, gid_text(&last.gid).text, moved);
}

static int usual_index(const struct fabric *fabric, uint32_t port)
{
	const struct gid main = port_main_gid(fabric, port);

	return fabric_is_networked(fabric) ? (int)gid_table_size(fabric, &fabric->ports[port]) - 1
	                                   : gid_table_find(fabric, &fabric->ports[port], &main);
}

/* Linux asks by ARP or neighbour discovery, and gives up after a second. We know at once. */
static int resolve_mac(const struct fabric *fabric, uint32_t port, const struct gid *peer,
                       struct failure *reason)
{
	const uint32_t target = port_by_gid(fabric, peer);
	struct way way = { .broken = { .cause = DROP_NO_ROUTE, .port = port } };

	if (target == port ||
	    (target != NO_INDEX && route_probe(fabric, port, fabric->ports[target].lid, &way)))
		return 0;
	way.broken.dlid = target == NO_INDEX ? 0 : fabric->ports[target].lid;
	way.broken.dgid = *peer;
	*reason =
		failure(UNRESOLVED, name_port_node(fabric, port), drop_cause(fabric, &way.broken));
	return -ETIMEDOUT;
}

static int check_roce(const struct fabric *fabric, uint32_t port, const struct ibv_ah_attr *attr,
                      struct failure *reason)
{
	const struct gid_entry own =
		gid_table_entry(fabric, &fabric->ports[port], attr->grh.sgid_index);
	struct gid peer;

	memcpy(peer.raw, attr->grh.dgid.raw, sizeof(peer.raw));
	if (!attr->is_global) {
		*reason = failure(NO_GRH, usual_index(fabric, port));
	} else if (gid_is_zero(&peer)) {
		*reason = failure(ZERO_GID);
	} else if (gid_is_ipv4(&own.gid) != gid_is_ipv4(&peer) && !gid_is_multicast(&peer)) {
		const struct gid main = port_main_gid(fabric, port);

		*reason = failure(OTHER_FAMILY, attr->grh.sgid_index, name_family(&own.gid),
		                  gid_text(&own.gid).text, name_family(&peer), gid_text(&peer).text,
		                  usual_index(fabric, port), name_family(&main));
	} else {
		/* RoCE v1 takes the MAC address from a link-local GID. */
		const bool known = gid_is_group(&peer) || (!own.udp && gid_is_link_local(&peer));

		return known || fabric_is_networked(fabric)
		               ? 0
		               : resolve_mac(fabric, port, &peer, reason);
	}
	return -EINVAL;
}

int address_vector_check(const struct fabric *fabric, uint32_t node, const struct ibv_ah_attr *attr,
                         struct failure *reason)
{
	const uint32_t index = adapter_port(fabric, node, attr->port_num);

	if (index == NO_INDEX) {
		*reason = failure(NO_SUCH_PORT, attr->port_num);
		return -EINVAL;
	}
	const struct port *port = &fabric->ports[index];
	const unsigned entries = gid_table_size(fabric, port);

	if (attr->is_global && attr->grh.sgid_index >= entries) {
		*reason = failure(BEYOND_TABLE, attr->grh.sgid_index, entries - 1);
		return -EINVAL;
	}
	if (attr->is_global && !gid_table_entry(fabric, port, attr->grh.sgid_index).present) {
		*reason = explain_hole(fabric, port, attr->grh.sgid_index);
		return -ENODATA;
	}
	return fabric_is_ethernet(fabric) ? check_roce(fabric, index, attr, reason) : 0;
}

static struct gid_use *find_use(struct hca *hca, uint32_t port, uint8_t index)
{
	pool_for_each(struct gid_use, use, &hca->fabric->segment, POOL_GID_USE)
		if (record_owner(&use->record) == hca->process->handle &&
		    use->ready == record_handle(&use->record) && use->port == port &&
		    use->index == index)
			return use;
	struct gid_use *use =
		pool_claim(&hca->fabric->segment, POOL_GID_USE, sizeof(*use), hca->process->handle);

	if (use) {
		use->port = port;
		use->index = index;
		use->count = 0;
		use->ready = record_handle(&use->record);
	}
	return use;
}

static void mark_vector(const struct ibv_ah_attr *attr, const struct port *port,
                        bool in_use[HCA_MAX_GIDS])
{
	if (attr->is_global && attr->port_num == port->number)
		in_use[attr->grh.sgid_index] = true;
}

void gid_indexes_in_use(const struct fabric *fabric, uint32_t index, bool in_use[HCA_MAX_GIDS])
{
	const struct segment *segment = &fabric->segment;
	const struct port *port = &fabric->ports[index];

	pool_for_each(const struct gid_use, use, segment, POOL_GID_USE)
		if (use->ready == record_handle(&use->record) && use->port == index && use->count &&
		    process_alive(segment, record_owner(&use->record)))
			in_use[use->index] = true;
	pool_for_each(const struct qp_record, qp, segment, POOL_QP) {
		if (!qp->number || qp->node != port->node ||
		    !process_alive(segment, record_owner(&qp->record)))
			continue;
		mark_vector(&qp->attr.ah_attr, port, in_use);
		mark_vector(&qp->attr.alt_ah_attr, port, in_use);
	}
}

int ah_create(struct hca *hca, struct pd *pd, const struct ibv_ah_attr *attr, struct ah *ah)
{
	const struct fabric *fabric = hca->fabric;
	struct failure reason;
	int result = verb_permitted(hca, pd->node, "create_ah");

	if (result)
		return result;
	result = address_vector_check(fabric, pd->node, attr, &reason);
	if (result)
		return verb_fail(hca, pd->node, -result, "create_ah", reason);
	ah->gid_use = NULL;
	if (fabric->root->link_layer == LINK_ETHERNET) {
		ah->gid_use = find_use(hca, adapter_port(fabric, pd->node, attr->port_num),
		                       attr->grh.sgid_index);
		if (!ah->gid_use)
			return verb_refuse(hca, pd->node, ENOMEM, "create_ah",
			                   "shared memory is full");
		ah->gid_use->count++;
	}
	ah->hca = hca;
	ah->destroyed = NULL;
	ah->pd = pd;
	ah->attr = *attr;
	pd->users++;
	return 0;
}

void ah_destroy(struct ah *ah)
{
	ah->pd->users--;
	if (ah->hca->process->inherited)
		return;
	observe(ah->hca, address_closed, ah->hca, &ah->verbs);
	if (ah->gid_use)
		ah->gid_use->count--;
}
