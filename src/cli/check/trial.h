/* One run of a job under the checker, on private fabrics. */
#pragma once

#include "cli/check/results.h"
#include "cli/run/run.h"

enum {
	EXIT_CUT_SHORT = 124 /* as timeout(1)'s */
};

struct trial_plan {
	const struct fabric_plan *fabric;
	struct run_request request;
	struct check_terms terms;
	nsec_t timeout;           /* zero for none */
	struct point_log *points; /* unless NULL, it gets the failure points that the run passes */
};

/*
 * Adds a run and its findings to `results`, and prints what it learns as it goes. It ends every
 * descendant of this process, so that must have no other children.
 */
const struct run *trial_run(const struct trial_plan *plan, struct results *results);
/* Why a run that has ended proves nothing, or NULL. */
char *trial_why_invalid(const struct finding_log *log, const struct run *run,
                        const char *no_traffic);
