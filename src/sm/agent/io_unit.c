#include "sm/agent/io_unit.h"

#include "subnet/address.h"
#include "subnet/managers.h"

#include <errno.h>

DECLARE_ID(POOL_IO_CONTROLLER);

struct controller_record {
	struct record record;
	_Atomic handle_t reserved, published; /* its handle, while it is so */
	uint32_t host;
	_Atomic uint32_t slot;
	struct io_controller controller;
};

static bool is_on(const struct fabric *fabric, const struct controller_record *record,
                  uint32_t host)
{
	return record->published == record_handle(&record->record) && record->host == host &&
	       process_alive(&fabric->segment, record_owner(&record->record));
}

static uint64_t occupancy_without(const struct fabric *fabric, uint32_t host,
                                  const struct controller_record *ignored)
{
	uint64_t slots = 0;

	pool_for_each(const struct controller_record, record, &fabric->segment, POOL_IO_CONTROLLER)
		if (record != ignored && is_on(fabric, record, host))
			slots |= UINT64_C(1) << (record->slot - 1);
	return slots;
}

uint64_t io_unit_occupancy(const struct fabric *fabric, uint32_t host)
{
	return occupancy_without(fabric, host, NULL);
}

/* The capability mask follows the slots, and a manager learns of that by a trap. */
static void announce(const struct fabric *fabric, uint32_t host)
{
	/* Until it holds, since another target may be coming or going. */
	for (bool any;
	     (any = io_unit_occupancy(fabric, host)) != fabric->hosts[host].has_io_controllers;)
		fabric->hosts[host].has_io_controllers = any;
	host_for_each_port(port, fabric, &fabric->hosts[host])
		port_raise_trap(fabric, port, PORT_TRAP_CAPABILITIES);
	fabric_changed(fabric);
}

int io_unit_reserve(const struct process *process, const struct io_controller *controller,
                    handle_t *handle)
{
	const struct fabric *fabric = process->fabric;
	struct controller_record *record =
		pool_claim(&fabric->segment, POOL_IO_CONTROLLER, sizeof(*record), process->handle);

	if (!record)
		return -ENOMEM;
	record->host = process->host;
	record->controller = *controller;
	record->slot = 1;
	record->reserved = *handle = record_handle(&record->record);
	return 0;
}

int io_unit_publish(const struct fabric *fabric, handle_t handle)
{
	struct controller_record *record = pool_find(&fabric->segment, POOL_IO_CONTROLLER, handle);

	record->published = handle;
	/* Of two that take a slot at once, at least one sees the other, and moves on. */
	while (occupancy_without(fabric, record->host, record) >> (record->slot - 1) & 1) {
		if (record->slot == IO_UNIT_SLOTS)
			return -ENOSPC;
		record->slot++;
	}
	announce(fabric, record->host);
	record->reserved = 0;
	return 0;
}

bool io_unit_is_starting(const struct fabric *fabric, uint32_t host, uint64_t service_id)
{
	pool_for_each(const struct controller_record, record, &fabric->segment, POOL_IO_CONTROLLER)
		if (record->reserved == record_handle(&record->record) && record->host == host &&
		    record->controller.service_id == service_id)
			return true;
	return false;
}

void io_unit_remove(const struct fabric *fabric, handle_t handle)
{
	struct controller_record *record =
		handle ? pool_find(&fabric->segment, POOL_IO_CONTROLLER, handle) : NULL;

	if (!record)
		return;
	const bool published = atomic_exchange(&record->published, 0) == handle;
	const uint32_t host = record->host;

	pool_release(&fabric->segment, POOL_IO_CONTROLLER, &record->record);
	if (published)
		announce(fabric, host);
}

void io_unit_reap(const struct fabric *fabric, handle_t dead)
{
	pool_for_each(const struct controller_record, record, &fabric->segment, POOL_IO_CONTROLLER)
		if (record_owner(&record->record) == dead)
			io_unit_remove(fabric, record_handle(&record->record));
}

bool io_unit_slot(const struct fabric *fabric, uint32_t host, unsigned slot,
                  struct io_controller *controller)
{
	pool_for_each(const struct controller_record, record, &fabric->segment,
	              POOL_IO_CONTROLLER) {
		if (is_on(fabric, record, host) && record->slot == slot) {
			*controller = record->controller;
			return true;
		}
	}
	return false;
}

uint16_t io_unit_change_id(const struct fabric *fabric, uint32_t host)
{
	uint16_t id = 0;

	pool_for_each(const struct controller_record, record, &fabric->segment, POOL_IO_CONTROLLER)
		if (is_on(fabric, record, host))
			id += (uint16_t)mix64(record->published);
	return id;
}
