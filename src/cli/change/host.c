/* softband host add|remove */
#include "base/text.h"
#include "cli/change/change.h"
#include "cli/cli.h"
#include "cli/target.h"

#include <getopt.h>
#include <stdlib.h>

static int add(const struct fabric *fabric, char **operands, struct change *change)
{
	if (strlen(operands[0]) >= sizeof(change->name))
		return cli_fail("a host's name has %zu characters at most",
		                sizeof(change->name) - 1);
	text_copy(change->name, sizeof(change->name), operands[0]);
	while (*++operands) {
		if (change->far_count == ARRAY_SIZE(change->far))
			return cli_fail("a host has %zu adapters at most", ARRAY_SIZE(change->far));
		struct selection *far = &change->far[change->far_count++];

		if (!target_ports(fabric, *operands, far))
			return EXIT_FAILURE;
		if (far->node == NO_INDEX || fabric->nodes[far->node].type != NODE_SWITCH)
			return cli_fail("%s is not a switch, and only one is accepted here",
			                *operands);
	}
	return change_ask(fabric, change);
}

int cmd_host(int argc, char **argv)
{
	static const struct option OPTIONS[] = { { "rate", required_argument, NULL, 'r' }, { 0 } };
	struct change change = { .subject = EVERY_PORT };

	for (int option; (option = cli_option(argc, argv, OPTIONS, false)) != -1;)
		if (option != 'r' || !change_parse_rate("host", optarg, &change.rate))
			return EXIT_USAGE;
	const bool adding = optind < argc && strcmp(argv[optind], "add") == 0;

	if (!adding && (optind == argc || strcmp(argv[optind], "remove") != 0))
		return cli_usage("host", "expected add or remove");
	if (adding && argc - optind < 3)
		return cli_usage("host", "add takes a name, and a switch for each adapter");
	if (!adding && (argc - optind != 2 || change.rate.width))
		return cli_usage("host", "remove takes one host, and nothing else");
	const struct fabric *fabric = cli_open_fabric();

	if (!fabric)
		return EXIT_FAILURE;
	change.kind = adding ? CHANGE_HOST_ADD : CHANGE_HOST_REMOVE;
	if (adding)
		return add(fabric, argv + optind + 1, &change);
	return cli_find_host(fabric, argv[optind + 1], &change.subject.host)
	               ? change_ask(fabric, &change)
	               : EXIT_FAILURE;
}
