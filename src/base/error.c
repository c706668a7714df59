#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Almost any step can run out of descriptors, and the cure is always the same. */
static void add_cure(struct error *err)
{
	const char *cause = strerror(EMFILE);
	const size_t length = strlen(err->text), tail = strlen(cause);

	if (length >= tail && strcmp(err->text + length - tail, cause) == 0)
		snprintf(err->text + length, sizeof(err->text) - length, "; raise ulimit -n");
}

void error_set(struct error *err, const char *format, ...)
{
	va_list arguments;

	if (!err)
		return;
	va_start(arguments, format);
	vsnprintf(err->text, sizeof(err->text), format, arguments);
	va_end(arguments);
	add_cure(err);
}

const char *error_of_start(int code)
{
	if (code == EAGAIN)
		return "too many processes; raise ulimit -u, or the container's limit on them";
	return strerror(code);
}
