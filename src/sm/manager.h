/* Programs that become a subnet's manager, and cease to be. */
#pragma once

#include "subnet/managers.h"

/* Returns 0, -ENOMEM, or -EAGAIN if the port has a manager already. */
int manager_declare(const struct fabric *fabric, uint32_t port, handle_t process, handle_t *claim);
/* After a subnet's last one, the built-in manager takes over, if the fabric has one. */
void manager_resign(const struct fabric *fabric, handle_t claim);
/* Resigns for a process that has died. */
void managers_reap(const struct fabric *fabric, handle_t dead);

/* For a program that opens this adapter: tells `why` if its ports wait for a manager in vain. */
void manager_explain_absence(const struct fabric *fabric, uint32_t adapter);
/* For a request to the administrator that no agent has taken at this port. */
void manager_explain_silence(const struct fabric *fabric, uint32_t port);
