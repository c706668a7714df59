#include "cli/run/run.h"

#include "base/program.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/fabric_list.h"
#include "daemon/installed.h"
#include "link/power.h"
#include "sm/builtin.h"
#include "subnet/address.h"
#include "subnet/ethernet.h"
#include "subnet/selection.h"
#include "subnet/traffic.h"

#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

/* A fabric that only lingers is replaced, so that a job inherits nothing from the one before. */
static int ensure_up(const struct directory *directory, struct error *err)
{
	struct fabric_options options = { .plan.automatic = true };
	int result = lifecycle_stop_if_idle(directory, err);

	if (result != -ENODEV || (result = fabric_options_load(&options, err)) < 0)
		return result;
	result = lifecycle_start(directory, &options.plan, err);
	topology_free(&options.topology);
	return result;
}

static bool has_segment(void)
{
	const int directory = directory_open(false, NULL, NULL);
	const bool has = directory >= 0 && faccessat(directory, SEGMENT_FILE, F_OK, 0) == 0;

	sys_close(directory);
	return has;
}

static int enter_host(const struct directory *directory, const struct fabric *fabric,
                      const struct run_request *request, const char *library, struct error *err)
{
	const bool automatic = fabric->root->automatic;
	char lease[LEASE_TEXT_SIZE];
	const uint32_t usual =
		request->usual_host ? fabric_find_host(fabric, request->usual_host) : NO_INDEX;
	uint32_t host = usual == NO_INDEX ? fabric_next_host(fabric, NO_INDEX) : usual;
	int result = request->host ? host_lookup(fabric, request->host, &host, err) : 0;

	if (result < 0)
		return result;
	if (automatic && (result = lease_take(directory->fd, lease)) < 0)
		return fail(err, -result, "cannot take the fabric's lease: %s", strerror(-result));
	if (host_power_on(fabric, host) && (result = sm_sweep(fabric)) < 0)
		return fail(err, -result, "cannot route the fabric again: %s", strerror(-result));
	if ((request->ipoib || ipoib_is_entered(directory->path)) &&
	    (result = ipoib_enter(directory, fabric, host, err)) < 0)
		return result;
	/* The driver, whose QPs these are, may have been started by another job. */
	if (request->ipoib)
		traffic_leave_mark(TRAFFIC_CONNECTED);
	/* Other machines know the host of a networked fabric by the machine's name. */
	if ((request->host || !fabric_is_networked(fabric)) && !cli_setenv(ENV_LOGIN, "1"))
		return fail(err, errno, "cannot set the environment: %m");
	return run_export(directory, library, fabric, host, automatic ? lease : NULL, err);
}

static int join(const struct run_request *request, struct error *err)
{
	char library[PATH_MAX];
	struct directory directory;
	struct fabric fabric;
	int result = installed_file(PRELOAD_NAME, library, err);

	if (!has_segment())
		clean_up_leftovers();
	if (result == 0)
		result = files_lock(&directory, true, err);
	if (result != 0)
		return result;
	result = ensure_up(&directory, err) ?: fabric_open(&fabric, directory.fd, err);
	if (result == 0) {
		result = enter_host(&directory, &fabric, request, library, err);
		fabric_close(&fabric);
	}
	files_unlock(&directory);
	return result;
}

int run_join(const char *host, struct error *err)
{
	return join(&(struct run_request){ .host = host, .usual_host = getenv(ENV_HOST) }, err);
}

int run_start(void *context)
{
	const struct run_request *request = context;
	struct error err;

	if (join(request, &err) == 0)
		return run_exec(request->command);
	cli_fail("%s", err.text);
	return EXIT_RUN_FAILED;
}

int cmd_run(int argc, char **argv)
{
	static struct run_request request;
	static int sdp, private;
	static const struct option OPTIONS[] = { { "host", required_argument, NULL, 'h' },
		                                 { "ipoib", no_argument, &request.ipoib, true },
		                                 { "sdp", no_argument, &sdp, true },
		                                 { "private", no_argument, &private, true },
		                                 { "expect-traffic", no_argument,
		                                   &request.expects_traffic, true },
		                                 FABRIC_OPTIONS,
		                                 { 0 } };
	struct fabric_options fabric = { 0 };
	struct error err;

	for (int option; (option = cli_option(argc, argv, OPTIONS, true)) != -1;) {
		if (option == 'h')
			request.host = optarg;
		else if (option == '?' || !fabric_options_take(&fabric, "run", option, optarg))
			return EXIT_RUN_FAILED;
	}
	request.command = argv + optind;
	if (optind == argc)
		cli_usage("run", "expected a command");
	else if (fabric.given && !private)
		cli_usage("run",
		          "to describe the fabric, add --private, or start it with `softband up`");
	else if (sdp && run_export_sdp(&err) < 0)
		cli_fail("%s", err.text);
	else if (fabric_options_agree(&fabric, "run"))
		return private || request.expects_traffic
		               ? run_as_parent(private ? &fabric : NULL, &request)
		               : run_start(&request);
	return EXIT_RUN_FAILED;
}
