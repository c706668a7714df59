#include "cli/check/suppressions.h"

#include "base/text.h"
#include "base/text_file.h"
#include "cli/allocate.h"
#include "cli/check/kinds.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>

enum {
	LINE_SIZE = 4096,
	PATTERNS_MAX = 100000,
};

struct parser {
	struct scanner text;
	const char *file;
	uint32_t number, patterns;
	char line[LINE_SIZE];
	struct error *err;
};

#define refuse(parser, format, ...)                                                                \
	fail((parser)->err, EINVAL, "%s:%u: " format, (parser)->file, (parser)->number,            \
	     ##__VA_ARGS__)

/* Not fnmatch, since the names of C++ functions are full of brackets. */
static bool glob_matches(const char *glob, const char *text)
{
	const char *after_star = NULL, *resume = NULL;

	while (*text) {
		if (*glob == '*') {
			after_star = ++glob;
			resume = text;
		} else if (*glob == '?' || *glob == *text) {
			glob++;
			text++;
		} else if (after_star) {
			glob = after_star;
			text = ++resume;
		} else {
			return false;
		}
	}
	return !glob[strspn(glob, "*")];
}

/* A # within a word is no comment: the name of a lambda has one. */
static struct scanner without_comment(struct scanner line)
{
	struct scanner kept = { line.at, line.at };

	for (struct scanner word; scan_token(&line, &word) && *word.at != '#';)
		kept.end = word.end;
	return kept;
}

/* Takes the next line that says anything. Returns 1, or 0 after the last, or a negative errno. */
static int next_line(struct parser *parser)
{
	struct scanner line;

	for (int result; (result = scan_line(&parser->text, &line));) {
		parser->number++;
		if (result < 0)
			return refuse(parser, "this is not text: it has a zero byte");
		if (!scanner_copy(without_comment(line), parser->line, sizeof(parser->line)))
			return refuse(parser, "the line is longer than %d bytes", LINE_SIZE - 1);
		if (*parser->line && ++parser->patterns > PATTERNS_MAX)
			return refuse(parser, "the file has more than %d lines", PATTERNS_MAX);
		if (*parser->line)
			return 1;
	}
	return 0;
}

/* Leaves the part before the first colon in the line, and returns the rest; NULL without one. */
static char *split_line(struct parser *parser)
{
	char *const colon = strchr(parser->line, ':');
	char rest[LINE_SIZE];

	if (!colon)
		return NULL;
	scanner_copy((struct scanner){ colon + 1, strchr(colon, '\0') }, rest, sizeof(rest));
	scanner_copy((struct scanner){ parser->line, colon }, parser->line, sizeof(parser->line));
	return strcpy(colon + 1, rest);
}

static int take_kinds(struct parser *parser, const char *word, struct suppression *suppression)
{
	struct nearest nearest = { .word = suppression->kinds };

	text_copy(suppression->kinds, sizeof(suppression->kinds), word);
	for (char *at = suppression->kinds; *at; at++)
		*at = (char)(*at == '-' ? '_' : tolower((uint8_t)*at));
	for (size_t i = 0; kind_at(i); i++) {
		if (glob_matches(suppression->kinds, kind_at(i)->name))
			return 0;
		nearest_offer(&nearest, kind_at(i)->name);
	}
	if (nearest_is_close(&nearest))
		return refuse(parser, "'%.80s' is not a kind of finding; did you mean %s?", word,
		              nearest_names(&nearest));
	return refuse(parser, "'%.80s' is not a kind of finding; `man softband-check` lists them",
	              word);
}

static void add_pattern(struct suppression *suppression, enum frame_part parts, char *glob)
{
	*append_to(suppression->patterns, suppression->pattern_count) =
		(struct frame_pattern){ parts, glob };
}

static int parse_line(struct parser *parser, struct suppression *suppression)
{
	const char *pattern = split_line(parser);

	if (!pattern)
		return refuse(parser, "expected KIND:PATTERN, such as leak:libucp, not '%.80s'",
		              parser->line);
	const int result = take_kinds(parser, parser->line, suppression);

	if (result < 0)
		return result;
	if (!*pattern)
		return refuse(parser, "expected a function, a file or a library after the colon; "
		                      "* matches any");
	const bool starts = *pattern == '^', ends = pattern[strlen(pattern) - 1] == '$';

	add_pattern(suppression, 0, NULL);
	add_pattern(suppression, PART_ANY,
	            formatted("%s%.*s%s", starts ? "" : "*", (int)strlen(pattern) - starts - ends,
	                      pattern + starts, ends ? "" : "*"));
	return 0;
}

static int parse_frame(struct parser *parser, struct suppression *suppression)
{
	const char *glob = split_line(parser);
	const enum frame_part part = strcasecmp(parser->line, "fun") == 0   ? PART_FUNCTION
	                             : strcasecmp(parser->line, "src") == 0 ? PART_SOURCE
	                             : strcasecmp(parser->line, "obj") == 0 ? PART_MODULE
	                                                                    : 0;

	if (glob ? !part || !*glob : strcmp(parser->line, "...") != 0)
		return refuse(parser, "expected fun:NAME, obj:PATH, src:FILE, ... or }");
	add_pattern(suppression, part, glob ? copy_of(glob) : NULL);
	return 0;
}

/* As in valgrind, a block for another tool is passed over. It is left without patterns. */
static int parse_block(struct parser *parser, struct suppression *suppression)
{
	bool is_ours = false;
	int result;

	suppression->is_block = true;
	for (uint32_t count = 0; (result = next_line(parser)) > 0; count++) {
		if (strcmp(parser->line, "}") == 0)
			return count < 3 ? refuse(parser, "a block needs a name, softband:KIND and "
			                                  "at least one frame")
			                 : 0;
		if (strcmp(parser->line, "{") == 0)
			break;
		if (count == 1) {
			const char *kinds = split_line(parser);

			if (!kinds || strcasecmp(parser->line, "fun") == 0 ||
			    strcasecmp(parser->line, "obj") == 0)
				return refuse(parser,
				              "expected softband:KIND after the block's name");
			is_ours = strcasestr(parser->line, "softband");
			result = is_ours ? take_kinds(parser, kinds, suppression) : 0;
		} else if (is_ours) {
			result = parse_frame(parser, suppression);
		}
		if (result < 0)
			break;
	}
	parser->number = suppression->line;
	return result < 0 ? result : refuse(parser, "this { has no }");
}

int suppressions_parse(struct suppressions *suppressions, struct scanner text, const char *file,
                       struct error *err)
{
	struct parser parser = { .text = text, .file = file, .err = err };
	int result;

	while ((result = next_line(&parser)) > 0) {
		struct suppression *added = append_to(suppressions->all, suppressions->count);

		*added = (struct suppression){ .file = file, .line = parser.number };
		result = (strcmp(parser.line, "{") == 0 ? parse_block : parse_line)(&parser, added);
		if (result < 0)
			break;
		suppressions->count -= !added->pattern_count;
	}
	return result;
}

int suppressions_load(struct suppressions *suppressions, const char *file, struct error *err)
{
	struct text_file text;
	int result = text_file_read(file, &text, err);

	if (result < 0)
		return result;
	result = suppressions_parse(
		suppressions, (struct scanner){ text.bytes, text.bytes + text.length }, file, err);
	free(text.bytes);
	return result;
}

void suppressions_free(struct suppressions *suppressions)
{
	for (uint32_t i = 0; i < suppressions->count; i++) {
		for (uint32_t j = 0; j < suppressions->all[i].pattern_count; j++)
			free(suppressions->all[i].patterns[j].glob);
		free(suppressions->all[i].patterns);
	}
	free(suppressions->all);
}

static bool path_matches(const char *glob, const char *path)
{
	return glob_matches(glob, path) || glob_matches(glob, basename(path));
}

/* A C++ function also matches without its parameters. */
static bool function_matches(const char *glob, const struct frame *frame)
{
	char name[LINE_SIZE];

	snprintf(name, sizeof(name), "%.*s", (int)strcspn(frame->function, "("), frame->function);
	return glob_matches(glob, frame->function) || glob_matches(glob, frame->symbol) ||
	       glob_matches(glob, name);
}

static bool source_matches(const char *glob, const struct frame *frame)
{
	char place[PATH_MAX];

	snprintf(place, sizeof(place), "%s:%u", frame->file, frame->line);
	return path_matches(glob, frame->file) || (strchr(glob, ':') && path_matches(glob, place));
}

static bool frame_matches(const struct frame_pattern *pattern, const struct frame *frame)
{
	const char *glob = pattern->glob;

	return glob_matches(glob, "") ||
	       (pattern->parts & PART_FUNCTION && frame->function &&
	        function_matches(glob, frame)) ||
	       (pattern->parts & PART_SOURCE && frame->file && source_matches(glob, frame)) ||
	       (pattern->parts & PART_MODULE && frame->module && path_matches(glob, frame->module));
}

/* As glob_matches, with frames for letters. Frames may be left over. */
static bool frames_match(const struct suppression *suppression, const struct frame *frames,
                         uint32_t count)
{
	uint32_t after_dots = 0, resume = 0;

	for (uint32_t pattern = 0, frame = 0; pattern < suppression->pattern_count;) {
		if (!suppression->patterns[pattern].parts) {
			after_dots = ++pattern;
			resume = frame;
		} else if (frame < count &&
		           frame_matches(&suppression->patterns[pattern], &frames[frame])) {
			pattern++;
			frame++;
		} else if (after_dots && resume < count) {
			pattern = after_dots;
			frame = ++resume;
		} else {
			return false;
		}
	}
	return true;
}

/* A block may start with the verb that the program called, or with any function inside that. */
static bool stack_matches(const struct suppression *suppression, const struct named_stack *stack)
{
	for (uint32_t first = suppression->is_block ? 0 : stack->hidden; first <= stack->hidden;
	     first++)
		if (first < stack->count &&
		    frames_match(suppression, stack->frames + first, stack->count - first))
			return true;
	return frames_match(suppression, &(struct frame){ 0 }, 1);
}

struct suppression *suppressions_find(const struct suppressions *suppressions, const char *kind,
                                      const struct named_stack *stacks, uint32_t count)
{
	static const struct named_stack NONE;

	for (uint32_t i = 0; i < suppressions->count; i++) {
		struct suppression *suppression = &suppressions->all[i];

		if (!glob_matches(suppression->kinds, kind))
			continue;
		for (uint32_t j = 0; j < MAX(count, 1); j++)
			if (stack_matches(suppression, count ? &stacks[j] : &NONE))
				return suppression;
	}
	return NULL;
}
