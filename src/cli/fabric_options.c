#include "cli/fabric_options.h"

#include "base/text.h"
#include "cli/adapters.h"
#include "cli/cli.h"
#include "daemon/supervisor/interface.h"
#include "subnet/adapter/install.h"
#include "subnet/adapter/load.h"
#include "subnet/topology/naming.h"

#include <stdio.h>
#include <stdlib.h>

static bool take_count(const char *command, const char *option, const char *value, uint32_t least,
                       uint32_t most, uint32_t *count)
{
	uint64_t number;

	if (!text_to_number(value, most, &number) || number < least) {
		cli_usage(command, "%s takes a number from %u to %u, not '%s'", option, least, most,
		          value);
		return false;
	}
	*count = (uint32_t)number;
	return true;
}

static bool describes_cluster(const struct fabric_options *options)
{
	return options->cluster.hosts || options->cluster.rails || options->cluster.radix;
}

bool fabric_options_take(struct fabric_options *options, const char *command,
                         enum fabric_option option, const char *value)
{
	struct fabric_plan *plan = &options->plan;

	options->given = true;
	switch (option) {
	case OPTION_TOPOLOGY:
		options->topology_file = value;
		return true;
	case OPTION_HOSTS:
		return take_count(command, "--hosts", value, 1, TOPOLOGY_ADAPTERS_MAX,
		                  &options->cluster.hosts);
	case OPTION_RAILS:
		return take_count(command, "--rails", value, 1, HOST_ADAPTERS_MAX,
		                  &options->cluster.rails);
	case OPTION_RADIX:
		return take_count(command, "--radix", value, RADIX_MIN, NODE_PORTS_MAX,
		                  &options->cluster.radix);
	case OPTION_PARTITIONS:
		plan->partitions = value;
		return true;
	case OPTION_SM:
		plan->unmanaged = strcasecmp(value, "none") == 0;
		if (plan->unmanaged || strcasecmp(value, "builtin") == 0)
			return true;
		cli_usage(command, "--sm takes builtin or none, not '%s'", value);
		return false;
	case OPTION_LINK:
		options->infiniband = strcasecmp(value, "infiniband") == 0;
		plan->link_layer = options->infiniband ? LINK_INFINIBAND : LINK_ETHERNET;
		if (options->infiniband || strcasecmp(value, "ethernet") == 0)
			return true;
		cli_usage(command, "--link takes infiniband or ethernet, not '%s'", value);
		return false;
	case OPTION_ADAPTER:
		options->adapter = value;
		return true;
	case OPTION_ROCE:
		options->roce = value;
		return true;
	}
	return false;
}

bool fabric_options_agree(const struct fabric_options *options, const char *command)
{
	const struct fabric_plan *plan = &options->plan;

	if (plan->partitions && plan->unmanaged)
		cli_usage(command,
		          "--partitions is for the built-in manager; OpenSM takes -P FILE");
	else if (options->topology_file && describes_cluster(options))
		cli_usage(command,
		          "--hosts, --rails and --radix take the place of a topology file");
	else if (options->roce &&
	         (options->infiniband || options->topology_file || describes_cluster(options)))
		cli_usage(command,
		          "--roce makes one Ethernet host: it takes no topology or other link");
	else if ((plan->unmanaged || plan->partitions) &&
	         (options->roce || plan->link_layer == LINK_ETHERNET))
		cli_usage(command,
		          "--sm none and --partitions are for InfiniBand: RoCE has no subnet "
		          "manager");
	else
		return true;
	return false;
}

/* Unless the options imply a link, the fabric gets one that the adapter has. */
static int load_adapter(struct fabric_options *options, struct error *err)
{
	struct fabric_plan *plan = &options->plan;
	const int result = adapter_load(options->adapter, &options->model, err);

	if (result < 0)
		return result;
	adapters_tell_choice(&options->model);
	plan->adapter = &options->model;
	if (adapter_has(plan->adapter, FEATURE_INFINIBAND) || options->infiniband || options->roce)
		return adapter_check_link(plan->adapter, plan->link_layer, err);
	plan->link_layer = LINK_ETHERNET;
	if (plan->unmanaged || plan->partitions)
		return fail(err, EINVAL,
		            "--sm none and --partitions are for InfiniBand, which the adapter (%s) "
		            "lacks",
		            plan->adapter->title);
	return 0;
}

int fabric_options_load(struct fabric_options *options, struct error *err)
{
	struct topology *topology = &options->topology;
	struct fabric_plan *plan = &options->plan;
	const char *file = options->topology_file;

	if (options->roce)
		plan->link_layer = LINK_NETWORK;
	int result = options->adapter ? load_adapter(options, err) : 0;

	if (result < 0)
		return result;
	if (options->roce) {
		result = interface_choose(options->roce, &plan->address, &plan->interface, err)
		                 ?: topology_parse(NETWORK_TOPOLOGY, strlen(NETWORK_TOPOLOGY),
		                                   "network", topology, err);
	} else if (file) {
		result = topology_load(strcmp(file, "-") == 0 ? "/dev/stdin" : file, topology, err);
	} else if (describes_cluster(options)) {
		result = topology_generate(
			&(struct cluster){ options->cluster.hosts ?: HOSTS_DEFAULT,
		                           options->cluster.rails ?: 1,
		                           options->cluster.radix ?: RADIX_DEFAULT },
			topology, err);
	} else {
		result = topology_default(topology) < 0 ? fail(err, ENOMEM, "out of memory") : 0;
	}
	if (result < 0)
		return result;
	for (size_t kind = 0; kind < TOPOLOGY_WARNINGS; kind++)
		if (topology->warnings[kind].text[0])
			fprintf(stderr, "softband: warning: %s\n", topology->warnings[kind].text);
	plan->topology = topology;
	plan->devices_are_named = *(getenv(ENV_DEVICE) ?: "");
	result = naming_rename_devices(topology, getenv(ENV_DEVICE), err);
	if (result < 0)
		topology_free(topology);
	return result;
}
