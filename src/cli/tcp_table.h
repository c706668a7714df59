/* The kernel's list of TCP sockets. Connecting instead would use up a server that accepts once. */
#pragma once

#include "fabric/fabric.h"

#include <sys/types.h>

/* Whether a socket in that process's network namespace takes connections to the host's port. */
bool tcp_listens_beside(pid_t pid, const struct fabric *fabric, uint32_t host, uint16_t port);
