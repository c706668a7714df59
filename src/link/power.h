/*
 * Cables and power switches. These set the ports' physical state, take links that lose it to DOWN
 * and bring those that gain it to INIT. If one returns true something changed, and the caller
 * goes on with sm_sweep and fabric_changed.
 */
#pragma once

#include "subnet/fabric.h"

/* Brings the link of a port up or down, as its cable and both ends now allow. */
void port_retrain(const struct fabric *fabric, uint32_t port);
/* The same for every link that is not as they allow, after a death in the middle of a change. */
void links_repair(const struct fabric *fabric);

/* A disabled port is PHYSICAL_DISABLED, and its peer PHYSICAL_POLLING. */
bool port_disable(const struct fabric *fabric, uint32_t port);
bool port_enable(const struct fabric *fabric, uint32_t port);
/* The link goes down, and comes back at no more than this rate. Zeros lift the limit. */
bool port_degrade(const struct fabric *fabric, uint32_t port, struct cable_rate rate);

/* Nothing leaves or reaches the host from now on. Its programs are the caller's to end. */
bool host_power_off(const struct fabric *fabric, uint32_t host);
/* Its adapters number their QPs from the start again. `softband run` calls this. */
bool host_power_on(const struct fabric *fabric, uint32_t host);

/* The adapter leaves its host, and what programs have opened on it is dead for good. */
bool adapter_unplug(const struct fabric *fabric, uint32_t node);
void adapter_plug(const struct fabric *fabric, uint32_t node);

/* False for NO_INDEX. */
static inline bool port_is_unplugged(const struct fabric *fabric, uint32_t port)
{
	return port != NO_INDEX && port_node(fabric, port)->unplugged;
}

/* A switch loses its tables, and all else that a manager has set. */
bool switch_power_off(const struct fabric *fabric, uint32_t node);
bool switch_power_on(const struct fabric *fabric, uint32_t node);

/* The links go down and come back, as with a new board. A switch's ports share its GUID. */
bool node_set_guid(const struct fabric *fabric, uint32_t node, uint64_t guid);
bool port_set_guid(const struct fabric *fabric, uint32_t port, uint64_t guid);
