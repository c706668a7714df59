#include "cli/adapters.h"
#include "cli/cli.h"
#include "cli/target.h"
#include "link/route.h"
#include "loop/process.h"
#include "stack/settings.h"
#include "subnet/address.h"
#include "subnet/managers.h"
#include "subnet/selection.h"

#include <stdlib.h>

/* A switch, or one port of a switch or a host. */
static int set_ports(const struct fabric *fabric, const char *name, char **assignments,
                     size_t count)
{
	struct selection target;
	struct error err;
	uint16_t mtu = 0;

	if (target_find(fabric, name, &target) != EXIT_SUCCESS)
		return EXIT_FAILURE;
	for (size_t i = 0; i < count; i++)
		if (settings_parse_port_mtu(fabric, assignments[i], &mtu, &err) < 0)
			return cli_fail("%s", err.text);
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (target_has(fabric, &target, port) &&
		    settings_check_mtu(port_adapter(fabric, port), port_owner(fabric, port), mtu,
		                       &err) < 0)
			return cli_fail("%s", err.text);
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (target_has(fabric, &target, port))
			port_set_mtu(
				fabric, port,
				network_mtu(fabric, mtu ?: port_adapter(fabric, port)->max_mtu));
	fabric_changed(fabric);
	return EXIT_SUCCESS;
}

static bool sets_port_mtu(const struct fabric *fabric, char **assignments, size_t count)
{
	uint16_t mtu;

	for (size_t i = 0; i < count; i++)
		if (settings_parse_port_mtu(fabric, assignments[i], &mtu, NULL) == 0)
			return true;
	return false;
}

static int set(const struct fabric *fabric, const char *name, char **assignments, size_t count)
{
	struct selection target = EVERY_PORT;
	struct error err;

	if (strcasecmp(name, "all") != 0 && !target_ports(fabric, name, &target))
		return EXIT_FAILURE;
	/* For the settings that only a whole host has, an address stands for its host. */
	if ((target.node != NO_INDEX || target.number) &&
	    (port_by_address_text(fabric, name) == NO_INDEX ||
	     sets_port_mtu(fabric, assignments, count)))
		return set_ports(fabric, name, assignments, count);
	const uint32_t host = target.host;
	const uint32_t node = fabric->hosts[host == NO_INDEX ? 0 : host].first_adapter;
	const struct adapter_model *old = adapter_of(fabric, node);

	if (settings_set(fabric, host, (const char *const *)assignments, count, &err) < 0)
		return cli_fail("%s", err.text);
	if (adapter_of(fabric, node) != old)
		adapters_tell_choice(adapter_of(fabric, node));
	return EXIT_SUCCESS;
}

int cmd_set(int argc, char **argv)
{
	if (argc < 3)
		return cli_usage("set", "expected a host and at least one KEY=VALUE");
	for (int i = 2; i < argc; i++)
		if (!strchr(argv[i], '='))
			return cli_usage("set", "'%s' is not KEY=VALUE", argv[i]);

	const struct fabric *fabric = cli_open_fabric();

	return fabric ? set(fabric, argv[1], argv + 2, (size_t)argc - 2) : EXIT_FAILURE;
}
