#include "cli/check/log_reader.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "cli/check/stacks.h"

void log_reader_start(struct log_reader *reader, struct finding_log *log, struct results *results)
{
	*reader = (struct log_reader){ .log = log, .results = results };
	log->has_reader = true;
}

void log_reader_open_modules(struct log_reader *reader)
{
	for (uint32_t i = 0; i < LOG_MODULES; i++) {
		const struct logged_module *module = finding_log_module(reader->log, i);
		char path[MODULE_PATH_SIZE] = "";

		if (!module || reader->files[i])
			continue;
		memcpy(path, module->path, sizeof(path) - 1);
		reader->files[i] = symbols_open(path, module->build);
		reader->log->opened[i] = true;
	}
}

/* The log is in a buggy program's memory, so its numbers are not trusted. */
void log_reader_add_stack(const struct log_reader *reader, const struct logged_stack *logged,
                          struct result *result)
{
	struct code_address addresses[CALL_STACK_DEPTH];
	const uint32_t depth = MIN(logged->depth, CALL_STACK_DEPTH);
	struct named_stack stack = { 0 };

	for (uint32_t i = 0; i < depth; i++)
		addresses[i] = (struct code_address){
			reader->files[MIN(logged->modules[i], LOG_NO_MODULE)],
			logged->addresses[i] - 1,
		};
	memcpy(stack.label, logged->label, sizeof(logged->label));
	stack_name(&stack, addresses, depth, false);
	if (stack.count)
		*append_to(result->stacks, result->stack_count) = stack;
	else
		free(stack.frames);
}

bool log_reader_get(struct log_reader *reader, uint32_t index, struct result *result)
{
	struct logged_finding entry;
	char text[2 * sizeof(struct failure)], cure[sizeof(struct failure)];

	if (!finding_log_read(reader->log, index, &entry))
		return false;
	log_reader_open_modules(reader);
	*result = (struct result){ .is_error = entry.severity != SEVERITY_WARNING,
		                   .origin.pid = entry.origin.pid };
	memcpy(result->origin.host, entry.origin.host, sizeof(entry.origin.host) - 1);
	memcpy(result->origin.program, entry.origin.program, sizeof(entry.origin.program) - 1);
	const char *host = result->origin.host;

	failure_word(&entry.failure, FAILURE_KIND, host, result->kind, sizeof(result->kind));
	failure_word(&entry.failure, FAILURE_TEXT, host, text, sizeof(text));
	failure_word(&entry.failure, FAILURE_CURE, host, cure, sizeof(cure));
	result->text = formatted("%s%s%s", text, *cure ? " " : "", cure);
	for (size_t i = 0; i < FINDING_STACKS; i++)
		log_reader_add_stack(reader, &entry.stacks[i], result);
	return true;
}

static void take_new(struct log_reader *reader)
{
	struct result found;

	log_reader_open_modules(reader);
	for (uint32_t i = 0; i < LOG_FINDINGS; i++)
		if (!reader->taken[i] && log_reader_get(reader, i, &found))
			reader->taken[i] = results_add(reader->results, &found);
}

void log_reader_poll(struct log_reader *reader)
{
	const uint32_t changes = reader->log->changes;

	if (changes != reader->changes)
		take_new(reader);
	reader->changes = changes;
}

void log_reader_finish(struct log_reader *reader)
{
	take_new(reader);
	for (uint32_t i = 0; i < LOG_FINDINGS; i++)
		if (reader->taken[i])
			reader->taken[i]->count += reader->log->counts[i];
}

bool log_reader_has_suspicion(struct log_reader *reader)
{
	struct result found;
	bool has = false;

	for (uint32_t i = LOG_FIRST_SUSPICION; !has && i < LOG_FIRST_FREEDOM; i++)
		if (log_reader_get(reader, i, &found)) {
			has = !suppressions_find(&reader->results->suppressions, found.kind,
			                         found.stacks, found.stack_count);
			result_free(&found);
		}
	return has;
}

void log_reader_confirm_suspicions(struct log_reader *reader)
{
	struct result found;

	for (uint32_t i = LOG_FIRST_SUSPICION; i < LOG_FIRST_FREEDOM; i++)
		if (log_reader_get(reader, i, &found))
			results_add(reader->results, &found)->count++;
}
