#include "stack/settings.h"
#include "subnet/selection.h"

#include "base/text.h"
#include "cm/negotiation/settings.h"
#include "link/roce/roce.h"
#include "link/route.h"
#include "subnet/adapter/install.h"
#include "subnet/adapter/load.h"
#include "subnet/gid_table.h"
#include "subnet/managers.h"
#include "transport/notice.h"
#include "ulp/ipoib/ipoib.h"
#include "verbs/verbs.h"
#include "wire/mtu.h"
#include "wire/rate.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

enum {
	MBPS_PER_GBPS = 1000,
};

static const struct setting_definition *const TABLES[] = {
	port_settings,      cm_settings,   memory_settings,
	transport_settings, roce_settings, ipoib_setting_definitions,
};

const struct setting_definition *setting_at(size_t index)
{
	for (size_t table = 0; table < ARRAY_SIZE(TABLES); table++)
		for (const struct setting_definition *each = TABLES[table]; each->key; each++)
			if (!index--)
				return each;
	return NULL;
}

/* What a setting is until it is set, on a host with that adapter. */
static uint64_t default_for(const struct setting_definition *setting,
                            const struct adapter_model *model)
{
	if (setting->id == SETTING_PORT_MTU)
		return model->max_mtu;
	return setting->id == SETTING_TAVOR_QUIRK ? model->quirks.wants_small_mtu
	                                          : setting->initial;
}

void settings_reset(const struct fabric *fabric)
{
	const struct setting_definition *each;

	for (size_t i = 0; (each = setting_at(i)); i++)
		for (uint32_t host = 0; host < fabric->root->host_count; host++)
			fabric->hosts[host].settings[each->id] = each->initial;
}

void settings_reset_host(const struct fabric *fabric, struct host *host, uint8_t model)
{
	const struct setting_definition *each;

	for (size_t i = 0; (each = setting_at(i)); i++)
		host->settings[each->id] = default_for(each, &fabric->root->models[model]);
	host->settings[SETTING_ADAPTER] = model;
}

static void apply_port_mtu(const struct fabric *fabric, const struct host *host)
{
	host_for_each_port(port, fabric, host)
		port_set_mtu(fabric, port, host_port_mtu(fabric, host));
}

void settings_change_adapter(const struct fabric *fabric, struct host *host, uint8_t index,
                             bool rename)
{
	const struct adapter_model *old = adapter_of(fabric, host->first_adapter);
	const struct adapter_model *new = &fabric->root->models[index];
	const struct setting_definition *each;

	if (new == old)
		return;
	adapter_install(fabric, host, index, rename);
	host_for_each_port(port, fabric, host)
		gid_table_rebuild(fabric, &fabric->ports[port]);
	for (size_t i = 0; (each = setting_at(i)); i++)
		if (setting_get(host, each->id) == default_for(each, old))
			host->settings[each->id] = default_for(each, new);
	host->settings[SETTING_ADAPTER] = index;
	if (new->max_mtu == old->max_mtu)
		return;
	host->settings[SETTING_PORT_MTU] = MIN(setting_get(host, SETTING_PORT_MTU), new->max_mtu);
	apply_port_mtu(fabric, host);
}

static struct setting_text show_rate(unsigned code)
{
	struct setting_text shown = { .is_number = true };

	snprintf(shown.text, sizeof(shown.text), "%g", (double)rate_to_mbps(code) / MBPS_PER_GBPS);
	return shown;
}

static bool parse_rate(const char *text, uint64_t *code)
{
	for (*code = 0; *code <= UINT8_MAX; ++*code)
		if (rate_to_mbps((unsigned)*code) &&
		    strcmp(show_rate((unsigned)*code).text, text) == 0)
			return true;
	return false;
}

static bool parse_gid(const struct fabric *fabric, uint32_t host, const char *text, uint64_t *guid)
{
	struct gid gid;

	if (inet_pton(AF_INET6, text, gid.raw) != 1)
		return false;
	const uint32_t port = port_by_gid(fabric, &gid);

	*guid = gid_guid(&gid);
	return port != NO_INDEX && port_node(fabric, port)->host == host;
}

static bool parse_lid(const struct fabric *fabric, uint32_t host, const char *text, uint64_t *lid)
{
	if (host == NO_INDEX || !text_to_number(text, UNICAST_LID_MAX, lid))
		return false;
	host_for_each_port(port, fabric, &fabric->hosts[host])
		if (port_has_lid(&fabric->ports[port], (uint16_t)*lid))
			return true;
	return false;
}

