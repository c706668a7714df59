#include "cli/check/repeat.h"

#include "base/program.h"
#include "cli/allocate.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

static bool needs_quotes(const char *word)
{
	for (const char *at = word; *at; at++)
		if (!isalnum((uint8_t)*at) && !strchr("_-+.,/:@%", *at) &&
		    (*at != '=' || at == word))
			return true;
	return !*word;
}

void repeat_append(char **line, const char *word)
{
	const char *quote = needs_quotes(word) ? "'" : "";
	char *before = *line;
	size_t size;
	FILE *out = allocated(open_memstream(line, &size));

	fprintf(out, "%s %s", before ?: "", quote);
	for (; *word; word++)
		if (*word == '\'')
			fputs("'\\''", out);
		else
			fputc(*word, out);
	fputs(quote, out);
	fclose(out);
	free(before);
}

static bool is_on_path(void)
{
	struct stat found, own;
	char path[PATH_MAX];

	return program_find("softband", path) && stat(path, &found) == 0 &&
	       stat("/proc/self/exe", &own) == 0 && found.st_dev == own.st_dev &&
	       found.st_ino == own.st_ino;
}

char *repeat_command(const char *name, uint64_t seed, const char *point, const char *rest)
{
	char *program = NULL, seed_option[32] = "";

	repeat_append(&program, is_on_path() ? "softband" : program_invocation_name);
	repeat_append(&program, name);
	if (point) {
		repeat_append(&program, "--replay");
		repeat_append(&program, point);
	}
	if (!point || seed != 1)
		snprintf(seed_option, sizeof(seed_option), " --seed %" PRIu64, seed);
	char *command = formatted("%s%s%s", program + 1, seed_option, rest);

	free(program);
	return command;
}
