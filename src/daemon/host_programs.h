/* Ending the programs of a host that has lost power. The caller itself is spared. */
#pragma once

#include "subnet/fabric.h"

/* Sends each SIGKILL, and does not wait. */
void host_programs_kill(const struct fabric *fabric, uint32_t host);
/* Kills them, and returns once the supervisor has cleaned up after them. */
int host_programs_end(const struct fabric *fabric, uint32_t host, struct error *err);
