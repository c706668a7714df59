/* softband fault ... */
#include "cli/fault/fault.h"

#include "cli/change/change.h"
#include "cli/cli.h"

#include <getopt.h>
#include <stdlib.h>

static const struct subcommand {
	const char *name, *operand;
	int (*run)(const struct fabric *fabric, const char *operand);
} subcommands[] = {
	{ "remove", "ID, which `softband fault list` shows", fault_remove },
	{ "clear", NULL, fault_clear },
	{ "port-down", "HOST, SWITCH or PORT", fault_port_down },
	{ "port-up", "HOST, SWITCH or PORT", fault_port_up },
	{ "crash", "HOST or SWITCH", fault_crash },
	{ "unplug", "HOST/DEVICE", fault_unplug },
	{ "plug", "HOST/DEVICE", fault_plug },
};

static int run_subcommand(const struct subcommand *subcommand, int argc, char **argv)
{
	if (subcommand->operand && (argc != 3 || argv[2][0] == '-'))
		return cli_usage("fault", "%s takes one %s", subcommand->name, subcommand->operand);
	if (!subcommand->operand && argc != 2)
		return cli_usage("fault", "unexpected '%s' after %s", argv[2], subcommand->name);

	const struct fabric *fabric = cli_open_fabric();

	return fabric ? subcommand->run(fabric, argv[2]) : EXIT_FAILURE;
}

static int add_rule(int argc, char **argv)
{
	struct fault_request request;
	struct error err;

	if (fault_parse(argc, argv, &request) != EXIT_SUCCESS)
		return EXIT_USAGE;

	const struct fabric *fabric = cli_open_fabric();

	if (!fabric || !fault_find_ports(fabric, &request))
		return EXIT_FAILURE;
	if (faults_add(fabric, &request.rule, &err) < 0)
		return cli_fail("%s", err.text);
	/* A manager polls the switches between its sweeps, but not the hosts. */
	if (request.rule.kind == KIND_SMP &&
	    (selection_is_switch(&request.rule.from) || selection_is_switch(&request.rule.to)))
		return change_begin(fabric) ?: change_end(fabric, true);
	return EXIT_SUCCESS;
}

static int list_faults(int argc, char **argv)
{
	static int json;
	static const struct option options[] = { { "json", no_argument, &json, true }, { 0 } };

	if (cli_option(argc, argv, options, false) != -1)
		return EXIT_USAGE;
	if (optind + 1 < argc)
		return cli_usage("fault", "unexpected '%s' after list", argv[optind + 1]);
	const struct fabric *fabric = cli_open_fabric();

	return fabric ? fault_list(fabric, json) : EXIT_FAILURE;
}

/* Those with options, or several operands. Their own name is argv[1]. */
static const struct {
	const char *name;
	int (*run)(int argc, char **argv);
} parsing_subcommands[] = {
	{ "list", list_faults },     { "degrade", fault_degrade }, { "guid", fault_guid },
	{ "port-guid", fault_guid }, { "lid", fault_lid },         { "counter", fault_counter },
};

int cmd_fault(int argc, char **argv)
{
	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(parsing_subcommands); i++)
		if (strcmp(argv[1], parsing_subcommands[i].name) == 0)
			return parsing_subcommands[i].run(argc, argv);
	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(subcommands); i++)
		if (strcmp(argv[1], subcommands[i].name) == 0)
			return run_subcommand(&subcommands[i], argc, argv);
	return add_rule(argc, argv);
}
