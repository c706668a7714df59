#include "link/fault.h"
#include "link/power.h"
#include "sm/room.h"
#include "stack/change/private.h"
#include "subnet/port.h"
#include "subnet/training.h"
#include "wire/rate.h"

FAILURE(CABLE_REMOVED, "cable_removed",
        "The cable from {near} to {far} was taken out by `softband cable remove`. "
        "`softband cable restore` puts it back.");

static uint32_t mbps_of(struct cable_rate rate)
{
	return link_mbps(rate.width, rate.speed);
}

/* The best of the cables that the port's node has had; zeros if it has had none. */
static struct cable_rate node_rating(const struct fabric *fabric, uint32_t index)
{
	const struct node *node = port_node(fabric, index);
	struct cable_rate best = { 0 };

	for (unsigned number = 1; number <= node->port_count; number++) {
		const struct port *port = &fabric->ports[node->first_port + number];

		if (port->last_peer != NO_INDEX && mbps_of(port_rating(port)) > mbps_of(best))
			best = port_rating(port);
	}
	return best;
}

static struct cable_rate choose_rate(const struct fabric *fabric, uint32_t near, uint32_t far)
{
	const struct cable_rate one = node_rating(fabric, near), other = node_rating(fabric, far);

	if (one.width && other.width)
		return mbps_of(one) < mbps_of(other) ? one : other;
	return one.width ? one : other.width ? other : (struct cable_rate){ 4, SPEED_EDR };
}

static void plug_in(const struct fabric *fabric, uint32_t index, uint32_t peer,
                    struct cable_rate rate)
{
	struct port *port = &fabric->ports[index];

	if (rate.width)
		port_set_rating(port, rate);
	port->sends_at_most = 0;
	port->peer = port->last_peer = peer;
}

void cable_connect(const struct fabric *fabric, uint32_t near, uint32_t far, struct cable_rate rate)
{
	if (!rate.width &&
	    (fabric->ports[near].last_peer != far || fabric->ports[far].last_peer != near))
		rate = choose_rate(fabric, near, far);
	plug_in(fabric, near, far, rate);
	plug_in(fabric, far, near, rate);
	port_retrain(fabric, near);
}

static void forget_errors(const struct fabric *fabric, uint32_t port)
{
	struct fault_report reports[FAULT_RULES_MAX];

	for (size_t i = faults_list(fabric, reports); i-- > 0;)
		if (reports[i].rule.action == FAULT_BAD_CABLE &&
		    selection_has(fabric, &reports[i].rule.from, port))
			faults_remove(fabric, reports[i].id);
}

bool cable_disconnect(const struct fabric *fabric, uint32_t port)
{
	const uint32_t ends[] = { port, fabric->ports[port].peer };

	if (ends[1] == NO_INDEX)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		fabric->ports[ends[i]].peer = NO_INDEX;
		fabric->ports[ends[i]].degraded = (struct cable_rate){ 0 };
		forget_errors(fabric, ends[i]);
		port_retrain(fabric, ends[i]);
	}
	return true;
}

int cable_check_free(const struct fabric *fabric, uint32_t port, struct error *err)
{
	const uint32_t peer = fabric->ports[port].peer;

	if (peer == NO_INDEX)
		return 0;
	return fail(err, EBUSY, "%s has a cable already, to %s", port_name(fabric, port).text,
	            port_name(fabric, peer).text);
}

int change_add_cable(const struct fabric *fabric, const struct change *change, struct error *err)
{
	const uint32_t near = selected_port(fabric, &change->subject);
	const uint32_t far = selected_port(fabric, &change->far[0]);

	if (near == far)
		return fail(err, EINVAL, "a cable needs two ports, and both of these are %s",
		            port_name(fabric, near).text);
	const uint32_t new_lids = !fabric->ports[port_addressed(fabric, near)].lid +
	                          !fabric->ports[port_addressed(fabric, far)].lid;
	const int result = cable_check_free(fabric, near, err)
	                           ?: cable_check_free(fabric, far, err)
	                           ?: sm_make_room(fabric, new_lids, err);

	if (result < 0)
		return result;
	cable_connect(fabric, near, far, change->rate);
	return 1;
}

int change_remove_cables(const struct fabric *fabric, const struct change *change,
                         struct error *err)
{
	bool changed = false;

	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		const uint32_t peer = fabric->ports[port].peer;

		if (!selection_has(fabric, &change->subject, port))
			continue;
		if (cable_disconnect(fabric, port)) {
			journal_add(fabric, change->subject.host, CABLE_REMOVED,
			            port_name(fabric, port).text, port_name(fabric, peer).text);
			changed = true;
		}
		if (change->reset) {
			port_enable(fabric, port);
			port_reset(&fabric->ports[port]);
			changed = true;
		}
	}
	return changed ? 1
	               : fail(err, ENOENT, "%s has no cable",
	                      selection_name(fabric, &change->subject).text);
}

static bool awaits_cable(const struct fabric *fabric, const struct change *change, uint32_t port)
{
	return selection_has(fabric, &change->subject, port) &&
	       fabric->ports[port].peer == NO_INDEX && fabric->ports[port].last_peer != NO_INDEX;
}

static int check_restorable(const struct fabric *fabric, const struct change *change, uint32_t port,
                            struct error *err)
{
	const uint32_t far = fabric->ports[port].last_peer, rival = fabric->ports[far].last_peer;

	if (node_is_removed(fabric, fabric->ports[far].node))
		return fail(err, ENOENT, "%s led to %s, which has been removed",
		            port_name(fabric, port).text, port_host(fabric, far)->name);
	if (cable_check_free(fabric, far, err) < 0)
		return -EBUSY;
	for (uint32_t other = 0; rival != port && other < fabric->root->port_count; other++)
		if (other != port && awaits_cable(fabric, change, other) &&
		    (other == far || fabric->ports[other].last_peer == far))
			return fail(err, EBUSY, "%s would get two cables; restore one by its port",
			            port_name(fabric, far).text);
	return 0;
}

int change_restore_cables(const struct fabric *fabric, const struct change *change,
                          struct error *err)
{
	uint32_t count = 0;

	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		if (!awaits_cable(fabric, change, port))
			continue;
		if (check_restorable(fabric, change, port, err) < 0)
			return -EBUSY;
		count++;
	}
	if (!count)
		return fail(err, ENOENT, "%s lacks no cable that it has had",
		            selection_name(fabric, &change->subject).text);
	if (sm_make_room(fabric, 2 * count, err) < 0)
		return -ENOSPC;
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (awaits_cable(fabric, change, port))
			cable_connect(fabric, port, fabric->ports[port].last_peer,
			              (struct cable_rate){ 0 });
	return 1;
}

int change_degrade(const struct fabric *fabric, const struct change *change, struct error *err)
{
	const uint32_t port = selected_port(fabric, &change->subject);
	const struct cable_rate most = port_rating(&fabric->ports[port]), rate = change->rate;

	if (fabric->ports[port].peer == NO_INDEX)
		return fail(err, ENOENT, "%s has no cable", port_name(fabric, port).text);
	if (rate.width > most.width || rate.speed > most.speed)
		return fail(err, EINVAL, "the cable at %s is %s, so %s is no lower",
		            port_name(fabric, port).text, cable_rate_text(most).text,
		            cable_rate_text(rate).text);
	return port_degrade(fabric, port,
	                    cable_rate_equal(rate, most) ? (struct cable_rate){ 0 } : rate);
}
