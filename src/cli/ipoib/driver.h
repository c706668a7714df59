#pragma once

#include <stdbool.h>

/*
 * A host's driver, in its network namespace, until the fabric or `keeper`, a socket, ends.
 * `restarted` if the namespace has had another. Returns the exit status.
 */
int driver_run(int folder, const char *host, int keeper, bool restarted);
