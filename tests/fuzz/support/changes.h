/*
 * Changes to a message that is otherwise good, for one whose numbers the input cannot know: a count
 * of bytes, then runs of an offset, a length and the new bytes.
 */
#pragma once

#include "input.h"

struct input input_changes(struct input *input);
void apply_changes(struct input changes, uint8_t *bytes, size_t size);
/* Of one byte. */
void seed_change(struct seed *seed, uint8_t offset, uint8_t value);
