/* Forwarding tables by fewest hops, with destinations dealt out in turn over equal ways. */
#pragma once

#include "subnet/subnets.h"

/*
 * Rewrites each of its switches' tables, which has room for every LID, using the active links
 * between switches. Entries change one by one, so traffic goes on meanwhile. Returns 0 or -ENOMEM.
 */
int minhop_route(const struct fabric *fabric, const struct subnet *subnet);
