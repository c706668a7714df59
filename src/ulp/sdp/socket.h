/*
 * Inside a socket. Its owner changes it only between socket_enter and socket_leave, which take in
 * what has arrived and send what is due. Whatever involves the CM or the life of the QP is
 * deferred until after leaving, since the process's lock comes before a socket's.
 *
 * An arrival wakes only the threads that are waiting for the socket. The owner's helper is woken
 * too if the message is solicited, or if `wakes_helper` is set because the socket has work in hand.
 */
#pragma once

#include "base/lock.h"
#include "ulp/sdp/queue.h"
#include "verbs/kernel.h"

#include <errno.h>

enum {
	BUFFERS = 16,
	/* They start small, so that an idle connection is, and grow to fit the peer's writes. */
	BUFFER_MIN = 512,
	BUFFER_MAX = 65536,
	SENDS = 14,
	RETRY_COUNT = 7,
	WATCHERS = 4,
	/* A pool grows somewhat before it is full, so processes' indexes go beyond their limit. */
	HOLDER_WORDS = (PROCESSES_MAX + PROCESSES_MAX / 4) / 64,
	ADVERT_MAX = 4 << 20, /* all of it may have to be queued */
	/* A program that reads less at a time is better served by copies than by Reads. */
	READ_MIN = 32768,
};

/* Control messages that are waiting for credit. */
enum due {
	DUE_READ_COMPLETION = 1 << 0,
	DUE_WRITE_COMPLETION = 1 << 1,
	DUE_SEND_SM = 1 << 2,
	DUE_SOURCE_CANCEL = 1 << 3,
	DUE_SINK_CANCEL = 1 << 4,
	DUE_SINK_CANCEL_ACK = 1 << 5,
	DUE_MODE_CHANGE = 1 << 6,
	DUE_MODE_REQUEST = 1 << 7,
	DUE_RESIZE = 1 << 8,
	DUE_RESIZE_ACK = 1 << 9,
	DUE_DISCONN = 1 << 10, /* it also waits for the data */
};

/* A buffer of the program's in zero copy. It is `open` while the peer may access it. */
struct advert {
	bool open, cancelled;
	uint32_t key, length, moved;
	uint32_t sequence; /* of its message */
	offset_t copy;     /* what stands in for it once its call has returned, or zero */
};

/* What the peer has advertised. Its length is zero if there is none. */
struct offer {
	uint64_t address;
	uint32_t key, length;
};

/* The sending half. */
struct source {
	struct queue queue;
	uint64_t posted;     /* of the queue's bytes, those that are in flight */
	uint64_t total;      /* the stream's bytes that have left */
	uint64_t accepted;   /* the stream's bytes that calls have taken */
	uint64_t urgent_end; /* in the stream, just after the latest urgent byte */
	uint64_t zero_copied;
	uint32_t buffer_size; /* the peer's */
	uint32_t resize_to;   /* asked of the peer, and not yet answered */
	uint32_t size_refused;
	uint32_t flushes; /* empty messages that are to use up the peer's large buffers */
	bool used_large, shrinking;
	uint8_t mode, next_mode;
	uint8_t declines, small_sends; /* in a row: the reasons to change mode */
	struct advert advert;
	struct offer offer;
	uint32_t non_discards, written;
	bool writing;
};

enum urgency {
	URGENT_NONE,
	URGENT_WAITING,
	URGENT_TAKEN,
};

/* The receiving half. Its bytes are in the spill, then in filled buffers, then in the offer. */
struct sink {
	struct buffer {
		offset_t block;
		uint32_t size, start, end;
		bool posted;
	} buffers[BUFFERS];
	offset_t small_buffers; /* in one block; a larger buffer has its own */
	uint8_t filled[BUFFERS], first_filled, filled_count, posted;
	struct queue spill;
	uint64_t buffered;  /* in the spill and in filled buffers */
	uint64_t total;     /* the stream's bytes that have been read */
	uint64_t collected; /* from the peer's queue, and still to be dropped when they arrive */
	uint64_t zero_copied;
	uint64_t peek_length; /* what a waiting MSG_PEEK needs at once */
	uint32_t buffer_size;
	bool resizing;
	bool expects_more; /* the latest message was as long as a buffer that has yet to grow */
	uint8_t mode;
	bool wants_pipe;
	uint64_t urgent_at;
	uint8_t urgency, urgent_byte;
	struct advert advert;
	struct offer offer;
	uint32_t non_discards, read;
	bool reading, declining;
};

