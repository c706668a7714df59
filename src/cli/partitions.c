/* `softband partitions`: who is in which partition, and a new file for the built-in manager. */
#include "cli/partitions.h"

#include "cli/cli.h"
#include "cli/json.h"
#include "link/route.h"
#include "sm/manager.h"
#include "sm/partition/file.h"
#include "subnet/pkeys.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const MEMBERSHIPS[] = { "full", "limited" };

static void warn(const char *warning)
{
	fprintf(stderr, "softband: warning: %s\n", warning);
}

static bool builtin_rules_anywhere(const struct fabric *fabric)
{
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (sm_builtin_is_at(fabric, port))
			return true;
	return false;
}

int partitions_load(const struct fabric *fabric, const char *filename, struct error *err)
{
	struct partition_source source = {
		.filename = strcmp(filename, "-") == 0 ? "/dev/stdin" : filename,
		.warn = warn,
	};

	if (!builtin_rules_anywhere(fabric))
		return fail(
			err, EBUSY,
			"the built-in subnet manager is not in charge; give the file to yours, as "
			"with `opensm -P FILE`");
	int result = text_file_read(source.filename, &source.text, err);

	if (result < 0)
		return result;
	result = partitions_apply(fabric, &source, err);
	free(source.text.bytes);
	return result;
}

/* A host's name stands for its main port. */
static struct json_object *name_port(const struct fabric *fabric, uint32_t port)
{
	const struct node *node = port_node(fabric, port);
	char name[3 * NAME_SIZE];

	if (node->type != NODE_ADAPTER || port_host(fabric, port)->main_port == port)
		return cli_json_text(port_owner(fabric, port));
	snprintf(name, sizeof(name), "%s/%s/%u", port_owner(fabric, port), node->device,
	         fabric->ports[port].number);
	return cli_json_text(name);
}

static bool is_end_port(const struct fabric *fabric, uint32_t port)
{
	return port_node(fabric, port)->type == NODE_SWITCH ? fabric->ports[port].number == 0
	                                                    : fabric->ports[port].peer != NO_INDEX;
}

static struct json_object *describe(uint16_t partition)
{
	struct json_object *entry = json_object_new_object();

	json_put_format(entry, "pkey", "0x%04x", partition);
	for (size_t kind = 0; kind < ARRAY_SIZE(MEMBERSHIPS); kind++)
		json_put(entry, MEMBERSHIPS[kind], json_object_new_array());
	return entry;
}

/* A manager may have written a partition into a table twice; the entry that is used counts. */
static void list_port(const struct fabric *fabric, uint32_t port, struct json_object **by_partition)
{
	for (size_t i = 0; i < PKEY_TABLE_SIZE; i++) {
		const uint16_t pkey = port_pkey_at(&fabric->ports[port], i);
		struct json_object **entry = &by_partition[pkey_partition(pkey)];

		if (!pkey_partition(pkey) || port_pkey_index(&fabric->ports[port], pkey) != i)
			continue;
		*entry = *entry ?: describe(pkey_partition(pkey));
		json_object_array_add(json_get(*entry, MEMBERSHIPS[!(pkey & PKEY_FULL)]),
		                      name_port(fabric, port));
	}
}

static struct json_object *describe_all(const struct fabric *fabric)
{
	struct json_object *partitions = json_object_new_array();
	struct json_object *by_partition[PKEY_DEFAULT_PARTITION + 1] = { 0 };

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (is_end_port(fabric, port))
			list_port(fabric, port, by_partition);
	for (size_t partition = 0; partition < ARRAY_SIZE(by_partition); partition++)
		if (by_partition[partition])
			json_object_array_add(partitions, by_partition[partition]);
	return partitions;
}

static void print_members(const struct json_object *partition, const char *membership)
{
	const struct json_object *members = json_get(partition, membership);

	if (!json_length(members))
		return;
	printf("%s  %-7s ", json_shown(partition, "pkey"), membership);
	json_for_each(member, members)
		printf("%s %s", member_at ? "," : "", json_object_get_string(member));
	putchar('\n');
}

static void show(const struct fabric *fabric, bool json)
{
	struct json_object *partitions = describe_all(fabric);

	if (json) {
		cli_print_json(partitions);
		return;
	}
	json_for_each(partition, partitions)
		for (size_t kind = 0; kind < ARRAY_SIZE(MEMBERSHIPS); kind++)
			print_members(partition, MEMBERSHIPS[kind]);
	json_object_put(partitions);
}

int cmd_partitions(int argc, char **argv)
{
	static int json;
	static const struct option OPTIONS[] = { { "json", no_argument, &json, true }, { 0 } };
	struct error err;

	if (cli_option(argc, argv, OPTIONS, false) != -1)
		return EXIT_USAGE;
	if (argc - optind > 1)
		return cli_usage("partitions", "unexpected '%s'", argv[optind + 1]);

	const struct fabric *fabric = cli_open_fabric();

	if (!fabric)
		return EXIT_FAILURE;
	if (argv[optind] && partitions_load(fabric, argv[optind], &err) < 0)
		return cli_fail("%s", err.text);
	show(fabric, json);
	return EXIT_SUCCESS;
}
