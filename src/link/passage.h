/* Whether a packet passes the ports that a fault rule or a capture has selected. */
#pragma once

#include "subnet/selection.h"

struct passage {
	/* Ports. The target is NO_INDEX on a broken way, and for all of a multicast's copies. */
	uint32_t source, target;
	uint16_t dlid; /* zero if only the ends count, and not the switches between them */
};

enum port_direction {
	PORT_SENDS,
	PORT_RECEIVES,
};

bool passage_uses(const struct fabric *fabric, const struct passage *passage,
                  const struct selection *ports, enum port_direction direction);

/* Whether traffic with an end at this port may use them, whatever its way. */
static inline bool port_may_use(const struct fabric *fabric, uint32_t end,
                                const struct selection *ports)
{
	return selection_is_switch(ports) || selection_has(fabric, ports, end);
}
