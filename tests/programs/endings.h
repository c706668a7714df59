/* The ways in which a process can end, for tests of what becomes of its connections. */
#pragma once

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum ending {
	ENDING_EXIT,
	ENDING_QUICK_EXIT,
	ENDING_EXEC,
	ENDING_KILL,
	ENDING_TERMINATE,
	ENDINGS,
};

static inline _Noreturn void end_by(enum ending ending)
{
	if (ending == ENDING_EXIT)
		exit(0);
	if (ending == ENDING_EXEC)
		execl("/bin/true", "true", NULL);
	if (ending == ENDING_KILL || ending == ENDING_TERMINATE)
		kill(getpid(), ending == ENDING_KILL ? SIGKILL : SIGTERM);
	_exit(0);
}
