/*
 * A signal can interrupt a trapped call until the server has taken it. Without SA_RESTART it then
 * fails with EINTR, which no program expects of `stat`: a shell's `test -e` would be false.
 */
#pragma once

#include "attach/real.h"

/* For a preloaded process under the filter: makes these functions repeat such a call. */
void restart_trapped_calls(struct real *functions);
