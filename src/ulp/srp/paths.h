/*
 * The ways from an initiator's host to its target's: each pair of their ports that a path joins.
 * A target that is not on this fabric has only the way that was named.
 */
#pragma once

#include "ulp/srp/address.h"

/* Ports. The source is NO_INDEX while the choice is left to the CM. */
struct srp_path {
	uint32_t source, target;
};

struct srp_ends {
	const struct fabric *fabric;
	uint32_t host; /* the initiator's */
	const struct srp_address *address;
};

struct srp_path srp_named_path(const struct srp_ends *ends);
/* Whether the subnet manager has a path there. It may still lose every packet. */
bool srp_path_is_up(const struct srp_ends *ends, struct srp_path path);
/* The next that is up, in a fixed cycle through them all. False if there is no other. */
bool srp_next_path(const struct srp_ends *ends, struct srp_path *path);
/* Of the family and in the partition of the named ones. */
void srp_path_addresses(const struct srp_ends *ends, struct srp_path path,
                        union cma_address *source, union cma_address *destination);
