#include "cli/allocate.h"
#include "cli/check/repeat.h"
#include "cli/check/report.h"
#include "cli/json.h"

#include <sys/wait.h>

static void put_text_or_null(struct json_object *object, const char *key, const char *text)
{
	json_put(object, key, text && *text ? cli_json_text(text) : NULL);
}

static void put_number_or_null(struct json_object *object, const char *key, bool has,
                               uint64_t number)
{
	json_put(object, key, has ? json_object_new_uint64(number) : NULL);
}

static void put_repeat(struct json_object *object, const struct report_subject *subject,
                       uint64_t seed, const char *point)
{
	char *command = repeat_command(subject->command, seed, point, subject->words);

	json_put_number(object, "seed", seed);
	if (point)
		json_put_text(object, "point", point);
	json_put_text(object, "repeat", command);
	free(command);
}

static void put_stack(struct json_object *object, const struct named_stack *stack)
{
	json_put_text(object, "label", stack->label);
	struct json_object *frames = json_put(object, "frames", json_object_new_array());

	for (uint32_t i = stack->hidden; i < stack->count; i++) {
		const struct frame *frame = &stack->frames[i];
		struct json_object *item = json_append(frames);

		put_text_or_null(item, "function", frame->function);
		put_text_or_null(item, "file", frame->file);
		put_number_or_null(item, "line", frame->file, frame->line);
		put_text_or_null(item, "module", frame->module);
		json_put_number(item, "address", frame->address);
	}
}

static void put_result(struct json_object *object, const struct report_subject *subject,
                       const struct result *result)
{
	json_put_text(object, "kind", result->kind);
	json_put_text(object, "severity", result->is_error ? "error" : "warning");
	json_put_text(object, "text", result->text);
	put_text_or_null(object, "host", result->origin.host);
	put_number_or_null(object, "pid", result->origin.pid, (uint64_t)result->origin.pid);
	put_text_or_null(object, "program", result->origin.program);
	json_put_number(object, "count", result->count);
	json_put_number(object, "runs", result->runs);
	put_repeat(object, subject, result->seed, result->point);
	if (result->details)
		json_put_text(object, "details", result->details);
	struct json_object *stacks = json_put(object, "stacks", json_object_new_array());

	for (uint32_t i = 0; i < result->stack_count; i++)
		put_stack(json_append(stacks), &result->stacks[i]);
}

static void put_run(struct json_object *object, const struct report_subject *subject,
                    const struct run *run)
{
	put_repeat(object, subject, run->seed, run->point);
	if (run->verdict)
		json_put_text(object, "verdict", run->verdict);
	put_number_or_null(object, "status", WIFEXITED(run->status), WEXITSTATUS(run->status));
	put_number_or_null(object, "signal", WIFSIGNALED(run->status), WTERMSIG(run->status));
	json_put(object, "found_error", json_object_new_boolean(run->has_error));
	json_put(object, "interrupted", json_object_new_boolean(run->interruption));
	put_text_or_null(object, "invalid", run->invalid);
	json_put_number(object, "milliseconds", run->duration / MSEC);
	struct json_object *freedoms = json_put(object, "freedoms", json_object_new_array());

	for (enum freedom freedom = 0; freedom < FREEDOM_COUNT; freedom++)
		if (run->freedoms >> freedom & 1)
			json_object_array_add(freedoms, cli_json_text(freedom_words[freedom].name));
}

void report_write_json(FILE *out, const struct report_subject *subject)
{
	const struct results *results = subject->results;
	const struct totals totals = results_total(results);
	struct json_object *root = json_object_new_object();

	json_put_number(root, "exit_status", (uint64_t)subject->exit_status);
	json_put_number(root, "errors", totals.errors);
	json_put_number(root, "warnings", totals.warnings);
	struct json_object *findings = json_put(root, "findings", json_object_new_array());
	struct json_object *suppressed = json_put(root, "suppressed", json_object_new_array());
	struct json_object *runs = json_put(root, "runs", json_object_new_array());

	results_for_each(result, results)
		put_result(json_append(result->suppression ? suppressed : findings), subject,
		           result);
	for (uint32_t i = 0; i < results->run_count; i++)
		put_run(json_append(runs), subject, &results->runs[i]);
	json_write(out, root);
}
