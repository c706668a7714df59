#include "cli/complete_values.h"

#include "cli/commands.h"
#include "cli/explore/faults.h"
#include "cli/lifecycle.h"
#include "cli/synopsis.h"
#include "link/fault_names.h"
#include "report/freedom.h"
#include "stack/settings.h"
#include "subnet/adapter/catalog.h"
#include "subnet/counters.h"
#include "subnet/selection.h"
#include "wire/mtu.h"

#include <ctype.h>

void complete_word(const char *prefix, const char *word)
{
	printf("word %s%s\n", prefix, word);
}

static void offer_owners(const char *prefix, bool switches, const char *suffix)
{
	struct fabric fabric;
	struct error err;

	if (lifecycle_open(&fabric, &err) < 0)
		return;
	fabric_for_each_host(host, &fabric)
		if (!switches)
			printf("word %s%s%s\n", prefix, fabric.hosts[host].name, suffix);
	for (uint32_t node = 0; switches && node < fabric.root->node_count; node++)
		if (fabric.nodes[node].type != NODE_ADAPTER)
			printf("word %s%s%s\n", prefix, fabric.nodes[node].description, suffix);
	fabric_close(&fabric);
}

/* The adapters and ports whose names begin as `typed` does, which has a slash. */
static void offer_parts(const char *prefix, const char *typed, bool switches)
{
	struct selection owner;
	struct fabric fabric;
	char name[sizeof(struct port_name)];
	size_t length = 0;

	/* The shell's backslashes are still there. */
	for (const char *end = strrchr(typed, '/'); typed < end && length + 1 < sizeof(name);
	     typed++)
		name[length++] = *typed == '\\' ? *++typed : *typed;
	name[length] = '\0';
	if (lifecycle_open(&fabric, &(struct error){ 0 }) < 0)
		return;
	if ((switches ? selection_lookup : host_ports_lookup)(&fabric, name, &owner, NULL) == 0 &&
	    !owner.number) {
		if (owner.node == NO_INDEX)
			host_for_each_adapter(node, &fabric, owner.host)
				printf("word %s%s/%s\n", prefix, name, fabric.nodes[node].device);
		else
			for (unsigned number = 1; number <= fabric.nodes[owner.node].port_count;
			     number++)
				printf("word %s%s/%u\n", prefix, name, number);
	}
	fabric_close(&fabric);
}

static void offer_vocabulary(const char *prefix, const struct vocabulary *vocabulary)
{
	for (size_t i = 0; i < vocabulary->count; i++)
		if (vocabulary->words[i] && (vocabulary != &fault_kinds || i != KIND_RECV))
			complete_word(prefix, vocabulary->words[i]);
}

static void offer_counters(const char *prefix)
{
	counters_for_each(counter) {
		printf("word %s%s=\n", prefix, counter->name);
		if (counter->file)
			printf("word %s%s=\n", prefix, counter->file);
	}
}

static void offer_mtus(const char *prefix)
{
	for (unsigned mtu = MTU_MIN; mtu <= MTU_MAX; mtu *= 2)
		printf("word %s%u\n", prefix, mtu);
}

static void offer_models(const char *prefix, enum catalog_index first)
{
	for (enum catalog_index index = first; index < CATALOG_SIZE; index++)
		complete_word(prefix, catalog_entry(index).model.name);
}

/* `prefix` is "KEY=". */
static void offer_values(const char *prefix)
{
	const size_t length = strcspn(prefix, "=");
	const struct setting_definition *setting;

	for (size_t i = 0; (setting = setting_at(i)); i++) {
		if (strlen(setting->key) != length || strncmp(setting->key, prefix, length) != 0)
			continue;
		for (const struct setting_word *word = setting->words; word->text; word++)
			complete_word(prefix, word->text);
		if (setting->kind == TAKES_MTU)
			offer_mtus(prefix);
		if (setting->kind == TAKES_HOST)
			offer_owners(prefix, false, "");
		if (setting->kind == TAKES_ADAPTER) {
			offer_models(prefix, CATALOG_DEFAULT + 1);
			printf("file %s\n", prefix);
		}
		complete_word(prefix, "default");
	}
}

