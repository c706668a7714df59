#include "daemon/supervisor/capture_sink.h"

#include "base/parcel.h"
#include "base/sys.h"
#include "base/thread.h"
#include "daemon/supervisor/capture_file.h"
#include "subnet/ethernet.h"

#include <stdlib.h>
#include <sys/socket.h>

FAILURE(CAPTURE_UNWRITTEN, "capture",
        "The capture ended early, because its file could not be written: {cause}. Run `softband "
        "capture stop`, and start again with another file.");
FAILURE(CAPTURE_INCOMPLETE, "capture",
        "The capture is incomplete, because its reader was behind when the fabric ended. `softband "
        "capture stop` waits for a slow reader.");

#define CLOSE_TIMEOUT (750 * MSEC) /* twice this is within what `down` gives the supervisor */

struct capture_sink {
	const struct fabric *fabric;
	int socket;
	pthread_t thread;
	struct capture_file file;
};

/* The descriptors that come with a command. */
enum {
	REPLY_FD,
	FILE_FD
};

static ssize_t receive(int socket, struct tap_datagram *datagram, struct parcel *attached,
                       int flags)
{
	return parcel_receive(socket, (struct iovec){ datagram, TAP_HEADER_SIZE + PACKET_MAX },
	                      attached, flags);
}

static void set_capturing(const struct fabric *fabric, bool capturing)
{
	if (atomic_exchange(&fabric->root->capturing, capturing) != capturing)
		fabric_links_changed(fabric);
}

static int start(struct capture_sink *sink, int fd, struct selection ports)
{
	if (sink->file.dumper) {
		sys_close(fd);
		return -EBUSY;
	}
	sink->fabric->root->captured = ports;
	sink->fabric->root->capture_stopping = false;
	sink->fabric->root->capture_has_gaps = false;
	const int result = capture_file_open(&sink->file, fd, fabric_is_ethernet(sink->fabric),
	                                     &sink->fabric->root->capture_stopping);

	set_capturing(sink->fabric, result == 0);
	return result;
}

static int stop(struct capture_sink *sink)
{
	set_capturing(sink->fabric, false);
	return sink->file.dumper ? capture_file_close(&sink->file) : -ESRCH;
}

const char *capture_failure(int error)
{
	return error == ETIMEDOUT ? "its reader has stopped reading" : strerror(error);
}

/* The file stays open, so that `capture stop` can report the failure. */
static void give_up_if_failed(const struct capture_sink *sink)
{
	if (!sink->file.error || !sink->fabric->root->capturing)
		return;
	journal_add(sink->fabric, NO_INDEX, CAPTURE_UNWRITTEN, capture_failure(sink->file.error));
	set_capturing(sink->fabric, false);
}

static void run_command(struct capture_sink *sink, const struct tap_datagram *command,
                        struct parcel *attached)
{
	struct capture_answer answer = { 0 };

	if (command->verb == TAP_START) {
		answer.error = -start(sink, attached->fds[FILE_FD], command->ports);
		attached->fds[FILE_FD] = -1;
	} else {
		answer.error = -stop(sink);
	}
	answer.packets = sink->file.packets;
	sys(sendto, attached->fds[REPLY_FD], &answer, sizeof(answer), MSG_NOSIGNAL, NULL, 0);
}

static void *serve(void *argument)
{
	struct capture_sink *sink = argument;
	struct tap_datagram datagram = { 0 };
	struct parcel attached;

	for (bool ends = false; !ends; parcel_close(attached)) {
		ssize_t size = receive(sink->socket, &datagram, &attached, MSG_DONTWAIT);

		/* Whenever traffic pauses, the file is whole. */
		if (size == -EAGAIN)
			capture_file_flush(&sink->file);
		give_up_if_failed(sink);
		if (size == -EAGAIN)
			size = receive(sink->socket, &datagram, &attached, 0);
		if (size < (ssize_t)TAP_HEADER_SIZE)
			continue;
		if (datagram.verb == TAP_PACKET || datagram.verb == TAP_CORRUPTED_PACKET) {
			capture_file_write(&sink->file, &datagram, (size_t)size - TAP_HEADER_SIZE);
		} else if (size == TAP_COMMAND_SIZE && datagram.verb <= TAP_END) {
			run_command(sink, &datagram, &attached);
			ends = datagram.verb == TAP_END;
		}
	}
	return NULL;
}

struct capture_sink *capture_sink_open(const struct fabric *fabric, struct error *err)
{
	struct capture_sink *sink = malloc(sizeof(*sink));
	int result = -ENOMEM;

	if (sink) {
		*sink = (struct capture_sink){ .fabric = fabric,
			                       .socket = tap_bind(fabric->directory) };
		result = sink->socket < 0 ? sink->socket : thread_start(&sink->thread, serve, sink);
		if (result == 0)
			return sink;
		sys_close(sink->socket);
		free(sink);
	}
	error_set(err, "cannot prepare for captures: %s", strerror(-result));
	return NULL;
}

/* Without `timeout`, waits for as long as the sink is behind. */
static int send_command(int directory, enum tap_verb verb, struct selection ports,
                        struct parcel attached, const struct timeval *timeout)
{
	struct tap_datagram datagram = { .verb = verb, .ports = ports };
	const int fd = tap_connect(directory);

	if (fd < 0)
		return fd;
	if (timeout)
		setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, timeout, sizeof(*timeout));
	const ssize_t sent =
		parcel_send(fd, (struct iovec){ &datagram, TAP_COMMAND_SIZE }, attached, 0);

	sys_close(fd);
	return (int)MIN(sent, 0);
}

void capture_sink_close(struct capture_sink *sink)
{
	if (!sink)
		return;
	const struct timeval timeout = { .tv_usec = CLOSE_TIMEOUT / USEC };
	const struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + CLOSE_TIMEOUT);

	send_command(sink->fabric->directory, TAP_END, EVERY_PORT, PARCEL_EMPTY, &timeout);
	/* A pipe that nobody reads must not keep the fabric up: the thread ends with us. */
	if (pthread_timedjoin_np(sink->thread, NULL, &deadline) != 0) {
		journal_add(sink->fabric, NO_INDEX, CAPTURE_INCOMPLETE);
		return;
	}
	sys_close(sink->socket);
	free(sink);
}

int capture_sink_ask(int directory, enum tap_verb verb, int file, struct selection ports,
                     struct capture_answer *answer)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -errno;
	int result =
		send_command(directory, verb, ports, (struct parcel){ { pair[1], file } }, NULL);

	sys_close(pair[1]);
	if (result == 0 && sys(read, pair[0], answer, sizeof(*answer)) != sizeof(*answer))
		result = -ECONNRESET;
	sys_close(pair[0]);
	return result;
}
