#include "subnet/topology/read/reader.h"

#include <inttypes.h>
#include <string.h>

enum {
	PERMISSIVE_LID = 0xffff,
	EXCERPT_SIZE = 48,
};

static const struct topology_format *recognise(struct scanner text)
{
	static const struct topology_format *const formats[] = {
		&ibnetdiscover_format, &ports_report_format, &iblinkinfo_format,
		&lst_format,           &slurm_format,
	};

	for (struct scanner line; scan_line(&text, &line) > 0;)
		for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
			if (formats[i]->claims(line))
				return formats[i];
	return &ibnetdiscover_format;
}

int draft_read(struct draft *draft, const char *text, size_t length)
{
	struct reader reader = { draft, { text, text + length }, 0 };
	const int result = recognise(reader.rest)->read(&reader);

	if (result == 0 && !draft->counts[NODE_ADAPTER])
		return reject(&reader, "the file ends without any adapter");
	return result;
}

int reader_next(struct reader *reader, struct scanner *line)
{
	const int result = scan_line(&reader->rest, line);

	reader->line += result != 0;
	return result < 0 ? reject(reader, "this is not plain text: it holds a zero byte") : result;
}

int reader_expected(const struct reader *reader, struct scanner found, const char *what)
{
	char excerpt[EXCERPT_SIZE];

	if (scan_end(&found))
		return reject(reader, "expected %s, but the line ends%s", what,
		              reader->rest.at == reader->rest.end ? "; is the file cut short?"
		                                                  : "");
	const bool whole = scanner_copy(found, excerpt, sizeof(excerpt));

	return reject(reader, "expected %s, but found '%s%s'", what, excerpt, whole ? "" : "...");
}

/* A port that no subnet manager has reached shows 0 or 65535. */
int reader_take_lid(const struct reader *reader, uint64_t number, uint16_t *lid)
{
	if (number > UNICAST_LID_MAX && number != PERMISSIVE_LID)
		return reject(reader, "LID %" PRIu64 " is above the highest unicast LID, %d",
		              number, UNICAST_LID_MAX);
	*lid = number == PERMISSIVE_LID ? 0 : (uint16_t)number;
	return 0;
}

int reader_take_port(const struct reader *reader, uint64_t number, uint8_t *port)
{
	if (number < 1 || number > NODE_PORTS_MAX)
		return reject(reader, "a cable goes to a port from 1 to %d, not %" PRIu64,
		              NODE_PORTS_MAX, number);
	*port = (uint8_t)number;
	return 0;
}

void reader_assume_rate(const struct reader *reader, uint8_t width, enum link_speed speed)
{
	draft_warn(
		reader->draft, WARNING_UNKNOWN_RATE, reader->line,
		"the tool that wrote this did not know the link's rate, so it is taken as %ux%s, "
		"and others like it",
		width ?: DEFAULT_WIDTH, speed_name(speed ?: DEFAULT_SPEED));
}

bool line_is_prompt(struct scanner line)
{
	struct scanner rest = line, first;

	if (!scan_token(&rest, &first))
		return false;
	scan_until(&line, "$#>%");
	return scan_char(&first, '$') || (scanner_has(first, "@") && !scanner_has(first, "\"") &&
	                                  !scanner_has(first, "=") && !scan_end(&line));
}

bool line_is_aside(struct scanner line)
{
	return scan_end(&line) || line_is_prompt(line) || scanner_has(line, ".c:") ||
	       scan_char(&line, '#') ||
	       scan_one_of(&line, "ibwarn", "DR path", "Script done", "-I-", "-W-", "-E-");
}

bool scan_any(struct scanner *line, const char *const *words)
{
	while (*words && !scan_word(line, *words))
		words++;
	return *words != NULL;
}

bool scan_guid(struct scanner *line, uint64_t *guid)
{
	return !scan_end(line) && line->end - line->at > 2 && strncasecmp(line->at, "0x", 2) == 0 &&
	       scan_hexadecimal(line, guid);
}

uint8_t scan_width(struct scanner *line)
{
	struct scanner rest = *line;
	uint64_t lanes;

	if (!scan_decimal(&rest, &lanes) || !(scan_char(&rest, 'x') || scan_char(&rest, 'X')) ||
	    lanes > UINT8_MAX || !width_to_code((unsigned)lanes))
		return 0;
	*line = rest;
	return (uint8_t)lanes;
}

bool scan_unknown_width(struct scanner *line)
{
	unsigned marks = 0;

	while (marks < 2 && scan_char(line, '?'))
		marks++;
	return marks == 2;
}

enum link_speed scan_speed(struct scanner *line)
{
	/* Some tools print a lane's data rate, and others its signalling rate. */
	static const struct {
		uint8_t whole_gbps;
		enum link_speed speed;
	} figures[] = {
		{ 2, SPEED_SDR },   { 5, SPEED_DDR },   { 10, SPEED_QDR },  { 14, SPEED_FDR },
		{ 25, SPEED_EDR },  { 50, SPEED_HDR },  { 53, SPEED_HDR },  { 100, SPEED_NDR },
		{ 106, SPEED_NDR }, { 200, SPEED_XDR }, { 212, SPEED_XDR },
	};
	struct scanner word;
	uint64_t gbps;
	char name[8];

	if (!scan_token(line, &word))
		return 0;
	if (!scan_decimal(&word, &gbps)) {
		scanner_copy(scan_until(&word, ")"), name, sizeof(name));
		return speed_from_name(name);
	}
	for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
		if (figures[i].whole_gbps == gbps)
			return figures[i].speed;
	return 0;
}
