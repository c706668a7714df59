/* An error in words, for the caller that will show it to a person. */
#pragma once

#include "base/util.h"

struct error {
	char text[1024];
};

PRINTF(2, 3) void error_set(struct error *err, const char *format, ...);

/* Describes the failure in `err`, which may be NULL, and yields -code. */
#define fail(err, code, ...)                                                                       \
	({                                                                                         \
		const int failure_ = (code);                                                       \
		error_set(err, __VA_ARGS__);                                                       \
		failure_ > 0 ? -failure_ : -1;                                                     \
	})

/* As strerror, for a failure to start a process or a thread, and with the cure if there is one. */
const char *error_of_start(int code);
