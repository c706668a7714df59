#include "subnet/traffic.h"

#include "base/module.h"
#include "base/sys.h"
#include "subnet/environment.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>

const char *const traffic_mark_names[TRAFFIC_MARKS] = { "connected", "connected-mpi", "crossed",
	                                                "looped" };

COLD void traffic_leave_mark(enum traffic_mark mark)
{
	const char *directory = environment_get(ENV_TRAFFIC);
	char path[PATH_MAX];

	if (directory &&
	    snprintf(path, sizeof(path), "%s/%s", directory, traffic_mark_names[mark]) < PATH_MAX)
		sys(mknodat, AT_FDCWD, path, S_IFREG | 0600, 0);
}

void traffic_note(enum traffic_mark mark)
{
	static _Atomic bool noted[TRAFFIC_MARKS];

	if (likely(noted[mark]))
		return;
	traffic_leave_mark(mark);
	noted[mark] = true;
}

void traffic_note_connected(void)
{
	static _Atomic bool noted;

	if (!atomic_exchange(&noted, true) && environment_get(ENV_TRAFFIC))
		traffic_leave_mark(module_is_loaded("libmpi") ? TRAFFIC_CONNECTED_MPI
		                                              : TRAFFIC_CONNECTED);
}
