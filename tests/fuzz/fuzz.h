/* What a fuzz target defines, and what it may call. cmocka's assertions work, and abort. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct fuzz_target {
	/* Once, before any input; may be NULL. The place for fuzz_seed(). */
	void (*start)(void);
	/* Puts back whatever it changes, so that a finding can be replayed alone. */
	void (*run)(const uint8_t *data, size_t size);
	size_t longest_input;
	/* How many inputs `make test` tries. */
	unsigned short_run;
};

/* Each tests/fuzz/fuzz_NAME.c defines this. */
extern const struct fuzz_target fuzz_target;

/* Offers an input to start from. The files in tests/fuzz/seeds/NAME/ are offered too, and the
 * words in tests/fuzz/fuzz_NAME.dict. */
void fuzz_seed(const void *data, size_t size);
