/* softband cable add|remove|restore */
#include "cli/change/change.h"
#include "cli/cli.h"
#include "cli/target.h"

#include <getopt.h>
#include <stdlib.h>

static int add(const struct fabric *fabric, char **operands, struct change *change)
{
	uint32_t near, far;

	if (!target_free_port(fabric, operands[0], &near) ||
	    !target_free_port(fabric, operands[1], &far))
		return EXIT_FAILURE;
	change->subject = port_alone(fabric, near);
	change->far[change->far_count++] = port_alone(fabric, far);
	return change_ask(fabric, change);
}

static int remove_one(const struct fabric *fabric, const char *text, struct change *change)
{
	uint32_t port;

	if (!target_cabled_port(fabric, text, &port))
		return EXIT_FAILURE;
	change->subject = port_alone(fabric, port);
	return change_ask(fabric, change);
}

static bool parse_action(const char *word, struct change *change)
{
	change->kind = strcmp(word, "add") == 0      ? CHANGE_CABLE_ADD
	               : strcmp(word, "remove") == 0 ? CHANGE_CABLE_REMOVE
	                                             : CHANGE_CABLE_RESTORE;
	return change->kind != CHANGE_CABLE_RESTORE || strcmp(word, "restore") == 0;
}

int cmd_cable(int argc, char **argv)
{
	static int all, reset;
	static const struct option OPTIONS[] = { { "rate", required_argument, NULL, 'r' },
		                                 { "all", no_argument, &all, true },
		                                 { "reset", no_argument, &reset, true },
		                                 { 0 } };
	struct change change = { 0 };

	for (int option; (option = cli_option(argc, argv, OPTIONS, false)) != -1;)
		if (option != 'r' || !change_parse_rate("cable", optarg, &change.rate))
			return EXIT_USAGE;
	if (optind == argc || !parse_action(argv[optind], &change))
		return cli_usage("cable", "expected add, remove or restore");
	const bool adding = change.kind == CHANGE_CABLE_ADD;
	char **operands = argv + optind + 1;

	if (argc - optind - 1 != 1 + adding)
		return cli_usage("cable", "%s takes %s", argv[optind],
		                 adding ? "two ports" : "one port");
	if (change.rate.width && !adding)
		return cli_usage("cable", "--rate is for add");
	if ((all || reset) && change.kind != CHANGE_CABLE_REMOVE)
		return cli_usage("cable", "--all and --reset are for remove");
	const struct fabric *fabric = cli_open_fabric();

	if (!fabric)
		return EXIT_FAILURE;
	change.reset = reset;
	if (adding)
		return add(fabric, operands, &change);
	if (change.kind == CHANGE_CABLE_REMOVE && !all)
		return remove_one(fabric, operands[0], &change);
	return target_ports(fabric, operands[0], &change.subject) ? change_ask(fabric, &change)
	                                                          : EXIT_FAILURE;
}
