/* What a command acts on, by the names of subnet/selection.h. Each prints why, if it fails. */
#pragma once

#include "subnet/selection.h"

/* Any ports, of which one at least has a cable. Returns the exit status. */
int target_find(const struct fabric *fabric, const char *text, struct selection *target);
/* Whether the port is among those meant, and has a cable. */
bool target_has(const struct fabric *fabric, const struct selection *target, uint32_t port);

/* Any ports, or a host's, with or without cables. */
bool target_ports(const struct fabric *fabric, const char *text, struct selection *target);
bool target_host_ports(const struct fabric *fabric, const char *text, struct selection *target);

/* PORT: exactly one, of a switch or an adapter. */
bool target_cabled_port(const struct fabric *fabric, const char *text, uint32_t *port);
bool target_free_port(const struct fabric *fabric, const char *text, uint32_t *port);
/* HOST/DEVICE, an address, or a HOST with one adapter. */
bool target_adapter(const struct fabric *fabric, const char *text, uint32_t *node);
bool target_switch(const struct fabric *fabric, const char *text, uint32_t *node);
/* All the ports of one of them. An address stands for its host. */
bool target_host_or_switch(const struct fabric *fabric, const char *text, struct selection *target);
