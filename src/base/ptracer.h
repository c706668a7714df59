/*
 * Under Yama, a peer that is not our ancestor can make cross-memory calls on us only if any process
 * of the user may trace us. We allow that for no longer than it is needed.
 */
#pragma once

#include "base/util.h"

/* Calls pair up. A forked child starts with none, and must not undo its parent's. */
void ptracer_allow(void);
void ptracer_disallow(void);

/* The exception outlasts exec. Call these before one, and after it has failed. */
void ptracer_before_exec(void);
void ptracer_after_exec(void);

/* The program's own PR_SET_PTRACER, which holds whenever ours does not. Returns as sys does. */
long ptracer_set_own(unsigned long tracer);
