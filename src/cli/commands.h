/* The table of commands, with their help. */
#pragma once

#include <stdio.h>

struct command {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;  /* NULL hides the command */
	const char *synopsis; /* completion follows it: see cli/synopsis.h */
	const char *details;
};

/* Each is NULL if there is none. */
const struct command *command_at(size_t index);
const struct command *command_find(const char *name);
/* Prints which commands were perhaps meant, and returns EXIT_USAGE. */
int command_unknown(const char *name);
void command_print_help(const struct command *command);
void commands_print_overview(FILE *stream);
