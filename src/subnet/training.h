/* The width and speed that the two ends of a cable agree on. */
#pragma once

#include "subnet/fabric.h"

/* Masks of width codes (width_to_code) and of enum link_speed, up to the port's rating. */
uint8_t port_supported_widths(const struct port *port);
uint16_t port_supported_speeds(const struct port *port);

/* Gives both ports the best that both have enabled. False if they have nothing in common. */
bool cable_train(struct port *near, struct port *far);

static inline struct cable_rate port_rating(const struct port *port)
{
	return (struct cable_rate){ port->rated_width, port->rated_speed };
}

/* Enables all that it then supports. */
void port_set_rating(struct port *port, struct cable_rate rate);

static inline bool cable_rate_equal(struct cable_rate one, struct cable_rate other)
{
	return one.width == other.width && one.speed == other.speed;
}

struct rate_text {
	char text[sizeof("255xFDR10")];
};

/* As in 4xHDR; read in any letter case. */
struct rate_text cable_rate_text(struct cable_rate rate);
bool cable_rate_parse(const char *text, struct cable_rate *rate);
