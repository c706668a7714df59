/* From an address to a port of the fabric, and from there to a path. */
#include "cm/cma/private.h"

#include "link/link.h"
#include "link/power.h"
#include "subnet/ethernet.h"
#include "subnet/ip.h"
#include "subnet/managers.h"
#include "subnet/name.h"
#include "wire/mtu.h"

FAILURE(UNREACHABLE, "{kind}", "could not reach {address} ({peer}), because {cause}. {cure}");
FAILURE(OTHER_FAMILY, "addr_error",
        "could not resolve {address}, because the port has the address {own} and reaches only "
        "single hosts of that family. Give the peer's address in that family.");
FAILURE(UNKNOWN_ADDRESS, "addr_error",
        "could not resolve {address}, because no host on the fabric has that address. Use a host's "
        "name, or an address that `softband status` shows.");
FAILURE(NO_IP_ROUTE, "addr_error",
        "could not reach {address} from {own}: {error:errno}. See `ip route get` and `softband "
        "status`.");
FAILURE(NO_SOURCE_GID, "addr_error",
        "could not reach {address}, because the GID table of {node} has no address of that family "
        "to send from. See `show_gids`, and `softband address add`.");
FAILURE(OTHER_ROCE_VERSION, "addr_error",
        "could not reach {address}, because one of the two adapters ({ours}; {theirs}) has only "
        "RoCE v1, and the RDMA CM uses v2 on the other. Give both hosts the same adapter.");
FAILURE(NO_COMMON_PARTITION, "route_error",
        "has no path to {address} ({peer}), because {cause}. See `softband partitions`, and make "
        "one of them a full member of a partition that has both.");

enum {
	FLOW_INFO_CLASS_SHIFT = 20
};

static bool leads_to(const struct fabric *fabric, uint32_t source, uint32_t target)
{
	struct path path;

	return path_to_port(fabric, source, target, &path) == 0;
}

/* The host's port that has an address in the destination's network, or its main one. */
static uint32_t port_in_network(const struct cma_id *id, uint32_t target)
{
	const struct gid destination = cma_address_gid(&id->route.destination);

	address_for_each_change(
		change, cursor,
		cma_fabric(id)) if (!change.removed &&
	                            port_host(cma_fabric(id), change.port) == cma_host(id) &&
	                            address_has_neighbour(&change.address,
	                                                  &destination)) return change.port;
	return target == NO_INDEX ? cma_host(id)->main_port
	                          : host_port_in_network(
					    cma_fabric(id), cma_host(id),
					    address_network(cma_fabric(id)->ports[target].address));
}

/* With no target, any port that reaches itself will do. */
static uint32_t choose_source(const struct cma_id *id, uint32_t target)
{
	const struct fabric *fabric = cma_fabric(id);
	const struct host *host = cma_host(id);
	const bool bound = id->route.port != NO_INDEX;
	uint32_t first = bound ? id->route.port : port_in_network(id, target);

	if (!bound && target != NO_INDEX && port_host(fabric, target) == host)
		first = target;
	if (leads_to(fabric, first, target == NO_INDEX ? first : target))
		return first;
	if (bound)
		return NO_INDEX;
	host_for_each_port(port, fabric, host) {
		if (cma_address_routes_by(fabric, &id->route.destination, port) &&
		    leads_to(fabric, port, target == NO_INDEX ? port : target))
			return port;
	}
	return NO_INDEX;
}

static bool has_active_port(const struct cma_id *id)
{
	return choose_source(id, NO_INDEX) != NO_INDEX;
}

static void explain_no_path(const struct cma_id *id, const char *kind, uint32_t target)
{
	const struct fabric *fabric = cma_fabric(id);
	const struct failure name = target == NO_INDEX ? failure(PLAIN_TEXT, cma_host(id)->name)
	                                               : name_port_node(fabric, target);
	const uint32_t own =
		id->route.port != NO_INDEX ? id->route.port : port_in_network(id, target);
	const char *cause = "the switches have no path between the two";
	const char *cure = sm_is_absent(fabric, own)
	                           ? "No subnet manager is running. " NO_MANAGER_CURE
	                           : "Look for a port that is down in `softband status`.";

	if (port_is_unplugged(fabric, own) || port_is_unplugged(fabric, target)) {
		cause = port_is_unplugged(fabric, own) ? "this host's adapter is unplugged"
		                                       : "that adapter is unplugged";
		cure = "Put it back with `softband fault plug`.";
	} else if (!has_active_port(id) || fabric->ports[own].state != PORT_ACTIVE) {
		cause = "this host's port is not active";
	} else if (target != NO_INDEX && fabric->ports[target].state != PORT_ACTIVE) {
		cause = "that port is not active";
	} else if (target != NO_INDEX && !ports_share_subnet(fabric, own, target)) {
		cause = "no cable joins that port's subnet to this one's";
		cure = "Use two addresses of the same rail, and check its cables in `softband "
		       "status`.";
	}
	cma_report(id, UNREACHABLE, kind, cma_address_text(&id->route.destination).text, name,
	           cause, cure);
}

