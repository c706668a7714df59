/* Memory for a command. Without it the command exits, and the job's daemon cleans up. */
#pragma once

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

/* Returns its argument, unless that is NULL. */
__attribute__((returns_nonnull)) void *allocated(void *memory);
PRINTF(1, 2) char *formatted(const char *format, ...);

#define allocate(count, size) allocated(calloc(count, size))
#define copy_of(text) allocated(strdup(text))
/* Lengthens an array by one element, and yields a pointer to that. */
#define append_to(array, count)                                                                    \
	({                                                                                         \
		(array) = allocated(reallocarray(array, (count) + 1, sizeof(*(array))));           \
		&(array)[(count)++];                                                               \
	})
