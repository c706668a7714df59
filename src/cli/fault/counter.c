/* softband fault counter PORT COUNTER=VALUE... */
#include "base/text.h"
#include "cli/cli.h"
#include "cli/fault/standing.h"
#include "cli/target.h"
#include "subnet/counters.h"
#include "verbs/verbs.h"

#include <inttypes.h>
#include <stdlib.h>

struct assignment {
	char name[80];
	uint64_t value;
	bool of_adapters; /* switches have no such counter */
};

static int refuse_name(const char *name)
{
	struct nearest nearest = { .word = name };

	counters_for_each(counter) {
		nearest_offer(&nearest, counter->name);
		if (counter->file)
			nearest_offer(&nearest, counter->file);
	}
	return cli_usage("fault", "unknown counter '%s'; did you mean %s?", name,
	                 nearest_names(&nearest));
}

static int parse_assignment(const char *text, struct assignment *assignment)
{
	const char *value = strchr(text, '=');

	if (!value || !text_to_number(value + 1, UINT64_MAX, &assignment->value))
		return cli_usage("fault",
		                 "'%s' is not a counter and a whole number, as in symbol_error=12",
		                 text);
	snprintf(assignment->name, sizeof(assignment->name), "%.*s", (int)(value - text), text);
	counters_for_each(counter)
		if (counter_has_name(counter, assignment->name)) {
			assignment->of_adapters = counter->attribute == HW_COUNTERS_ONLY;
			return EXIT_SUCCESS;
		}
	return refuse_name(assignment->name);
}

static bool assign(const struct fabric *fabric, const struct selection *target,
                   const struct assignment *assignment)
{
	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		if (!fabric->ports[port].number || !selection_has(fabric, target, port))
			continue;
		counters_for_each(counter)
			if (counter_has_name(counter, assignment->name) &&
			    !counter_force(fabric, port, counter, assignment->value))
				return false;
	}
	return true;
}

int fault_counter(int argc, char **argv)
{
	struct assignment assignment = { .of_adapters = false };
	struct selection target;
	bool of_adapters = false;

	if (argc < 4 || argv[2][0] == '-')
		return cli_usage("fault", "counter takes a PORT, and COUNTER=VALUE once or more");
	for (int i = 3; i < argc; i++) {
		if (parse_assignment(argv[i], &assignment) != EXIT_SUCCESS)
			return EXIT_USAGE;
		of_adapters |= assignment.of_adapters;
	}
	const struct fabric *fabric = cli_open_fabric();

	if (!fabric || !target_ports(fabric, argv[2], &target))
		return EXIT_FAILURE;
	if (of_adapters && selection_is_switch(&target))
		return cli_fail("a switch has no hw_counters; give a host's port");
	hca_settle_counters(fabric);
	for (int i = 3; i < argc; i++) {
		parse_assignment(argv[i], &assignment);
		if (!assign(fabric, &target, &assignment))
			return cli_fail("the fabric has no memory left for counters");
	}
	return EXIT_SUCCESS;
}

static bool has_forced(const struct fabric *fabric, uint32_t port)
{
	uint64_t value;

	if (port_node(fabric, port)->forced_counters)
		counters_for_each(counter)
			if (counter_is_forced(fabric, port, counter, &value))
				return true;
	return false;
}

/* The traffic counters have a short form and a long one, under one name. */
static bool is_ambiguous(const struct counter *named)
{
	counters_for_each(counter)
		if (counter != named && counter_has_name(counter, named->name))
			return true;
	return false;
}

static void describe(const struct fabric *fabric, uint32_t port, struct fault_text *text,
                     struct json_object *object)
{
	struct json_object *values = json_put(object, "counters", json_object_new_object());
	uint64_t value;

	counters_for_each(counter) {
		char name[sizeof(((struct assignment *)0)->name)] = "";

		if (!counter_is_forced(fabric, port, counter, &value))
			continue;
		if (is_ambiguous(counter))
			text_append(name, sizeof(name), "%s.", counter_group(counter));
		text_append(name, sizeof(name), "%s", counter->name);
		text_append(text->text, sizeof(text->text), " %s=%" PRIu64, name, value);
		json_object_object_add(values, name, json_object_new_uint64(value));
	}
}

static void restore(const struct fabric *fabric, uint32_t port)
{
	counters_for_each(counter)
		counter_restore(fabric, port, counter);
}

const struct standing_type standing_counter = {
	.action = "counter",
	.subject = SUBJECT_PORT,
	.holds = has_forced,
	.describe = describe,
	.undo = restore,
};
