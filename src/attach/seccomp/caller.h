/* The process that has made a trapped call. */
#pragma once

#include "attach/attach.h"
#include "attach/seccomp/trap.h"

void caller_set_default(const char *dir, const char *fabric);

/*
 * Takes on the caller's environment and host, so that the preload answers as it would there. NULL
 * if the call is left to the kernel: the caller's own preload has seen it, or it is on no fabric.
 * One that `seeks_device` is told why it finds none.
 */
const struct view *caller_adopt(const struct trap *call, bool seeks_device);
/* The PID of the last one adopted. */
pid_t caller_pid(void);
/* As unreached_report, for the last one adopted, and once for it. */
void caller_report(const struct trap *call, const char *obstacle);
/* For a caller whose memory we may not read. It has no stderr for us either. */
void caller_report_closed(const struct trap *call);
/* For one that opens a libibverbs. It is told if that is its loader, and it lacks our preload. */
void caller_loads_verbs(const struct trap *call);

/* Whether the call comes from glibc, in a process that has our preload. */
bool caller_is_preloaded(const struct trap *call);
bool caller_is_musl(const struct trap *call);
bool caller_shares_network(const struct trap *call);
