/*
 * Making and ending a connection: the Hello in the REQ, and the HelloAck in the REP. The CM has
 * settled any veto or redirect before we hear of it, so every REJ is final (CA4-43).
 */
#include "cm/cma/header.h"
#include "cm/negotiation/settings.h"
#include "subnet/ethernet.h"
#include "ulp/sdp/socket.h"

enum {
	READS = 4,
	/* The specification's least, and what we keep back from a peer that has plenty. */
	DATA_CREDITS_MIN = 3,
	DATA_CREDITS = 5,
	MAJOR_VERSION = 0xf0,
};

static int move_qp(struct sdp_socket *socket, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	return cm_qp_attr(socket->id, &attr, &mask) ?: qp_modify(socket->qp, &attr, mask);
}

static int make_qp(struct sdp_socket *socket, uint32_t port)
{
	struct sdp *sdp = socket->sdp;
	struct connection *connection = connection_of(socket);
	struct pd *pd = sdp_pd(sdp, sdp->fabric->ports[port].node);
	uint32_t entries = BUFFERS + SENDS;
	int result = cq_create(sdp->hca, pd->node, &entries, NULL, NULL, &socket->cq);

	if (result)
		return result;
	cq_hook(socket->cq, segment_offset(&sdp->fabric->segment, socket->shared));
	struct qp_setup setup = {
		.type = IBV_QPT_RC,
		.pd = pd,
		.send_cq = socket->cq,
		.recv_cq = socket->cq,
		.cap = { .max_send_wr = 2 * SENDS,
		         .max_recv_wr = BUFFERS,
		         .max_send_sge = 2,
		         .max_recv_sge = 1 },
	};

	result = qp_create(sdp->hca, &setup, &socket->qp);
	if (result)
		return result;
	socket->shared->qpn = qp_number(socket->qp);
	connection->node = pd->node;
	connection->qp_handles =
		qp_handles_of(socket->qp, kernel_region_open_on_segment(sdp->hca, pd));
	return connection->qp_handles.region_key ? 0 : -ENOMEM;
}

static struct cm_offer offer_of(struct sdp_socket *socket, enum sdp_mid mid, uint8_t *bytes)
{
	const size_t size = sdp_header_size(mid);
	const struct adapter_model *model =
		adapter_of(socket->sdp->fabric, connection_of(socket)->node);

	connection_of(socket)->granted = BUFFERS;
	sdp_encode(
		&(struct sdp_message){ .mid = mid,
	                               .buffers = BUFFERS,
	                               .length = (uint32_t)size,
	                               .version = SDP_VERSION,
	                               .max_adverts = 1,
	                               .desired_size = BUFFER_MIN,
	                               .size = BUFFER_MIN,
	                               .from_localhost = socket->shared->ends.client_is_localhost },
		bytes);
	return (struct cm_offer){ .qpn = qp_number(socket->qp),
		                  .responder_resources = (uint8_t)MIN(READS, model->max_qp_rd_atom),
		                  .initiator_depth =
		                          (uint8_t)MIN(READS, model->max_qp_init_rd_atom),
		                  .data = { bytes, size } };
}

