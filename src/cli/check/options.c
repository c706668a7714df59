#include "cli/check/options.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "cli/check/repeat.h"
#include "cli/cli.h"

#include <errno.h>
#include <sys/stat.h>

static bool leave_out_one(struct check_options *options, const char *name)
{
	struct nearest nearest = { .word = name };

	for (enum freedom freedom = 0; freedom < FREEDOM_COUNT; freedom++) {
		if (strcasecmp(name, freedom_words[freedom].name) == 0) {
			options->without |= 1U << freedom;
			return true;
		}
		nearest_offer(&nearest, freedom_words[freedom].name);
	}
	if (nearest_is_close(&nearest))
		cli_usage(options->command, "'%s' is not a freedom; did you mean %s?", name,
		          nearest_names(&nearest));
	else
		cli_usage(options->command,
		          "'%s' is not a freedom; `man softband-check` lists them", name);
	return false;
}

static bool leave_out(struct check_options *options, const char *list)
{
	char *const copy = copy_of(list), *rest;
	bool good = true;

	for (const char *name = strtok_r(copy, ", ", &rest); good && name;
	     name = strtok_r(NULL, ", ", &rest))
		good = leave_out_one(options, name);
	free(copy);
	return good;
}

bool check_options_expect(const struct check_options *options, bool good, const char *what,
                          const char *value)
{
	if (!good)
		cli_usage(options->command, "%s, not '%s'", what, value);
	return good;
}

static bool succeeds(int result, const struct error *err)
{
	if (result < 0)
		cli_fail("%s", err->text);
	return result >= 0;
}

/* False having printed why. */
static bool take_option(struct check_options *options, int option, const char *value)
{
	struct error err;

	switch (option) {
	case 'h':
		options->plan.request.host = value;
		return true;
	case 's':
		return check_options_expect(
			options, text_to_number(value, UINT64_MAX, &options->plan.terms.seed),
			"--seed takes a whole number", value);
	case 't':
		return check_options_expect(options,
		                            text_to_duration(value, SEC, &options->plan.timeout),
		                            "--timeout takes a number of seconds", value);
	case 'w':
		return leave_out(options, value);
	case 'x':
		return succeeds(suppressions_load(&options->results.suppressions, value, &err),
		                &err);
	case 'r':
		return succeeds(report_prepare(append_to(options->reports, options->report_count),
		                               value, &err),
		                &err);
	case 'p':
		return (options->plan.terms.pedantic = true);
	case 'e':
		return (options->plan.request.expects_traffic = true);
	case 'd':
		return (options->sdp = true);
	case 'i':
		return (options->plan.request.ipoib = true);
	default:
		if (option >= OWN_OPTIONS)
			return options->take_own(option, value);
		return option != '?' &&
		       fabric_options_take(&options->fabric, options->command, option, value);
	}
}

bool check_options_read(struct check_options *options, int argc, char **argv)
{
	options->plan.terms.seed = 1;
	for (int option, word = 1; (option = cli_option(argc, argv, options->table, true)) != -1;) {
		if (!take_option(options, option, optarg))
			return false;
		for (; word < optind; word++)
			if (option != 's' && option < OWN_OPTIONS && option != 'r')
				repeat_append(&options->words, argv[word]);
	}
	repeat_append(&options->words, "--");
	for (int word = optind; word < argc; word++)
		repeat_append(&options->words, argv[word]);
	options->plan.request.command = argv + optind;
	if (optind == argc)
		cli_usage(options->command, "expected a command");
	return optind < argc && fabric_options_agree(&options->fabric, options->command);
}

static int prepare(struct check_options *options, bool runs_often, struct error *err)
{
	const char *partitions = options->fabric.plan.partitions;
	struct stat status;

	if (partitions && runs_often &&
	    (strcmp(partitions, "-") == 0 ||
	     (stat(partitions, &status) == 0 && !S_ISREG(status.st_mode))))
		return fail(err, EINVAL,
		            "--partitions needs a plain file, since each run reads it anew");
	options->plan.fabric = &options->fabric.plan;
	options->plan.terms.on = true;
	options->plan.terms.freedoms =
		(options->plan.terms.pedantic ? FREEDOMS_ALL : FREEDOMS_USUAL) & ~options->without;
	return (options->sdp ? run_export_sdp(err) : 0)
	               ?: fabric_options_load(&options->fabric, err);
}

bool check_options_prepare(struct check_options *options, bool runs_often)
{
	struct error err;

	return succeeds(prepare(options, runs_often, &err), &err);
}

bool check_options_report(const struct check_options *options, const struct report_subject *subject)
{
	struct error err;
	bool written = true;

	for (uint32_t i = 0; i < options->report_count; i++)
		written &= succeeds(report_write(&options->reports[i], subject, &err), &err);
	return written;
}
