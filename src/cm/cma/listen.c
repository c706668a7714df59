/* Binding, listening, and making an ID for each request. */
#include "base/capability.h"
#include "cm/cma/header.h"
#include "cm/cma/private.h"
#include "link/power.h"
#include "loop/probe.h"
#include "subnet/name.h"

FAILURE(PORT_IN_USE, "port_in_use",
        "could not have port {port}, because {holder} (pid {pid}) has it. Choose another port, or "
        "end that program.");
FAILURE(NO_FREE_PORT, "no_free_port",
        "needed a port number, but the host has none free. Destroy the IDs that are no longer in "
        "use.");
FAILURE(PORT_RESERVED, "bind_error",
        "could not have port {port}, because those below {limit} need CAP_NET_BIND_SERVICE. Choose "
        "a higher one, or run it with `softband run --ipoib`, which gives that.");
FAILURE(FOREIGN_ADDRESS, "bind_error",
        "could not bind to {address}, which belongs to {owner}. Use this host's own address, "
        "{own}.");
FAILURE(ADDRESS_WITHOUT_GID, "bind_error",
        "could not bind to {address}, because the GID table of {node} was full when that was "
        "added. "
        "Remove another address, and add this one again.");
FAILURE(ADDRESS_UNPLUGGED, "bind_error",
        "could not bind to {address}, because {node} is unplugged. See `softband fault list`.");
FAILURE(BAD_REQUEST, "bad_request", "refused a request on port {port}: {cause}");

/* Programs try each of the machine's addresses, or one port number after another. */
static const char ADDRESS_PROBE, NUMBER_PROBE;

static void refuse_probe(const struct cma_id *id, const char *topic, struct failure cause)
{
	struct process *process = id->cma->process;

	probe_refused(process, (uintptr_t)topic,
	              failure(PROGRAM_FAILED, cause, process->shared->program));
}

static void explain_clash(const struct cma_id *id, uint16_t number, handle_t rival)
{
	const struct process_record *holder =
		pool_find(&cma_fabric(id)->segment, POOL_PROCESS, rival);

	if (holder)
		refuse_probe(id, &NUMBER_PROBE,
		             failure(PORT_IN_USE, number, holder->program, holder->pid));
	else if (number == 0)
		cma_report(id, NO_FREE_PORT);
}

/* An AF_IB address may choose a port space, by the masked part of its service ID. */
static int choose_ib_space(enum cma_space own, struct sockaddr_ib *address, enum cma_space *chosen)
{
	static const enum cma_space spaces[] = { CMA_SPACE_IB, CMA_SPACE_TCP, CMA_SPACE_UDP };
	const uint64_t mask = be64toh(address->sib_sid_mask);
	const uint64_t wanted = be64toh(address->sib_sid) & mask;

	for (size_t i = 0; i < ARRAY_SIZE(spaces); i++) {
		const uint64_t service = cma_service_id(spaces[i], (uint16_t)wanted);

		if ((own == CMA_SPACE_IB || own == spaces[i]) && (service & mask) == wanted) {
			address->sib_sid = htobe64(service);
			*chosen = spaces[i];
			return 0;
		}
	}
	return -EINVAL;
}

/* Unlike TCP, Linux's RDMA CM takes no notice of net.ipv4.ip_unprivileged_port_start. */
static bool lacks_privilege(const struct cma_id *id, uint16_t number)
{
	if (!id->user_space || !number || number >= IPPORT_RESERVED ||
	    has_capability(CAP_NET_BIND_SERVICE))
		return false;
	refuse_probe(id, &NUMBER_PROBE, failure(PORT_RESERVED, number, IPPORT_RESERVED));
	return true;
}

