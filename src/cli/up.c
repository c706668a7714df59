#include "cli/cli.h"
#include "cli/fabric_list.h"
#include "cli/fabric_options.h"
#include "loop/process.h"

#include <stdio.h>
#include <stdlib.h>

/* A script that starts its own fabric must also work as a private job. */
static bool is_replaceable(const struct directory *directory)
{
	struct fabric fabric;

	if (fabric_open(&fabric, directory->fd, NULL) < 0)
		return false;
	bool unused = fabric.root->provisional;

	pool_for_each(const struct process_record, process, &fabric.segment, POOL_PROCESS)
		unused &= process->host == NO_INDEX || !process_record_alive(process);
	fabric_close(&fabric);
	return unused;
}

static int start(const struct directory *directory, const struct fabric_plan *plan,
                 struct error *err)
{
	int result = lifecycle_stop_if_idle(directory, err);

	if (result == 0 && !is_replaceable(directory))
		return fail(err, EEXIST,
		            "fabric '%s' is already up; end it with `softband down`, "
		            "or name another in " ENV_FABRIC,
		            directory_fabric_name());
	if (result == 0)
		result = lifecycle_stop(directory, err);
	return result < 0 && result != -ENODEV ? result : lifecycle_start(directory, plan, err);
}

static void announce(const struct fabric_plan *plan)
{
	const struct topology *topology = plan->topology;
	uint32_t counts[NODE_ROUTER + 1] = { 0 };

	if (plan->link_layer == LINK_NETWORK) {
		printf("fabric '%s' is up: RoCEv2 at %s on %s, MTU %u\n", directory_fabric_name(),
		       gid_text(&plan->address).text, plan->interface.name, plan->interface.mtu);
		return;
	}
	for (uint32_t i = 0; i < topology->node_count; i++)
		counts[topology->nodes[i].type]++;
	const uint32_t adapters = counts[NODE_ADAPTER], switches = counts[NODE_SWITCH],
		       routers = counts[NODE_ROUTER];

	printf("fabric '%s' is up: %u adapter%s, %u switch%s", directory_fabric_name(), adapters,
	       adapters == 1 ? "" : "s", switches, switches == 1 ? "" : "es");
	if (routers)
		printf(", %u router%s", routers, routers == 1 ? "" : "s");
	putchar('\n');
}

static void announce_adapter(const struct fabric_plan *plan)
{
	const struct adapter_model *model = plan->adapter;

	if (model)
		printf("adapter: %s, on %s%s%s\n", model->title,
		       plan->link_layer == LINK_INFINIBAND ? "InfiniBand" : "Ethernet",
		       *model->base ? "; what the file does not show is from " : "", model->base);
}

/* False having printed why. */
static bool read_options(int argc, char **argv, struct fabric_options *options)
{
	static const struct option OPTIONS[] = { FABRIC_OPTIONS, { 0 } };

	for (int option; (option = cli_option(argc, argv, OPTIONS, false)) != -1;)
		if (option == '?' || !fabric_options_take(options, "up", option, optarg))
			return false;
	if (optind < argc && !options->topology_file)
		options->topology_file = argv[optind++];
	if (optind == argc)
		return fabric_options_agree(options, "up");
	cli_usage("up", "unexpected '%s'", argv[optind]);
	return false;
}

int cmd_up(int argc, char **argv)
{
	struct fabric_options options = { 0 };
	struct directory directory;
	struct error err;

	if (!read_options(argc, argv, &options))
		return EXIT_USAGE;
	if (fabric_options_load(&options, &err) < 0)
		return cli_fail("%s", err.text);
	clean_up_leftovers();
	int result = files_lock(&directory, true, &err);

	if (result == 0) {
		result = start(&directory, &options.plan, &err);
		files_unlock(&directory);
	}
	if (result == 0) {
		announce(&options.plan);
		announce_adapter(&options.plan);
	}
	topology_free(&options.topology);
	return result < 0 ? cli_fail("%s", err.text) : EXIT_SUCCESS;
}
