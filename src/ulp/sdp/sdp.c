/* A process's sockets: their records, its views of them, and the notices about them. */
#include "ulp/sdp/socket.h"

#include <stdlib.h>
#include <string.h>

/* One number for all, since a QP keeps its own when it changes hands. */
#define SDP_PD UINT32_C(0x53445000)

const struct sdp_options SDP_DEFAULT_OPTIONS = {
	.send_buffer = 2 << 20,
	.receive_buffer = 128 << 10,
	.low_water = 1,
	.keepalive_seconds = 7200,
};

bool socket_post_notice(struct sdp *sdp, handle_t to, handle_t socket, const void *bytes,
                        size_t size)
{
	return process_post(sdp->process, to,
	                    &(struct message){ MESSAGE_SDP_NOTICE, socket, bytes, size });
}

void socket_notify(struct sdp *sdp, struct socket_record *record)
{
	socket_post_notice(sdp, record_owner(&record->record), record_handle(&record->record), "",
	                   0);
}

/* While this thread posts: the socket that its request has reached. */
static _Thread_local struct {
	bool posting, solicited;
	struct socket_record *record;
} reached;

static void announce_arrival(struct sdp *sdp, struct socket_record *record, bool solicited)
{
	struct wait_queue *wait_queue = &record->wait_queue;

	wait_queue_wake(sdp, record);
	if ((solicited || wait_queue->wakes_helper) && !wait_queue->notified &&
	    !atomic_exchange(&wait_queue->notified, true))
		socket_notify(sdp, record);
}

static void on_completion(struct completion_hook *hook, offset_t context, bool solicited)
{
	struct sdp *sdp = container_of(hook, struct sdp, hook);
	struct socket_record *record = segment_at(&sdp->fabric->segment, context);

	if (!reached.posting || (reached.record && reached.record != record)) {
		announce_arrival(sdp, record, solicited);
		return;
	}
	reached.record = record;
	reached.solicited |= solicited;
}

/* A thread that is woken may take our CPU, and would then wait for us to leave its adapter. */
int socket_post(struct sdp_socket *socket, struct ibv_send_wr *request)
{
	struct ibv_send_wr *bad;

	reached.record = NULL;
	reached.solicited = false;
	reached.posting = true;
	const int result = qp_post_send(socket->qp, request, &bad);

	reached.posting = false;
	if (reached.record && unlikely(socket->splits_write) && !reached.solicited)
		socket->unannounced = reached.record;
	else if (reached.record)
		announce_arrival(socket->sdp, reached.record, reached.solicited);
	return result;
}

void socket_finish_write(struct sdp_socket *socket)
{
	if (socket->unannounced)
		announce_arrival(socket->sdp, socket->unannounced, false);
	socket->unannounced = NULL;
	socket->splits_write = false;
}

/*
 * A notice about a socket is a call if it has bytes. Without a socket, one byte asks the supervisor
 * to watch for stopped owners, and none to service all that it owns.
 */
static void take_notice(struct message_handler *handler, const struct message *message)
{
	struct sdp *sdp = container_of(handler, struct sdp, notices);

	if (message->size == 1)
		unsent_watch(sdp);
	else if (message->size)
		call_answer(sdp, message);
	else if (message->argument)
		sdp_review(sdp, message->argument);
	else
		ownership_adopt_all(sdp);
}

static void on_news(struct process_hooks *hooks, enum process_news news)
{
	struct sdp *sdp = container_of(hooks, struct sdp, hooks);

	if (news != NEWS_FABRIC_LOST)
		return;
	list_for_each(struct sdp_socket, socket, &sdp->all, link) {
		if (!socket->owned) {
			wait_queue_wake_changed(sdp, socket->shared);
		} else if (!socket->shared->is_listener) {
			socket_enter(socket);
			socket_end(socket, ECONNRESET);
			socket_leave_locked(socket);
		}
	}
}

static void close_sdp(struct process_hooks *hooks)
{
	struct sdp *sdp = container_of(hooks, struct sdp, hooks);

	list_for_each(struct sdp_socket, socket, &sdp->all, link) {
		process_cancel_timer(sdp->process, &socket->timer);
		free(socket);
	}
	process_cancel_timer(sdp->process, &sdp->watch_timer);
	free(sdp->sockets);
	free(sdp->pds);
	free(sdp);
}

static void on_process_exit(struct process_hooks *hooks)
{
	sdp_at_exit(container_of(hooks, struct sdp, hooks));
}

int sdp_open(struct process *process, struct hca *hca, struct cm *cm, struct cma *cma,
             struct sdp **opened)
{
	struct sdp *sdp = malloc(sizeof(*sdp));

	if (!sdp)
		return -ENOMEM;
	*sdp = (struct sdp){ .process = process,
		             .fabric = process->fabric,
		             .hca = hca,
		             .cm = cm,
		             .cma = cma,
		             .hook.added = on_completion,
		             .notices.receive = take_notice,
		             .server.request = listener_take_request,
		             .hooks = { on_news, on_process_exit, close_sdp,
		                        .rescue = sockets_rescue } };
	list_init(&sdp->all);
	hca_set_completion_hook(hca, &sdp->hook);
	process_lock(process);
	process_set_handler(process, MESSAGE_SDP_NOTICE, &sdp->notices);
	cm_set_kernel_server(cm, &sdp->server);
	process_add_hooks(process, &sdp->hooks);
	process_unlock(process);
	*opened = sdp;
	return 0;
}

