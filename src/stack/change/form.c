/* A change comes over a socket, so its indexes and numbers are checked before any is used. */
#include "stack/change/private.h"
#include "wire/rate.h"

#include <string.h>

static bool exists(const struct fabric *fabric, const struct selection *set)
{
	if (set->node == NO_INDEX)
		return set->host == NO_INDEX || set->host < fabric->root->host_count;
	return set->node < fabric->root->node_count &&
	       set->host == ports_of_node(fabric, set->node).host &&
	       set->number <= fabric->nodes[set->node].port_count;
}

static bool is_port(const struct selection *set)
{
	return set->node != NO_INDEX && set->number;
}

static bool is_on_switch(const struct fabric *fabric, const struct selection *set)
{
	return set->node != NO_INDEX && fabric->nodes[set->node].type == NODE_SWITCH;
}

static bool is_rate(struct cable_rate rate)
{
	return width_to_code(rate.width) && speed_from_name(speed_name(rate.speed));
}

static bool has_what_kind_needs(const struct fabric *fabric, const struct change *change)
{
	const struct selection *subject = &change->subject;

	switch (change->kind) {
	case CHANGE_BY_CALLER:
		return true;
	case CHANGE_HOST_ADD:
		return change->far_count;
	case CHANGE_HOST_REMOVE:
		return subject->host != NO_INDEX;
	case CHANGE_CABLE_ADD:
		return is_port(subject) && change->far_count == 1 && is_port(change->far);
	case CHANGE_CABLE_REMOVE:
	case CHANGE_CABLE_RESTORE:
	case CHANGE_PORTS_DOWN:
	case CHANGE_PORTS_UP:
	case CHANGE_CRASH:
		return !selection_is_all(subject);
	case CHANGE_DEGRADE:
		return is_port(subject) && change->rate.width;
	case CHANGE_GUID:
		return subject->node != NO_INDEX && change->guid;
	case CHANGE_LID:
		return (is_port(subject) || is_on_switch(fabric, subject)) && change->lid &&
		       change->lid <= UNICAST_LID_MAX && change->lmc <= LMC_MAX;
	}
	return false;
}

bool change_is_well_formed(const struct fabric *fabric, const struct change *change)
{
	if (change->far_count > ARRAY_SIZE(change->far) || !exists(fabric, &change->subject))
		return false;
	for (uint32_t i = 0; i < change->far_count; i++)
		if (!exists(fabric, &change->far[i]) ||
		    (change->kind == CHANGE_HOST_ADD && !is_on_switch(fabric, &change->far[i])))
			return false;
	return memchr(change->name, '\0', sizeof(change->name)) &&
	       (!change->rate.width || is_rate(change->rate)) &&
	       has_what_kind_needs(fabric, change);
}
