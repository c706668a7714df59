/* Reading a directory without malloc, since an allocator may be the caller. */
#pragma once

#include "base/util.h"

/* From the start, but for names that begin with a dot. False on an error, or once `visit` is. */
bool directory_walk(int directory, bool (*visit)(const char *name, void *argument), void *argument);