/* A work request that was not finished at once. */
struct pending_send {
	enum {
		SEND_MESSAGE,
		SEND_READ,
		SEND_WRITE,
		SEND_PROBE
	} kind;
	uint32_t length;
	uint8_t header[SDP_HEADER_MAX];
};

struct connection {
	struct qp_handles qp_handles;
	handle_t cm_connection; /* for the new owner */
	uint32_t node;
	uint16_t mtu;
	uint32_t sent, received; /* the latest MSeq of each */
	uint32_t credits;
	uint32_t data_credits;           /* the fewest with which data may go */
	uint32_t granted, granted_after; /* our latest Bufs and MSeqAck */
	uint32_t due;
	bool shut_read, shut_write, got_disconn, sent_disconn;
	bool takes_one_write; /* its peer has gone, which TCP would learn only by writing */
	bool orphaned;        /* nobody holds it */
	bool resetting;       /* it will be reset once the bytes that it has accepted have left */
	uint32_t probe_mark;
	nsec_t probe_at, shrink_at, abort_at; /* zero if not due */
	uint8_t first_send, send_count;
	struct pending_send sends[SENDS];
	struct source source;
	struct sink sink;
};

/* Its owner or the supervisor adds connections, and any holder takes them. */
struct listener {
	struct sdp_service service;
	handle_t cm_listener;
	offset_t waiting; /* a ring of slots, each with a position and a handle */
	uint32_t mask;
	_Atomic uint32_t head, tail;
	_Atomic nsec_t turn_ends;
};

/* Who is to be told of an arrival or a change. Senders read it for each message. */
struct wait_queue {
	struct event_count sleepers;
	_Atomic handle_t watchers[WATCHERS];
	_Atomic uint32_t overflow; /* watchers that found no room */
	_Atomic bool wakes_helper, notified;
	_Atomic bool peer_stopped; /* the owner is to call unsent_collect_early */
};

/* A set of processes. Each change is one atomic step, so that no kill can leave it in doubt. */
struct holders {
	_Atomic uint32_t departures; /* counted before each bit is cleared */
	_Atomic uint64_t bits[HOLDER_WORDS];
};

struct socket_record {
	struct record record;
	_Atomic handle_t unaccepted; /* its own handle, while a listener holds it */
	_Atomic(enum sdp_route) route;
	uint32_t host;
	bool is_listener;
	_Atomic uint64_t identity;
	struct sdp_ends ends;
	uint32_t qpn, peer_qpn;
	_Atomic handle_t other_end; /* see unsent.c */
	uint32_t owner_progress;    /* the supervisor's note of the owner's inbox */
	nsec_t arrives_at; /* when a stopped owner's queue reaches the other end, or zero */

	CACHE_ALIGNED struct wait_queue wait_queue;

	CACHE_ALIGNED _Atomic(enum sdp_state) state;
	_Atomic int error;
	_Atomic uint32_t events, input_edges, output_edges, changes;
	/* Its owner is inside, or its QP refers to the owner's memory: a kill leaves it torn. */
	bool busy;
	struct sdp_options options;
	struct listener listener;
	struct connection connection;
	struct holders holders;
};

struct sdp {
	struct process *process;
	const struct fabric *fabric;
	struct hca *hca;
	struct cm *cm;
	struct cma *cma;
	struct completion_hook hook;
	struct message_handler notices;
	struct process_hooks hooks;
	_Atomic nsec_t watch_until; /* the supervisor looks for stopped owners at least so long */
	struct timer watch_timer;
	struct cm_server server;
	_Atomic offset_t spare_call; /* a block for the largest call, or zero */
	struct condition next_call;  /* this and the next two are for sdp_spin_for_call */
	bool has_answered;
	nsec_t spun_at;
	void (*before_request)(void *argument), *hook_argument;

	/* Under the process's lock. The first socket brings them. */
	struct sdp_socket **sockets; /* by their records' indexes */
	struct list all;
	struct pd *pds;      /* by node */
	uint32_t own_memory; /* a window on all of it, for local use */
};

