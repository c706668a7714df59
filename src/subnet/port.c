#include "subnet/port.h"

#include "subnet/pkeys.h"
#include "subnet/training.h"
#include "wire/mtu.h"
#include "wire/rate.h"

enum {
	SUBNET_TIMEOUT = 18,
	IDLE_WIDTH = 4,
};

void port_init(struct port *port, struct cable_rate rate)
{
	port_set_rating(port,
	                (struct cable_rate){ rate.width ?: IDLE_WIDTH, rate.speed ?: SPEED_SDR });
	port_reset(port);
	port->state = PORT_DOWN;
	port->physical = PHYSICAL_POLLING;
	port->mtu = MTU_MAX;
}

void port_reset(struct port *port)
{
	port->unregistered = true;
	port->lid = 0;
	port->lmc = 0;
	port->sm_lid = 0;
	port->sends_at_most = 0;
	port->enabled_widths = port_supported_widths(port);
	port->enabled_speeds = port_supported_speeds(port);
	port->gid_prefix = GID_DEFAULT_PREFIX;
	port->key = (struct management_key){ 0 };
	port->tuning = (struct port_tuning){ .link_down_default = PHYSICAL_POLLING,
		                             .operational_vls = PORT_LANES,
		                             .subnet_timeout = SUBNET_TIMEOUT };
	for (size_t i = 0; i < port_pkey_room(port); i++)
		port_set_pkey(port, i, i ? 0 : PKEY_FULL | PKEY_DEFAULT_PARTITION);
}
