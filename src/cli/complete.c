/*
 * softband complete -- WORD...
 *
 * The words are a command line after "softband", up to the cursor. Each line of output is one of:
 *
 *	word TEXT	the last word may become TEXT; the shell keeps those that match
 *	file PREFIX	or a file's name, after the PREFIX that is already typed
 *	program N	the Nth word begins another program's command line
 */
#include "cli/cli.h"
#include "cli/commands.h"
#include "cli/complete_values.h"
#include "cli/synopsis.h"

#include <stdlib.h>

#define PROGRAM "COMMAND..."

/* Where the words before the last have led, in one form. */
struct place {
	const struct form_option *option; /* whose value comes next */
	size_t operands;
	bool options_ended;
	int program; /* the index of its name, or zero */
};

static bool is_program(const char *pattern)
{
	return pattern && strcmp(pattern, PROGRAM) == 0;
}

/* False if the form has no room for the word. */
static bool step(const struct form *form, struct place *place, const char *word, int index)
{
	const char *operand = form_operand(form, place->operands);

	if (place->option) {
		place->option = NULL;
	} else if (!place->options_ended && strcmp(word, "--") == 0) {
		place->options_ended = true;
	} else if (!place->options_ended && strncmp(word, "--", 2) == 0) {
		const struct form_option *option = form_option(form, word);

		place->option = option && option->value && !strchr(word, '=') ? option : NULL;
		return option;
	} else if (!place->options_ended && word[0] == '-' && word[1]) {
		return true; /* one of ssh's */
	} else if (is_program(operand)) {
		place->program = index;
	} else {
		place->operands++;
		return operand && pattern_admits(operand, word);
	}
	return true;
}

static void offer_options(const struct form *form, const char *typed)
{
	const struct form_option *option = strchr(typed, '=') ? form_option(form, typed) : NULL;
	char prefix[FORM_SIZE];

	if (option && option->value) {
		snprintf(prefix, sizeof(prefix), "%s=", option->name);
		complete_pattern(prefix, option->value, typed + strlen(prefix));
		return;
	}
	for (size_t i = 0; i < form->option_count; i++)
		complete_word("", form->options[i].name);
	complete_word("", "--help");
}

/* words[0] is the command's name. */
static void offer_form(const struct form *form, char *const *words, int last)
{
	const char *typed = words[last];
	struct place place = { 0 };

	for (int i = 1; i < last && !place.program; i++)
		if (!step(form, &place, words[i], i))
			return;
	const char *operand = form_operand(form, place.operands);

	if (place.program)
		printf("program %d\n", place.program + 1);
	else if (place.option)
		complete_pattern("", place.option->value, typed);
	else if (typed[0] == '-' && !place.options_ended)
		offer_options(form, typed);
	else if (is_program(operand))
		printf("program %d\n", last + 1);
	else if (operand)
		complete_pattern("", operand, typed);
}

int cmd_complete(int argc, char **argv)
{
	if (argc < 3 || strcmp(argv[1], "--") != 0)
		return cli_usage("complete", "expected -- and at least one word");
	char *const *words = argv + 2;
	const int last = argc - 3;
	const struct command *command = command_find(words[0]);
	const char *synopsis = command ? command->synopsis : "";

	if (last == 0)
		complete_pattern("", words[0][0] == '-' ? "--help|--version" : "COMMAND", words[0]);
	else
		for (struct form form; synopsis_next_form(&synopsis, &form);)
			offer_form(&form, words, last);
	return EXIT_SUCCESS;
}
