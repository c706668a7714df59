/*
 * The syntax, from opensm(8):
 *
 *	[NAME][=PKEY][,FLAG[=VALUE]]... : [PORT[=MEMBERSHIP]][,PORT...] ;
 *
 * Among the ports, a line may be "mgid=GID[,FLAG=VALUE]...". A line's end separates ports as a
 * comma does, and as in OpenSM a flag or a membership may be cut short.
 */
#include "base/scan.h"
#include "base/text.h"
#include "loop/process.h"
#include "sm/partition/draft.h"
#include "wire/field_inline.h"
#include "wire/mtu.h"
#include "wire/pkey.h"
#include "wire/rate.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>

enum {
	UNKNOWN_FLAG = 1, /* not an error yet */
	LINE_END = '\n',
};

enum place {
	BETWEEN_DEFINITIONS,
	BEFORE_FLAG,
	AFTER_FLAG, /* or the name, at a line's end */
	AMONG_PORTS,
};

struct reader {
	struct partition_draft draft;
	struct scanner line;
	enum place place;
	struct definition definition;
	uint32_t definition_line;
};

/* "KEY" or "KEY=VALUE", and what ended it. */
struct item {
	char key[PARTITION_NAME_SIZE], value[PARTITION_NAME_SIZE];
	bool has_value;
	char delimiter;
};

static int read_item(struct reader *reader, struct item *item)
{
	struct scanner *line = &reader->line;
	bool fits = scanner_copy(scan_until(line, "=,:;"), item->key, sizeof(item->key));
	const bool is_gid = reader->place == AMONG_PORTS && strcasecmp(item->key, "mgid") == 0;

	item->value[0] = '\0';
	item->has_value = scan_char(line, '=');
	if (item->has_value)
		fits &= scanner_copy(scan_until(line, is_gid ? ",;" : ",:;"), item->value,
		                     sizeof(item->value));
	item->delimiter = (char)(line->at == line->end ? LINE_END : *line->at++);
	return fits ? 0
	            : partition_fail(&reader->draft, "a word is longer than %d characters",
	                             PARTITION_NAME_SIZE - 1);
}

static bool abbreviates(const char *word, const char *whole)
{
	return *word && strncasecmp(word, whole, strlen(word)) == 0;
}

/* Without allow_both_pkeys, OpenSM too takes "both" for "full". */
static int read_membership(const struct reader *reader, const struct item *item, bool *full)
{
	*full = abbreviates(item->value, "full") || abbreviates(item->value, "both");
	if (*full || abbreviates(item->value, "limited"))
		return 0;
	return partition_fail(&reader->draft, "%.80s is '%.80s', but must be full, limited or both",
	                      item->key, item->value);
}

enum group_flag {
	FLAG_MTU,
	FLAG_RATE,
	FLAG_SCOPE,
	FLAG_QKEY,
	FLAG_TCLASS,
	FLAG_SL,
	FLAG_FLOW_LABEL,
	GROUP_FLAGS,
};

static const struct {
	const char *name, *values;
	uint32_t least, most;
	uint8_t offset, size; /* in struct group */
} group_flags[GROUP_FLAGS] = {
	[FLAG_MTU] = { "mtu", "a code from 1 (256 bytes) to 5 (4096)", 1, 5,
	               FIELD_MEMBER(struct group, mtu) },
	[FLAG_RATE] = { "rate", "a rate code, such as 3 (10 Gb/s), 7 (40) or 16 (100)", 2, 63,
	                FIELD_MEMBER(struct group, rate) },
	[FLAG_SCOPE] = { "scope", "1 to 15", 1, 15 },
	[FLAG_QKEY] = { "Q_Key", "a number of 32 bits", 0, UINT32_MAX,
	                FIELD_MEMBER(struct group, qkey) },
	[FLAG_TCLASS] = { "TClass", "0 to 255", 0, UINT8_MAX, FIELD_MEMBER(struct group, tclass) },
	[FLAG_SL] = { "sl", "0 to 15", 0, 15, FIELD_MEMBER(struct group, sl) },
	[FLAG_FLOW_LABEL] = { "FlowLabel", "a number of 20 bits", 0, 0xfffff,
	                      FIELD_MEMBER(struct group, flow_label) },
};

