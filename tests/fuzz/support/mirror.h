/*
 * A networked fabric without a network. Management datagrams for another machine come back as if
 * from it, with the two IP addresses swapped, so one host plays both ends. The target must be
 * linked with network_send and ip_route_mtu wrapped.
 */
#pragma once

#include "unit/support/sim.h"
#include "wire/mad.h"

/* The last byte of each address. */
enum machine {
	MACHINE_OWN = 1,
	MACHINE_PEER,
	MACHINE_STRANGER
};

/* There is one, and it lasts for good. */
struct sim *mirror_start(void);
struct stack *mirror_join(void);
struct in_addr mirror_address(enum machine machine);
void mirror_inject(enum machine sender, const uint8_t mad[MAD_SIZE]);
