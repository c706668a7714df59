#include "cli/cli.h"

#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "subnet/address.h"
#include "subnet/selection.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* In one write, since commands often share a terminal. */
PRINTF(1, 0) static void complain(const char *format, va_list arguments)
{
	char text[2 * sizeof(struct error)];

	vsnprintf(text, sizeof(text), format, arguments);
	fprintf(stderr, "softband: %s\n", text);
}

int cli_fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	complain(format, arguments);
	va_end(arguments);
	return EXIT_FAILURE;
}

int cli_usage(const char *command, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	complain(format, arguments);
	va_end(arguments);
	fprintf(stderr, "usage: %s\n", command_find(command)->synopsis);
	return EXIT_USAGE;
}

/* After an unknown letter, optind may or may not have passed its word. */
static const char *next_option_word(int argc, char **argv)
{
	for (int i = MAX(optind, 1); i < argc; i++)
		if (argv[i][0] == '-' && argv[i][1])
			return argv[i];
	return "";
}

int cli_option(int argc, char **argv, const struct option *options, bool stop_at_operand)
{
	const char *word;
	int option;

	do {
		word = next_option_word(argc, argv);
		option = getopt_long(argc, argv, stop_at_operand ? "+:" : ":", options, NULL);
	} while (option == 0);
	if (option == ':')
		cli_usage(argv[0], "%s needs a value", word);
	else if (option == '?')
		cli_usage(argv[0], "unknown option '%s'", word);
	return option == ':' ? '?' : option;
}

const struct fabric *cli_open_fabric(void)
{
	static struct fabric fabric;
	struct error err;

	if (lifecycle_open(&fabric, &err) == 0)
		return &fabric;
	cli_fail("%s", err.text);
	return NULL;
}

bool cli_find_host(const struct fabric *fabric, const char *name, uint32_t *host)
{
	struct error err;

	if (host_lookup(fabric, name, host, &err) == 0)
		return true;
	cli_fail("%s", err.text);
	return false;
}

bool cli_setenv(const char *name, const char *value)
{
	return (value ? setenv(name, value, true) : unsetenv(name)) == 0;
}