static int read_group_flag(const struct reader *reader, const struct item *item,
                           struct group_flags *flags)
{
	enum group_flag flag = 0;
	uint64_t value;

	while (flag < GROUP_FLAGS && !abbreviates(item->key, group_flags[flag].name))
		flag++;
	if (flag == GROUP_FLAGS)
		return UNKNOWN_FLAG;
	if (!text_to_number(item->value, group_flags[flag].most, &value) ||
	    value < group_flags[flag].least ||
	    (flag == FLAG_RATE && !rate_to_mbps((unsigned)value)))
		return partition_fail(&reader->draft, "%s is '%.80s', but must be %s",
		                      group_flags[flag].name, item->value,
		                      group_flags[flag].values);
	if (flag == FLAG_SCOPE)
		flags->scopes |= (uint16_t)(1U << value);
	else
		field_store((uint8_t *)&flags->terms + group_flags[flag].offset,
		            group_flags[flag].size,
		            flag == FLAG_MTU ? mtu_from_code((unsigned)value) : value);
	return 0;
}

static int refuse_flag(const struct reader *reader, const struct item *item, const char *others)
{
	return partition_fail(
		&reader->draft,
		"unknown flag '%.80s'; the flags are %smtu, rate, sl, scope, Q_Key, TClass "
		"and FlowLabel",
		item->key, others);
}

static int read_flag(struct reader *reader, const struct item *item)
{
	struct definition *definition = &reader->definition;
	const int result = read_group_flag(reader, item, &definition->flags);

	if (result != UNKNOWN_FLAG)
		return result;
	if (abbreviates(item->key, "defmember"))
		return read_membership(reader, item, &definition->full_by_default);
	if (abbreviates(item->key, "ipoib"))
		definition->ipoib = true;
	else if (strcasecmp(item->key, "indx0") == 0)
		definition->first_in_table = true;
	else if (item->key[0] || item->has_value)
		return refuse_flag(reader, item, "ipoib, defmember, indx0, ");
	return 0;
}

/* A number alone is a P_Key, not a name. */
static int read_name(struct reader *reader, const struct item *item)
{
	const bool bare_key = !item->has_value && isdigit((uint8_t)item->key[0]);
	const char *key = bare_key ? item->key : item->value;
	uint64_t pkey = 0;

	reader->definition_line = reader->draft.line;
	reader->definition = (struct definition){ .flags.terms = plan_broadcast_group(0) };
	reader->definition.flags.terms.qkey = 0;
	if ((bare_key || item->has_value) && !text_to_number(key, UINT16_MAX, &pkey))
		return partition_fail(
			&reader->draft,
			"'%.80s' is not a P_Key: write a number up to 0xffff, then ',' or ':'",
			key);
	text_copy(reader->definition.name, sizeof(reader->definition.name),
	          bare_key ? "" : item->key);
	reader->definition.partition = pkey_partition((uint16_t)pkey);
	return 0;
}

static int refuse_without_colon(struct reader *reader)
{
	reader->draft.line = reader->definition_line;
	return partition_fail(&reader->draft,
	                      "'%.80s' has no ':' before its ports; write NAME=PKEY : PORT, PORT ;",
	                      reader->definition.name);
}

static int read_heading(struct reader *reader, const struct item *item)
{
	const bool empty = !item->key[0] && !item->has_value;
	int result = 0;

	if (reader->place == BETWEEN_DEFINITIONS && empty && item->delimiter == ';')
		return 0;
	if (reader->place == BETWEEN_DEFINITIONS)
		result = read_name(reader, item);
	else if (reader->place == BEFORE_FLAG)
		result = read_flag(reader, item);
	else if (!empty)
		result = refuse_without_colon(reader);
	if (result || item->delimiter == ';')
		return result ?: refuse_without_colon(reader);
	reader->place = item->delimiter == ':'   ? AMONG_PORTS
	                : item->delimiter == ',' ? BEFORE_FLAG
	                                         : AFTER_FLAG;
	return reader->place == AMONG_PORTS ? partition_define(&reader->draft, &reader->definition)
	                                    : 0;
}

