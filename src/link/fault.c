#include "link/fault.h"

#include "link/route.h"
#include "loop/trace.h"
#include "wire/cm_message.h"
#include "wire/mad.h"
#include "wire/smp.h"

#include <errno.h>
#include <stdlib.h>

enum slot_state {
	SLOT_FREE,
	SLOT_FILLING,
	SLOT_ACTIVE,
	SLOT_REMOVED,
};

/* Slots become free only all together, so the first free one ends the table. */
struct fault_slot {
	CACHE_ALIGNED _Atomic enum slot_state state;
	uint32_t id;
	struct fault_rule rule;
	_Atomic uint64_t matched, struck;
};

struct fault_table {
	struct fault_slot slots[FAULT_RULES_MAX];
	_Atomic uint32_t last_id;
};

/* The next rule at or after `*index`, which moves past it. A fabric without rules has no table. */
static struct fault_slot *next_rule(const struct fabric *fabric, size_t *index)
{
	struct fault_slot *slots = segment_find_area(&fabric->segment, AREA_FAULTS);

	while (slots && *index < FAULT_RULES_MAX && slots[*index].state != SLOT_FREE) {
		struct fault_slot *slot = &slots[(*index)++];

		if (slot->state == SLOT_ACTIVE)
			return slot;
	}
	return NULL;
}

static bool change_state(struct fault_slot *slot, enum slot_state from, enum slot_state to)
{
	return atomic_compare_exchange_strong(&slot->state, &from, to);
}

int faults_add(const struct fabric *fabric, const struct fault_rule *rule, struct error *err)
{
	struct fault_table *table = segment_area(&fabric->segment, AREA_FAULTS, sizeof(*table));

	if (!table)
		return fail(err, ENOMEM, "the fabric has no memory left for fault rules");
	for (struct fault_slot *slot = table->slots; slot < table->slots + FAULT_RULES_MAX;
	     slot++) {
		if (!change_state(slot, SLOT_FREE, SLOT_FILLING) &&
		    !change_state(slot, SLOT_REMOVED, SLOT_FILLING))
			continue;
		slot->id = ++table->last_id;
		slot->rule = *rule;
		slot->matched = slot->struck = 0;
		change_state(slot, SLOT_FILLING, SLOT_ACTIVE); /* unless cleared meanwhile */
		fabric_links_changed(fabric);
		return 0;
	}
	return fail(err, ENOSPC,
	            "a fabric holds %d fault rules at most; `softband fault clear` removes them",
	            FAULT_RULES_MAX);
}

void faults_clear(const struct fabric *fabric)
{
	struct fault_slot *slots = segment_find_area(&fabric->segment, AREA_FAULTS);

	for (size_t i = 0; slots && i < FAULT_RULES_MAX; i++)
		slots[i].state = SLOT_FREE;
	fabric_links_changed(fabric);
}

bool faults_remove(const struct fabric *fabric, uint32_t id)
{
	struct fault_slot *slot;

	for (size_t index = 0; (slot = next_rule(fabric, &index));)
		if (slot->id == id && change_state(slot, SLOT_ACTIVE, SLOT_REMOVED)) {
			fabric_links_changed(fabric);
			return true;
		}
	return false;
}

static int compare_ids(const void *left, const void *right)
{
	const struct fault_report *a = left, *b = right;

	return (a->id > b->id) - (a->id < b->id);
}

size_t faults_list(const struct fabric *fabric, struct fault_report reports[FAULT_RULES_MAX])
{
	const struct fault_slot *slot;
	size_t index = 0, count = 0;

	while ((slot = next_rule(fabric, &index))) {
		const uint64_t struck = slot->struck;

		reports[count++] = (struct fault_report){ slot->rule, slot->matched,
			                                  MIN(struck, slot->rule.count), slot->id };
	}
	qsort(reports, count, sizeof(*reports), compare_ids);
	return count;
}

