/* Following a run until its command ends, or the job is judged to hang. */
#pragma once

#include "cli/check/log_reader.h"
#include "cli/check/progress.h"
#include "cli/explore/attempt.h"
#include "cli/explore/strike.h"

/* Set the first three, and zero the rest. */
struct watch {
	const struct attempt_plan *plan;
	struct striker striker;
	int output; /* the file that the job writes to, or -1 */

	struct log_reader reader;
	struct progress progress;
	nsec_t elapsed;      /* less the time for which the job was held, or waited for a CPU */
	nsec_t struck_after; /* by that clock */
	uint64_t tested_place, assumed_hang;
	bool confirms_place; /* it has hung, and so would others that linger at `tested_place` */
	bool has_lingered, is_debugged;
	unsigned stuck_looks, idle_looks; /* in a row */
	int interruption;
	struct result hang; /* it has a text if there is one */
};

enum {
	OUTPUT_KEPT = 4096
};

/* Returns the command's wait status, or -1 if it has yet to be ended. */
int watch_command(struct watch *watch, pid_t command);
/* Gives the programs that the command has left time to act on the failure. */
void watch_leftovers(struct watch *watch);
/* The one that the fault is on, or else the job's first; NULL if that has ended. */
const struct fabric *watch_fabric(struct watch *watch);
