/* softband fault unplug|plug HOST/DEVICE */
#include "cli/change/change.h"
#include "cli/cli.h"
#include "cli/fault/standing.h"
#include "cli/target.h"
#include "link/power.h"
#include "subnet/counters.h"
#include "subnet/managers.h"
#include "subnet/name.h"
#include "verbs/verbs.h"

#include <stdlib.h>

FAILURE(ADAPTER_UNPLUGGED, "unplug",
        "{device}: the adapter was taken out by `softband fault unplug`. After `softband fault "
        "plug`, programs must open it again.");

int fault_unplug(const struct fabric *fabric, const char *name)
{
	uint32_t node;

	if (!target_adapter(fabric, name, &node) || change_begin(fabric) != EXIT_SUCCESS)
		return EXIT_FAILURE;
	if (adapter_unplug(fabric, node))
		journal_add(fabric, fabric->nodes[node].host, ADAPTER_UNPLUGGED,
		            name_node(fabric, node));
	hca_disable_user_qps(fabric, node);
	managers_unseat(fabric, node);
	return change_end(fabric, true);
}

static bool is_unplugged(const struct fabric *fabric, uint32_t node)
{
	return fabric->nodes[node].unplugged;
}

/* It has been without power, so its counters start again. */
static void plug(const struct fabric *fabric, uint32_t node)
{
	const struct node *adapter = &fabric->nodes[node];

	for (uint32_t number = 1; number <= adapter->port_count; number++)
		counters_for_each(counter)
			counter_clear(fabric, adapter->first_port + number, counter);
	adapter_plug(fabric, node);
}

int fault_plug(const struct fabric *fabric, const char *name)
{
	uint32_t node;

	if (!target_adapter(fabric, name, &node))
		return EXIT_FAILURE;
	if (!is_unplugged(fabric, node))
		return EXIT_SUCCESS;
	if (change_begin(fabric) != EXIT_SUCCESS)
		return EXIT_FAILURE;
	plug(fabric, node);
	return change_end(fabric, true);
}

const struct standing_type standing_unplug = {
	.action = "unplug",
	.subject = SUBJECT_NODE,
	.holds = is_unplugged,
	.undo = plug,
};
