#include "nbd/server.h"

#include "base/sys.h"
#include "nbd/client.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define BATCH_TIME (200 * USEC)
#define ACCEPT_PAUSE (100 * MSEC)
#define LAST_REPLIES_TIME SEC

enum {
	BATCH_SIZE_MAX = 512 << 10, /* more is better sent while the rest is being read */
	SEND_BUFFER = 1 << 20,
	EVENTS_MAX = 64,
	SPARE_DESCRIPTORS = 32, /* for the fabric, which needs some to log in again */
	/* A hang-up is reported whatever is asked for, so this has it reported only once. */
	NO_EVENTS = EPOLLONESHOT,
};

struct connection {
	struct nbd_server *server;
	uint32_t events;
	struct list link, woken_link;
	struct list hung_up_link, held_link;
	struct nbd_client client;
};

/* `connection` is NULL for the listener. */
static int watch(const struct nbd_server *server, int action, struct connection *connection,
                 uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = connection };

	return (int)sys(epoll_ctl, server->epoll, action,
	                connection ? connection->client.fd : server->listener, &event);
}

int nbd_server_open(struct nbd_server *server)
{
	list_init(&server->connections);
	list_init(&server->woken);
	list_init(&server->hung_up);
	list_init(&server->held);
	server->batch_ends_at = server->accepts_again_at = server->gives_up_at = NEVER;
	server->epoll = (int)sys(epoll_create1, EPOLL_CLOEXEC);
	return server->epoll < 0 ? server->epoll : watch(server, EPOLL_CTL_ADD, NULL, EPOLLIN);
}

static void wake(struct nbd_client *client)
{
	struct connection *connection = container_of(client, struct connection, client);

	if (list_empty(&connection->woken_link))
		list_append(&connection->server->woken, &connection->woken_link);
}

static void complain(struct nbd_client *client, const char *why)
{
	container_of(client, struct connection, client)->server->complain(why);
}

static bool add_connection(struct nbd_server *server, int fd)
{
	struct connection *connection = calloc(1, sizeof(*connection));

	if (!connection)
		return false;
	connection->server = server;
	connection->events = EPOLLIN;
	connection->client.fd = fd;
	connection->client.disk = server->disk;
	connection->client.wake = wake;
	connection->client.complain = complain;
	if (watch(server, EPOLL_CTL_ADD, connection, connection->events)) {
		free(connection);
		return false;
	}
	sys(setsockopt, fd, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER }, sizeof(int));
	server->connection_count++;
	list_init(&connection->hung_up_link);
	list_init(&connection->held_link);
	list_append(&server->connections, &connection->link);
	list_append(&server->woken, &connection->woken_link);
	nbd_client_open(&connection->client);
	return true;
}

static void note_hang_up(struct connection *connection)
{
	if (!connection->client.hung_up)
		list_append(&connection->server->hung_up, &connection->hung_up_link);
	connection->client.hung_up = true;
}

/* What a client sent before it went must not land on what another has written since. */
static void hold_behind_hung_up(struct connection *connection)
{
	struct nbd_server *server = connection->server;

	connection->client.held =
		!list_empty(&server->hung_up) && server->hung_up.next != &connection->hung_up_link;
	if (connection->client.held)
		list_move(&server->held, &connection->held_link);
}

static void release_held(struct nbd_server *server)
{
	list_for_each(struct connection, connection, &server->held, held_link) {
		list_remove(&connection->held_link);
		wake(&connection->client);
	}
}

static void remove_connection(struct connection *connection)
{
	list_remove(&connection->held_link);
	list_remove(&connection->hung_up_link);
	if (connection->client.hung_up)
		release_held(connection->server);
	connection->server->connection_count--;
	list_remove(&connection->link);
	list_remove(&connection->woken_link);
	nbd_client_close(&connection->client);
	watch(connection->server, EPOLL_CTL_DEL, connection, 0);
	sys_close(connection->client.fd);
	free(connection);
}

static bool has_descriptors(const struct nbd_server *server)
{
	struct rlimit limit;

	return !server->connection_count || getrlimit(RLIMIT_NOFILE, &limit) ||
	       server->connection_count + SPARE_DESCRIPTORS < limit.rlim_cur;
}

