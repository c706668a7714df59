#include "lines.h"

#include "unit/support/sim.h"

#include <stdlib.h>
#include <string.h>

static bool ends_line(struct input text, size_t at)
{
	return text.data[at] == '\n' ||
	       (text.data[at] == '\r' && (at + 1 == text.left || text.data[at + 1] != '\n'));
}

struct text_file lines_as_on_windows(struct input text)
{
	uint8_t *const wide = malloc(2 * text.left + 1), *end = wide;

	assert_non_null(wide);
	for (size_t at = 0; at < text.left; at++) {
		if (ends_line(text, at))
			end = mempcpy(end, "\r\n", 2);
		else if (text.data[at] != '\r')
			*end++ = text.data[at];
	}
	const struct input written = { wide, (size_t)(end - wide) };
	const struct text_file result = { (char *)input_copy(written), written.left };

	free(wide);
	return result;
}

void assert_names_a_line(const struct error *err, const char *before, struct input text)
{
	size_t lines = 1;
	char *cause;

	for (size_t at = 0; at + 1 < text.left; at++)
		lines += ends_line(text, at);
	assert_memory_equal(err->text, before, strlen(before));
	assert_in_range(strtoul(err->text + strlen(before), &cause, 10), 1, lines);
	assert_memory_equal(cause, ": ", 2);
	assert_true(cause[2]);
}
