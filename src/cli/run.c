#include "cli/run.h"

#include "base/program.h"
#include "cli/cli.h"
#include "cli/installed.h"
#include "cli/ipoib/enter.h"
#include "cli/run_command.h"
#include "cli/run_environment.h"
#include "cli/run_sdp.h"
#include "fabric/address.h"
#include "fabric/naming.h"
#include "link/power.h"
#include "sm/builtin.h"

#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

struct wishes {
	const char *host;
	bool ipoib;
};

static int ensure_up(const struct folder *folder, struct error *err)
{
	struct topology topology;
	int result = lifecycle_ping(folder->fd, err);

	if (result != -ENODEV)
		return result;
	if (topology_default(&topology) < 0)
		return fail(err, ENOMEM, "out of memory");
	const struct fabric_plan plan = { .topology = &topology, .automatic = true };

	result = naming_rename_devices(&topology, getenv(ENV_DEVICE), err);
	if (result == 0)
		result = lifecycle_start(folder, &plan, err);
	topology_free(&topology);
	return result;
}

static int board(const struct folder *folder, const struct fabric *fabric,
                 const struct wishes *wishes, const char *library, struct error *err)
{
	const bool automatic = fabric->root->automatic;
	char lease[LEASE_TEXT_SIZE];
	uint32_t host = 0;
	int result = wishes->host ? host_lookup(fabric, wishes->host, &host, err) : 0;

	if (result < 0)
		return result;
	if (automatic && (result = lease_take(folder->fd, lease)) < 0)
		return fail(err, -result, "cannot take the fabric's lease: %s", strerror(-result));
	if (host_power_on(fabric, host) && (result = sm_sweep(fabric)) < 0)
		return fail(err, -result, "cannot route the fabric again: %s", strerror(-result));
	if ((wishes->ipoib || ipoib_is_entered(folder->path)) &&
	    (result = ipoib_enter(folder, fabric, host, err)) < 0)
		return result;
	return run_export(folder, library, fabric->hosts[host].name, automatic ? lease : NULL, err);
}

static int join_locked(const struct folder *folder, const struct wishes *wishes,
                       const char *library, struct error *err)
{
	struct fabric fabric;
	int result = ensure_up(folder, err);

	if (result == 0)
		result = fabric_open(&fabric, folder->fd, err);
	if (result != 0)
		return result;
	result = board(folder, &fabric, wishes, library, err);
	fabric_close(&fabric);
	return result;
}

static int join(const struct wishes *wishes, struct error *err)
{
	char library[PATH_MAX];
	struct folder folder;
	int result = installed_file(PRELOAD_NAME, library, err);

	if (result == 0)
		result = lifecycle_lock(&folder, true, err);
	if (result != 0)
		return result;
	result = join_locked(&folder, wishes, library, err);
	lifecycle_unlock(&folder);
	return result;
}

int run_join(const char *host, struct error *err)
{
	return join(&(struct wishes){ .host = host }, err);
}

int cmd_run(int argc, char **argv)
{
	static const struct option OPTIONS[] = { { "host", required_argument, NULL, 'h' },
		                                 { "ipoib", no_argument, NULL, 'i' },
		                                 { "sdp", no_argument, NULL, 's' },
		                                 { 0 } };
	struct wishes wishes = { 0 };
	bool sdp = false;
	struct error err;

	for (int option; (option = cli_option(argc, argv, OPTIONS, true)) != -1;) {
		if (option == '?')
			return EXIT_RUN_FAILED;
		if (option == 'h')
			wishes.host = optarg;
		wishes.ipoib |= option == 'i';
		sdp |= option == 's';
	}
	if (optind == argc)
		cli_usage("run", "expected a command");
	else if ((sdp && run_export_sdp(&err) < 0) || join(&wishes, &err) < 0)
		cli_fail("%s", err.text);
	else
		return run_become(argv + optind);
	return EXIT_RUN_FAILED;
}
