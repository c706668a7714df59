#include "subnet/unreached.h"

#include "base/sys.h"
#include "report/journal.h"
#include "subnet/directory.h"
#include "subnet/environment.h"

#include <stdio.h>
#include <string.h>

FAILURE(PROGRAM_OUT_OF_REACH, "out_of_reach",
        "{program} {obstacle}, so softband cannot reach it. `softband help run` says what to do");

void unreached_report(int fd, const char *name, const char *obstacle)
{
	const struct failure record = failure(PROGRAM_OUT_OF_REACH, name, obstacle);
	const int directory = directory_open(false, NULL, NULL);
	struct journal *journal = directory < 0 ? NULL : journal_open(directory, NULL);
	char line[512] = "softband: warning: ";
	const size_t used = strlen(line);

	if (journal)
		journal_write(journal, environment_get(ENV_HOST) ?: "", record);
	journal_close(journal);
	sys_close(directory);
	failure_word(&record, FAILURE_TEXT, "", line + used, sizeof(line) - used - 1);
	strcat(line, "\n");
	sys(write, fd, line, strlen(line));
}