static bool is_among(const char *kind, const char *list)
{
	for (char choice[FORM_SIZE]; pattern_next_choice(&list, choice);)
		if (strcmp(choice, kind) == 0)
			return true;
	return false;
}

/* Numbers, times and addresses have nothing to offer. */
static void offer_kind(const char *prefix, const char *kind)
{
	if (is_among(kind, "HOST|HOST/DEVICE|HOST/DEVICE/N|PORT|USER@HOST|TARGET|INITIATOR,..."))
		offer_owners(prefix, false, "");
	if (is_among(kind, "HOST:PORT"))
		offer_owners(prefix, false, ":");
	if (is_among(kind, "SWITCH|SWITCH..."))
		offer_owners(prefix, true, "");
	if (is_among(kind, "FILE|FILE...|PATH|TOPOLOGY"))
		printf("file %s\n", prefix);
	if (is_among(kind, "KIND"))
		offer_vocabulary(prefix, &fault_kinds);
	if (is_among(kind, "STATUS"))
		offer_vocabulary(prefix, &fault_statuses);
	if (is_among(kind, "NAME"))
		offer_vocabulary(prefix, &fault_verbs);
	for (size_t i = 0; is_among(kind, "ATTRIBUTE") && fault_attributes[i].name; i++)
		complete_word(prefix, fault_attributes[i].name);
	if (is_among(kind, "COUNTER"))
		offer_counters(prefix);
	if (is_among(kind, "MODEL"))
		offer_models(prefix, CATALOG_DEFAULT);
	for (size_t i = 0; is_among(kind, "FREEDOM,...") && i < FREEDOM_COUNT; i++)
		complete_word(prefix, freedom_words[i].name);
	for (size_t i = POINT_NONE + 1; is_among(kind, "FAULT,...") && i < POINT_FAULTS; i++)
		complete_word(prefix, fault_words[i].name);
	if (is_among(kind, "MTU"))
		offer_mtus(prefix);
	if (is_among(kind, "VALUE|VALUE..."))
		offer_values(prefix);
	for (size_t i = 0; is_among(kind, "KEY") && setting_at(i); i++)
		printf("word %s%s=\n", prefix, setting_at(i)->key);
	for (size_t i = 0; is_among(kind, "COMMAND") && command_at(i); i++)
		if (command_at(i)->summary)
			complete_word(prefix, command_at(i)->name);
}

/* Such as "error=STATUS" or "KEY=VALUE...": first up to the =, and then the rest. */
static void offer_assignment(const char *prefix, char *choice, const char *typed)
{
	const char *const equals = strchr(typed, '=');
	const bool admitted = pattern_admits(choice, typed);
	const char *const name = strsep(&choice, "=");
	char before[FORM_SIZE];

	if (equals && admitted) {
		snprintf(before, sizeof(before), "%s%.*s=", prefix, (int)(equals - typed), typed);
		offer_kind(before, choice);
	} else if (isupper((unsigned char)name[0])) {
		offer_kind(prefix, name);
	} else {
		printf("word %s%s=\n", prefix, name);
	}
}

static void offer_ports(const char *prefix, const char *pattern, const char *typed)
{
	const bool any_port = is_among("PORT", pattern);

	if (strchr(typed, '/') &&
	    (any_port || strstr(pattern, "HOST/DEVICE") || is_among("TARGET", pattern)))
		offer_parts(prefix, typed, any_port);
	else if (any_port && !is_among("SWITCH", pattern))
		offer_owners(prefix, true, "/");
}

void complete_pattern(const char *prefix, const char *pattern, const char *typed)
{
	offer_ports(prefix, pattern, typed);
	for (char choice[FORM_SIZE]; pattern_next_choice(&pattern, choice);) {
		if (strchr(choice, '='))
			offer_assignment(prefix, choice, typed);
		else if (isupper((unsigned char)choice[0]))
			offer_kind(prefix, choice);
		else
			complete_word(prefix, choice);
	}
}
