#include "cli/check/text.h"

#include "base/text.h"
#include "cli/allocate.h"

#include <inttypes.h>
#include <sys/wait.h>

enum {
	WIDTH = 96,
	LABEL_WIDTH_MAX = 24,
	FUNCTION_WIDTH_MIN = 10,
	FUNCTION_WIDTH_MAX = 48,
};

void text_write_paragraph(FILE *out, const char *text)
{
	for (size_t column = 0; *(text += strspn(text, " "));) {
		const size_t length = strcspn(text, " ");

		if (column && column + 1 + length > WIDTH) {
			fputc('\n', out);
			column = 0;
		}
		column += (size_t)fprintf(out, "%s%.*s", column ? " " : "  ", (int)length, text);
		text += length;
	}
	fputc('\n', out);
}

struct phrase text_of_place(const struct frame *frame)
{
	struct phrase place;

	if (frame->file)
		snprintf(place.text, sizeof(place.text), "%s:%u", basename(frame->file),
		         frame->line);
	else
		snprintf(place.text, sizeof(place.text), "%s%s%#" PRIx64,
		         basename(frame->module ?: ""), frame->module ? "+" : "", frame->address);
	return place;
}

static int wider(int width, const char *text, int limit)
{
	const int length = (int)strlen(text);

	return length > limit ? width : MAX(width, length);
}

void text_write_stacks(FILE *out, const struct named_stack *stacks, uint32_t count)
{
	int label_width = 0, function_width = FUNCTION_WIDTH_MIN;

	for (const struct named_stack *stack = stacks; stack < stacks + count; stack++) {
		label_width = wider(label_width, stack->label, LABEL_WIDTH_MAX);
		for (uint32_t i = stack->hidden; i < stack->count; i++)
			function_width = wider(function_width, stack->frames[i].function ?: "",
			                       FUNCTION_WIDTH_MAX);
	}
	for (const struct named_stack *stack = stacks; stack < stacks + count; stack++) {
		const bool has_frames = stack->hidden < stack->count;
		int column = fprintf(out, "  %s%s", stack->label, has_frames ? ":" : "");

		if (column > label_width + 3 || !has_frames) {
			fputc('\n', out);
			column = 0;
		}
		for (uint32_t i = stack->hidden; i < stack->count; i++, column = 0)
			fprintf(out, "%*s%-*s    %s\n", label_width + 5 - column, "",
			        function_width, stack->frames[i].function ?: "??",
			        text_of_place(&stack->frames[i]).text);
	}
}

void text_write_result(FILE *out, const struct result *result)
{
	fprintf(out, "softband: %s: %s (", result->is_error ? "error" : "warning", result->kind);
	if (*result->origin.host)
		fprintf(out, "%s, ", result->origin.host);
	if (result->origin.pid)
		fprintf(out, "pid %d, ", result->origin.pid);
	if (result->point)
		fprintf(out, "point %s)\n", result->point);
	else
		fprintf(out, "seed %" PRIu64 ")\n", result->seed);
	text_write_paragraph(out, result->text);
	text_write_stacks(out, result->stacks, result->stack_count);
	fputs(result->details ?: "", out);
}

void text_print_result(const struct result *result)
{
	char *text;
	size_t size;
	FILE *out = allocated(open_memstream(&text, &size));

	text_write_result(out, result);
	fclose(out);
	fputs(text, stderr);
	free(text);
}

void text_write_freedom(FILE *out, enum freedom freedom, const struct result *use)
{
	char *text = formatted("%s (%s%spid %d): %s.", freedom_words[freedom].name,
	                       use->origin.host, *use->origin.host ? ", " : "", use->origin.pid,
	                       freedom_words[freedom].text);

	text_write_paragraph(out, text);
	text_write_stacks(out, use->stacks, use->stack_count);
	free(text);
}

void text_write_freedom_names(FILE *out, uint32_t freedoms)
{
	char names[FREEDOM_COUNT * 32] = "";

	for (enum freedom freedom = 0; freedom < FREEDOM_COUNT; freedom++)
		if (freedoms >> freedom & 1)
			text_append(names, sizeof(names), "%s%s", *names ? ", " : "",
			            freedom_words[freedom].name);
	text_write_paragraph(out, names);
}

struct phrase text_of_status(int status)
{
	struct phrase phrase;

	if (WIFSIGNALED(status))
		snprintf(phrase.text, sizeof(phrase.text), "was killed by signal %d (%s)",
		         WTERMSIG(status), strsignal(WTERMSIG(status)));
	else
		snprintf(phrase.text, sizeof(phrase.text), "failed with status %d",
		         WEXITSTATUS(status));
	return phrase;
}

const struct frame *result_frame(const struct result *result)
{
	const struct named_stack *stack = result->stacks;

	return result->stack_count && stack->hidden < stack->count ? &stack->frames[stack->hidden]
	                                                           : NULL;
}
