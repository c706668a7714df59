#pragma once

#include "stack/change/change.h"

#include <errno.h>

/* Each returns 1 if it has changed something, 0 if there was nothing to do, or the error. */
typedef int change_step(const struct fabric *fabric, const struct change *change,
                        struct error *err);

change_step change_add_host, change_remove_host;
change_step change_add_cable, change_remove_cables, change_restore_cables, change_degrade;
change_step change_guid, change_lid;

bool change_is_well_formed(const struct fabric *fabric, const struct change *change);

/* The port that a selection names by its node and number. Port 0 for a whole node. */
static inline uint32_t selected_port(const struct fabric *fabric, const struct selection *set)
{
	return fabric->nodes[set->node].first_port + set->number;
}

int cable_check_free(const struct fabric *fabric, uint32_t port, struct error *err);
/* Between two free ports. Zeros for `rate` choose one. */
void cable_connect(const struct fabric *fabric, uint32_t near, uint32_t far,
                   struct cable_rate rate);
/* False if the port has none. */
bool cable_disconnect(const struct fabric *fabric, uint32_t port);
