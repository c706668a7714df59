/* The two halves of fuzz_srp. Preparing is done once, and offers the seeds. */
#pragma once

#include "changes.h"
#include "puppet.h"
#include "unit/support/srp_rig.h"

enum {
	SRP_TEST_TARGET,
	SRP_TEST_INITIATOR
};

void prepare_target(struct srp_rig *rig, struct puppet *peer);
void try_target(struct input input);
void prepare_initiator(struct srp_rig *rig, struct puppet *peer);
void try_initiator(struct input input);
