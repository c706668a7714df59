/* The last lines of a report. */
#pragma once

#include "cli/check/report.h"

/* Names those that matched nothing. */
void summary_print_unused(const struct suppressions *suppressions);
/* Such as "1 error and 2 warnings". */
void summary_append_totals(char *line, size_t size, struct totals totals);
/* On stderr. The very last has the totals, and the command that repeats the first bad run. */
void summary_print(const struct report_subject *subject);
