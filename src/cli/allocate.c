#include "cli/allocate.h"

#include "cli/cli.h"

#include <stdarg.h>
#include <stdio.h>

void *allocated(void *memory)
{
	if (memory)
		return memory;
	cli_fail("out of memory");
	exit(EXIT_RUN_FAILED);
}

char *formatted(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	const int length = vasprintf(&text, format, arguments);

	va_end(arguments);
	return allocated(length < 0 ? NULL : text);
}
