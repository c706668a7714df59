/* The built-in subnet administrators, in the supervisor. Each answers while its manager is master.
 */
#pragma once

#include "sm/agent.h"

/* They end with the process. */
int administrators_open(struct process *process, struct mads *mads);
