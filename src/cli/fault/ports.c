/* The faults that change the fabric itself: ports that go down and hosts that lose power. */
#include "cli/cli.h"
#include "cli/fault/standing.h"
#include "cli/target.h"
#include "link/power.h"
#include "report/journal.h"
#include "sm/builtin.h"
#include "verbs/verbs.h"

#include <stdlib.h>

FAILURE(PORT_TAKEN_DOWN, "port_down",
        "{port} was taken down by `softband fault port-down`. `softband fault port-up` brings it "
        "back.");
FAILURE(HOST_CRASHED, "crash",
        "{host} lost power by `softband fault crash`. The next program to run there powers it on.");

int fault_sweep(const struct fabric *fabric)
{
	const int result = sm_sweep(fabric);

	return result < 0 ? cli_fail("cannot route the fabric again: %s", strerror(-result))
	                  : EXIT_SUCCESS;
}

static int switch_ports(const struct fabric *fabric, const char *text, bool up)
{
	struct selection target;
	bool changed = false;

	if (target_find(fabric, text, &target) != EXIT_SUCCESS)
		return EXIT_FAILURE;
	hca_settle_counters(fabric); /* while the ways that the traffic took still stand */
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (target_has(fabric, &target, port))
			changed |= up ? port_enable(fabric, port) : port_disable(fabric, port);
	if (up && target.host != NO_INDEX)
		changed |= host_power_on(fabric, target.host);
	if (changed && !up)
		journal_add(fabric, target.host, PORT_TAKEN_DOWN, text);
	return changed ? fault_sweep(fabric) : EXIT_SUCCESS;
}

int fault_port_down(const struct fabric *fabric, const char *target)
{
	return switch_ports(fabric, target, false);
}

int fault_port_up(const struct fabric *fabric, const char *target)
{
	return switch_ports(fabric, target, true);
}

int fault_crash(const struct fabric *fabric, const char *name)
{
	uint32_t host;

	if (!cli_find_host(fabric, name, &host))
		return EXIT_FAILURE;
	hca_settle_counters(fabric);
	/* The links go first, so that the death of its programs tells the peers nothing. */
	if (host_power_off(fabric, host))
		journal_add(fabric, host, HOST_CRASHED);
	const int swept = fault_sweep(fabric);

	return fault_kill_programs(fabric, host) == EXIT_SUCCESS ? swept : EXIT_FAILURE;
}

static bool is_disabled(const struct fabric *fabric, uint32_t port)
{
	return fabric->ports[port].physical == PHYSICAL_DISABLED;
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
	return fabric->hosts[host].powered_off;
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
