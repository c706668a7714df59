/* What a preload needs to stand in front of libc. */
#pragma once

#include "base/util.h"

#include <errno.h>

/* Everything else in the library is hidden. */
#define EXPORT __attribute__((visibility("default")))

#if __has_attribute(copy)
#define SAME_ATTRIBUTES(function) , copy(function)
#else
#define SAME_ATTRIBUTES(function)
#endif

/* Exports `function` under a second name. */
#define EXPORT_ALIAS(name, function)                                                               \
	EXPORT extern typeof(function) alias_##name __asm__(#name)                                 \
		__attribute__((alias(#function) SAME_ATTRIBUTES(function)))

_Static_assert(sizeof(long) == 8, "the large-file forms are exported as aliases of the plain ones");

/* Turns a result that may be a negative errno into libc's convention. */
static inline long libc_result(long result)
{
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}