struct sdp_socket {
	struct sdp *sdp;
	struct socket_record *shared;
	handle_t handle;
	struct lock lock;
	_Atomic bool owned;
	bool changed, input_edge, output_edge; /* since it was entered */
	bool source_engaged, sink_engaged;     /* a call is in zero copy */
	handle_t next_owner;                   /* who gets it as soon as it may pass, or zero */
	bool splits_write;                     /* only socket_finish_write wakes the peer */
	struct socket_record *unannounced;     /* the peer that it is to wake */
	struct qp *qp;
	struct cq *cq;
	nsec_t timer_due;

	/* Under the process's lock */
	uint32_t attachments;
	struct list link;
	struct timer timer;
	struct cma_id *resolver;
	struct cma_client resolution;
	struct cm_id *id;
	struct cm_client client;
};

#define for_each_socket(record, fabric)                                                            \
	pool_for_each(struct socket_record, record, &(fabric)->segment, POOL_SDP_SOCKET)

/* NULL if it has gone, or for a handle of zero. */
static inline struct socket_record *socket_find(const struct fabric *fabric, handle_t handle)
{
	return pool_find(&fabric->segment, POOL_SDP_SOCKET, handle);
}

static inline bool socket_is_over(const struct socket_record *record)
{
	const enum sdp_state state = record->state;

	return state == SDP_CLOSED || state == SDP_REFUSED;
}

static inline struct connection *connection_of(const struct sdp_socket *socket)
{
	return &socket->shared->connection;
}

/* The most for one Read or Write. */
static inline uint32_t advert_max(const struct sdp_socket *socket)
{
	return MIN(ADVERT_MAX,
	           adapter_of(socket->sdp->fabric, connection_of(socket)->node)->max_msg_sz);
}

static inline uint8_t *bytes_at(const struct sdp_socket *socket, offset_t at)
{
	return segment_at(&socket->sdp->fabric->segment, at);
}

static inline bool socket_is_live(const struct sdp_socket *socket)
{
	const enum sdp_state state = socket->shared->state;

	return state == SDP_OPEN || state == SDP_ACCEPTING;
}

static inline bool socket_is_engaged(const struct sdp_socket *socket)
{
	return socket->source_engaged || socket->sink_engaged;
}

/* Whether the adapter may be using the source's advert. After a failure, it is until the QP goes.
 */
static inline bool source_is_busy(const struct sdp_socket *socket)
{
	const struct source *source = &connection_of(socket)->source;

	return (source->advert.open || source->writing) && socket->qp;
}

static inline bool sink_is_busy(const struct sdp_socket *socket)
{
	const struct sink *sink = &connection_of(socket)->sink;

	return (sink->advert.open || sink->reading) && socket->qp;
}

static inline bool is_supervisor(const struct sdp *sdp)
{
	return sdp->process->host == NO_INDEX;
}

/* Whether this process must use the real socket instead. */
static inline bool socket_is_remote(const struct sdp_socket *socket)
{
	return unlikely(socket->shared->route == SDP_RELAYED) && !is_supervisor(socket->sdp);
}

/* The stream's length so far: what has left, and what is queued. */
static inline uint64_t source_end(const struct source *source)
{
	return source->total + source->queue.size - source->posted;
}

static inline bool reaches_threshold(const struct sdp_socket *socket, size_t length)
{
	const uint32_t threshold = socket->shared->options.zero_copy_threshold;

	return threshold && length >= threshold;
}

/* sdp.c. Creating, viewing and forgetting need the process's lock. */
/* Owned, not entered, and held by this process unless it is for a listener. NULL without memory. */
struct sdp_socket *socket_create(struct sdp *sdp, const struct sdp_options *options,
                                 enum sdp_state state);
/* Makes the view if there is none. NULL without memory. */
struct pd *sdp_pd(struct sdp *sdp, uint32_t node);
struct sdp_socket *socket_view(struct sdp *sdp, struct socket_record *record);
/* Frees the view unless it is owned or attached. */
void socket_forget(struct sdp_socket *socket);
/* Posts a notice: see take_notice. */
bool socket_post_notice(struct sdp *sdp, handle_t to, handle_t socket, const void *bytes,
                        size_t size);
/* Has the owner, whoever that is, call socket_service. */
void socket_notify(struct sdp *sdp, struct socket_record *record);
/* Posts to the QP of an entered socket, and wakes the peer once the adapter is left. */
int socket_post(struct sdp_socket *socket, struct ibv_send_wr *request);
void socket_finish_write(struct sdp_socket *socket);

