#include "subnet/training.h"

#include "wire/rate.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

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

void port_set_rating(struct port *port, struct cable_rate rate)
{
	port->width = port->rated_width = rate.width;
	port->speed = port->rated_speed = rate.speed;
	port->enabled_widths = port_supported_widths(port);
	port->enabled_speeds = port_supported_speeds(port);
}

bool cable_train(struct port *near, struct port *far)
{
	const unsigned widths = near->enabled_widths & far->enabled_widths;
	const unsigned speeds = near->enabled_speeds & far->enabled_speeds;
	const struct cable_rate limit = near->degraded.width ? near->degraded : far->degraded;

	for (size_t i = 0; speeds && i < ARRAY_SIZE(widest_first); i++) {
		if (!(widths & width_to_code(widest_first[i])))
			continue;
		near->width = far->width = widest_first[i];
		near->speed = far->speed = (uint16_t)(1U << (31 - __builtin_clz(speeds)));
		if (limit.width) {
			near->width = far->width = MIN(near->width, limit.width);
			near->speed = far->speed = MIN(near->speed, limit.speed);
		}
		return true;
	}
	return false;
}

struct rate_text cable_rate_text(struct cable_rate rate)
{
	struct rate_text words;

	snprintf(words.text, sizeof(words.text), "%ux%s", rate.width, speed_name(rate.speed));
	return words;
}

bool cable_rate_parse(const char *text, struct cable_rate *rate)
{
	char *end;
	const unsigned long lanes = strtoul(text, &end, 10);

	if (!isdigit((uint8_t)*text) || tolower((uint8_t)*end) != 'x' || lanes > UINT8_MAX)
		return false;
	*rate = (struct cable_rate){ (uint8_t)lanes, (uint16_t)speed_from_name(end + 1) };
	return width_to_code(rate->width) && rate->speed;
}