static bool parse_word(const struct setting_definition *definition, const char *text,
                       uint64_t *value)
{
	for (const struct setting_word *word = definition->words; word->text; word++) {
		*value = word->value;
		if (strcasecmp(word->text, text) == 0)
			return true;
	}
	*value = definition->initial;
	return strcasecmp(text, "default") == 0;
}

static bool parse_literal(const struct fabric *fabric, uint32_t host,
                          const struct setting_definition *definition, const char *text,
                          uint64_t *value)
{
	switch (definition->kind) {
	case TAKES_NUMBER:
		return text_to_number(text, definition->max, value);
	case TAKES_MTU:
		return text_to_size(text, value) && mtu_is_valid(*value);
	case TAKES_SIZE:
		return text_to_size(text, value) && *value >= definition->min &&
		       *value <= (definition->max ?: UINT64_MAX);
	case TAKES_DURATION:
		return text_to_duration(text, SEC, value) && *value <= definition->max;
	case TAKES_RATE:
		return parse_rate(text, value);
	case TAKES_GID:
		return parse_gid(fabric, host, text, value);
	case TAKES_LID:
		return parse_lid(fabric, host, text, value);
	default:
		return false;
	}
}

static int parse_adapter(const struct fabric *fabric, const char *text, uint64_t *index,
                         struct error *err)
{
	struct adapter_model model;
	const int result = adapter_load(text, &model, err)
	                           ?: adapter_check_link(&model, fabric->root->link_layer, err)
	                           ?: adapter_store(fabric, model, err);

	*index = (uint64_t)result;
	return MIN(result, 0);
}

static int parse_value(const struct fabric *fabric, uint32_t host,
                       const struct setting_definition *definition, const char *text,
                       uint64_t *value, struct error *err)
{
	if (parse_word(definition, text, value) ||
	    parse_literal(fabric, host, definition, text, value))
		return 0;
	if (definition->kind == TAKES_ADAPTER && *text)
		return parse_adapter(fabric, text, value, err);
	if (definition->kind != TAKES_HOST || !*text)
		return fail(err, EINVAL, "%s cannot be '%.80s': it takes %s", definition->key, text,
		            definition->expected);
	uint32_t target;
	const int result = host_lookup(fabric, text, &target, err);

	*value = target;
	return result;
}

static const struct setting_definition *find_key(const char *key, struct error *err)
{
	struct nearest nearest = { .word = key };
	const struct setting_definition *each;

	for (size_t i = 0; (each = setting_at(i)); i++) {
		if (strcasecmp(each->key, key) == 0)
			return each;
		nearest_offer(&nearest, each->key);
	}
	error_set(err, "unknown key '%s'; did you mean %s?", key, nearest_names(&nearest));
	return NULL;
}

struct changes {
	bool given[SETTING_COUNT], restored[SETTING_COUNT];
	uint64_t values[SETTING_COUNT];
};

static int parse_assignment(const struct fabric *fabric, uint32_t host, const char *assignment,
                            struct changes *changes, struct error *err)
{
	const char *equals = strchr(assignment, '=');
	char key[NAME_SIZE];

	if (!equals)
		return fail(err, EINVAL, "'%.80s' is not KEY=VALUE", assignment);
	text_copy(key, MIN(sizeof(key), (size_t)(equals - assignment) + 1), assignment);
	const struct setting_definition *setting = find_key(key, err);

	if (!setting)
		return -EINVAL;
	changes->given[setting->id] = true;
	changes->restored[setting->id] = strcasecmp(equals + 1, "default") == 0;
	return parse_value(fabric, host, setting, equals + 1, &changes->values[setting->id], err);
}

static int check_unused(const struct fabric *fabric, uint32_t host, struct error *err)
{
	pool_for_each(const struct process_record, process, &fabric->segment, POOL_PROCESS)
		if (process->joined && process->host == host && process_record_alive(process))
			return fail(err, EBUSY,
			            "cannot change the adapter of %s while %.*s (pid %d) has a "
			            "device open; end it first",
			            fabric->hosts[host].name, (int)sizeof(process->program),
			            process->program, process->pid);
	return 0;
}

int settings_check_mtu(const struct adapter_model *model, const char *host, uint64_t mtu,
                       struct error *err)
{
	if (mtu <= model->max_mtu)
		return 0;
	return fail(err, EINVAL,
	            "port.mtu cannot be %" PRIu64 " on %s: its adapter (%s) has a max_mtu of %u",
	            mtu, host, model->title, model->max_mtu);
}

