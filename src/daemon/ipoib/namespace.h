/* Making and entering the namespaces. Each failure names what is forbidden, and the cure. */
#pragma once

#include "daemon/fabric_files.h"
#include "daemon/ipoib/protocol.h"

/* For the daemon: gains the right to make network namespaces, and returns its user namespace. */
int namespace_gain_caps(struct error *err);
/* Moves into a new network namespace, and returns it. */
int namespace_new_network(struct error *err);
/* Writes the files that programs will see in place of /etc's. */
int namespace_write_files(int directory, const struct fabric *fabric, struct error *err);
/* A number that all processes of one network namespace share; zero if the process has ended. */
uint64_t namespace_of_process(pid_t pid);

/* For `run`: enters them, and a mount namespace of its own. */
int namespace_enter(const struct namespaces *namespaces, const char *directory, struct error *err);
/* Appends the hosts from this index on, in place, since programs have the file mounted. */
void namespace_add_hosts(const struct fabric *fabric, uint32_t first);
