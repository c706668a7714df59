/* JUnit's XML, with a test case for each run. */
#include "cli/allocate.h"
#include "cli/check/repeat.h"
#include "cli/check/report.h"
#include "cli/check/text.h"
#include "cli/json.h"

#include <inttypes.h>

/* XML has no way to write most control characters, nor U+FFFE and U+FFFF. */
static void write_escaped(FILE *out, const char *any)
{
	struct json_object *valid = allocated(cli_json_text(any));

	for (const char *at = json_object_get_string(valid); *at; at++) {
		if (strncmp(at, "\xef\xbf", 2) == 0 && (uint8_t)at[2] >= 0xbe) {
			fputc('?', out);
			at += 2;
		} else if (strchr("<>&\"", *at)) {
			fprintf(out, "&#%d;", *at);
		} else {
			fputc((uint8_t)*at < ' ' && !strchr("\n\t", *at) ? '?' : *at, out);
		}
	}
	json_object_put(valid);
}

static void write_findings(FILE *out, const struct run *run, bool errors)
{
	char *text;
	size_t size;
	FILE *plain = allocated(open_memstream(&text, &size));

	for (uint32_t i = 0; i < run->found_count; i++)
		if (!run->found[i]->suppression && run->found[i]->is_error == errors)
			text_write_result(plain, run->found[i]);
	fclose(plain);
	write_escaped(out, text);
	free(text);
}

static const struct result *first_error(const struct run *run)
{
	for (uint32_t i = 0; i < run->found_count; i++)
		if (run->found[i]->is_error && !run->found[i]->suppression)
			return run->found[i];
	return NULL;
}

/* The element that says why it did not pass, or NULL. */
static const char *verdict_of(const struct run *run)
{
	return run->has_error                      ? "failure"
	       : run->invalid || run->interruption ? "error"
	       : run->status && !run->point        ? "failure"
	                                           : NULL;
}

static void write_verdict(FILE *out, const struct report_subject *subject, const struct run *run)
{
	const struct result *error = first_error(run);
	const struct phrase status = text_of_status(run->status);
	char *repeat = repeat_command(subject->command, run->seed, run->point, subject->words);

	fprintf(out, "      <%s type=\"", verdict_of(run));
	write_escaped(out, error ? error->kind : "run");
	fputs("\" message=\"", out);
	write_escaped(out, error               ? error->text
	                   : run->has_error    ? "a check inside the job found an error"
	                   : run->invalid      ? run->invalid
	                   : run->interruption ? "interrupted"
	                                       : status.text);
	fputs("\">", out);
	write_findings(out, run, true);
	if (!error && run->freedoms) {
		fputs("The adapter had used these freedoms:\n", out);
		text_write_freedom_names(out, run->freedoms);
	}
	fputs("Repeat it with: ", out);
	write_escaped(out, repeat);
	fprintf(out, "</%s>\n", verdict_of(run));
	free(repeat);
}

static void write_case(FILE *out, const struct report_subject *subject, const struct run *run)
{
	fprintf(out, "    <testcase classname=\"softband.%s\" name=\"", subject->command);
	if (run->point)
		write_escaped(out, run->point);
	else
		fprintf(out, "seed %" PRIu64, run->seed);
	fprintf(out, "\" time=\"%.3f\">\n", (double)run->duration / SEC);
	if (verdict_of(run))
		write_verdict(out, subject, run);
	else if (run->missed_point)
		fprintf(out, "      <skipped message=\"%s\"/>\n", run->verdict);
	fputs("      <system-err>", out);
	write_findings(out, run, false);
	fputs("</system-err>\n    </testcase>\n", out);
}

void report_write_junit(FILE *out, const struct report_subject *subject)
{
	const struct results *results = subject->results;
	uint32_t failures = 0, errors = 0;
	nsec_t duration = 0;

	for (uint32_t i = 0; i < results->run_count; i++) {
		const char *verdict = verdict_of(&results->runs[i]) ?: "";

		failures += strcmp(verdict, "failure") == 0;
		errors += strcmp(verdict, "error") == 0;
		duration += results->runs[i].duration;
	}
	char *counts = formatted("tests=\"%u\" failures=\"%u\" errors=\"%u\" time=\"%.3f\"",
	                         results->run_count, failures, errors, (double)duration / SEC);

	fprintf(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites %s>\n", counts);
	fprintf(out, "  <testsuite %s name=\"softband %s", counts, subject->command);
	write_escaped(out, subject->words);
	fputs("\">\n", out);
	for (uint32_t i = 0; i < results->run_count; i++)
		write_case(out, subject, &results->runs[i]);
	fputs("  </testsuite>\n</testsuites>\n", out);
	free(counts);
}
