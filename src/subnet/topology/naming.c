#include "subnet/topology/naming.h"

#include "base/text.h"
#include "subnet/topology/draft.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	GUID_SUFFIX_LENGTH = 17, /* a hyphen and 16 digits */
	DEVICE_LENGTH_MAX = 31,
	NUMBER_DIGITS_MAX = 9,
};

static bool matches(const char *pattern, const char *text)
{
	return fnmatch(pattern, text, FNM_CASEFOLD) == 0;
}

static bool is_name_char(char c)
{
	return isascii(c) && (isalnum(c) || c == '-' || c == '_' || c == '.');
}

bool naming_is_name(const char *word)
{
	for (const char *at = word; *at; at++)
		if (!is_name_char(*at))
			return false;
	return isalnum((uint8_t)word[0]) && strlen(word) < NAME_SIZE;
}

/* With further words after it, only the forms that rdma-ndd and the vendors' scripts write. */
static bool is_device(const char *word, bool is_last)
{
	if (!naming_is_name(word) || !isalpha((uint8_t)word[0]) || strlen(word) > DEVICE_LENGTH_MAX)
		return false;
	return matches(is_last ? "*[0-9]*" : "*_[0-9]*", word) || matches("HCA-[0-9]*", word);
}

static bool has_guid_suffix(const char *name)
{
	const char *hyphen = strrchr(name, '-');

	return hyphen && strlen(hyphen) == GUID_SUFFIX_LENGTH &&
	       strspn(hyphen + 1, "0123456789abcdefABCDEF") == GUID_SUFFIX_LENGTH - 1;
}

/* It would mean something else to a resolver or on our command line, or it could be one we make. */
static bool is_reserved(const char *name)
{
	return matches("localhost", name) || matches("localhost.*", name) || matches("all", name) ||
	       matches("none", name) || matches("default", name) ||
	       !name[strspn(name, "0123456789.")] ||
	       text_to_number(name, UINT64_MAX, &(uint64_t){ 0 }) || has_guid_suffix(name);
}

bool naming_is_host_name(const char *name)
{
	return naming_is_name(name) && !is_reserved(name);
}

static void add_guid_suffix(struct topology_node *adapter)
{
	const size_t kept = strnlen(adapter->host, NAME_SIZE - 1 - GUID_SUFFIX_LENGTH);

	snprintf(adapter->host + kept, NAME_SIZE - kept, "-%016" PRIx64, adapter->guid);
}

static void set_device(struct topology_node *adapter, const char *word)
{
	text_copy(adapter->device, NAME_SIZE, word);
	for (char *at = adapter->device; *at; at++)
		*at = isalnum((uint8_t)*at) ? (char)tolower((uint8_t)*at) : '_';
}

/* "stage114 mlx4_0", "x HCA-6" or just "x". A part number such as MT4129 marks a factory text. */
static bool name_from_description(struct topology_node *adapter)
{
	char words[sizeof(adapter->description)], *rest;

	text_copy(words, sizeof(words), adapter->description);
	const char *host = strtok_r(words, " ", &rest);
	const char *device = strtok_r(NULL, " ", &rest);
	const bool is_last = !strtok_r(NULL, " ", &rest);

	if (!host || !naming_is_name(host) || guid_in_id(host) ||
	    matches("MT[0-9][0-9][0-9][0-9]*", host) || (device && !is_device(device, is_last)))
		return false;
	text_copy(adapter->host, NAME_SIZE, host);
	if (device)
		set_device(adapter, device);
	return true;
}

/* A net file's IDs are chosen by a person, so "Node 7" is better known as Node-7. */
static bool name_from_id(struct topology_node *adapter)
{
	text_copy(adapter->host, NAME_SIZE, adapter->id);
	for (char *at = adapter->host; *at; at++)
		*at = is_name_char(*at) ? *at : '-';
	return !guid_in_id(adapter->id) && naming_is_name(adapter->host);
}

static void name_adapter(struct topology_node *adapter)
{
	set_device(adapter, DEFAULT_DEVICE);
	if (!name_from_description(adapter) && !name_from_id(adapter)) {
		text_copy(adapter->host, NAME_SIZE, "ca");
		add_guid_suffix(adapter);
	} else if (is_reserved(adapter->host)) {
		add_guid_suffix(adapter);
	}
}