/* It takes the rest of the line; `item` becomes its last. */
static int read_group(struct reader *reader, struct item *item)
{
	struct group_flags group = reader->definition.flags;
	int result = 0;

	if (inet_pton(AF_INET6, item->value, group.terms.mgid.raw) != 1 ||
	    !gid_is_multicast(&group.terms.mgid))
		return partition_fail(&reader->draft,
		                      "'%.80s' is not a multicast GID, such as ff12::1",
		                      item->value);
	while (result == 0 && item->delimiter == ',') {
		result = read_item(reader, item);
		if (result == 0 && item->key[0])
			result = read_group_flag(reader, item, &group);
	}
	if (result == UNKNOWN_FLAG)
		return refuse_flag(reader, item, "");
	return result ?: partition_add_group(&reader->draft, &reader->definition, group);
}

/* It looks ahead only after a P_Key, which no port has, or a long line would be read many times. */
static bool colon_follows(const struct reader *reader, const struct item *item)
{
	struct scanner rest = reader->line;

	if (item->delimiter != ',' || !isdigit((uint8_t)item->value[0]))
		return item->delimiter == ':';
	scan_until(&rest, ":;");
	return scan_char(&rest, ':');
}

static int read_port(struct reader *reader, struct item *item)
{
	struct definition *definition = &reader->definition;
	bool full = definition->full_by_default;

	if (strcasecmp(item->key, "mgid") == 0)
		return read_group(reader, item);
	if (strcasecmp(item->key, "defmember") == 0)
		return read_membership(reader, item, &definition->full_by_default);
	if (colon_follows(reader, item))
		return partition_fail(&reader->draft,
		                      "unexpected ':' after '%.80s'; does the definition on line "
		                      "%u lack its ';'?",
		                      item->key, reader->definition_line);
	if (!item->key[0] && !item->has_value)
		return 0;
	return (item->has_value ? read_membership(reader, item, &full) : 0)
	               ?: partition_admit(&reader->draft, definition, item->key, full);
}

static int read_line(struct reader *reader)
{
	struct item item;
	int result = 0;

	while (result == 0 && !scan_end(&reader->line) &&
	       (result = read_item(reader, &item)) == 0) {
		if (reader->place != AMONG_PORTS) {
			result = read_heading(reader, &item);
			continue;
		}
		result = read_port(reader, &item);
		if (item.delimiter == ';')
			reader->place = BETWEEN_DEFINITIONS;
	}
	return result;
}

static int read_lines(struct reader *reader)
{
	const struct text_file *text = &reader->draft.source->text;
	struct scanner rest = { text->bytes, text->bytes + text->length }, line;
	int result = 0;

	for (int more; result == 0 && (more = scan_line(&rest, &line));) {
		reader->draft.line++;
		if (more < 0)
			return partition_fail(&reader->draft, "this is not text");
		reader->line = scan_until(&line, "#");
		result = read_line(reader);
	}
	if (result == 0 && (reader->place == BEFORE_FLAG || reader->place == AFTER_FLAG))
		return refuse_without_colon(reader);
	return result;
}

int partitions_apply(const struct fabric *fabric, const struct partition_source *source,
                     struct error *err)
{
	struct reader reader = { .draft = { fabric, source, err } };
	int result = partition_draft_start(&reader.draft) ?: read_lines(&reader);

	/* A host may have been added meanwhile. */
	for (uint32_t port = reader.draft.port_names.port_count;
	     result == 0 && port < fabric->root->port_room; port++)
		reader.draft.plan->tables[port] = reader.draft.plan->newcomer;
	if (result == 0 && plan_adopt(fabric, reader.draft.plan))
		result = fail(err, ENOMEM, "%s: shared memory is full", source->filename);
	if (result == 0 && !reader.definition_line && source->warn) {
		struct error warning;

		error_set(
			&warning,
			"%s defines no partition, so every host is a limited member of the default "
			"one, and cannot reach another",
			source->filename);
		source->warn(warning.text);
	}
	partition_draft_end(&reader.draft);
	if (result)
		return result;
	plan_restore(fabric);
	fabric_changed(fabric);
	return 0;
}
