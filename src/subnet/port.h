/* A port as it is made. */
#pragma once

#include "subnet/layout.h"

/* For a zeroed port with no link. Zeros for `rate` give what a port without a cable reports. */
void port_init(struct port *port, struct cable_rate rate);
/* Undoes what a subnet manager sets. */
void port_reset(struct port *port);