static bool may_cover(const struct fabric *fabric, const struct fault_rule *rule, uint32_t from,
                      uint32_t to)
{
	return port_may_use(fabric, from, &rule->from) && port_may_use(fabric, to, &rule->to);
}

struct fault_reach faults_reach(const struct fabric *fabric, uint32_t near, uint32_t far)
{
	struct fault_reach reach = { 0 };
	const struct fault_slot *slot;

	for (size_t index = 0; (slot = next_rule(fabric, &index));) {
		const struct fault_rule *rule = &slot->rule;

		if (slot->struck >= rule->count || rule->action == FAULT_VERB)
			continue;
		if (rule->action == FAULT_BAD_CABLE) {
			reach.cables = true;
		} else if (rule->action == FAULT_ERROR) {
			reach.requests |= selection_has(fabric, &rule->from, near);
		} else if (may_cover(fabric, rule, near, far) ||
		           may_cover(fabric, rule, far, near)) {
			const bool data = rule->kind < KIND_SMP;

			reach.data |= data;
			reach.management |= !data || rule->kind == KIND_ANY;
			reach.delays |= data && (rule->action == FAULT_DELAY ||
			                         rule->action == FAULT_REORDER);
		}
	}
	return reach;
}

static bool is_on_cable(const struct fabric *fabric, const struct fault_rule *rule, uint32_t port,
                        uint32_t peer)
{
	return rule->action == FAULT_BAD_CABLE && peer != NO_INDEX &&
	       (selection_has(fabric, &rule->from, port) ||
	        selection_has(fabric, &rule->from, peer));
}

bool faults_spoil_cable(const struct fabric *fabric, uint32_t port, uint32_t peer)
{
	const struct fault_slot *slot;

	for (size_t index = 0; (slot = next_rule(fabric, &index));)
		if (slot->struck < slot->rule.count && is_on_cable(fabric, &slot->rule, port, peer))
			return true;
	return false;
}

/* A manager drops a node for which any of the attributes that it discovers by is missing. */
static bool hides(const struct fabric *fabric, const struct fault_rule *rule, uint32_t port)
{
	const uint16_t attribute = rule->attribute.id;

	return rule->kind == KIND_SMP &&
	       (!attribute || attribute == SMP_NODE_INFO || attribute == SMP_PORT_INFO) &&
	       ((selection_is_all(&rule->from) && selection_has(fabric, &rule->to, port)) ||
	        (selection_is_all(&rule->to) && selection_has(fabric, &rule->from, port)));
}

bool faults_silence(const struct fabric *fabric, uint32_t port, bool cable_only)
{
	const struct fault_slot *slot;

	for (size_t index = 0; (slot = next_rule(fabric, &index));) {
		const struct fault_rule *rule = &slot->rule;

		if (rule->rate >= 1 && rule->count == FAULT_ALWAYS &&
		    slot->matched >= rule->after &&
		    ((!cable_only && hides(fabric, rule, port)) ||
		     is_on_cable(fabric, rule, port, fabric->ports[port].peer)))
			return true;
	}
	return false;
}

static bool is_for_management(const struct fault_rule *rule)
{
	return rule->kind == KIND_SMP || rule->kind == KIND_GMP;
}

/* A switch that ignores management packets still forwards those that are for others. */
static bool passes(const struct fabric *fabric, const struct fault_rule *rule,
                   struct passage passage, enum port_direction direction)
{
	const struct selection *ports = direction == PORT_SENDS ? &rule->from : &rule->to;

	if (is_for_management(rule) && !ports->number)
		passage.dlid = 0;
	return passage_uses(fabric, &passage, ports, direction);
}

static bool matches_kind(const struct fault_rule *rule, const struct fault_event *event)
{
	const struct mad_attribute *wanted = &rule->attribute, *seen = &event->attribute;

	if ((wanted->id && wanted->id != seen->id) ||
	    (wanted->management_class && wanted->management_class != seen->management_class) ||
	    (rule->kind == KIND_SMP) != (event->kind == KIND_SMP))
		return false;
	if (rule->kind == KIND_GMP)
		return seen->management_class;
	if (rule->kind == KIND_CM)
		return event->kind >= KIND_CM;
	return rule->kind == KIND_ANY || rule->kind == event->kind;
}