/* Linux gives up on an address that nobody answers for with ETIMEDOUT, only later. */
static int report_unknown(const struct cma_id *id)
{
	const struct fabric *fabric = cma_fabric(id);

	if (fabric_is_networked(fabric)) {
		cma_report(id, OTHER_FAMILY, cma_address_text(&id->route.destination).text,
		           gid_text(&fabric->ports[NETWORK_HOST_PORT].ip).text);
		return -EHOSTUNREACH;
	}
	cma_report(id, UNKNOWN_ADDRESS, cma_address_text(&id->route.destination).text);
	return -ETIMEDOUT;
}

/* Only a fabric address means the same at both ends, unless both ends are this host. */
static void settle_addresses(struct cma_id *id, enum cma_place destination)
{
	struct cma_route *route = &id->route;
	const struct port *port = &cma_fabric(id)->ports[route->port];
	const uint16_t number = cma_address_number(&route->source);

	if (route->destination.family == AF_IB && destination != CMA_PLACE_PORT)
		cma_address_set_port(&route->destination, port);
	else if (destination == CMA_PLACE_ANY)
		cma_address_set_loopback(&route->destination);
	if (id->place == CMA_PLACE_PORT)
		return;
	if (destination == CMA_PLACE_PORT || route->source.family == AF_IB) {
		cma_address_set_source(&route->source, cma_fabric(id), route->port,
		                       &route->destination);
	} else if (id->place == CMA_PLACE_ANY) {
		route->source = route->destination;
		cma_address_set_number(&route->source, number);
	}
}

/* Zero if any partition will do. */
static uint16_t wanted_pkey(const struct cma_id *id)
{
	const union cma_address *source = &id->route.source;

	return source->family == AF_IB ? be16toh(source->ib.sib_pkey)
	                               : cma_address_partition(cma_fabric(id), source);
}

struct gid cma_source_gid(const struct cma_id *id)
{
	const struct fabric *fabric = cma_fabric(id);
	const struct cma_route *route = &id->route;
	const struct gid own = cma_address_gid(&route->source);

	if (fabric->root->link_layer != LINK_ETHERNET)
		return port_gid(&fabric->ports[route->port]);
	const bool suits =
		gid_is_zero(&route->peer) || gid_is_ipv4(&own) == gid_is_ipv4(&route->peer);

	return suits && gid_table_find(fabric, &fabric->ports[route->port], &own) >= 0
	               ? own
	               : ethernet_source(fabric, route->port, &route->peer);
}

bool cma_lacks_gid(const struct cma_id *id, uint32_t port, const union cma_address *address)
{
	const struct fabric *fabric = cma_fabric(id);
	const struct gid gid = cma_address_gid(address);

	return fabric->root->link_layer == LINK_ETHERNET &&
	       gid_table_find(fabric, &fabric->ports[port], &gid) < 0;
}

uint16_t cma_pkey(const struct cma_id *id)
{
	const struct port *port = &cma_fabric(id)->ports[id->route.port];

	if (id->route.path_count)
		return id->route.paths[0].pkey;
	return port_pkey(port, wanted_pkey(id)) ?: port->pkeys[0];
}

static int find_group(struct cma_id *id)
{
	const uint32_t source = choose_source(id, NO_INDEX);

	if (source == NO_INDEX) {
		explain_no_path(id, "addr_error", NO_INDEX);
		return -ENETUNREACH;
	}
	id->route.port = source;
	id->route.peer = cma_mgid(id, &id->route.destination, cma_pkey(id));
	settle_addresses(id, CMA_PLACE_PORT);
	return 0;
}

