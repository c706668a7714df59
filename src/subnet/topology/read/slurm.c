/*
 * The statements of Slurm's topology.conf, which `scontrol show topology` also prints:
 *
 *     SwitchName=leaf1 Nodes=c[01-16] LinkSpeed=200     BlockName=b1 Nodes=c[01-16]
 *     SwitchName=top Switches=leaf[1-2]                 BlockSizes=16
 */
#include "base/text.h"
#include "subnet/topology/naming.h"
#include "subnet/topology/read/hostlist.h"
#include "subnet/topology/read/slurm_tree.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK_SWITCH "all-blocks"

enum key {
	KEY_SWITCH_NAME,
	KEY_BLOCK_NAME,
	KEY_RING_NAME,
	KEY_NODES,
	KEY_SWITCHES,
	KEY_LINK_SPEED,
	KEY_LEVEL,
	KEY_AGGREGATED_BLOCK,
	KEY_BLOCK_SIZES,
};

/* Those after the last in `enum key` say nothing about cables. */
static const char *const KEYS[] = { "SwitchName", "BlockName", "RingName",   "Nodes",
	                            "Switches",   "LinkSpeed", "Level",      "AggregatedBlock",
	                            "BlockSizes", "BlockSize", "BlockIndex", "RingIndex",
	                            "RingSize" };

enum {
	CABLES_MAX = TOPOLOGY_PORTS_MAX / 2,
	HOST_NAME_LENGTH_MAX =
		NAME_SIZE - sizeof(" " DEFAULT_DEVICE), /* its description has both */
};

struct slurm {
	struct reader at; /* the statement's first line, for messages */
	struct slurm_tree tree;
	bool has_switches; /* then blocks are only for scheduling */
};

/* A word and an equals sign. */
static bool scan_key(struct scanner *text, struct scanner *key)
{
	struct scanner rest = *text;

	scan_end(&rest);
	for (key->at = rest.at; rest.at < rest.end && isalpha((uint8_t)*rest.at);)
		rest.at++;
	key->end = rest.at;
	if (key->at == key->end || !scan_char(&rest, '='))
		return false;
	*text = rest;
	return true;
}

static bool starts_with_key(struct scanner line, enum key key)
{
	return scan_word(&line, KEYS[key]) && scan_char(&line, '=');
}

static bool claims(struct scanner line)
{
	return starts_with_key(line, KEY_SWITCH_NAME) || starts_with_key(line, KEY_BLOCK_NAME) ||
	       starts_with_key(line, KEY_RING_NAME);
}

/* It runs to the next key, so that a list may have blanks after its commas. */
static struct scanner scan_value(struct scanner *text)
{
	struct scanner value = { text->at, text->at }, word;

	if (scan_quoted(text, false, &value))
		return value;
	for (struct scanner rest = *text; !scan_key(&rest, &word) && scan_token(&rest, &word);)
		text->at = value.end = rest.at;
	word = value;
	return scan_word(&word, "(null)") ? (struct scanner){ value.at, value.at } : value;
}

/* Leaves `at` NULL for each key that is absent. */
static int read_values(const struct reader *reader, struct scanner text, struct scanner *values)
{
	for (struct scanner word; !scan_end(&text);) {
		char name[NAME_SIZE];
		struct nearest nearest = { .word = name };
		size_t key = 0;

		if (!scan_key(&text, &word))
			return reader_expected(reader, text,
			                       "a key and a value, such as SwitchName=leaf1");
		scanner_copy(word, name, sizeof(name));
		while (key < ARRAY_SIZE(KEYS) && strcasecmp(name, KEYS[key]) != 0)
			key++;
		if (key == ARRAY_SIZE(KEYS)) {
			while (key)
				nearest_offer(&nearest, KEYS[--key]);
			return reject(reader, "unknown key '%s'; did you mean %s?", name,
			              nearest_names(&nearest));
		}
		if (values[key].at)
			return reject(reader, "%s is given twice", KEYS[key]);
		values[key] = scan_value(&text);
	}
	return 0;
}

static int add_switch(struct slurm *slurm, const char *name, enum link_speed speed)
{
	struct slurm_tree *tree = &slurm->tree;

	if (tree->switch_count == TOPOLOGY_SWITCHES_MAX)
		return reject(&slurm->at, "too many switches: the limit is %d",
		              TOPOLOGY_SWITCHES_MAX);
	struct tree_switch *all = with_room(tree->switches, tree->switch_count, sizeof(*all));

	if (!all)
		return -ENOMEM;
	tree->switches = all;
	all[tree->switch_count] =
		(struct tree_switch){ .line = slurm->at.line, .speed = (uint16_t)speed };
	text_copy(all[tree->switch_count++].name, sizeof(all->name), name);
	return 0;
}

/* Below the switch that was added last. */
static int add_child(struct slurm *slurm, const char *name, bool is_switch)
{
	struct slurm_tree *tree = &slurm->tree;

	if (tree->child_count == CABLES_MAX)
		return reject(&slurm->at, "too many cables: the limit is %d", CABLES_MAX);
	struct tree_child *all = with_room(tree->children, tree->child_count, sizeof(*all));

	if (!all)
		return -ENOMEM;
	tree->children = all;
	all[tree->child_count] =
		(struct tree_child){ .is_switch = is_switch, .parent = tree->switch_count - 1 };
	text_copy(all[tree->child_count++].name, sizeof(all->name), name);
	return 0;
}

static int add_lower_switch(void *slurm, const char *name)
{
	return add_child(slurm, name, true);
}

