/* SARIF 2.1.0, which code hosts and editors show beside the source. */
#include "cli/allocate.h"
#include "cli/check/kinds.h"
#include "cli/check/repeat.h"
#include "cli/check/report.h"
#include "cli/check/text.h"
#include "cli/json.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#define SOURCE_ROOT "SRCROOT"

static struct json_object *put_object(struct json_object *object, const char *key)
{
	return json_put(object, key, json_object_new_object());
}

static struct json_object *put_array(struct json_object *object, const char *key)
{
	return json_put(object, key, json_object_new_array());
}

static void put_message(struct json_object *object, const char *key, const char *text)
{
	json_put_text(put_object(object, key), "text", text);
}

static void put_uri(struct json_object *object, const char *path)
{
	char *const uri = allocate(strlen(path) + sizeof("file://"), strlen("%00"));
	char *end = stpcpy(uri, *path == '/' ? "file://" : "");

	for (; *path; path++)
		end += isalnum((uint8_t)*path) || strchr("/-._~", *path)
		               ? sprintf(end, "%c", *path)
		               : sprintf(end, "%%%02X", (uint8_t)*path);
	json_put_text(object, "uri", uri);
	free(uri);
}

/* With a slash at its end. */
static void name_source_root(char root[PATH_MAX])
{
	if (!getcwd(root, PATH_MAX - 1) || strcmp(root, "/") == 0)
		*root = '\0';
	memcpy(strchr(root, '\0'), "/", sizeof("/"));
}

/* A code host can place only a path that is relative to the checkout. */
static void put_artifact(struct json_object *object, const char *path)
{
	char root[PATH_MAX], resolved[PATH_MAX];

	name_source_root(root);
	path = realpath(path, resolved) ?: path;
	if (strncmp(path, root, strlen(root)) == 0)
		path += strlen(root);
	put_uri(object, path);
	if (*path != '/')
		json_put_text(object, "uriBaseId", SOURCE_ROOT);
}

static void put_location(struct json_object *location, const struct frame *frame)
{
	struct json_object *physical = put_object(location, "physicalLocation");

	if (frame->file || frame->module)
		put_artifact(put_object(physical, "artifactLocation"),
		             frame->file ?: frame->module);
	if (frame->file)
		json_put_number(put_object(physical, "region"), "startLine", frame->line);
	else
		json_put_number(put_object(physical, "address"), "absoluteAddress", frame->address);
	if (!frame->function)
		return;
	struct json_object *logical = json_append(put_array(location, "logicalLocations"));

	json_put_text(logical, "fullyQualifiedName", frame->function);
	json_put_text(logical, "kind", "function");
}

/* The innermost that has a line, or else the innermost. */
static const struct frame *frame_to_mark(const struct named_stack *stack)
{
	for (uint32_t i = stack->hidden; i < stack->count; i++)
		if (stack->frames[i].file)
			return &stack->frames[i];
	return &stack->frames[stack->hidden];
}

static void put_stacks(struct json_object *object, const struct result *result)
{
	struct json_object *locations = put_array(object, "locations");
	struct json_object *related = put_array(object, "relatedLocations");
	struct json_object *stacks = put_array(object, "stacks");

	for (uint32_t at = 0; at < result->stack_count; at++) {
		const struct named_stack *stack = &result->stacks[at];

		if (stack->hidden == stack->count)
			continue;
		struct json_object *mark =
			json_append(json_length(locations) ? related : locations);
		struct json_object *item = json_append(stacks), *frames = put_array(item, "frames");

		json_put_number(mark, "id", at);
		put_location(mark, frame_to_mark(stack));
		put_message(mark, "message", stack->label);
		put_message(item, "message", stack->label);
		for (uint32_t i = stack->hidden; i < stack->count; i++)
			put_location(put_object(json_append(frames), "location"),
			             &stack->frames[i]);
	}
}

static void put_result(struct json_object *object, const struct report_subject *subject,
                       const struct result *result)
{
	char *repeat =
		repeat_command(subject->command, result->seed, result->point, subject->words);

	json_put_text(object, "ruleId", result->kind);
	json_put_text(object, "level", result->is_error ? "error" : "warning");
	put_message(object, "message", result->text);
	json_put_number(object, "occurrenceCount", MAX(result->count, 1));
	put_stacks(object, result);
	if (result->suppression)
		json_put_text(json_append(put_array(object, "suppressions")), "kind", "external");
	struct json_object *properties = put_object(object, "properties");

	json_put_text(properties, "host", result->origin.host);
	json_put_number(properties, "seed", result->seed);
	json_put_text(properties, "repeat", repeat);
	free(repeat);
}

static void put_driver(struct json_object *driver)
{
	json_put_text(driver, "name", "softband");
	json_put_text(driver, "version", SOFTBAND_VERSION);
	struct json_object *rules = put_array(driver, "rules");

	for (size_t i = 0; kind_at(i); i++) {
		struct json_object *rule = json_append(rules);

		json_put_text(rule, "id", kind_at(i)->name);
		put_message(rule, "shortDescription", kind_at(i)->description);
		json_put_text(put_object(rule, "defaultConfiguration"), "level",
		              kind_at(i)->is_warning ? "warning" : "error");
	}
}

static void put_invocation(struct json_object *invocation, const struct report_subject *subject)
{
	struct json_object *notifications = put_array(invocation, "toolExecutionNotifications");
	bool is_complete = true;

	for (uint32_t i = 0; i < subject->results->run_count; i++) {
		const struct run *run = &subject->results->runs[i];

		is_complete &= !run->invalid && !run->interruption;
		if (!run->invalid && (!run->status || run->point))
			continue;
		struct json_object *notification = json_append(notifications);
		char *text = formatted("The run with seed %" PRIu64 "%s %s", run->seed,
		                       run->invalid ? ":" : "",
		                       run->invalid ?: text_of_status(run->status).text);

		json_put_text(notification, "level", "error");
		put_message(notification, "message", text);
		free(text);
	}
	json_put(invocation, "executionSuccessful", json_object_new_boolean(is_complete));
	json_put_number(invocation, "exitCode", (uint64_t)subject->exit_status);
}

void report_write_sarif(FILE *out, const struct report_subject *subject)
{
	struct json_object *root = json_object_new_object();
	char source_root[PATH_MAX];

	json_put_text(root, "$schema",
	              "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/"
	              "schemas/sarif-schema-2.1.0.json");
	json_put_text(root, "version", "2.1.0");
	struct json_object *run = json_append(put_array(root, "runs"));

	put_driver(put_object(put_object(run, "tool"), "driver"));
	put_invocation(json_append(put_array(run, "invocations")), subject);
	name_source_root(source_root);
	put_uri(put_object(put_object(run, "originalUriBaseIds"), SOURCE_ROOT), source_root);
	struct json_object *results = put_array(run, "results");

	results_for_each(result, subject->results)
		put_result(json_append(results), subject, result);
	json_write(out, root);
}
