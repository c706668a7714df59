/*
 * Which host a TCP listener is on. Hosts share the machine's network, where a listener on the
 * wildcard address would take every host's connections. So its maker leaves a note in the fabric's
 * directory, which counts for as long as the kernel lists that socket.
 */
#pragma once

#include "subnet/fabric.h"

/* `fd` listens on the wildcard address. */
void tcp_note_listener(int directory, const char *host, uint16_t port, int fd);
/* Whether the network namespace of process `pid` has a listener at `port` that is `host`'s. */
bool tcp_listens_beside(pid_t pid, const struct fabric *fabric, int directory,
                        struct selection owners, uint16_t port);
/* Whether a connection to `host` could only reach another host's listener. */
bool tcp_would_stray(const struct fabric *fabric, int directory, uint32_t host, uint16_t port);
