#include "changes.h"

#include "base/util.h"

enum {
	RUN_MAX = 16
};

struct input input_changes(struct input *input)
{
	const size_t wanted = input_u8(input);
	const struct input changes = { input->data, MIN(wanted, input->left) };

	input->data += changes.left;
	input->left -= changes.left;
	return changes;
}

void apply_changes(struct input changes, uint8_t *bytes, size_t size)
{
	while (changes.left) {
		const size_t offset = input_u8(&changes) % size;
		const size_t length = input_u8(&changes) % RUN_MAX + 1U;

		input_fill(&changes, bytes + offset, MIN(length, size - offset));
	}
}

void seed_change(struct seed *seed, uint8_t offset, uint8_t value)
{
	seed_bytes(seed, (const uint8_t[]){ 3, offset, 0, value }, 4);
}
