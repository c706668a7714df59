/* The programs' queues and waiting threads, and the hangs that they show. */
#pragma once

#include "cli/json.h"
#include "subnet/fabric.h"

#include <stdio.h>

/*
 * What `queues --json` prints, for all ports or some of a host. It takes no lock and writes nothing
 * to the fabric, so each object of a running program is seen at a moment of its own.
 */
struct json_object *queues_report(const struct fabric *fabric, struct selection ports);
void queues_print(const struct json_object *report, FILE *stream);

enum {
	HANGS_MAX = 64
};

/* If anything looks hung, it takes half a second to see that nothing changes. */
size_t hangs_find(const struct fabric *fabric, struct journal_entry entries[HANGS_MAX]);
