/* The built-in manager's choice of LIDs. */
#pragma once

#include "subnet/subnets.h"

/*
 * The LIDs that it gives are unused in the whole fabric while any such is left. So a cable that
 * joins two subnets renumbers no port, and a LID that a program uses on the wrong rail reaches
 * nobody.
 */
struct lid_space {
	struct lid_set {
		bool used[UNICAST_LID_MAX + 1];
		uint32_t searched[8]; /* for each LMC, the last range that was tried */
	} fabric, subnet;
	uint32_t limit; /* above the subnet's highest */
};

/* NULL without memory. The caller frees it. */
struct lid_space *lids_survey(const struct fabric *fabric, const struct subnets *subnets);
/*
 * Gives a LID to each port of the subnet that lacks one, or has another's, and leaves the subnet's
 * LIDs in `space`. Returns 0 or -ENOSPC.
 */
int lids_assign(const struct fabric *fabric, const struct subnet *subnet, struct lid_space *space);
