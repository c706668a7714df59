/*
 * Device management. Each host is an I/O unit, with a slot for each controller that runs on it.
 * The slots are in the segment, so any process can answer for the host, as for its counters.
 */
#pragma once

#include "loop/process.h"

enum {
	IO_UNIT_SLOTS = 64
};

/* Its GUID is that of the adapter through which it is reached, and its id_ext the service ID. */
struct io_controller {
	uint64_t service_id;
	uint32_t send_size;
	uint16_t send_depth, units;
	uint16_t io_class, io_subclass, protocol;
	uint8_t operations;
	char name[32], service_prefix[16];
};

/* For the process's host, before the controller listens. Returns 0 or -ENOMEM. */
int io_unit_reserve(const struct process *process, const struct io_controller *controller,
                    handle_t *handle);
/* Once it listens. Returns 0, or -ENOSPC if every slot is taken. */
COLD int io_unit_publish(const struct fabric *fabric, handle_t handle);
/* Between those two, when a listener does not yet mean that the controller can be found. */
bool io_unit_is_starting(const struct fabric *fabric, uint32_t host, uint64_t service_id);
/* Harmless on zero. */
void io_unit_remove(const struct fabric *fabric, handle_t handle);
void io_unit_reap(const struct fabric *fabric, handle_t dead);

/* Slots count from 1. False if it is empty. */
bool io_unit_slot(const struct fabric *fabric, uint32_t host, unsigned slot,
                  struct io_controller *controller);
/* Bit 0 is slot 1. */
uint64_t io_unit_occupancy(const struct fabric *fabric, uint32_t host);
/* Changes when the slots do. */
uint16_t io_unit_change_id(const struct fabric *fabric, uint32_t host);
