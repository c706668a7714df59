/*
 * Who manages each subnet, and what ports tell that manager. A program declares itself one by
 * holding a port's issm device, and the built-in manager of that subnet stands aside for as long as
 * any does.
 */
#pragma once

#include "shm/pool.h"
#include "subnet/subnets.h"

DECLARE_ID(POOL_MANAGER);

#define NO_MANAGER_CURE "Start one with `softband run -- opensm`."

/* In POOL_MANAGER, owned by the program. */
struct manager_record {
	struct record record;
	/* The record's handle, so that a stale seat is not believed, and the port. */
	_Atomic uint64_t seat;
};

/* NO_INDEX while it is being declared. */
uint32_t manager_port(const struct manager_record *manager);
/* How many live programs have declared themselves at this port. */
uint32_t port_managing_programs(const struct fabric *fabric, uint32_t port);

/* Whether the built-in manager, and so its administrator, is in charge of the port's subnet. */
bool sm_builtin_rules(const struct fabric *fabric, uint32_t port);
/*
 * Call before cables change. What is cut off from a program that manages it then stays that
 * program's: it caches the switches' tables, and would not see the built-in manager's changes.
 */
void managers_note_subnets(const struct fabric *fabric);
/* Its adapter has left, so a program's `issm` descriptor no longer makes it a manager. */
void managers_unseat(const struct fabric *fabric, uint32_t node);
/* Whether the built-in manager rules, and answers at this port. */
bool sm_builtin_is_at(const struct fabric *fabric, uint32_t port);
/* Whether the port's subnet has no manager of either kind. */
bool sm_is_absent(const struct fabric *fabric, uint32_t port);
/* Whether a manager of either kind is at this port: PortInfo's IsSM. */
bool port_is_manager(const struct fabric *fabric, uint32_t port);
/* PortInfo's CapabilityMask, for an adapter's port or port 0 of a switch. */
uint32_t port_capabilities(const struct fabric *fabric, uint32_t port);

/* Marks a trap for the supervisor to send at the next fabric_changed. */
void port_raise_trap(const struct fabric *fabric, uint32_t port, enum port_trap trap);
/* If the port is a switch's, tells the subnet manager to look at that switch again. */
void port_report_change(const struct fabric *fabric, uint32_t port);
/* Changes what the port can carry, and tells the manager likewise. */
void port_set_mtu(const struct fabric *fabric, uint32_t port, uint16_t mtu);
