/* Commands that scripts expect under names of their own. Each is a link to this program. */
#pragma once

#include "base/error.h"

/* The word for `softband COMMAND` that this program stands for under a name, or NULL. */
const char *tool_command(const char *program);
/* Makes the links in a directory under `parent`, and puts that last on the PATH. */
int tools_export(const char *parent, struct error *err);
