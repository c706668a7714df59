/* Both ends are the same program, so a structure goes as it is, followed by what it points to. */
#include "cli/explore/outcome.h"

#include "cli/allocate.h"

struct transfer {
	FILE *file;
	bool reading;
};

static void move_bytes(const struct transfer *transfer, void *bytes, size_t size)
{
	if (!transfer->reading)
		fwrite(bytes, 1, size, transfer->file);
	else if (fread(bytes, 1, size, transfer->file) != size)
		memset(bytes, 0, size);
}

static void *move_array(const struct transfer *transfer, void *array, size_t count, size_t size)
{
	if (!count)
		return NULL;
	array = transfer->reading ? allocate(count, size) : array;
	move_bytes(transfer, array, count * size);
	return array;
}

static char *move_text(const struct transfer *transfer, const char *text)
{
	size_t size = text && !transfer->reading ? strlen(text) + 1 : 0;

	move_bytes(transfer, &size, sizeof(size));
	return move_array(transfer, (char *)text, size, 1);
}

static void move_stack(const struct transfer *transfer, struct named_stack *stack)
{
	stack->frames = move_array(transfer, stack->frames, stack->count, sizeof(*stack->frames));
	for (uint32_t i = 0; i < stack->count; i++) {
		struct frame *frame = &stack->frames[i];

		frame->function = move_text(transfer, frame->function);
		frame->file = move_text(transfer, frame->file);
		frame->symbol = move_text(transfer, frame->symbol);
		frame->module = move_text(transfer, frame->module);
	}
}

static void move_result(const struct transfer *transfer, struct result *result)
{
	result->text = move_text(transfer, result->text);
	result->details = move_text(transfer, result->details);
	result->stacks =
		move_array(transfer, result->stacks, result->stack_count, sizeof(*result->stacks));
	for (uint32_t i = 0; i < result->stack_count; i++)
		move_stack(transfer, &result->stacks[i]);
}

static void move_outcome(const struct transfer *transfer, struct outcome *outcome)
{
	move_bytes(transfer, outcome, sizeof(*outcome));
	outcome->invalid = move_text(transfer, outcome->invalid);
	outcome->effect = move_text(transfer, outcome->effect);
	outcome->found =
		move_array(transfer, outcome->found, outcome->found_count, sizeof(*outcome->found));
	for (uint32_t i = 0; i < outcome->found_count; i++)
		move_result(transfer, &outcome->found[i]);
}

void outcome_write(FILE *out, const struct outcome *outcome)
{
	struct outcome copy = *outcome;

	move_outcome(&(struct transfer){ out, false }, &copy);
}

bool outcome_read(FILE *in, struct outcome *outcome)
{
	move_outcome(&(struct transfer){ in, true }, outcome);
	return !feof(in) && !ferror(in);
}

void outcome_free(struct outcome *outcome)
{
	for (uint32_t i = 0; i < outcome->found_count; i++)
		result_free(&outcome->found[i]);
	free(outcome->found);
	free(outcome->effect);
	free(outcome->invalid);
	*outcome = (struct outcome){ 0 };
}
