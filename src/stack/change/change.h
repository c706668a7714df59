/*
 * Changes to a running fabric. The supervisor makes them, one at a time, so neither a command that
 * is killed nor two that run at once can leave half of one. Each is checked in full beforehand.
 */
#pragma once

#include "subnet/selection.h"
#include "subnet/topology/topology.h"

enum change_kind {
	CHANGE_BY_CALLER, /* nothing, but the caller is about to change ports itself */
	CHANGE_HOST_ADD,
	CHANGE_HOST_REMOVE,
	CHANGE_CABLE_ADD,
	CHANGE_CABLE_REMOVE,
	CHANGE_CABLE_RESTORE,
	CHANGE_PORTS_DOWN,
	CHANGE_PORTS_UP,
	CHANGE_CRASH,
	CHANGE_DEGRADE,
	CHANGE_GUID, /* of a port if the subject is one, else of a node */
	CHANGE_LID,
};

struct change {
	enum change_kind kind;
	struct selection subject;
	/* A cable's other end; or for each adapter of a new host, a switch or its port. */
	struct selection far[HOST_ADAPTERS_MAX];
	uint32_t far_count;
	char name[NAME_SIZE];
	struct cable_rate rate; /* zeros leave the choice open */
	uint64_t guid;
	uint16_t lid;
	int8_t lmc; /* negative keeps it */
	bool reset; /* ports that lose their cables also forget what a manager has set */
};

/* The host whose programs must end afterwards, or NO_INDEX. */
static inline uint32_t change_ends_host(const struct change *change)
{
	return change->kind == CHANGE_CRASH || change->kind == CHANGE_HOST_REMOVE
	               ? change->subject.host
	               : NO_INDEX;
}

/* Once the fabric is built: notes how it began, which `fault list` and new hosts go by. */
void changes_start(const struct fabric *fabric);
/* Makes it and sweeps; or fails with the cause, having changed nothing. */
int change_make(const struct fabric *fabric, const struct change *change, struct error *err);
