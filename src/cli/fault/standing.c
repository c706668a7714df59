#include "cli/fault/standing.h"

#include "base/text.h"
#include "subnet/selection.h"

#include <strings.h>

static const struct standing_type *const types[] = {
	&standing_port_down, &standing_host_crash, &standing_switch_crash, &standing_degrade,
	&standing_guid,      &standing_port_guid,  &standing_counter,      &standing_unplug,
};

static uint32_t subject_count(const struct fabric *fabric, enum fault_subject subject)
{
	return subject == SUBJECT_PORT   ? fabric->root->port_count
	       : subject == SUBJECT_NODE ? fabric->root->node_count
	                                 : fabric->root->host_count;
}

/* A host's only adapter goes by the host's name. */
static struct port_name name_of(const struct fabric *fabric, enum fault_subject subject,
                                uint32_t index)
{
	struct selection set = subject == SUBJECT_PORT   ? port_alone(fabric, index)
	                       : subject == SUBJECT_NODE ? ports_of_node(fabric, index)
	                                                 : ports_of_host(index);

	if (set.host != NO_INDEX &&
	    fabric->nodes[fabric->hosts[set.host].first_adapter].next_adapter == NO_INDEX)
		set.node = NO_INDEX;
	return selection_name(fabric, &set);
}

static struct fault_text id_of(const struct fabric *fabric, const struct standing_type *type,
                               uint32_t index)
{
	struct fault_text id = { "" };

	if (!type->id_is_name)
		text_append(id.text, sizeof(id.text), "%s:", type->action);
	text_append(id.text, sizeof(id.text), "%s", name_of(fabric, type->subject, index).text);
	return id;
}

static void put_fault(struct json_object *object, const struct fabric *fabric,
                      const struct standing_type *type, uint32_t index)
{
	struct fault_text text = { "" };

	json_put_text(object, "id", id_of(fabric, type, index).text);
	json_put_text(object, "action", type->action);
	text_append(text.text, sizeof(text.text), "%s %s", type->action,
	            text_for_shell(name_of(fabric, type->subject, index).text).text);
	if (type->describe)
		type->describe(fabric, index, &text, object);
	json_put_text(object, "text", text.text);
}

void standing_list(const struct fabric *fabric, struct json_object *faults)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		for (uint32_t index = 0; index < subject_count(fabric, types[i]->subject); index++)
			if (types[i]->holds(fabric, index))
				put_fault(json_append(faults), fabric, types[i], index);
}

bool standing_undo(const struct fabric *fabric, const char *id)
{
	bool found = false;

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		const struct standing_type *type = types[i];

		for (uint32_t index = 0; index < subject_count(fabric, type->subject); index++) {
			if (!type->holds(fabric, index) ||
			    (id && strcasecmp(id_of(fabric, type, index).text, id) != 0))
				continue;
			type->undo(fabric, index);
			found = true;
		}
	}
	return found;
}
