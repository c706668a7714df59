/* softband capture start FILE [HOST|SWITCH|PORT] | stop */
#include "cli/capture.h"

#include "base/sys.h"
#include "cli/cli.h"
#include "cli/lifecycle.h"
#include "cli/target.h"
#include "daemon/supervisor/capture_sink.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	QUIET_ATTEMPTS = 200,
	ATTEMPT_MILLISECONDS = 10,
};

static int already_running(void)
{
	return cli_fail("a capture is already running; end it with `softband capture stop`");
}

static int unanswered(int result)
{
	return cli_fail("the fabric's supervisor did not answer: %s", strerror(-result));
}

static int create(const char *path)
{
	const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC;

	/* Opening a FIFO waits for its reader. */
	for (unsigned attempt = 0;; attempt++) {
		const int file = open(path, flags | O_NONBLOCK, 0666);
		struct stat status;

		if (file >= 0 || errno != ENXIO || stat(path, &status) < 0 ||
		    !S_ISFIFO(status.st_mode))
			return file;
		if (attempt == QUIET_ATTEMPTS)
			break;
		poll(NULL, 0, ATTEMPT_MILLISECONDS);
	}
	cli_fail("waiting for a program to read %s", path);
	return open(path, flags, 0666);
}

/* The file is opened here, so that its path and permissions are the caller's. */
static int start_capture(const struct fabric *fabric, const char *path, const char *name)
{
	struct capture_answer answer;
	struct selection ports = EVERY_PORT;

	if (name && !target_ports(fabric, name, &ports))
		return EXIT_FAILURE;
	if (fabric->root->capturing)
		return already_running();
	const int file = create(path);

	if (file < 0)
		return cli_fail("cannot create %s: %s", path, strerror(errno));
	const int result = capture_sink_ask(fabric->directory, TAP_START, file, ports, &answer);

	close(file);
	if (result < 0)
		return unanswered(result);
	if (answer.error == EBUSY)
		return already_running();
	if (answer.error)
		return cli_fail("cannot write %s: %s", path, strerror(answer.error));
	return EXIT_SUCCESS;
}

static int incomplete(int error)
{
	return cli_fail("the capture is incomplete, because its file could not be written: %s",
	                capture_failure(error));
}

/* Before any question to the supervisor, which a stalled capture may hold up too. */
static bool announce_stop(int directory)
{
	struct fabric fabric;

	if (directory < 0 || fabric_open(&fabric, directory, NULL) < 0)
		return false;
	const bool capturing = fabric.root->capturing;

	fabric.root->capture_stopping = capturing;
	fabric_close(&fabric);
	return capturing;
}

void capture_finish(int directory)
{
	struct capture_answer answer;

	if (announce_stop(directory) && supervisor_ping(directory, NULL) == 0 &&
	    capture_sink_ask(directory, TAP_STOP, -1, EVERY_PORT, &answer) == 0 && answer.error &&
	    answer.error != ESRCH)
		incomplete(answer.error);
}

static int stop_capture(const struct fabric *fabric)
{
	struct capture_answer answer;
	const int result = capture_sink_ask(fabric->directory, TAP_STOP, -1, EVERY_PORT, &answer);

	if (result < 0)
		return unanswered(result);
	if (answer.error == ESRCH)
		return cli_fail("no capture is running");
	if (answer.error)
		return incomplete(answer.error);
	if (fabric->root->capture_has_gaps)
		return cli_fail("the capture is incomplete, because a program could not record its "
		                "packets; see `softband why`");
	printf("%" PRIu64 " packet%s captured\n", answer.packets, answer.packets == 1 ? "" : "s");
	return EXIT_SUCCESS;
}

int cmd_capture(int argc, char **argv)
{
	const bool starts = (argc == 3 || argc == 4) && strcmp(argv[1], "start") == 0;
	const bool stops = argc == 2 && strcmp(argv[1], "stop") == 0;

	if (!starts && !stops)
		return cli_usage("capture",
		                 "expected `start FILE`, perhaps with what to watch, or `stop`");
	if (stops) {
		const int directory = directory_open(false, NULL, NULL);

		announce_stop(directory);
		sys_close(directory);
	}

	const struct fabric *fabric = cli_open_fabric();

	if (!fabric)
		return EXIT_FAILURE;
	return starts ? start_capture(fabric, argv[2], argv[3]) : stop_capture(fabric);
}