static bool is_on_loopback(const union cma_address *address)
{
	return address->family == AF_INET &&
	       ntohl(address->in.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

union cma_address sdp_mapped(const union cma_address *address)
{
	return (union cma_address){ .in6 = { AF_INET6, address->in.sin_port,
		                             .sin6_addr = ipv4_mapped(address->in.sin_addr) } };
}

bool sdp_is_wildcard(const union cma_address *address)
{
	return address->family == AF_INET
	               ? address->in.sin_addr.s_addr == INADDR_ANY
	               : address->family == AF_INET6 &&
	                         IN6_IS_ADDR_UNSPECIFIED(&address->in6.sin6_addr);
}

union cma_address sdp_name(const struct sdp_ends *ends, bool peer)
{
	union cma_address address = peer ? ends->peer : ends->local;

	if (ends->client_is_localhost && peer != ends->is_client)
		cma_address_set_loopback(&address);
	return address;
}

static int read_hello(struct sdp_socket *socket, enum sdp_mid mid, const struct cm_offer *offer)
{
	struct connection *connection = connection_of(socket);
	struct sdp_ends *ends = &socket->shared->ends;
	struct sdp_message message;

	if (!sdp_decode(offer->data.bytes, offer->data.size, &message) || message.mid != mid ||
	    (message.version ^ SDP_VERSION) & MAJOR_VERSION || !message.max_adverts ||
	    message.buffers < DATA_CREDITS_MIN || message.size <= SDP_HEADER_MAX) {
		socket_refuse(socket, "a Hello or HelloAck of another version, or without buffers");
		return -EPROTO;
	}
	if (mid == SDP_HELLO)
		ends->client_is_localhost = message.from_localhost &&
		                            is_on_loopback(&ends->local) &&
		                            is_on_loopback(&ends->peer);
	socket->shared->peer_qpn = offer->qpn;
	connection->credits = message.buffers;
	/* With DATA_CREDITS_MIN, two full ends would answer each other's credit updates for ever.
	 */
	connection->data_credits =
		message.buffers > 2 * DATA_CREDITS ? DATA_CREDITS : DATA_CREDITS_MIN;
	connection->source.buffer_size = MIN(message.size, BUFFER_MAX);
	return 0;
}

/* Receives are posted in INIT, before the Hello or HelloAck grants them. */
static int start_receiving(struct sdp_socket *socket)
{
	return move_qp(socket, IBV_QPS_INIT) ?: buffers_provide(socket) ? 0 : -ENOMEM;
}

static int start_sending(struct sdp_socket *socket)
{
	struct path path;
	const int result = move_qp(socket, IBV_QPS_RTR) ?: move_qp(socket, IBV_QPS_RTS)
	                                                ?: cm_path(socket->id, &path);

	if (!result)
		connection_of(socket)->mtu = path.mtu;
	connection_of(socket)->cm_connection = cm_connection(socket->id);
	return result;
}

int setup_accept(struct sdp_socket *socket, const struct cm_request *request)
{
	uint8_t hello_ack[SDP_HELLO_ACK_SIZE];
	const int result = read_hello(socket, SDP_HELLO, &request->offer)
	                           ?: make_qp(socket, request->port)
	                           ?: start_receiving(socket) ?: start_sending(socket);

	if (result)
		return result;
	const struct cm_offer offer = offer_of(socket, SDP_HELLO_ACK, hello_ack);

	return cm_accept(socket->id, &offer);
}

static void open_for_data(struct sdp_socket *socket)
{
	socket->shared->state = SDP_OPEN;
	connection_of(socket)->abort_at = 0;
	socket->changed = true;
}

static void take_reply(struct sdp_socket *socket, const struct cm_offer *offer)
{
	if (read_hello(socket, SDP_HELLO_ACK, offer) || start_sending(socket) ||
	    cm_establish(socket->id, CM_NO_DATA))
		socket_end(socket, ECONNREFUSED);
	else
		open_for_data(socket);
}

void setup_on_event(struct cm_client *client, const struct cm_event *event)
{
	struct sdp_socket *socket = container_of(client, struct sdp_socket, client);

	socket_enter(socket);
	const struct connection *connection = connection_of(socket);
	const enum sdp_state state = socket->shared->state;

	if (event->kind == CM_EVENT_REPLY && state == SDP_CONNECTING)
		take_reply(socket, &event->offer);
	else if (event->kind == CM_EVENT_ESTABLISHED && state == SDP_ACCEPTING)
		open_for_data(socket);
	else if (event->kind == CM_EVENT_TIMED_OUT)
		socket_end(socket, ETIMEDOUT);
	else if (event->kind == CM_EVENT_REJECTED && state == SDP_CONNECTING)
		socket_end(socket, ECONNREFUSED);
	else if (event->kind == CM_EVENT_DREQ && connection->got_disconn &&
	         connection->sent_disconn)
		socket_end(socket, 0);
	else if (event->kind == CM_EVENT_DREQ || event->kind == CM_EVENT_REJECTED)
		socket_lose_peer(socket);
	/* A setup that has failed is not worth accepting. */
	if (state == SDP_ACCEPTING && socket->shared->state == SDP_CLOSED &&
	    event->kind != CM_EVENT_DREQ && !connection->sink.buffered)
		socket->shared->unaccepted = 0;
	socket_leave_locked(socket);
}

void setup_undo(struct sdp_socket *socket)
{
	struct connection *connection = connection_of(socket);
	struct source *source = &connection->source;

	if (socket->resolver)
		cma_destroy(socket->resolver);
	if (socket->id) {
		/* If the peer's RTU is late or lost, it should get a DREQ and not a REJ. */
		if (connection->received)
			cm_notify(socket->id, IBV_EVENT_COMM_EST);
		cm_destroy(socket->id);
	}
	if (socket->qp) {
		qp_destroy(socket->qp);
		socket->changed = true;
	}
	if (socket->cq)
		cq_destroy(socket->cq);
	kernel_region_close(socket->sdp->hca, connection->qp_handles.region_key);
	if (!socket->shared->other_end)
		queue_clear(&source->queue, socket->sdp->fabric);
	source->posted = connection->send_count = 0;
	connection->qp_handles = (struct qp_handles){ 0 };
	connection->cm_connection = 0;
	socket->resolver = NULL;
	socket->id = NULL;
	socket->qp = NULL;
	socket->cq = NULL;
	adverts_release_copies(socket);
}

static int send_hello(struct sdp_socket *socket, const struct cma_route *route)
{
	struct sdp_ends *ends = &socket->shared->ends;
	const uint16_t number = cma_address_number(&ends->local);
	uint8_t hello[SDP_HELLO_SIZE];
	const int result = make_qp(socket, route->port);

	if (result)
		return result;
	ends->local = route->source;
	ends->peer = route->destination;
	ends->client_is_localhost &= is_on_loopback(&ends->local) && is_on_loopback(&ends->peer);
	cma_address_set_number(&ends->local, number);
	const struct cm_request request = {
		.port = route->port,
		.service_id = cma_address_service(&ends->peer, CMA_SPACE_SDP),
		.qp_type = IBV_QPT_RC,
		.path = route->paths[0],
		.retry_count = RETRY_COUNT,
		.offer = offer_of(socket, SDP_HELLO, hello),
	};

	cma_header_encode(CMA_SPACE_SDP, &ends->local, &ends->peer, hello);
	return cm_connect(socket->sdp->cm, &request, &socket->client, &socket->id)
	               ?: start_receiving(socket);
}

/* CMA finds the path. The connection is made below it, where it can change hands. */
static void on_route(struct cma_client *client, const struct cma_event *event)
{
	struct sdp_socket *socket = container_of(client, struct sdp_socket, resolution);

	if (event->kind == CMA_ADDR_RESOLVED && cma_resolve_route(socket->resolver) == 0)
		return;
	socket_enter(socket);
	if (event->kind != CMA_ROUTE_RESOLVED)
		socket_end(socket, event->status == -ENETUNREACH ? ENETUNREACH : EHOSTUNREACH);
	else if (socket->shared->state == SDP_CONNECTING &&
	         send_hello(socket, cma_route(socket->resolver)))
		socket_end(socket, ENOBUFS);
	cma_destroy(socket->resolver);
	socket->resolver = NULL;
	socket_leave_locked(socket);
}

static int start_connecting(struct sdp_socket *socket, const struct sdp_ends *ends)
{
	union cma_address source = ends->local;

	socket->shared->ends = *ends;
	socket->shared->ends.is_client = true;
	socket->resolution.event = on_route;
	cma_address_set_number(&source, 0);
	return cma_create_on(socket->sdp->cma, socket->shared->host, CMA_SPACE_SDP, IBV_QPT_RC,
	                     &socket->resolution, &socket->resolver)
	               ?: cma_resolve_address(socket->resolver, &source, &ends->peer);
}

void setup_resume(struct sdp_socket *socket)
{
	socket->attachments++; /* the route's event may come at once, and end it */
	if (start_connecting(socket, &socket->shared->ends))
		socket_end(socket, ENOBUFS);
	socket->attachments--;
	if (socket->owned)
		socket_service(socket);
	else
		socket_forget(socket);
}

int sdp_connect(struct sdp *sdp, const struct sdp_ends *ends, const struct sdp_options *options,
                struct sdp_reference *reference)
{
	process_lock(sdp->process);
	struct sdp_socket *socket = socket_create(sdp, options, SDP_CONNECTING);
	const int result = socket ? holders_start(socket, start_connecting(socket, ends), reference)
	                          : -ENOBUFS;

	process_unlock(sdp->process);
	return result;
}

static bool is_localhost(const union cma_address *address)
{
	return address->family == AF_INET ? address->in.sin_addr.s_addr == htonl(INADDR_LOOPBACK)
	                                  : IN6_IS_ADDR_LOOPBACK(&address->in6.sin6_addr);
}

static bool may_answer(const struct fabric *fabric, uint32_t host, uint64_t service)
{
	return cm_is_listening(fabric, host, service) ||
	       setting_get(&fabric->hosts[host], SETTING_CM_REDIRECT) != SETTING_UNSET;
}

bool sdp_is_worth_trying(const struct fabric *fabric, uint32_t host, const union cma_address *peer)
{
	const uint64_t service = cma_address_service(peer, CMA_SPACE_SDP);
	const uint32_t known = cma_address_port(fabric, peer);
	uint32_t port;

	if (known != NO_INDEX)
		return may_answer(fabric, port_node(fabric, known)->host, service);
	/* Only a REQ can tell what listens on another machine. */
	if (fabric_is_networked(fabric) && !is_localhost(peer))
		return true;
	/* Any other address is this host's or nobody's, and to learn which costs system calls. */
	return may_answer(fabric, host, service) &&
	       cma_address_place(fabric, peer, &port) != CMA_PLACE_UNKNOWN;
}