static int find_peer_beyond(struct cma_id *id, const struct gid *peer)
{
	const struct fabric *fabric = cma_fabric(id);
	const struct port *port = &fabric->ports[NETWORK_HOST_PORT];
	const int route = port->state == PORT_ACTIVE ? ip_route_mtu(fabric, peer) : -ENETDOWN;

	if (route < 0) {
		cma_report(id, NO_IP_ROUTE, gid_text(peer).text, gid_text(&port->ip).text, -route);
		return -ENETUNREACH;
	}
	id->route.port = NETWORK_HOST_PORT;
	id->route.peer = *peer;
	if (id->route.source.family == AF_INET6)
		memcpy(&id->route.source.in6.sin6_addr, port->ip.raw, sizeof(port->ip.raw));
	else
		cma_address_set_port(&id->route.source, port);
	return 0;
}

/* The machine's other addresses may be other fabrics', but the usual loopback ones mean us. */
static bool is_beyond(const struct fabric *fabric, const struct gid *gid, enum cma_place place)
{
	const struct gid localhost = gid_from_ipv4(&(in_addr_t){ htobe32(INADDR_LOOPBACK) });

	if (!gid_is_beyond(fabric, gid))
		return false;
	if (place != CMA_PLACE_LOOPBACK)
		return place != CMA_PLACE_PORT;
	return gid_is_ipv4(gid) && !gid_equal(gid, &localhost) &&
	       *gid_ipv4_bytes(&fabric->ports[NETWORK_HOST_PORT].ip) == IN_LOOPBACKNET;
}

static bool share_roce_version(const struct cma_id *id, uint32_t source, uint32_t target)
{
	const struct fabric *fabric = cma_fabric(id);
	const struct adapter_model *ours = adapter_of(fabric, fabric->ports[source].node),
				   *theirs = adapter_of(fabric, fabric->ports[target].node);

	if (adapter_has(ours, FEATURE_ROCE_V2) == adapter_has(theirs, FEATURE_ROCE_V2))
		return true;
	cma_report(id, OTHER_ROCE_VERSION, cma_address_text(&id->route.destination).text,
	           ours->title, theirs->title);
	return false;
}

static int find_peer(struct cma_id *id)
{
	const struct fabric *fabric = cma_fabric(id);
	uint32_t target;
	const enum cma_place place = cma_address_place(fabric, &id->route.destination, &target);
	const struct gid gid = cma_address_gid(&id->route.destination);

	if (is_beyond(fabric, &gid, place))
		return find_peer_beyond(id, &gid);
	if (place == CMA_PLACE_UNKNOWN)
		return report_unknown(id);
	const uint32_t source = choose_source(id, target);

	if (source == NO_INDEX) {
		explain_no_path(id, "addr_error", target);
		return has_active_port(id) ? -ETIMEDOUT : -ENETUNREACH;
	}
	if (fabric_is_ethernet(fabric) && target != NO_INDEX &&
	    !share_roce_version(id, source, target))
		return -ETIMEDOUT;
	id->route.port = source;
	id->route.peer = port_main_gid(fabric, target == NO_INDEX ? source : target);
	if (fabric_is_ethernet(fabric) && place == CMA_PLACE_PORT)
		id->route.peer = gid;
	settle_addresses(id, place);
	if (place != CMA_PLACE_PORT || !cma_lacks_gid(id, source, &id->route.source))
		return 0;
	cma_report(id, NO_SOURCE_GID, cma_address_text(&id->route.destination).text,
	           name_port_node(fabric, source));
	id->route.port = id->place == CMA_PLACE_PORT ? source : NO_INDEX;
	return -ENODEV;
}

static int bind_for(struct cma_id *id, const union cma_address *source,
                    const union cma_address *destination)
{
	union cma_address any = { 0 };

	if (id->state != CMA_STATE_IDLE)
		return cma_require(id, CMA_STATE_BOUND);
	if (source && source->family)
		return cma_bind(id, source);
	any.family = destination->family;
	if (any.family == AF_IB)
		any.ib.sib_pkey = destination->ib.sib_pkey;
	return cma_bind(id, &any);
}

int cma_resolve_address(struct cma_id *id, const union cma_address *source,
                        const union cma_address *destination)
{
	const int result =
		cma_point(id, "resolve_addr", ENOMEM) ?: bind_for(id, source, destination);

	if (result)
		return result;
	if (id->route.source.family != destination->family)
		return -EINVAL;
	id->route.destination = *destination;
	const int status = cma_address_is_multicast(destination) ? find_group(id) : points_fail(id->cma->process, POINT_RESOLVE, "resolve_addr", ETIMEDOUT) ?: find_peer(id);

	if (status == 0)
		id->state = CMA_STATE_ADDRESS_RESOLVED;
	cma_emit(id, status ? CMA_ADDR_ERROR : CMA_ADDR_RESOLVED, status);
	return 0;
}

