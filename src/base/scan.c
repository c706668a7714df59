#include "base/scan.h"

#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

static size_t remaining(const struct scanner *line)
{
	return (size_t)(line->end - line->at);
}

static bool starts_with(const struct scanner *line, const char *text)
{
	return remaining(line) >= strlen(text) && strncasecmp(line->at, text, strlen(text)) == 0;
}

/* Of a terminal's code for a colour or for clearing the line, such as ESC [1;32m; or zero. */
static size_t colour_length(const struct scanner *line)
{
	if (!starts_with(line, "\x1b["))
		return 0;
	const char *at = line->at + 2;

	while (at < line->end && (isdigit((uint8_t)*at) || *at == ';'))
		at++;
	return at < line->end && (*at == 'm' || *at == 'K') ? (size_t)(at + 1 - line->at) : 0;
}

/* Text pasted from a web page has no-break spaces, and joined files have byte order marks. */
static size_t blank_length(const struct scanner *line)
{
	if (line->at == line->end)
		return 0;
	if (isspace((uint8_t)*line->at) || *line->at == '\x1a')
		return 1;
	if (isascii((uint8_t)*line->at))
		return *line->at == '\x1b' ? colour_length(line) : 0;
	return starts_with(line, "\xc2\xa0") ? 2 : starts_with(line, "\xef\xbb\xbf") ? 3 : 0;
}

struct scanner scan_until(struct scanner *line, const char *delimiters)
{
	struct scanner part = { line->at, line->at };

	while (part.end < line->end && !strchr(delimiters, *part.end))
		part.end++;
	line->at = part.end;
	return part;
}

int scan_line(struct scanner *text, struct scanner *line)
{
	if (text->at == text->end)
		return 0;
	*line = scan_until(text, "\r\n");
	if (text->at < text->end && !*text->at)
		return -EILSEQ;
	text->at += starts_with(text, "\r\n") ? 2 : text->at < text->end;
	return 1;
}

bool scan_end(struct scanner *line)
{
	for (size_t length; (length = blank_length(line));)
		line->at += length;
	return line->at == line->end;
}

bool scan_char(struct scanner *line, char wanted)
{
	if (scan_end(line) || *line->at != wanted)
		return false;
	line->at++;
	return true;
}

bool scan_word(struct scanner *line, const char *word)
{
	if (scan_end(line) || !starts_with(line, word))
		return false;
	const char *after = line->at + strlen(word);

	if (after < line->end && isalpha((uint8_t)*after))
		return false;
	line->at = after;
	return true;
}

static bool scan_number(struct scanner *line, bool hexadecimal, uint64_t *number)
{
	char text[40] = "0x";
	size_t length = hexadecimal ? 2 : 0;

	scan_end(line);
	const char *at = line->at + (hexadecimal && starts_with(line, "0x") ? 2 : 0);

	while (at < line->end && (hexadecimal ? isxdigit((uint8_t)*at) : isdigit((uint8_t)*at))) {
		if (length == sizeof(text) - 1)
			return false;
		text[length++] = *at++;
	}
	text[length] = '\0';
	if (!text_to_number(text, UINT64_MAX, number))
		return false;
	line->at = at;
	return true;
}

bool scan_decimal(struct scanner *line, uint64_t *number)
{
	return scan_number(line, false, number);
}

bool scan_hexadecimal(struct scanner *line, uint64_t *number)
{
	return scan_number(line, true, number);
}

static bool scan_between(struct scanner *line, char mark, bool to_last, struct scanner *inside)
{
	struct scanner rest = *line;

	if (!scan_char(&rest, mark))
		return false;
	const char *close = to_last ? memrchr(rest.at, mark, remaining(&rest))
	                            : memchr(rest.at, mark, remaining(&rest));

	if (!close)
		return false;
	*inside = (struct scanner){ rest.at, close };
	line->at = close + 1;
	return true;
}

bool scan_quoted(struct scanner *line, bool to_last, struct scanner *inside)
{
	return scan_between(line, '"', to_last, inside);
}

bool scan_enclosed(struct scanner *line, char mark, struct scanner *inside)
{
	return scan_between(line, mark, true, inside);
}

bool scan_past(struct scanner *line, const char *text, struct scanner *before)
{
	for (struct scanner rest = *line; rest.at < rest.end; rest.at++)
		if ((*rest.at | ' ') == (*text | ' ') && starts_with(&rest, text)) {
			*before = (struct scanner){ line->at, rest.at };
			line->at = rest.at + strlen(text);
			return true;
		}
	return false;
}

bool scanner_has(struct scanner line, const char *text)
{
	return scan_past(&line, text, &(struct scanner){ 0 });
}

bool scan_token(struct scanner *line, struct scanner *token)
{
	if (scan_end(line))
		return false;
	token->at = line->at;
	while (line->at < line->end && !blank_length(line))
		line->at++;
	token->end = line->at;
	return true;
}

bool scanner_copy(struct scanner text, char *to, size_t room)
{
	scan_end(&text);
	struct scanner rest = text;

	for (text.end = text.at; !scan_end(&rest);)
		text.end = ++rest.at;
	size_t length = 0;

	for (; text.at < text.end && length < room - 1; length++) {
		const size_t blank = blank_length(&text);

		/* These end up on terminals. */
		to[length] = blank || iscntrl((uint8_t)*text.at) ? ' ' : *text.at;
		text.at += MAX(blank, 1);
	}
	to[length] = '\0';
	return text.at == text.end;
}
