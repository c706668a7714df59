#include "subnet/training.h"

#include "wire/rate.h"

static const uint8_t widest_first[] = { 12, 8, 4, 2, 1 };

uint8_t port_supported_widths(const struct port *port)
{
	return width_to_code(1) | width_to_code(MIN(port->rated_width, 4)) |
	       width_to_code(port->rated_width);
}

uint16_t port_supported_speeds(const struct port *port)
{
	const unsigned up_to_rating = 2U * port->rated_speed - 1;

	/* FDR10 is one vendor's own, and no step on the way to FDR. */
	return (uint16_t)(port->rated_speed == SPEED_FDR10 ? up_to_rating
	                                                   : up_to_rating & ~(unsigned)SPEED_FDR10);
}

bool cable_train(struct port *near, struct port *far)
{
	const unsigned widths = near->enabled_widths & far->enabled_widths;
	const unsigned speeds = near->enabled_speeds & far->enabled_speeds;

	for (size_t i = 0; speeds && i < ARRAY_SIZE(widest_first); i++) {
		if (!(widths & width_to_code(widest_first[i])))
			continue;
		near->width = far->width = widest_first[i];
		near->speed = far->speed = (uint16_t)(1U << (31 - __builtin_clz(speeds)));
		return true;
	}
	return false;
}
