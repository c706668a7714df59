/* The width and speed that the two ends of a cable agree on. */
#pragma once

#include "subnet/fabric.h"

/* Masks of width codes (width_to_code) and of enum link_speed, up to the port's rating. */
uint8_t port_supported_widths(const struct port *port);
uint16_t port_supported_speeds(const struct port *port);

/* Gives both ports the best that both have enabled. False if they have nothing in common. */
bool cable_train(struct port *near, struct port *far);
