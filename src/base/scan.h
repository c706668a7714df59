/* The lines and words of a file. Each `scan_` of a word skips blanks, and moves only on a match. */
#pragma once

#include "base/util.h"

/* The unread part of a line. */
struct scanner {
	const char *at, *end;
};

/*
 * Takes the next line of `text`, ended by LF, CRLF or CR. Returns 1, or 0 after the last, or
 * -EILSEQ for a line with a zero byte.
 */
int scan_line(struct scanner *text, struct scanner *line);
/* Takes all that comes before any of the delimiters, or a zero byte, blanks included. */
struct scanner scan_until(struct scanner *line, const char *delimiters);
/* True at the end of the line. */
bool scan_end(struct scanner *line);
bool scan_char(struct scanner *line, char wanted);
/* In any letter case, and not as the start of a longer word. */
bool scan_word(struct scanner *line, const char *word);
bool scan_decimal(struct scanner *line, uint64_t *number);
/* With or without 0x. */
bool scan_hexadecimal(struct scanner *line, uint64_t *number);
/* Up to the next quote or, if `to_last`, up to the line's last: descriptions may hold quotes. */
bool scan_quoted(struct scanner *line, bool to_last, struct scanner *inside);
/* As scan_quoted to the line's last, with any mark. */
bool scan_enclosed(struct scanner *line, char mark, struct scanner *inside);
/* Moves past the first `text`, in any letter case, and gives what came before it. */
bool scan_past(struct scanner *line, const char *text, struct scanner *before);
/* Anything up to the next blank. */
bool scan_token(struct scanner *line, struct scanner *token);

/* In any letter case. */
bool scanner_has(struct scanner line, const char *text);
/* Copies what is unread, with no blanks at its ends and plain spaces within. False if cut short. */
bool scanner_copy(struct scanner text, char *to, size_t room);
