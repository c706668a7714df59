/* Memory between two guards. ASan sees a plain access to them, and the check a cross-memory one. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* It lasts for good. All of it starts as guarded_reset leaves it. */
uint8_t *guarded_make(size_t size);
void guarded_reset(uint8_t *bytes, size_t size);
void assert_guards_intact(const uint8_t *bytes, size_t size);
/* Of any part of such memory. */
void assert_untouched(const uint8_t *bytes, size_t size);
/* The same, but any byte may have been changed to `value`. */
void assert_untouched_but_for(const uint8_t *bytes, size_t size, uint8_t value);