/* socket.c */
/* False if another process owns it: see call.c. */
bool socket_enter(struct sdp_socket *socket);
/* Returns the count of changes as it stood. */
uint32_t socket_leave(struct sdp_socket *socket);
/* Leaves it under the process's lock, and does the deferred work. It may be gone afterwards. */
void socket_leave_locked(struct sdp_socket *socket);
/* For its owner: enters, and leaves as socket_leave_locked. */
void socket_service(struct sdp_socket *socket);
/* The connection is over. `error` is positive, or zero after a graceful close. */
void socket_end(struct sdp_socket *socket, int error);
/* As a TCP reset arriving, and as one being sent. */
void socket_reset(struct sdp_socket *socket);
void socket_abort(struct sdp_socket *socket, int error);
/* The other end has gone. Takes the bytes that it has left, and resets unless that is the end. */
void socket_lose_peer(struct sdp_socket *socket);
/* Aborts behind the bytes that it has accepted, which TCP would have delivered by now. */
void socket_abort_after_send(struct sdp_socket *socket);
/* Notes in the journal what the peer did wrong, and aborts. */
void socket_refuse(struct sdp_socket *socket, const char *offence);

/* timers.c */
void timers_update(struct sdp_socket *socket);
void timers_expire(struct timer *timer);

/* setup.c. These need the process's lock. */
void setup_on_event(struct cm_client *client, const struct cm_event *event);
/* Answers a REQ. The socket is new. */
int setup_accept(struct sdp_socket *socket, const struct cm_request *request);
/* Starts the search for a route again, which its last owner gave up. It may be gone afterwards. */
void setup_resume(struct sdp_socket *socket);
/* Destroys the QP, and has the CM end the connection. */
void setup_undo(struct sdp_socket *socket);

/* listener.c. All but the last need the process's lock. */
bool listener_take_request(struct cm_server *server, struct cm_id *id,
                           const struct cm_request *request);
void listener_stop(struct sdp_socket *socket);
/* Gives the supervisor those of its unaccepted connections that this process owns. */
void listener_pass_connections(struct sdp_socket *socket);
bool listener_has_connection(const struct socket_record *record);

/* holders.c */
bool socket_is_held(const struct fabric *fabric, const struct socket_record *record);
/* Whether several programs hold it. The supervisor does not count. */
bool socket_is_shared(const struct fabric *fabric, const struct socket_record *record);
bool holders_have(const struct holders *holders, handle_t process);
/* Each is true if it has changed the set. */
bool holders_add(struct holders *holders, handle_t process);
bool holders_remove(struct holders *holders, handle_t process);
/* Under the process's lock: returns `started`, and discards the new socket if that is an error. */
int holders_start(struct sdp_socket *socket, int started, struct sdp_reference *reference);

/* unsent.c */
/* Keeps the queue for the other end, if that is on this fabric and still open. */
void unsent_keep(const struct fabric *fabric, struct socket_record *record);
bool unsent_is_awaited(const struct fabric *fabric, const struct socket_record *record);
/* For an entered socket that learns of a reset. True if the stream then has its proper end. */
bool unsent_collect(struct sdp_socket *socket);
/* For a socket whose QP has failed: whether the other end has ended, and its queue can cross. */
bool unsent_overtakes_dreq(const struct sdp_socket *socket);
/* For an entered socket whose peer is stopped. The peer sends the same bytes when it continues. */
void unsent_collect_early(struct sdp_socket *socket);
/* For an entered socket: if it has bytes to send, has the supervisor call unsent_watch. */
void unsent_announce(struct sdp_socket *socket);
/* Looks out for stopped owners, for as long as any socket has bytes to send. */
void unsent_watch(struct sdp *sdp);

/* ownership.c. All but the first need the process's lock. */
/* For the supervisor: takes over from a dead process. */
bool sockets_rescue(struct process_hooks *hooks, handle_t dead);
bool ownership_may_pass(const struct sdp_socket *socket);
bool ownership_needs_supervisor(const struct sdp_socket *socket);
/* For an entered socket that is about to be left: passes it on if it should and may. */
void ownership_review(struct sdp_socket *socket);
void ownership_adopt_all(struct sdp *sdp);