static int compare_adapters(const void *left, const void *right)
{
	const struct topology_node *a = *(struct topology_node *const *)left;
	const struct topology_node *b = *(struct topology_node *const *)right;
	int order = strcasecmp(a->host, b->host);

	if (!order)
		order = strverscmp(a->device, b->device);
	return order ? order : (a->guid > b->guid) - (a->guid < b->guid);
}

struct topology_node **naming_sorted_adapters(const struct topology *topology, uint32_t *count)
{
	struct topology_node **sorted =
		calloc(topology->node_count, sizeof(struct topology_node *));

	if (!sorted)
		return NULL;
	*count = 0;
	for (uint32_t i = 0; i < topology->node_count; i++)
		if (topology->nodes[i].type == NODE_ADAPTER)
			sorted[(*count)++] = &topology->nodes[i];
	qsort(sorted, *count, sizeof(struct topology_node *), compare_adapters);
	return sorted;
}

/* Of adapters that are described alike, the one with the lowest GUID keeps the name. */
static void separate_duplicates(struct topology_node *const *sorted, uint32_t count)
{
	const struct topology_node *last_kept = NULL;
	unsigned on_host = 0;

	for (uint32_t i = 0; i < count; i++) {
		struct topology_node *adapter = sorted[i];

		if (!last_kept || strcasecmp(adapter->host, last_kept->host) != 0) {
			on_host = 0;
		} else if (strcmp(adapter->device, last_kept->device) == 0 ||
		           on_host == HOST_ADAPTERS_MAX) {
			add_guid_suffix(adapter);
			continue;
		}
		on_host++;
		last_kept = adapter;
	}
}

int naming_assign(struct topology *topology)
{
	uint32_t count;

	for (uint32_t i = 0; i < topology->node_count; i++)
		if (topology->nodes[i].type == NODE_ADAPTER)
			name_adapter(&topology->nodes[i]);
	struct topology_node **sorted = naming_sorted_adapters(topology, &count);

	if (!sorted)
		return -ENOMEM;
	separate_duplicates(sorted, count);
	free(sorted);
	return 0;
}

bool naming_is_device_name(const char *name)
{
	return naming_is_name(name) && isalpha((uint8_t)name[0]) &&
	       strlen(name) <= DEVICE_LENGTH_MAX;
}

struct device_name naming_nth_device(const char *first, unsigned place)
{
	struct device_name name;
	int stem = (int)strlen(first);

	while (isdigit((uint8_t)first[stem - 1]) && strlen(first + stem) < NUMBER_DIGITS_MAX)
		stem--;
	if (place)
		snprintf(name.text, sizeof(name.text), "%.*s%lu", stem, first,
		         strtoul(first + stem, NULL, 10) + place);
	else
		text_copy(name.text, sizeof(name.text), first);
	return name;
}

void naming_rename(char device[NAME_SIZE], char description[NAME_SIZE + 1], const char *name)
{
	char *old = strchr(description, ' ');

	if (old && strcmp(++old, device) == 0)
		text_copy(old, NAME_SIZE + 1 - (size_t)(old - description), name);
	text_copy(device, NAME_SIZE, name);
}

int naming_rename_devices(struct topology *topology, const char *first, struct error *err)
{
	uint32_t count, on_host = 0;

	if (!first || !*first)
		return 0;
	if (!naming_is_device_name(first))
		return fail(
			err, EINVAL,
			"a device cannot be named '%.80s': a name has a letter, then at most %d "
			"letters, digits and _-. signs",
			first, DEVICE_LENGTH_MAX - 1);
	struct topology_node **sorted = naming_sorted_adapters(topology, &count);

	if (!sorted)
		return fail(err, ENOMEM, "out of memory");
	for (uint32_t i = 0; i < count; i++) {
		on_host = i && strcasecmp(sorted[i]->host, sorted[i - 1]->host) == 0 ? on_host + 1
		                                                                     : 0;
		naming_rename(sorted[i]->device, sorted[i]->description,
		              naming_nth_device(first, on_host).text);
	}
	free(sorted);
	return 0;
}