static int add_host(void *context, const char *name)
{
	struct slurm *slurm = context;

	if (!naming_is_name(name) || strlen(name) > HOST_NAME_LENGTH_MAX)
		return reject(&slurm->at,
		              "'%s' is not a host's name, which has up to %d letters, digits and "
		              "_-. signs",
		              name, HOST_NAME_LENGTH_MAX);
	return add_child(slurm, name, false);
}

/* Its unit is the site's own. It counts only if it is the rate of a 4x link, in Gb/s or Mb/s. */
static enum link_speed speed_of(struct scanner value)
{
	uint64_t rate;

	if (!value.at || !scan_decimal(&value, &rate))
		return 0;
	for (enum link_speed speed = SPEED_SDR; speed <= SPEED_XDR; speed *= 2)
		if (rate == link_mbps(DEFAULT_WIDTH, speed) ||
		    rate == link_mbps(DEFAULT_WIDTH, speed) / 1000)
			return speed;
	return 0;
}

static int read_definition(struct slurm *slurm, struct scanner title, struct scanner *values)
{
	char name[NAME_SIZE + 1];
	uint64_t level = 0;

	if (!scanner_copy(title, name, sizeof(name)) || !*name || strpbrk(name, " ,[]\""))
		return reader_expected(&slurm->at, title, "one name of up to 64 characters");
	int result = add_switch(slurm, name, speed_of(values[KEY_LINK_SPEED]));

	/* scontrol gives an upper switch the nodes of all that are below it. */
	if (values[KEY_LEVEL].at)
		scan_decimal(&values[KEY_LEVEL], &level);
	if (result == 0 && values[KEY_NODES].at && level == 0)
		result = hostlist_expand(&slurm->at, values[KEY_NODES], add_host, slurm);
	if (result == 0 && values[KEY_SWITCHES].at)
		result = hostlist_expand(&slurm->at, values[KEY_SWITCHES], add_lower_switch, slurm);
	return result;
}

static int read_statement(struct slurm *slurm, struct scanner text)
{
	struct scanner values[ARRAY_SIZE(KEYS)] = { 0 }, rest = text;

	if (scan_word(&rest, "Include"))
		return reject(&slurm->at,
		              "Slurm's Include is not supported: join the files into one");
	/* A line with children is no banner, even if its first key is misspelt. */
	if (!claims(text) &&
	    (line_is_aside(text) || (!slurm->tree.switch_count && !scanner_has(text, "Nodes=") &&
	                             !scanner_has(text, "Switches="))))
		return 0;
	if (read_values(&slurm->at, text, values) < 0)
		return -EINVAL;
	if (values[KEY_SWITCH_NAME].at)
		return read_definition(slurm, values[KEY_SWITCH_NAME], values);
	const struct scanner block =
		values[values[KEY_BLOCK_NAME].at ? KEY_BLOCK_NAME : KEY_RING_NAME];

	if (block.at)
		return slurm->has_switches ? 0 : read_definition(slurm, block, values);
	return values[KEY_AGGREGATED_BLOCK].at ||
	                       (values[KEY_BLOCK_SIZES].at && !values[KEY_NODES].at)
	               ? 0
	               : reject(&slurm->at,
	                        "this line has no SwitchName or BlockName; to go on with the "
	                        "one before, end that with a backslash");
}

/* Appends the line without its comment, and with one space for each run of blanks. */
static char *append_line(char *to, struct scanner line)
{
	struct scanner text = scan_until(&line, "#"), word;

	for (const char *last = text.at; scan_token(&text, &word); last = word.end) {
		if (word.at != last)
			*to++ = ' ';
		to = mempcpy(to, word.at, (size_t)(word.end - word.at));
	}
	return to;
}

/* A backslash at a line's end joins the next to it. `buffer` has room for the whole file. */
static int read_statements(struct slurm *slurm, struct reader *reader, char *buffer)
{
	struct scanner line;
	char *end = buffer;
	int result = 0;

	while (result == 0 && (result = reader_next(reader, &line)) > 0) {
		const char *before = end;

		result = 0;
		slurm->at.rest = reader->rest;
		slurm->at.line = end == buffer ? reader->line : slurm->at.line;
		end = line_is_prompt(line) ? end : append_line(end, line);
		if (end == before)
			continue;
		if (end[-1] == '\\') {
			end--;
			continue;
		}
		result = read_statement(slurm, (struct scanner){ buffer, end });
		end = buffer;
	}
	if (result == 0 && end != buffer)
		return reject(reader, "the file ends after a backslash; is it cut short?");
	return result;
}

/* Jobs may span blocks, so something must join them. */
static int join_blocks(struct slurm *slurm)
{
	const uint32_t blocks = slurm->has_switches ? 0 : slurm->tree.switch_count;
	int result = blocks > 1 ? add_switch(slurm, BLOCK_SWITCH, 0) : 0;

	for (uint32_t i = 0; result == 0 && blocks > 1 && i < blocks; i++)
		result = add_lower_switch(slurm, slurm->tree.switches[i].name);
	return result;
}

static int read_file(struct reader *reader)
{
	struct slurm slurm = { .at = *reader };
	char *buffer = malloc((size_t)(reader->rest.end - reader->rest.at));

	for (struct scanner rest = reader->rest, line;
	     !slurm.has_switches && scan_line(&rest, &line) > 0;)
		slurm.has_switches = starts_with_key(line, KEY_SWITCH_NAME);
	int result = buffer ? read_statements(&slurm, reader, buffer) : -ENOMEM;

	result = result ?: join_blocks(&slurm);
	result = result ?: slurm_tree_build(reader->draft, &slurm.tree);
	free(buffer);
	free(slurm.tree.switches);
	free(slurm.tree.children);
	return result;
}

const struct topology_format slurm_format = { claims, read_file };