static bool matches(const struct fabric *fabric, const struct fault_rule *rule,
                    const struct fault_event *event)
{
	if (rule->action < event->first || rule->action > event->last)
		return false;
	if (rule->action == FAULT_BAD_CABLE)
		return is_on_cable(fabric, rule, event->passage.source, event->passage.target);
	return (rule->action == FAULT_VERB ? rule->value == event->verb
	                                   : matches_kind(rule, event)) &&
	       passes(fabric, rule, event->passage, PORT_SENDS) &&
	       passes(fabric, rule, event->passage, PORT_RECEIVES);
}

/* The action is mixed in so that rules with the same seed do not all pick the same packets. */
static bool is_chosen(const struct fault_rule *rule, uint64_t number)
{
	const uint64_t random = mix64(mix64(mix64(rule->seed) + rule->action) + number);

	return number >= rule->after && (double)(random >> 11) * 0x1p-53 < rule->rate;
}

static bool strikes(const struct fabric *fabric, struct fault_slot *slot)
{
	if (slot->struck >= slot->rule.count || !is_chosen(&slot->rule, slot->matched++))
		return false;
	const uint64_t struck = ++slot->struck;

	if (struck == slot->rule.count)
		fabric_links_changed(fabric); /* its routes may go back to full speed */
	return struck <= slot->rule.count;
}

struct fault_verdict faults_judge(const struct fabric *fabric, const struct fault_event *event)
{
	struct fault_verdict verdict = { 0 };
	struct fault_slot *slot;

	for (size_t index = 0; (slot = next_rule(fabric, &index));) {
		const struct fault_rule *rule = &slot->rule;

		if (!matches(fabric, rule, event) || !strikes(fabric, slot))
			continue;
		trace_note_fabric(fabric, .kind = TRACE_RULE_STRUCK,
		                  .rule = { rule->value, rule->action, event->kind,
		                            port_host_index(fabric, event->passage.source),
		                            port_host_index(fabric, event->passage.target) });
		verdict.struck[rule->action] = true;
		verdict.ignored |= rule->action == FAULT_DROP && is_for_management(rule);
		if (rule->action == FAULT_CORRUPT) {
			verdict.corrupted_from = rule->from;
			verdict.corrupted_to = rule->to;
		}
		if (rule->action == FAULT_DELAY)
			verdict.delay += rule->value;
		if (rule->action == FAULT_ERROR && !verdict.status)
			verdict.status = (int)rule->value;
	}
	return verdict;
}

struct mad_attribute fault_attribute_of(const struct packet *packet)
{
	uint8_t mad[MAD_SIZE];
	struct mad_header header;

	if (packet->dest_qp != QPN_GSI ||
	    mad_decode(mad, payload_copy(&packet->payload, mad, sizeof(mad)), &header) < 0)
		return (struct mad_attribute){ 0 };
	return (struct mad_attribute){ header.management_class, header.attribute };
}

static enum fault_kind management_kind(struct mad_attribute attribute)
{
	if (attribute.management_class != MAD_CLASS_CM)
		return KIND_ANY;
	if (attribute.id < CM_REQ || attribute.id > CM_APR)
		return KIND_CM;
	return KIND_CM_REQ + (attribute.id - CM_REQ);
}

enum fault_kind fault_kind_of(const struct packet *packet)
{
	const uint16_t traits = opcode_traits[packet->opcode];

	if (packet->dest_qp == QPN_GSI)
		return management_kind(fault_attribute_of(packet));
	if (traits & OP_SEND)
		return KIND_SEND;
	if (traits & OP_WRITE)
		return KIND_WRITE;
	if (traits & OP_READ)
		return KIND_READ;
	return traits & OP_ATOMIC ? KIND_ATOMIC : KIND_ACK;
}