static uint8_t traffic_class(const struct cma_id *id)
{
	const union cma_address *source = &id->route.source;

	if (id->tos != CMA_UNSET)
		return (uint8_t)id->tos;
	if (source->family == AF_INET)
		return 0;
	const uint32_t flow_info =
		source->family == AF_IB ? source->ib.sib_flowinfo : source->in6.sin6_flowinfo;

	return (uint8_t)(be32toh(flow_info) >> FLOW_INFO_CLASS_SHIFT);
}

int cma_set_path(struct cma_id *id, const struct path *path)
{
	const int result = cma_require(id, CMA_STATE_ADDRESS_RESOLVED);

	if (result)
		return result;
	if (!mtu_is_valid(path->mtu))
		return -EINVAL;
	id->route.paths[0] = *path;
	id->route.path_count = 1;
	id->state = CMA_STATE_ROUTE_RESOLVED;
	cma_emit(id, CMA_ROUTE_RESOLVED, 0);
	return 0;
}

static void explain_partitions(const struct cma_id *id, uint32_t target)
{
	const struct fabric *fabric = cma_fabric(id);
	const uint16_t own =
		port_pkey(&fabric->ports[id->route.port], wanted_pkey(id) ?: cma_pkey(id));
	const uint16_t theirs = port_pkey(&fabric->ports[target], own);

	cma_report(id, NO_COMMON_PARTITION, cma_address_text(&id->route.destination).text,
	           name_port_node(fabric, target),
	           theirs && !((own | theirs) & PKEY_FULL)
	                   ? "both are only limited members of their partition"
	                   : "they are not in the same partition");
}

static void explain_no_route(const struct cma_id *id)
{
	const uint32_t target = port_by_gid(cma_fabric(id), &id->route.peer);
	struct path path;

	if (path_to_port(cma_fabric(id), id->route.port, target, &path))
		explain_no_path(id, "route_error", target);
	else if (path_choose_partition(cma_fabric(id), id->route.port, target, wanted_pkey(id),
	                               &path))
		explain_partitions(id, target);
}

static void take_route(struct sa_lookup *lookup, int status, const struct path *found)
{
	struct cma_id *id = container_of(lookup, struct cma_id, lookup);

	id->state = CMA_STATE_ADDRESS_RESOLVED;
	if (status == 0) {
		struct path path = *found;

		path.tclass = traffic_class(id);
		if (fabric_is_ethernet(cma_fabric(id)))
			path.sgid = cma_source_gid(id);
		status = cma_set_path(id, &path);
		if (status == 0)
			return;
	}
	explain_no_route(id);
	cma_emit(id, CMA_ROUTE_ERROR, status);
}

int cma_resolve_route(struct cma_id *id)
{
	const int result = cma_require(id, CMA_STATE_ADDRESS_RESOLVED)
	                           ?: cma_point(id, "resolve_route", ENOMEM);
	struct path path;

	if (result)
		return result;
	id->state = CMA_STATE_ROUTE_QUERY;
	id->lookup = (struct sa_lookup){
		.port = id->route.port,
		.dgid = id->route.peer,
		.pkey = wanted_pkey(id),
		.service_id = cma_address_service(&id->route.destination, id->route.space),
		.qos_class = id->route.source.family == AF_INET ? traffic_class(id) : 0,
		.done = take_route
	};
	const int status = points_fail(id->cma->process, POINT_RESOLVE, "resolve_route", ETIMEDOUT)
	                           ?: sa_find_path(id->cma->sa, &id->lookup, &path);

	if (status != -EINPROGRESS)
		take_route(&id->lookup, status, &path);
	return 0;
}

int cma_set_alternate(struct cma_id *id, const struct path *path)
{
	if (id->route.qp_type == IBV_QPT_UD)
		return -EINVAL;
	if (cma_require(id, CMA_STATE_CONNECTING) == 0)
		return cm_load_alternate(id->connection, path);
	const int result = cma_require(id, CMA_STATE_ROUTE_RESOLVED);

	if (result)
		return result;
	id->route.paths[1] = *path;
	id->route.path_count = 2;
	return 0;
}
