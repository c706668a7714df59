/*
 * Faults that are a state of a port, node or host, where a rule is a record of its own. Each type
 * is in the table of standing.c, which gives it to `fault list`, `fault remove` and `fault clear`.
 */
#pragma once

#include "cli/fault/fault.h"
#include "cli/json.h"

enum fault_subject {
	SUBJECT_PORT,
	SUBJECT_NODE,
	SUBJECT_HOST,
};

/* `index` is that of a port, node or host. */
struct standing_type {
	const char *action; /* the word after `softband fault` */
	enum fault_subject subject;
	bool id_is_name; /* otherwise the ID is ACTION:NAME, since a subject may have several */
	bool (*holds)(const struct fabric *fabric, uint32_t index);
	/* Optional. Appends what follows "ACTION NAME" on the command line, and adds JSON keys. */
	void (*describe)(const struct fabric *fabric, uint32_t index, struct fault_text *text,
	                 struct json_object *object);
	/* The caller settles the counters before, and sweeps afterwards. */
	void (*undo)(const struct fabric *fabric, uint32_t index);
};

extern const struct standing_type standing_port_down, standing_host_crash, standing_switch_crash,
	standing_degrade, standing_guid, standing_port_guid, standing_counter, standing_unplug;

/* Appends an object for each to the array. */
void standing_list(const struct fabric *fabric, struct json_object *faults);
/* Undoes the one with this ID, or all if that is NULL. False if there was none. */
bool standing_undo(const struct fabric *fabric, const char *id);
