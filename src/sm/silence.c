#include "sm/silence.h"

#include "link/fault.h"
#include "subnet/ethernet.h"

/* The manager needs no packet to know the node that it runs on. */
static bool is_silenced(const struct fabric *fabric, uint32_t port)
{
	const uint32_t end = port_addressed(fabric, port);

	return faults_silence(fabric, port, fabric->ports[end].subnet == end);
}

void silence_survey(const struct fabric *fabric)
{
	if (!segment_find_area(&fabric->segment, AREA_FAULTS) || fabric_is_ethernet(fabric))
		return;
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		fabric->ports[port].silent = is_silenced(fabric, port);
}

bool silence_has_ended(const struct fabric *fabric)
{
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (fabric->ports[port].silent && !is_silenced(fabric, port))
			return true;
	return false;
}
