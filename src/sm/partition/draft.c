#include "sm/partition/draft.h"

#include "base/text.h"
#include "link/route.h"
#include "subnet/address.h"
#include "subnet/pkeys.h"
#include "subnet/subnets.h"
#include "wire/pkey.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	PARTITIONS = PKEY_DEFAULT_PARTITION + 1,
	SCOPES = 16,
	MGID_PKEY_OFFSET = 4,
	BEYOND_THE_LINK = 255, /* a hop limit */
	/* Four times what fills every table of the largest fabric. Each ALL walks them again. */
	MENTIONS_MAX = 1 << 24,
};

struct partition_name {
	const char *text;
	uint16_t partition;
	char storage[];
};

int partition_fail(const struct partition_draft *draft, const char *format, ...)
{
	char cause[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	return fail(draft->err, EINVAL, "%s:%u: %s", draft->source->filename, draft->line, cause);
}

static int out_of_memory(const struct partition_draft *draft)
{
	return fail(draft->err, ENOMEM, "%s: out of memory", draft->source->filename);
}

static int compare_names(const void *left, const void *right)
{
	const struct partition_name *a = left, *b = right;

	return strcasecmp(a->text, b->text);
}

/* A partition keeps its first name, and a name stands for the highest partition that has it. */
static int name_partition(struct partition_draft *draft, uint16_t partition, const char *text)
{
	if (draft->defined[partition])
		return 0;
	draft->defined[partition] = true;
	struct partition_name *name = malloc(sizeof(*name) + strlen(text) + 1), **known = NULL;

	if (name) {
		name->partition = partition;
		name->text = strcpy(name->storage, text);
		known = tsearch(name, &draft->names, compare_names);
	}
	if (known)
		(*known)->partition = MAX((*known)->partition, partition);
	if (!known || *known != name)
		free(name);
	return known ? 0 : out_of_memory(draft);
}

int partition_draft_start(struct partition_draft *draft)
{
	const struct fabric *fabric = draft->fabric;

	draft->plan = calloc(1, plan_size(fabric));
	draft->defined = calloc(PARTITIONS, sizeof(*draft->defined));
	draft->managers = calloc(fabric->root->port_room, sizeof(*draft->managers));
	if (!draft->plan || !draft->managers || !draft->defined ||
	    port_names_open(&draft->port_names, fabric) < 0)
		return out_of_memory(draft);
	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		draft->plan->tables[port].keys[0] = PKEY_DEFAULT_PARTITION;
		if (port_heads_subnet(fabric, port))
			draft->managers[draft->manager_count++] = port;
	}
	draft->plan->newcomer.keys[0] = PKEY_DEFAULT_PARTITION;
	return name_partition(draft, PKEY_DEFAULT_PARTITION, "Default");
}

static void leave_in_plan(void *group UNUSED)
{
}

void partition_draft_end(struct partition_draft *draft)
{
	tdestroy(draft->names, free);
	tdestroy(draft->groups, leave_in_plan);
	port_names_close(&draft->port_names);
	free(draft->managers);
	free(draft->defined);
	free(draft->plan);
}

/* As OpenSM does: the partition that has this name, or else the next number not yet taken. */
static uint16_t choose_partition(struct partition_draft *draft, const char *name)
{
	struct partition_name *const *known =
		tfind(&(struct partition_name){ .text = name }, &draft->names, compare_names);

	if (*name && known)
		return (*known)->partition;
	while (draft->last_chosen < PKEY_DEFAULT_PARTITION)
		if (!draft->defined[++draft->last_chosen])
			return draft->last_chosen;
	return 0;
}

int partition_define(struct partition_draft *draft, struct definition *definition)
{
	if (!definition->partition)
		definition->partition = choose_partition(draft, definition->name);
	if (!definition->partition)
		return partition_fail(draft, "every P_Key is taken");
	if (name_partition(draft, definition->partition, definition->name) < 0)
		return -ENOMEM;
	struct group_flags broadcast = definition->flags;

	broadcast.terms.mgid = mgid_broadcast(definition->partition);
	return definition->ipoib ? partition_add_group(draft, definition, broadcast) : 0;
}

/* False if the table, of `room` entries, is full. */
static bool enter_key(uint16_t *keys, uint32_t room, const struct definition *definition, bool full)
{
	size_t index = 0;

	while (index < room && keys[index] && pkey_partition(keys[index]) != definition->partition)
		index++;
	if (index == room)
		return false;
	if (definition->first_in_table) {
		memmove(keys + 1, keys, index * sizeof(*keys));
		index = 0;
	}
	keys[index] = definition->partition | (full ? PKEY_FULL : 0);
	return true;
}

static int admit_port(struct partition_draft *draft, const struct definition *definition,
                      uint32_t port, bool full)
{
	const uint32_t room = port_pkey_count(draft->fabric, port);

	if (++draft->mentions > MENTIONS_MAX)
		return partition_fail(
			draft,
			"the file names ports more than %d times, which is the limit; "
			"a keyword such as ALL counts once for each of its ports",
			MENTIONS_MAX);
	/* A switch takes part in none but the default partition, so its table may overflow. */
	if (enter_key(draft->plan->tables[port].keys, room, definition, full) ||
	    port_node(draft->fabric, port)->type == NODE_SWITCH)
		return 0;
	return partition_fail(draft, "%s would be in more than %u partitions, which is the limit",
	                      port_owner(draft->fabric, port), room);
}

