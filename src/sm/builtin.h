/* The built-in subnet manager. It writes straight into the segment. */
#pragma once

#include "subnet/fabric.h"

/*
 * Finds the subnets, and calls fabric_changed. In each where it is the master (sm/manager.h), it
 * first gives a LID to each port that lacks one, makes every port whose physical state is LinkUp at
 * both ends Active and the others Down, routes by fewest hops, and takes over the ports that had
 * another manager. Call it again, from any process, after changing a cable or a port's physical
 * state. Returns 0, -ENOMEM, or -ENOSPC if the LIDs have run out.
 */
int sm_sweep(const struct fabric *fabric);
/* Before the first sweep: leaves the fabric as just powered on, for a manager of the user's. */
void sm_do_without(const struct fabric *fabric);
