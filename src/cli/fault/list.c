/* softband fault list, remove and clear */
#include "base/text.h"
#include "cli/change/change.h"
#include "cli/cli.h"
#include "cli/fault/standing.h"
#include "link/fault_names.h"
#include "sm/silence.h"
#include "subnet/directory.h"

#include <inttypes.h>
#include <stdlib.h>

static void put_ports(struct json_object *object, const char *key, const struct fabric *fabric,
                      const struct selection *ports)
{
	json_put(object, key,
	         selection_is_all(ports) ? NULL
	                                 : cli_json_text(selection_name(fabric, ports).text));
}

static void put_rule(struct json_object *object, const struct fabric *fabric,
                     const struct fault_report *report)
{
	const struct fault_rule *rule = &report->rule;
	const bool on_packets = rule->action < FAULT_ERROR;

	json_put_format(object, "id", "%" PRIu32, report->id);
	json_put_text(object, "action", vocabulary_word(&fault_actions, rule->action));
	json_put_text(object, "text", fault_text(fabric, rule).text);
	put_ports(object,
	          on_packets                        ? "from"
	          : rule->action == FAULT_BAD_CABLE ? "port"
	                                            : "host",
	          fabric, &rule->from);
	if (on_packets)
		put_ports(object, "to", fabric, &rule->to);
	json_put(object, "match",
	         rule->kind == KIND_ANY ? NULL
	                                : cli_json_text(vocabulary_word(&fault_kinds, rule->kind)));
	json_put_number(object, "matched", report->matched);
	json_put_number(object, "struck", report->struck);
	json_put(object, "spent", json_object_new_boolean(report->struck == rule->count));
}

int fault_list(const struct fabric *fabric, bool json)
{
	struct json_object *root = json_object_new_object(), *faults = json_object_new_array();
	struct fault_report reports[FAULT_RULES_MAX];
	const size_t count = faults_list(fabric, reports);

	json_put_text(root, "fabric", directory_fabric_name());
	json_put(root, "faults", faults);
	for (size_t i = 0; i < count; i++)
		put_rule(json_append(faults), fabric, &reports[i]);
	standing_list(fabric, faults);
	changes_list(fabric, json_put(root, "changes", json_object_new_array()));
	if (json) {
		cli_print_json(root);
		return EXIT_SUCCESS;
	}
	json_for_each(change, json_get(root, "changes"))
		printf("# %s\n", json_shown(change, "text"));
	json_for_each(fault, faults) {
		const struct shell_word id = text_for_shell(json_shown(fault, "id"));

		fputs(json_shown(fault, "text"), stdout);
		if (json_get(fault, "struck"))
			printf("  # struck %s of %s%s; id %s", json_shown(fault, "struck"),
			       json_shown(fault, "matched"),
			       json_flag(fault, "spent") ? ", spent" : "", id.text);
		else if (!strstr(json_shown(fault, "text"), id.text))
			printf("  # id %s", id.text);
		putchar('\n');
	}
	json_object_put(root);
	return EXIT_SUCCESS;
}

int fault_remove(const struct fabric *fabric, const char *id)
{
	uint64_t number;

	if (change_begin(fabric) != EXIT_SUCCESS)
		return EXIT_FAILURE;
	if (text_to_number(id, UINT32_MAX, &number) && faults_remove(fabric, (uint32_t)number))
		return change_end(fabric, silence_has_ended(fabric));
	if (standing_undo(fabric, id))
		return change_end(fabric, true);
	change_end(fabric, false);
	return cli_fail("no fault has the ID '%s'; `softband fault list` shows them", id);
}

int fault_clear(const struct fabric *fabric, UNUSED const char *operand)
{
	if (change_begin(fabric) != EXIT_SUCCESS)
		return EXIT_FAILURE;
	faults_clear(fabric);
	return change_end(fabric, standing_undo(fabric, NULL) || silence_has_ended(fabric));
}
