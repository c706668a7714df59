#include "cli/ipoib/enter.h"

#include "base/sys.h"
#include "cli/daemon.h"
#include "cli/ipoib/namespace.h"
#include "cli/ipoib/netif.h"

#include <poll.h>
#include <stdlib.h>

#define PATIENCE (20 * SEC)

enum {
	ATTEMPTS = 3
};

bool ipoib_is_entered(const char *folder)
{
	const char *entered = getenv(ENV_IPOIB);

	return entered && strcmp(entered, folder) == 0;
}

bool ipoib_end_if_idle(int folder)
{
	struct keeper_message message = { .verb = KEEPER_END_IF_IDLE };
	const int socket = control_connect_at(folder, KEEPER_SOCKET);
	const bool ended = socket >= 0 && keeper_send(socket, &message, NULL) &&
	                   control_await(socket, POLLIN, CONTROL_PATIENCE) == 0 &&
	                   !keeper_receive(socket, &message, NULL);

	sys_close(socket);
	return ended;
}

static int reach_keeper(const struct folder *folder, struct error *err)
{
	struct error report = { "" };
	int socket = control_connect_at(folder->fd, KEEPER_SOCKET);

	if (control_found_nobody(socket)) {
		socket = daemon_spawn(folder, "keep-ipoib", report.text, sizeof(report.text))
		                 ?: control_connect_at(folder->fd, KEEPER_SOCKET);
	}
	if (socket >= 0)
		return socket;
	return report.text[0] ? fail(err, EPERM, "%s", report.text)
	                      : fail(err, -socket, "cannot start IPoIB: %s", strerror(-socket));
}

/* -ECONNRESET if the keeper was just ending. */
static int ask(int socket, uint32_t host, struct namespaces *namespaces, struct error *err)
{
	struct keeper_message message = { .verb = KEEPER_ENTER, .host = host };

	keeper_send(socket, &message, NULL);
	if (control_await(socket, POLLIN, PATIENCE))
		return fail(
			err, ETIMEDOUT,
			"the host's IPoIB driver does not answer; continue it if it is stopped");
	if (!keeper_receive(socket, &message, namespaces))
		return fail(err, ECONNRESET, "cannot start IPoIB: its keeper has ended");
	return message.verb == KEEPER_READY ? 0 : fail(err, EIO, "%s", message.error.text);
}

/* The socket stays open until exec, and keeps the keeper until it can find us in /proc. */
int ipoib_enter(const struct folder *folder, const struct fabric *fabric, uint32_t host,
                struct error *err)
{
	struct namespaces namespaces = { -1, -1 };
	int result = -ECONNRESET;

	if (fabric->root->link_layer != LINK_INFINIBAND)
		return fail(err, EINVAL,
		            "--ipoib needs an InfiniBand fabric, but this one is RoCE, which runs "
		            "over IP itself");
	const int tun = tun_open(err);

	if (tun < 0)
		return tun;
	sys_close(tun);
	for (unsigned attempt = 0; result == -ECONNRESET && attempt < ATTEMPTS; attempt++) {
		folder_lock(folder->fd, true);
		const int socket = reach_keeper(folder, err);

		folder_unlock(folder->fd);
		result = socket < 0 ? socket : ask(socket, host, &namespaces, err);
	}
	if (!result)
		result = namespace_enter(&namespaces, folder->path, err);
	if (!result && setenv(ENV_IPOIB, folder->path, true) < 0)
		return fail(err, errno, "cannot set the environment: %m");
	return result;
}