struct pd *sdp_pd(struct sdp *sdp, uint32_t node)
{
	struct pd *pd = &sdp->pds[node];

	if (pd->number != SDP_PD)
		*pd = (struct pd){ .node = node, .number = SDP_PD };
	return pd;
}

static bool prepare_tables(struct sdp *sdp)
{
	sdp->sockets = sdp->sockets ?: calloc(POOL_CAPACITY, sizeof(*sdp->sockets));
	sdp->pds = sdp->pds ?: calloc(sdp->fabric->root->node_room, sizeof(*sdp->pds));
	if (!sdp->sockets || !sdp->pds)
		return false;
	sdp->own_memory = kernel_region_open(sdp->hca, sdp_pd(sdp, 0), NULL, UINT64_MAX,
	                                     IBV_ACCESS_LOCAL_WRITE);
	return sdp->own_memory;
}

struct sdp_socket *socket_view(struct sdp *sdp, struct socket_record *record)
{
	const handle_t handle = record_handle(&record->record);

	if (!sdp->own_memory && !prepare_tables(sdp))
		return NULL;
	struct sdp_socket **entry = &sdp->sockets[handle_index(handle)];

	if (*entry && (*entry)->handle == handle)
		return *entry;
	struct sdp_socket *socket = malloc(sizeof(*socket));

	if (!socket)
		return NULL;
	*socket = (struct sdp_socket){ .sdp = sdp,
		                       .shared = record,
		                       .handle = handle,
		                       .timer.expired = timers_expire,
		                       .client.event = setup_on_event };
	list_append(&sdp->all, &socket->link);
	*entry = socket;
	return socket;
}

void socket_forget(struct sdp_socket *socket)
{
	struct sdp_socket **entry = &socket->sdp->sockets[handle_index(socket->handle)];

	if (socket->owned || socket->attachments)
		return;
	if (*entry == socket)
		*entry = NULL;
	list_remove(&socket->link);
	free(socket);
}

struct sdp_socket *socket_create(struct sdp *sdp, const struct sdp_options *options,
                                 enum sdp_state state)
{
	struct socket_record *record = pool_claim(&sdp->fabric->segment, POOL_SDP_SOCKET,
	                                          sizeof(*record), sdp->process->handle);

	if (!record)
		return NULL;
	memset(&record->record + 1, 0, sizeof(*record) - sizeof(record->record));
	if (state != SDP_ACCEPTING)
		holders_add(&record->holders, sdp->process->handle);
	record->host = sdp->process->host;
	record->is_listener = state == SDP_LISTENING;
	record->state = state;
	record->options = RACY_READ(*options);
	record->connection.source.mode = record->connection.sink.mode = SDP_COMBINED;
	struct sdp_socket *socket = socket_view(sdp, record);

	if (socket)
		socket->owned = true;
	else
		pool_release(&sdp->fabric->segment, POOL_SDP_SOCKET, &record->record);
	return socket;
}

struct sdp_socket *sdp_attach(struct sdp *sdp, handle_t handle)
{
	struct socket_record *record = socket_find(sdp->fabric, handle);

	process_lock(sdp->process);
	struct sdp_socket *socket = record ? socket_view(sdp, record) : NULL;

	if (socket)
		socket->attachments++;
	process_unlock(sdp->process);
	return socket;
}

void sdp_detach(struct sdp_socket *socket)
{
	struct process *process = socket->sdp->process;

	process_lock(process);
	socket->attachments--;
	socket_forget(socket);
	process_unlock(process);
}

static void summarise(const struct socket_record *record, struct sdp_summary *summary)
{
	const struct connection *connection = &record->connection;

	*summary = (struct sdp_summary){
		.host = record->host,
		.handle = record_handle(&record->record),
		.owner = record_owner(&record->record),
		.state = record->state,
		.route = record->route,
		.is_listener = record->is_listener,
		.is_shut = connection->shut_write,
		.ends = record->ends,
		.mtu = connection->mtu,
		.send_mode = connection->source.mode,
		.receive_mode = connection->sink.mode,
		.sent = connection->source.total,
		.received = connection->sink.total + connection->sink.buffered,
		.sent_zero_copy = connection->source.zero_copied,
		.received_zero_copy = connection->sink.zero_copied,
	};
}

bool sdp_next_summary(const struct fabric *fabric, uint32_t *index, struct sdp_summary *summary)
{
	const struct socket_record *record = pool_next(&fabric->segment, POOL_SDP_SOCKET, index);

	if (record)
		summarise(record, summary);
	return record;
}

bool sdp_summarise(const struct fabric *fabric, handle_t socket, struct sdp_summary *summary)
{
	const struct socket_record *record = socket_find(fabric, socket);

	return record && RACY_READ((summarise(record, summary), true));
}

bool sdp_find(const struct fabric *fabric, uint64_t identity, uint32_t *index,
              struct sdp_summary *summary)
{
	const uint32_t count = identity ? pool_size(&fabric->segment, POOL_SDP_SOCKET) : 0;

	for (uint32_t i = 0; i < count; i++) {
		const uint32_t at = (*index + i) % count;
		const struct socket_record *record = pool_at(&fabric->segment, POOL_SDP_SOCKET, at);

		if (record->identity == identity &&
		    sdp_summarise(fabric, record_handle(&record->record), summary)) {
			*index = at;
			return true;
		}
	}
	return false;
}