static int admit_all(struct partition_draft *draft, const struct definition *definition,
                     struct port_list list, bool full)
{
	int result = 0;

	for (uint32_t i = 0; result == 0 && i < list.count; i++)
		result = admit_port(draft, definition, list.ports[i], full);
	return result;
}

static int admit_guid(struct partition_draft *draft, const struct definition *definition,
                      uint64_t guid, bool full)
{
	struct error warning;
	bool of_adapter;
	const uint32_t port = port_names_port(&draft->port_names, guid, &of_adapter);

	if (port != NO_INDEX)
		return admit_port(draft, definition, port, full);
	error_set(&warning, "%s:%u: 0x%016" PRIx64 " is %s, and is passed over",
	          draft->source->filename, draft->line, guid,
	          of_adapter ? "the GUID of an adapter, not of its port" : "no port's GUID");
	if (draft->source->warn)
		draft->source->warn(warning.text);
	return 0;
}

static int admit_host(struct partition_draft *draft, const struct definition *definition,
                      const char *name, bool full)
{
	const struct host *host = port_names_host(&draft->port_names, name);
	int result = 0;

	if (!host && isdigit((uint8_t)*name))
		return partition_fail(draft, "'%.80s' is not a GUID: write 0x and up to 16 digits",
		                      name);
	if (!host)
		return partition_fail(
			draft,
			"'%.80s' is not a port's GUID, a host, ALL, ALL_CAS, ALL_SWITCHES, "
			"ALL_ROUTERS or SELF",
			name);
	host_for_each_port(port, draft->fabric, host)
		result = result ?: admit_port(draft, definition, port, full);
	return result;
}

int partition_admit(struct partition_draft *draft, const struct definition *definition,
                    const char *name, bool full)
{
	const struct {
		const char *keyword;
		struct port_list list;
	} kinds[] = { { "ALL", draft->port_names.all },
		      { "ALL_CAS", draft->port_names.adapters },
		      { "ALL_SWITCHES", draft->port_names.switches },
		      { "ALL_ROUTERS", draft->port_names.routers },
		      { "NONE", { NULL, 0 } },
		      { "SELF", { draft->managers, draft->manager_count } } };
	uint64_t guid;

	if (strcasecmp(name, "ALL") == 0 || strcasecmp(name, "ALL_CAS") == 0)
		enter_key(draft->plan->newcomer.keys, PKEY_TABLE_SIZE, definition, full);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (strcasecmp(name, kinds[i].keyword) == 0)
			return admit_all(draft, definition, kinds[i].list, full);
	return text_to_number(name, UINT64_MAX, &guid) ? admit_guid(draft, definition, guid, full)
	                                               : admit_host(draft, definition, name, full);
}

static int compare_groups(const void *left, const void *right)
{
	const struct group *a = left, *b = right;

	return memcmp(a->mgid.raw, b->mgid.raw, sizeof(a->mgid.raw));
}

/* The first definition of a group stands. */
static int plan_one_group(struct partition_draft *draft, const struct group *group)
{
	struct partition_plan *plan = draft->plan;

	if (tfind(group, &draft->groups, compare_groups))
		return 0;
	if (plan->group_count == PLAN_GROUPS_MAX)
		return partition_fail(draft,
		                      "there are more than %d multicast groups, which is the limit",
		                      PLAN_GROUPS_MAX);
	struct group *planned = &plan->groups[plan->group_count++];

	*planned = *group;
	return tsearch(planned, &draft->groups, compare_groups) ? 0 : out_of_memory(draft);
}

static int complete_ip_group(const struct partition_draft *draft,
                             const struct definition *definition, struct group *group)
{
	const struct group *broadcast = &definition->flags.terms;
	uint8_t *bytes = group->mgid.raw + MGID_PKEY_OFFSET;
	const uint16_t written = (uint16_t)(bytes[0] << 8 | bytes[1]);

	if (written && pkey_partition(written) != definition->partition)
		return partition_fail(
			draft, "group %s has P_Key 0x%04x in it, but this partition is 0x%04x",
			gid_text(&group->mgid).text, written, definition->partition);
	if (group->mtu != broadcast->mtu || group->rate != broadcast->rate)
		return partition_fail(draft, "IP group %s must have its partition's mtu and rate",
		                      gid_text(&group->mgid).text);
	memcpy(bytes, &(uint16_t){ htobe16(group->pkey) }, sizeof(uint16_t));
	group->qkey = group->qkey ?: BROADCAST_QKEY;
	return 0;
}

int partition_add_group(struct partition_draft *draft, const struct definition *definition,
                        struct group_flags group)
{
	const unsigned scopes = group.scopes ? group.scopes : 1U << SCOPE_LINK_LOCAL;
	struct group *terms = &group.terms;

	terms->pkey = definition->partition | PKEY_FULL;
	int result = mgid_is_ip(&terms->mgid) ? complete_ip_group(draft, definition, terms) : 0;

	for (unsigned scope = 0; result == 0 && scope < SCOPES; scope++) {
		if (!(scopes >> scope & 1))
			continue;
		terms->mgid.raw[1] = (uint8_t)((terms->mgid.raw[1] & 0xf0) | scope);
		terms->hop_limit = scope == SCOPE_LINK_LOCAL ? 0 : BEYOND_THE_LINK;
		result = plan_one_group(draft, terms);
	}
	return result;
}
