/* Listeners: records in the segment, indexed by host and service ID. */
#include "cm/conn.h"

#include <errno.h>
#include <stdlib.h>

enum {
	LISTENER_BUCKETS = 1 << 12
};

int listener_index_open(struct index *index, const struct fabric *fabric)
{
	return index_open(index, &fabric->segment, AREA_CM_LISTENER_INDEX, POOL_CM_LISTENER,
	                  LISTENER_BUCKETS);
}

static uint64_t key_of(uint32_t host, uint64_t service_id)
{
	return mix64(host) ^ service_id;
}

static bool serves(const struct fabric *fabric, const struct listener_record *listener,
                   uint32_t host, uint64_t service_id)
{
	return listener->service.id == service_id && listener->service.host == host &&
	       process_alive(&fabric->segment, record_owner(&listener->record));
}

static bool matches_address(const struct fabric *fabric, const struct cm_service *service,
                            uint32_t port, const struct cm_message *request)
{
	struct address_change added;
	struct in6_addr ip;

	memcpy(&ip, request->private_data + service->match.address_at, sizeof(ip));
	if (IN6_IS_ADDR_V4COMPAT(&ip))
		ip = ipv4_mapped((struct in_addr){ ip.s6_addr32[3] });
	const struct gid wanted = gid_from_ipv6(&ip);

	/* After a redirect it is another port's. */
	return address_find_added(fabric, &wanted, &added) && added.port == port
	               ? gid_equal(&wanted, &service->match.added)
	               : gid_is_zero(&service->match.added);
}

static bool matches(const struct fabric *fabric, const struct cm_service *service, uint32_t port,
                    const struct cm_message *request)
{
	const uint8_t byte = request->private_data[service->match.at % CM_PRIVATE_MAX];

	return service->datagram == (request->kind == CM_SIDR_REQ) &&
	       (service->port == NO_INDEX || service->port == port) &&
	       (byte & service->match.mask) == service->match.value &&
	       (!service->match.address_at || matches_address(fabric, service, port, request));
}

/* The narrowest wins. Among equals the request decides, in the same way wherever it is asked. */
static uint64_t rank(const struct listener_record *listener, const struct cm_message *request)
{
	const struct cm_service *service = &listener->service;
	const uint64_t narrowness = 2 * (service->port != NO_INDEX) + (service->match.mask != 0);
	const uint64_t pair = (uint64_t)record_handle(&listener->record) << 32 | request->local_id;

	return narrowness << 32 | (uint32_t)mix64(pair);
}

struct listener_record *listener_for(const struct cm *cm, uint32_t port,
                                     const struct cm_message *request)
{
	const uint32_t host = port_node(cm->fabric, port)->host;
	const uint64_t id =
		request->kind == CM_REQ ? request->req.service_id : request->sidr_req.service_id;
	struct listener_record *best = NULL;

	index_for_each(struct listener_record, listener, &cm->listener_index, key_of(host, id))
		if (serves(cm->fabric, listener, host, id) &&
		    matches(cm->fabric, &listener->service, port, request) &&
		    (!best || rank(listener, request) > rank(best, request)))
			best = listener;
	return best;
}

bool cm_is_listening_on(const struct fabric *fabric, const struct selection *ports,
                        uint64_t service_id)
{
	struct index index;

	if (listener_index_open(&index, fabric))
		return false;
	index_for_each(struct listener_record, listener, &index, key_of(ports->host, service_id)) {
		const uint32_t port = listener->service.port;

		if (serves(fabric, listener, ports->host, service_id) &&
		    (port == NO_INDEX || selection_has(fabric, ports, port)))
			return true;
	}
	return false;
}

bool cm_is_listening(const struct fabric *fabric, uint32_t host, uint64_t service_id)
{
	const struct selection ports = ports_of_host(host);

	return cm_is_listening_on(fabric, &ports, service_id);
}

static bool has_duplicate(const struct cm *cm, const struct listener_record *ours)
{
	const struct cm_service *service = &ours->service;

	index_for_each(struct listener_record, other, &cm->listener_index,
	               key_of(service->host, service->id))
		if (other != ours && serves(cm->fabric, other, service->host, service->id) &&
		    !(other->service.shared && service->shared) &&
		    other->service.port == service->port &&
		    other->service.datagram == service->datagram &&
		    memcmp(&other->service.match, &service->match, sizeof(service->match)) == 0)
			return true;
	return false;
}

/* Looking again after entering means that two rivals cannot both win. */
static int publish(const struct cm *cm, const struct listener_record *shared)
{
	if (has_duplicate(cm, shared))
		return -EADDRINUSE;
	if (!index_insert(&cm->listener_index, key_of(shared->service.host, shared->service.id),
	                  record_handle(&shared->record)))
		return -ENOMEM;
	return has_duplicate(cm, shared) ? -EADDRINUSE : 0;
}

static int claim(struct cm *cm, const struct cm_service *service, struct cm_listener *listener,
                 struct listener_record **result)
{
	if (cm->process->defunct)
		return -EIO;
	if (service->host >= cm->fabric->root->host_count)
		return -EINVAL;
	struct listener_record *shared =
		pool_claim(cm->segment, POOL_CM_LISTENER, sizeof(*shared), cm->process->handle);

	if (!shared)
		return -ENOMEM;
	shared->service = *service;
	shared->mark = 0;
	shared->cookie = (uintptr_t)listener;
	const int error = publish(cm, shared);

	if (error)
		pool_release(cm->segment, POOL_CM_LISTENER, &shared->record);
	*result = shared;
	return error;
}

int cm_listen(struct cm *cm, const struct cm_service *service, struct cm_server *server,
              struct cm_listener **result)
{
	struct cm_listener *listener = malloc(sizeof(*listener));

	if (!listener)
		return -ENOMEM;
	*listener = (struct cm_listener){ .cm = cm, .server = server };
	const int error = claim(cm, service, listener, &listener->shared);

	if (error) {
		free(listener);
		return error;
	}
	list_append(&cm->listeners, &listener->link);
	*result = listener;
	return 0;
}

void cm_unlisten(struct cm_listener *listener)
{
	if (!listener->cm->process->inherited)
		pool_release(listener->cm->segment, POOL_CM_LISTENER, &listener->shared->record);
	list_remove(&listener->link);
	free(listener);
}

void cm_set_kernel_server(struct cm *cm, struct cm_server *server)
{
	cm->kernel_server = server;
}

int cm_kernel_listen(struct cm *cm, const struct cm_service *service, handle_t *listener)
{
	struct listener_record *shared;
	const int error = claim(cm, service, NULL, &shared);

	if (!error)
		*listener = record_handle(&shared->record);
	return error;
}

void cm_kernel_transfer(struct cm *cm, handle_t listener, handle_t from, handle_t to)
{
	struct listener_record *shared = pool_find(cm->segment, POOL_CM_LISTENER, listener);

	if (shared)
		pool_transfer(&shared->record, from, to);
}

void cm_kernel_unlisten(struct cm *cm, handle_t listener)
{
	struct listener_record *shared = pool_find(cm->segment, POOL_CM_LISTENER, listener);

	if (shared)
		pool_release(cm->segment, POOL_CM_LISTENER, &shared->record);
}
