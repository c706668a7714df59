#include "daemon/supervisor/changes.h"

#include "base/sys.h"
#include "daemon/host_programs.h"
#include "link/power.h"
#include "sm/builtin.h"
#include "subnet/directory.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

/* Many other commands' changes may come first. */
#define TIMEOUT (60 * SEC)

struct change_reply {
	int32_t result;
	struct error error;
};

int changes_ask(int directory, const struct change *change, struct error *err)
{
	const struct change_request request = { { CONTROL_CHANGE, 0 }, *change };
	const int socket = control_connect(directory);
	struct change_reply reply;

	if (socket < 0 || sys(sendto, socket, &request, sizeof(request), MSG_NOSIGNAL, NULL, 0) < 0)
		reply.result = fail(err, EIO, "cannot reach the fabric's supervisor");
	else if (control_await(socket, POLLIN, TIMEOUT) < 0)
		reply.result =
			fail(err, ETIMEDOUT,
		             "the supervisor does not answer; it makes the change if it goes on");
	else if (sys(read, socket, &reply, sizeof(reply)) != sizeof(reply))
		reply.result = fail(err, ENODEV, "the fabric has ended");
	else if (reply.result < 0)
		error_set(err, "%s", reply.error.text);
	return fd_or_error(socket, reply.result);
}

void changes_finish(int socket)
{
	const struct control_message done = { CONTROL_CHANGE_DONE, 0 };

	sys(sendto, socket, &done, sizeof(done), MSG_NOSIGNAL, NULL, 0);
	sys_close(socket);
}

struct open_change changes_serve(const struct fabric *fabric, int socket,
                                 const struct change *change)
{
	struct change_reply reply = { 0 };

	reply.result = change_make(fabric, change, &reply.error);
	sys(sendto, socket, &reply, sizeof(reply), MSG_NOSIGNAL, NULL, 0);
	return (struct open_change){ reply.result >= 0, change_ends_host(change) };
}

static void delete_sysfs(const struct fabric *fabric, uint32_t host)
{
	const int store = sys_open(fabric->directory, SYSFS_STORE, O_RDONLY | O_DIRECTORY);
	char others[sizeof("!(*-4294967295)")];

	snprintf(others, sizeof(others), "!(*-%u)", host);
	directory_empty(store, (const char *const[]){ others, NULL });
	sys_close(store);
}

void changes_close(const struct fabric *fabric, struct open_change *change, bool abandoned)
{
	const uint32_t host = change->host;

	if (!change->is_open)
		return;
	change->is_open = false;
	if (abandoned) {
		links_repair(fabric);
		sm_sweep(fabric);
	}
	if (abandoned && host != NO_INDEX && fabric->hosts[host].powered_off)
		host_programs_kill(fabric, host);
	if (host != NO_INDEX && fabric->hosts[host].removed)
		delete_sysfs(fabric, host);
}
