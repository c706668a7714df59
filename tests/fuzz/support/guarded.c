#include "guarded.h"

#include "unit/support/sim.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

enum {
	GUARD = 4096,
	FILLING = 0xa5,
};

uint8_t *guarded_make(size_t size)
{
	const size_t whole = align_up(size + 2 * GUARD, GUARD);
	uint8_t *block = aligned_alloc(GUARD, whole);

	assert_non_null(block);
	memset(block, FILLING, whole);
	ASAN_POISON_MEMORY_REGION(block, GUARD);
	ASAN_POISON_MEMORY_REGION(block + GUARD + size, GUARD);
	return block + GUARD;
}

void guarded_reset(uint8_t *bytes, size_t size)
{
	memset(bytes, FILLING, size);
}

/* Not instrumented, since it reads the guards, and the fuzzer would trace each comparison. */
__attribute__((no_sanitize("address", "undefined", "coverage"))) void
assert_untouched_but_for(const uint8_t *bytes, size_t size, uint8_t value)
{
	uint8_t changed = 0;

#pragma clang loop vectorize(enable)
	for (size_t i = 0; i < size; i++)
		changed |= (bytes[i] != FILLING) & (bytes[i] != value);
	assert_false(changed);
}

void assert_untouched(const uint8_t *bytes, size_t size)
{
	assert_untouched_but_for(bytes, size, FILLING);
}

void assert_guards_intact(const uint8_t *bytes, size_t size)
{
	assert_untouched(bytes - GUARD, GUARD);
	assert_untouched(bytes + size, GUARD);
}
