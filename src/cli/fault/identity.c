/* softband fault guid, port-guid and lid */
#include "base/text.h"
#include "cli/change/change.h"
#include "cli/cli.h"
#include "cli/fault/standing.h"
#include "cli/target.h"
#include "link/power.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>

/* A whole switch; or else one adapter, or one of its ports. */
static bool find_subject(const struct fabric *fabric, const char *text, bool whole_adapter,
                         struct selection *subject)
{
	uint32_t index;

	if (!target_ports(fabric, text, subject))
		return false;
	if (subject->node != NO_INDEX && fabric->nodes[subject->node].type == NODE_SWITCH)
		return target_switch(fabric, text, &index);
	if (subject->node != NO_INDEX && whole_adapter != !!subject->number)
		return true;
	if (!(whole_adapter ? target_adapter : target_cabled_port)(fabric, text, &index))
		return false;
	*subject = whole_adapter ? ports_of_node(fabric, index) : port_alone(fabric, index);
	return true;
}

int fault_guid(int argc, char **argv)
{
	const bool of_node = strcmp(argv[1], "guid") == 0;
	struct change change = { .kind = CHANGE_GUID };

	if (argc != 4)
		return cli_usage("fault", "%s takes %s, and a GUID", argv[1],
		                 of_node ? "an adapter or a switch" : "an adapter's port");
	if (!text_to_guid(argv[3], &change.guid) || !change.guid)
		return cli_usage("fault", "'%s' is not a GUID: write 0x and up to 16 digits",
		                 argv[3]);
	const struct fabric *fabric = cli_open_fabric();

	if (!fabric || !find_subject(fabric, argv[2], of_node, &change.subject))
		return EXIT_FAILURE;
	if (!of_node && !change.subject.number)
		return cli_fail("a switch's ports share its GUID, which `fault guid` changes");
	return change_ask(fabric, &change);
}

int fault_lid(int argc, char **argv)
{
	static const struct option OPTIONS[] = { { "lmc", required_argument, NULL, 'l' }, { 0 } };
	struct change change = { .kind = CHANGE_LID, .lmc = -1 };
	uint64_t number;

	for (int option; (option = cli_option(argc, argv, OPTIONS, false)) != -1;) {
		if (option != 'l')
			return EXIT_USAGE;
		if (!text_to_number(optarg, LMC_MAX, &number))
			return cli_usage("fault", "an LMC is 0 to %d, not '%s'", LMC_MAX, optarg);
		change.lmc = (int8_t)number;
	}
	if (argc - optind != 3)
		return cli_usage("fault", "lid takes an adapter's port or a switch, and a LID");
	if (!text_to_number(argv[optind + 2], UNICAST_LID_MAX, &number) || !number)
		return cli_usage("fault", "a LID is 1 to %d, not '%s'", UNICAST_LID_MAX,
		                 argv[optind + 2]);
	change.lid = (uint16_t)number;
	const struct fabric *fabric = cli_open_fabric();

	return fabric && find_subject(fabric, argv[optind + 1], false, &change.subject)
	               ? change_ask(fabric, &change)
	               : EXIT_FAILURE;
}

static void put_guid(uint64_t guid, struct fault_text *text, struct json_object *object)
{
	text_append(text->text, sizeof(text->text), " 0x%016" PRIx64, guid);
	json_put_format(object, "guid", "0x%016" PRIx64, guid);
}

static bool node_has_other_guid(const struct fabric *fabric, uint32_t node)
{
	return fabric->nodes[node].own_guid;
}

static void describe_node(const struct fabric *fabric, uint32_t node, struct fault_text *text,
                          struct json_object *object)
{
	put_guid(fabric->nodes[node].guid, text, object);
}

static void restore_node(const struct fabric *fabric, uint32_t node)
{
	node_set_guid(fabric, node, node_own_guid(&fabric->nodes[node]));
}

const struct standing_type standing_guid = {
	.action = "guid",
	.subject = SUBJECT_NODE,
	.holds = node_has_other_guid,
	.describe = describe_node,
	.undo = restore_node,
};

static bool port_has_other_guid(const struct fabric *fabric, uint32_t port)
{
	return fabric->ports[port].own_guid && port_node(fabric, port)->type != NODE_SWITCH;
}

static void describe_port(const struct fabric *fabric, uint32_t port, struct fault_text *text,
                          struct json_object *object)
{
	put_guid(fabric->ports[port].guid, text, object);
}

static void restore_port(const struct fabric *fabric, uint32_t port)
{
	port_set_guid(fabric, port, port_own_guid(&fabric->ports[port]));
}

const struct standing_type standing_port_guid = {
	.action = "port-guid",
	.subject = SUBJECT_PORT,
	.holds = port_has_other_guid,
	.describe = describe_port,
	.undo = restore_port,
};