/* A client that cannot be taken keeps the listener readable, so that is set aside for a while. */
static void accept_client(struct nbd_server *server, nsec_t now)
{
	const int fd = has_descriptors(server)
	                       ? (int)sys(accept4, server->listener, NULL, NULL, SOCK_CLOEXEC)
	                       : -EMFILE;

	if (fd == -EAGAIN || (fd >= 0 && add_connection(server, fd)))
		return;
	sys_close(fd);
	watch(server, EPOLL_CTL_MOD, NULL, NO_EVENTS);
	server->accepts_again_at = now + ACCEPT_PAUSE;
}

static void serve(struct connection *connection, bool readable)
{
	struct nbd_client *client = &connection->client;

	list_remove(&connection->woken_link);
	hold_behind_hung_up(connection);
	nbd_client_serve(client, readable);
	if (nbd_client_is_over(client)) {
		remove_connection(connection);
		return;
	}
	const uint32_t events = ((nbd_client_wants_input(client) ? EPOLLIN : 0) |
	                         (nbd_client_has_output(client) ? EPOLLOUT : 0))
	                                ?: NO_EVENTS;

	if (events != connection->events)
		watch(connection->server, EPOLL_CTL_MOD, connection, events);
	connection->events = events;
}

static bool serve_woken(struct nbd_server *server)
{
	const bool worked = !list_empty(&server->woken);

	list_for_each(struct connection, connection, &server->woken, woken_link)
		serve(connection, false);
	return worked;
}

static bool serve_sockets(struct nbd_server *server, nsec_t now)
{
	struct epoll_event events[EVENTS_MAX];
	const long count = sys(epoll_pwait, server->epoll, events, EVENTS_MAX, 0, NULL, 0L);

	for (long i = 0; i < count; i++)
		if (events[i].data.ptr && events[i].events & EPOLLHUP)
			note_hang_up(events[i].data.ptr);
	for (long i = 0; i < count; i++) {
		if (events[i].data.ptr)
			serve(events[i].data.ptr, events[i].events != EPOLLOUT);
		else
			accept_client(server, now);
	}
	return count > 0;
}

bool nbd_server_poll(struct nbd_server *server, nsec_t now)
{
	bool worked = nbd_disk_poll(server->disk);
	const bool was_idle = !server->disk->operations;

	if (server->batch_ends_at != NEVER) {
		if (!was_idle && now < server->batch_ends_at)
			return worked;
		server->batch_ends_at = NEVER;
		worked = true;
	}
	if (unlikely(now >= server->accepts_again_at)) {
		watch(server, EPOLL_CTL_MOD, NULL, EPOLLIN);
		server->accepts_again_at = NEVER;
	}
	worked |= serve_woken(server);
	worked |= serve_sockets(server, now);
	if (was_idle && server->disk->operations && server->disk->bytes <= BATCH_SIZE_MAX)
		server->batch_ends_at = now + BATCH_TIME;
	return worked;
}

int nbd_server_fd(const struct nbd_server *server)
{
	return server->batch_ends_at == NEVER ? server->epoll : -1;
}

nsec_t nbd_server_deadline(const struct nbd_server *server)
{
	return server->batch_ends_at == NEVER ? MIN(server->accepts_again_at, server->gives_up_at)
	                                      : server->batch_ends_at;
}

void nbd_server_stop(struct nbd_server *server)
{
	watch(server, EPOLL_CTL_DEL, NULL, 0);
	sys_close(server->listener);
	server->listener = -1;
	server->accepts_again_at = NEVER;
	list_for_each(struct connection, connection, &server->connections, link) {
		nbd_client_end(&connection->client);
		wake(&connection->client);
	}
}

bool nbd_server_is_idle(const struct nbd_server *server)
{
	return !server->disk->operations && list_empty(&server->woken);
}

bool nbd_server_has_stopped(struct nbd_server *server, nsec_t now)
{
	if (server->listener >= 0 || !nbd_server_is_idle(server))
		return false;
	server->gives_up_at = MIN(server->gives_up_at, now + LAST_REPLIES_TIME);
	return !server->connection_count || now >= server->gives_up_at;
}

void nbd_server_close(struct nbd_server *server)
{
	list_for_each(struct connection, connection, &server->connections, link)
		remove_connection(connection);
	sys_close(server->epoll);
}
