/* Whether process IDs mean the same to us, to /proc and to our children. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* False if /proc was mounted for another PID namespace, or not at all. */
bool proc_is_ours(void);
/* Also false if this thread's children would be in another, as after unshare(CLONE_NEWPID). */
bool pid_namespace_is_uniform(void);
/* The same for all processes of one namespace, or zero without /proc. */
uint64_t pid_namespace_id(void);
