/* The faults that change the fabric itself: ports that go down or slow, and losses of power. */
#include "base/text.h"
#include "cli/change/change.h"
#include "cli/cli.h"
#include "cli/fault/standing.h"
#include "cli/target.h"
#include "link/power.h"
#include "link/route.h"
#include "subnet/training.h"

#include <stdlib.h>

int fault_port_down(const struct fabric *fabric, const char *target)
{
	struct change change = { .kind = CHANGE_PORTS_DOWN };

	return target_find(fabric, target, &change.subject) ?: change_ask(fabric, &change);
}

static bool is_disabled(const struct fabric *fabric, uint32_t port)
{
	return fabric->ports[port].physical == PHYSICAL_DISABLED;
}

/* A port stays disabled, and its host or switch off, when the cables are taken out. */
static bool is_off(const struct fabric *fabric, const struct selection *target)
{
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (selection_has(fabric, target, port) &&
		    (is_disabled(fabric, port) || port_is_unpowered(fabric, port)))
			return true;
	return false;
}

int fault_port_up(const struct fabric *fabric, const char *target)
{
	struct change change = { .kind = CHANGE_PORTS_UP };

	if (!target_ports(fabric, target, &change.subject) ||
	    (!is_off(fabric, &change.subject) && target_find(fabric, target, &change.subject)))
		return EXIT_FAILURE;
	return change_ask(fabric, &change);
}

int fault_crash(const struct fabric *fabric, const char *target)
{
	struct change change = { .kind = CHANGE_CRASH };

	return target_host_or_switch(fabric, target, &change.subject) ? change_ask(fabric, &change)
	                                                              : EXIT_FAILURE;
}

int fault_degrade(int argc, char **argv)
{
	struct change change = { .kind = CHANGE_DEGRADE };
	uint32_t port;

	if (argc != 4)
		return cli_usage("fault", "degrade takes a port, and a rate such as 1xSDR");
	if (!change_parse_rate("fault", argv[3], &change.rate))
		return EXIT_USAGE;
	const struct fabric *fabric = cli_open_fabric();

	if (!fabric || !target_cabled_port(fabric, argv[2], &port))
		return EXIT_FAILURE;
	change.subject = port_alone(fabric, port);
	return change_ask(fabric, &change);
}

static void enable(const struct fabric *fabric, uint32_t port)
{
	port_enable(fabric, port);
}

const struct standing_type standing_port_down = {
	.action = "port-down",
	.subject = SUBJECT_PORT,
	.id_is_name = true,
	.holds = is_disabled,
	.undo = enable,
};

static bool has_crashed(const struct fabric *fabric, uint32_t host)
{
	return fabric->hosts[host].powered_off && !fabric->hosts[host].removed;
}

static void power_on(const struct fabric *fabric, uint32_t host)
{
	host_power_on(fabric, host);
}

const struct standing_type standing_host_crash = {
	.action = "crash",
	.subject = SUBJECT_HOST,
	.id_is_name = true,
	.holds = has_crashed,
	.undo = power_on,
};

static bool switch_has_crashed(const struct fabric *fabric, uint32_t node)
{
	return fabric->nodes[node].powered_off;
}

static void power_switch_on(const struct fabric *fabric, uint32_t node)
{
	switch_power_on(fabric, node);
}

const struct standing_type standing_switch_crash = {
	.action = "crash",
	.subject = SUBJECT_NODE,
	.id_is_name = true,
	.holds = switch_has_crashed,
	.undo = power_switch_on,
};

static bool is_degraded(const struct fabric *fabric, uint32_t port)
{
	return fabric->ports[port].degraded.width;
}

static void describe_rate(const struct fabric *fabric, uint32_t port, struct fault_text *text,
                          struct json_object *object)
{
	const struct rate_text rate = cable_rate_text(fabric->ports[port].degraded);

	text_append(text->text, sizeof(text->text), " %s", rate.text);
	json_put_text(object, "rate", rate.text);
}

static void restore_rate(const struct fabric *fabric, uint32_t port)
{
	port_degrade(fabric, port, (struct cable_rate){ 0 });
}

const struct standing_type standing_degrade = {
	.action = "degrade",
	.subject = SUBJECT_PORT,
	.holds = is_degraded,
	.describe = describe_rate,
	.undo = restore_rate,
};
