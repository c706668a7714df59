/*
 * The built-in manager sends no packets, so it asks the fault rules whom it could not have heard.
 * As OpenSM does, it leaves such a node out from its next sweep: it has no route and no records, a
 * link that comes up there stays in INIT, and one that was active stays so.
 */
#pragma once

#include "subnet/fabric.h"

/* Sets each port's `silent`, at the start of a sweep. */
void silence_survey(const struct fabric *fabric);
/* Whether a port is left out that the rules no longer hide, so that a sweep is due. */
bool silence_has_ended(const struct fabric *fabric);

/* Whether either end of the port's cable is left out. */
static inline bool link_is_silent(const struct fabric *fabric, uint32_t port)
{
	const uint32_t peer = fabric->ports[port].peer;

	return fabric->ports[port].silent || (peer != NO_INDEX && fabric->ports[peer].silent);
}