static int check(const struct fabric *fabric, uint32_t index, const struct changes *changes,
                 struct error *err)
{
	const struct host *host = &fabric->hosts[index];
	const struct adapter_model *old = adapter_of(fabric, host->first_adapter);
	const struct adapter_model *model =
		changes->given[SETTING_ADAPTER]
			? &fabric->root->models[changes->values[SETTING_ADAPTER]]
			: old;

	if (!changes->restored[SETTING_PORT_MTU] &&
	    settings_check_mtu(model, host->name, changes->values[SETTING_PORT_MTU], err) < 0)
		return -EINVAL;
	if (model == old)
		return 0;
	return check_unused(fabric, index, err) ?: adapter_check_pkeys(fabric, host, model, err);
}

static void apply(const struct fabric *fabric, struct host *host, const struct changes *changes)
{
	const struct setting_definition *each;

	if (changes->given[SETTING_ADAPTER])
		settings_change_adapter(fabric, host, (uint8_t)changes->values[SETTING_ADAPTER],
		                        true);
	const struct adapter_model *model = adapter_of(fabric, host->first_adapter);

	for (size_t i = 0; (each = setting_at(i)); i++)
		if (changes->given[each->id])
			host->settings[each->id] = changes->restored[each->id]
			                                   ? default_for(each, model)
			                                   : changes->values[each->id];
	if (changes->given[SETTING_PORT_MTU])
		apply_port_mtu(fabric, host);
}

int settings_set(const struct fabric *fabric, uint32_t host, const char *const *assignments,
                 size_t count, struct error *err)
{
	struct changes changes = { 0 };

	for (size_t i = 0; i < count; i++) {
		const int result = parse_assignment(fabric, host, assignments[i], &changes, err);

		if (result < 0)
			return result;
	}
	for (uint32_t index = 0; index < fabric->root->host_count; index++)
		if ((host == NO_INDEX || host == index) && check(fabric, index, &changes, err) < 0)
			return -EINVAL;
	for (uint32_t index = 0; index < fabric->root->host_count; index++)
		if (host == NO_INDEX || host == index)
			apply(fabric, &fabric->hosts[index], &changes);
	fabric_changed(fabric);
	return 0;
}

int settings_parse_port_mtu(const struct fabric *fabric, const char *assignment, uint16_t *mtu,
                            struct error *err)
{
	struct changes changes = { 0 };
	const int result = parse_assignment(fabric, NO_INDEX, assignment, &changes, err);

	if (result < 0)
		return result;
	if (!changes.given[SETTING_PORT_MTU])
		return fail(err, EINVAL,
		            "'%.80s' is for a whole host; a switch or a port has only port.mtu",
		            assignment);
	*mtu = changes.restored[SETTING_PORT_MTU] ? 0 : (uint16_t)changes.values[SETTING_PORT_MTU];
	return 0;
}

static struct setting_text show_text(const char *text)
{
	struct setting_text shown = { 0 };

	text_copy(shown.text, sizeof(shown.text), text);
	return shown;
}

static struct setting_text show_literal(const struct fabric *fabric, const struct host *host,
                                        enum setting_kind kind, uint64_t value)
{
	struct setting_text shown = { 0 };

	switch (kind) {
	case TAKES_DURATION:
		return show_text(text_of_duration(value).text);
	case TAKES_RATE:
		return show_rate((unsigned)value);
	case TAKES_ADAPTER:
		return show_text(fabric->root->models[value].name);
	case TAKES_HOST:
		return show_text(fabric->hosts[value].name);
	case TAKES_GID:
		inet_ntop(AF_INET6, setting_gid(fabric, host, value).raw, shown.text,
		          sizeof(shown.text));
		return shown;
	default:
		snprintf(shown.text, sizeof(shown.text), "%" PRIu64, value);
		shown.is_number = true;
		return shown;
	}
}

struct setting_text setting_show(const struct fabric *fabric, const struct host *host,
                                 const struct setting_definition *definition)
{
	const uint64_t value = definition->in_effect ? definition->in_effect(host)
	                                             : setting_get(host, definition->id);

	for (const struct setting_word *word = definition->words; word->text; word++)
		if (word->value == value)
			return show_text(word->text);
	return show_literal(fabric, host, definition->kind, value);
}