/* call.c: calls on a socket that this process does not own. */
enum operation {
	CALL_OPTIONS,
	CALL_SHUTDOWN,
	CALL_BACKLOG, /* like any call, it also takes in what has arrived */
	CALL_SEND,
	CALL_RECEIVE,
};

/* In place of a result: this process has become the owner, and should enter the socket. */
enum {
	CALL_AGAIN = 1
};

/* A call gives -ECONNRESET if the socket is relayed or the fabric has ended. */
int call_control(struct sdp_socket *socket, enum operation operation, int how,
                 struct sdp_backlog *backlog);
int call_transfer(struct sdp_socket *socket, enum operation operation, struct sdp_io *io);
/* The supervisor's side. */
void call_answer(struct sdp *sdp, const struct message *message);

/* wait_queue.c */
void wait_queue_wake(struct sdp *sdp, struct socket_record *record);
/* Also counts a change, so that no waiter goes back to sleep without looking. */
void wait_queue_wake_changed(struct sdp *sdp, struct socket_record *record);

/* buffers.c */
bool buffers_provide(struct sdp_socket *socket);
void buffer_repost(struct sdp_socket *socket, unsigned index);
/* Its bytes from `start` to `end` join the stream. */
void buffer_keep(struct sdp_socket *socket, unsigned index, uint32_t start, uint32_t end);
/* The piece of the buffered bytes that starts `skip` in. */
struct span buffers_span(const struct sdp_socket *socket, uint64_t skip);
void buffers_drop(struct sdp_socket *socket, uint64_t length);
/* Adds bytes to the stream that have come in no message. False without memory. */
bool buffers_append(struct sdp_socket *socket, const uint8_t *bytes, uint32_t length);
/* Frees buffers that hold little, and acknowledges a new size once it is true. */
void buffers_compact(struct sdp_socket *socket);
void buffers_free(struct sdp_socket *socket);
void buffers_transfer(const struct sink *sink, const struct fabric *fabric, handle_t from,
                      handle_t to);

/* arrival.c: takes in the CQ. */
void arrivals_take(struct sdp_socket *socket);

/* transmit.c */
bool transmit_may(const struct sdp_socket *socket, uint32_t credits);
/* Whether stream bytes could leave now, ahead of nothing. */
bool transmit_is_clear(const struct sdp_socket *socket);
/* The payload is in our own memory, and is copied if it is needed after the call. */
void transmit_message(struct sdp_socket *socket, struct sdp_message *message, const void *payload,
                      uint32_t length);
void transmit_data(struct sdp_socket *socket, const void *payload, uint32_t length);
/* A Read, a Write or a probe. transmit_finish follows, perhaps at once. */
void transmit_rdma(struct sdp_socket *socket, int kind, struct ibv_sge local,
                   const struct offer *remote);
void transmit_finish(struct sdp_socket *socket, const struct pending_send *pending);
/* Control messages, queued data, and credit. */
void transmit_due(struct sdp_socket *socket);

/* advert.c */
/* False if there is no room for a key. */
bool advert_start(struct sdp_socket *socket, struct advert *advert, struct iovec buffer,
                  unsigned access);
/* Moves a busy advert to a copy, if its call is overdue. True if it has. */
bool advert_move(struct sdp_socket *socket, struct advert *advert, const struct sdp_io *io);
/* Gives the call its buffer back, and credits it with `length`. */
void advert_complete(struct sdp_socket *socket, struct advert *advert, struct sdp_io *io,
                     uint32_t length);
/* Frees the copies that are no longer busy. */
void adverts_release_copies(struct sdp_socket *socket);

/* source.c and sink.c: zero copy. The steps return false if the call should copy instead. */
bool source_step(struct sdp_socket *socket, struct sdp_io *io);
bool sink_step(struct sdp_socket *socket, struct sdp_io *io);
/* Collects the outcome of an engaged call. False if there is none yet. */
bool source_complete(struct sdp_socket *socket, struct sdp_io *io);
bool sink_complete(struct sdp_socket *socket, struct sdp_io *io);
/* Each returns what was wrong with the message, or NULL. */
const char *source_receive(struct sdp_socket *socket, const struct sdp_message *message);
const char *sink_receive(struct sdp_socket *socket, const struct sdp_message *message,
                         uint32_t payload);
void source_note_data(struct sdp_socket *socket);
void source_finish_write(struct sdp_socket *socket, uint32_t length);
void sink_finish_read(struct sdp_socket *socket, uint32_t length);
