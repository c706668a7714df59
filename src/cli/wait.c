/* A listener may be an RDMA one or, as for perftest's side channel, a plain TCP socket. */
#include "base/text.h"
#include "cli/cli.h"
#include "cli/lifecycle.h"
#include "cli/status/status.h"
#include "cm/cm.h"
#include "cm/cma/address.h"
#include "loop/points/points.h"
#include "sm/agent/io_unit.h"
#include "subnet/selection.h"
#include "subnet/tcp_table.h"

#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT (30 * SEC)
#define LONGEST_PAUSE (16 * MSEC)

struct endpoint {
	char host[sizeof(struct port_name)];
	uint16_t port;
};

static bool parse_endpoint(const char *text, struct endpoint *endpoint)
{
	const char *colon = strrchr(text, ':');
	uint64_t port;

	if (!colon || colon == text || !text_to_number(colon + 1, UINT16_MAX, &port) || !port)
		return false;
	const bool bracketed = text[0] == '[' && colon[-1] == ']';
	const size_t length = (size_t)(colon - text) - (bracketed ? 2 : 0);

	text_copy(endpoint->host, MIN(sizeof(endpoint->host), length + 1), text + bracketed);
	endpoint->port = (uint16_t)port;
	return true;
}

static bool listens(const struct fabric *fabric, struct selection where, uint16_t port)
{
	static const enum cma_space SPACES[] = { CMA_SPACE_TCP, CMA_SPACE_UDP, CMA_SPACE_IB,
		                                 CMA_SPACE_IPOIB, CMA_SPACE_SDP };

	for (size_t i = 0; i < ARRAY_SIZE(SPACES); i++)
		if (cm_is_listening_on(fabric, &where, cma_service_id(SPACES[i], port)))
			return !io_unit_is_starting(fabric, where.host,
			                            cma_service_id(CMA_SPACE_IB, port));
	/* Under --ipoib each host has a network of its own, and ours is no guide to another's. */
	const pid_t driver = ipoib_driver_pid(fabric, where.host);
	const struct process_record *supervisor =
		pool_find(&fabric->segment, POOL_PROCESS, fabric->root->supervisor);

	return (driver && tcp_listens_beside(driver, fabric, fabric->directory, where, port)) ||
	       tcp_listens_beside(getenv(ENV_IPOIB) && supervisor ? supervisor->pid : getpid(),
	                          fabric, fabric->directory, where, port);
}

/* Under `softband explore`: whether all else in the job is stuck, so that time cannot help. */
static bool is_hopeless(const struct fabric *fabric)
{
	struct point_log *log = points_of(fabric);

	if (log)
		log->waiter = getpid();
	return log && log->hopeless_waiter == getpid();
}

/* -ENODEV or -EAGAIN if it is worth looking again. The fabric may come and go meanwhile. */
static int look(const struct endpoint *endpoint, struct error *err)
{
	struct fabric fabric;
	struct selection where;
	int result = lifecycle_open(&fabric, err);

	if (result < 0)
		return result;
	result = host_ports_lookup(&fabric, endpoint->host, &where, err);
	if (result == 0 && !listens(&fabric, where, endpoint->port))
		result = fail(err, is_hopeless(&fabric) ? ETIMEDOUT : EAGAIN,
		              "nothing listens on %s:%u", selection_name(&fabric, &where).text,
		              endpoint->port);
	fabric_close(&fabric);
	return result;
}

static int wait_for(const struct endpoint *endpoint, nsec_t timeout)
{
	const nsec_t start = clock_now();
	struct error err;

	for (nsec_t pause = MSEC;; pause = MIN(2 * pause, LONGEST_PAUSE)) {
		const int result = look(endpoint, &err);
		const struct timespec time = clock_timespec(pause);

		if (result != -ENODEV && result != -EAGAIN)
			return result < 0 ? cli_fail("%s", err.text) : EXIT_SUCCESS;
		if (clock_now() - start >= timeout)
			return cli_fail("timed out after %s: %s", text_of_duration(timeout).text,
			                err.text);
		nanosleep(&time, NULL);
	}
}

int cmd_wait(int argc, char **argv)
{
	static const struct option OPTIONS[] = { { "timeout", required_argument, NULL, 't' },
		                                 { 0 } };
	nsec_t timeout = DEFAULT_TIMEOUT;
	struct endpoint endpoint;

	for (int option; (option = cli_option(argc, argv, OPTIONS, false)) != -1;) {
		if (option == '?')
			return EXIT_USAGE;
		if (!text_to_duration(optarg, SEC, &timeout))
			return cli_usage("wait", "--timeout takes a number of seconds, not '%s'",
			                 optarg);
	}
	if (argc - optind != 1)
		return cli_usage("wait", "expected one HOST:PORT");
	if (!parse_endpoint(argv[optind], &endpoint))
		return cli_usage("wait", "'%s' is not HOST:PORT, with a port from 1 to 65535",
		                 argv[optind]);
	return wait_for(&endpoint, timeout);
}
