/* The Unix socket on which the server listens. */
#pragma once

#include "base/error.h"

#include <sys/stat.h>

/* Removes a socket that a dead server has left. Fails if anything else is at the path. */
int nbd_listener_clear(const char *path, struct error *err);
/* After clearing. Returns a descriptor that does not block, and notes which file it has made. */
int nbd_listener_open(const char *path, struct stat *file, struct error *err);
/* Removes that file, unless another has taken its place. Call it before closing the descriptor. */
void nbd_listener_remove(const char *path, const struct stat *file);