static int claim_number(struct cma_id *id, union cma_address *address, uint32_t port)
{
	struct cma_claim claim = { .host = id->host,
		                   .space = id->route.space,
		                   .number = cma_address_number(address),
		                   .family = address->family,
		                   .port = port,
		                   .added = cma_address_added(cma_fabric(id), address) };
	const bool family_only =
		id->family_only == CMA_UNSET ? address->family == AF_INET : id->family_only;
	handle_t rival = 0;

	if (address->family == AF_IB && choose_ib_space(claim.space, &address->ib, &claim.space))
		return -EINVAL;
	if (lacks_privilege(id, claim.number))
		return -EACCES;
	const int result = cma_port_claim(&id->cma->ports, &claim, id->reuse, family_only,
	                                  &id->binding, &rival);

	if (result == 0 && claim.number)
		probe_passed(id->cma->process, (uintptr_t)&NUMBER_PROBE);
	if (result == 0)
		cma_address_set_number(address, id->binding->claim.number);
	else if (result != -ENOMEM)
		explain_clash(id, claim.number, rival);
	return result;
}

static int refuse_foreign(const struct cma_id *id, const union cma_address *address, uint32_t port)
{
	union cma_address own = *address;

	cma_address_set_source(&own, cma_fabric(id), cma_host(id)->main_port, address);
	refuse_probe(id, &ADDRESS_PROBE,
	             failure(FOREIGN_ADDRESS, cma_address_text(address).text,
	                     port == NO_INDEX ? "no host" : port_host(cma_fabric(id), port)->name,
	                     cma_address_text(&own).text));
	return -EADDRNOTAVAIL;
}

int cma_bind(struct cma_id *id, const union cma_address *address)
{
	union cma_address bound = *address;
	uint32_t port;

	if (!cma_address_size(address))
		return -EAFNOSUPPORT;
	int result = cma_require(id, CMA_STATE_IDLE);

	if (result)
		return result;
	const enum cma_place place = cma_address_place(cma_fabric(id), address, &port);

	if (place == CMA_PLACE_UNKNOWN ||
	    (place == CMA_PLACE_PORT && port_host(cma_fabric(id), port) != cma_host(id)))
		return refuse_foreign(id, address, port);
	const uint32_t bound_port = place == CMA_PLACE_MACHINE ? cma_host(id)->main_port : port;

	if (port_is_unplugged(cma_fabric(id), bound_port)) {
		refuse_probe(id, &ADDRESS_PROBE,
		             failure(ADDRESS_UNPLUGGED, cma_address_text(address).text,
		                     name_port_node(cma_fabric(id), bound_port)));
		return -EADDRNOTAVAIL;
	}
	if (place == CMA_PLACE_PORT && cma_lacks_gid(id, port, address)) {
		refuse_probe(id, &ADDRESS_PROBE,
		             failure(ADDRESS_WITHOUT_GID, cma_address_text(address).text,
		                     name_port_node(cma_fabric(id), port)));
		return -ENODEV;
	}
	result = (cma_address_number(address) ? cma_point(id, "bind_addr", EADDRINUSE) : 0)
	                 ?: claim_number(id, &bound, port);
	if (result)
		return result;
	if (place != CMA_PLACE_ANY)
		probe_passed(id->cma->process, (uintptr_t)&ADDRESS_PROBE);
	/* As on Linux, a wildcard or loopback address picks no adapter, and any other does. */
	id->route.port = bound_port;
	/* Programs tell peers the address that they read back, and there it must mean this host. */
	if (place == CMA_PLACE_MACHINE && id->route.port != NO_INDEX)
		cma_address_set_source(&bound, cma_fabric(id), id->route.port, address);
	id->route.source = bound;
	id->place = place;
	id->state = CMA_STATE_BOUND;
	return 0;
}

static void set_ib_address(union cma_address *address, const struct gid *gid,
                           const struct path *path)
{
	*address = (union cma_address){ .ib = { .sib_family = AF_IB,
		                                .sib_pkey = htobe16(path->pkey),
		                                .sib_flowinfo = htobe32(path->flow_label) } };
	memcpy(&address->ib.sib_addr, gid->raw, sizeof(gid->raw));
}

static void read_ib_addresses(struct cma_route *route, const struct cm_request *request)
{
	set_ib_address(&route->source, &request->path.sgid, &request->path);
	set_ib_address(&route->destination, &request->path.dgid, &request->path);
	route->source.ib.sib_sid = htobe64(request->service_id);
	route->source.ib.sib_sid_mask = UINT64_MAX;
}

/* Takes our header off `data`. */
static bool read_ip_addresses(struct cma_id *id, const struct cm_request *request,
                              struct cm_data *data)
{
	const struct fabric *fabric = cma_fabric(id);
	struct cma_route *route = &id->route;
	const size_t size = cma_header_size(route->space);

	if (!cma_header_decode(route->space, data->bytes, &route->destination, &route->source))
		return false;
	const uint32_t asked_for = cma_address_port(fabric, &route->source);

	/* After a redirect the header names another port than the one that the peer has reached. */
	if (asked_for != NO_INDEX && asked_for != request->port)
		cma_address_set_port(&route->source, &fabric->ports[request->port]);
	cma_address_set_number(&route->source, (uint16_t)request->service_id);
	*data = (struct cm_data){ (const uint8_t *)data->bytes + size, data->size - size };
	return true;
}

static bool reject_request(struct cma_id *listener, struct cma_id *id, const char *cause)
{
	process_report(listener->cma->process, BAD_REQUEST,
	               cma_address_number(&listener->route.source), cause);
	cma_reject(id, CM_REJ_CONSUMER, CM_NO_DATA);
	cma_destroy(id);
	return true;
}

static bool offer_request(struct cma_id *listener, struct cma_id *id,
                          const struct cm_request *request)
{
	struct cma_event event = { .kind = CMA_CONNECT_REQUEST,
		                   .offer = request->offer,
		                   .retry_count = request->retry_count };

	if (request->qp_type != listener->route.qp_type)
		return reject_request(listener, id, "the two ends have different types of QP.");
	if (listener->route.source.family == AF_IB)
		read_ib_addresses(&id->route, request);
	else if (!read_ip_addresses(id, request, &event.offer.data))
		return reject_request(
			listener, id,
			"it has no valid IP header. Use the same address family at both ends.");
	if (listener->client->request(listener->client, id, &event))
		return true;
	id->connection = NULL;
	cma_destroy(id);
	return false;
}

static bool take_request(struct cm_server *server, struct cm_id *connection,
                         const struct cm_request *request)
{
	struct cma_id *listener = container_of(server, struct cma_id, server), *id;

	if (cma_create(listener->cma, listener->route.space, listener->route.qp_type, NULL, &id))
		return false;
	id->state = CMA_STATE_CONNECTING;
	id->connection = connection;
	id->route.port = request->port;
	id->route.peer = request->path.dgid;
	id->route.paths[id->route.path_count++] = request->path;
	if (request->alternate)
		id->route.paths[id->route.path_count++] = *request->alternate;
	cm_set_client(connection, &id->cm_client);
	return offer_request(listener, id, request);
}

static struct cm_service service_of(const struct cma_id *id)
{
	const struct cma_claim *claim = &id->binding->claim;
	const bool both_families = claim->family == AF_INET6 && id->place == CMA_PLACE_ANY &&
	                           !id->binding->family_only;
	struct cm_service service = { .id = cma_service_id(claim->space, claim->number),
		                      .host = id->binding->claim.host,
		                      .port = claim->port,
		                      .any_user = id->any_user,
		                      .datagram = id->route.qp_type == IBV_QPT_UD };

	if (claim->family != AF_IB && !both_families)
		cma_header_match(claim->space, claim->family, &service);
	if (claim->family != AF_IB && id->place == CMA_PLACE_PORT)
		cma_header_match_address(claim->space, &claim->added, &service);
	return service;
}

int cma_listen(struct cma_id *id)
{
	handle_t rival = 0;
	int result = id->state == CMA_STATE_IDLE
	                     ? cma_bind(id, &(union cma_address){ .ib.sib_family = AF_INET })
	                     : cma_require(id, CMA_STATE_BOUND);

	result = result ?: cma_point(id, "listen", ENOMEM);
	if (result)
		return result;
	result = cma_port_make_exclusive(&id->cma->ports, id->binding, &rival);
	if (result) {
		explain_clash(id, id->binding->claim.number, rival);
		return result;
	}
	const struct cm_service service = service_of(id);

	id->server.request = take_request;
	result = cm_listen(id->cma->cm, &service, &id->server, &id->listener);
	if (result == 0)
		id->state = CMA_STATE_LISTENING;
	return result;
}
