/* The last moments at which a library that has gone round us can be noticed. */
#include "attach/attach.h"
#include "attach/real.h"
#include "attach/verbs/unreached.h"

static pid_t loader; /* the process that the program was loaded in */

__attribute__((constructor)) static void on_load(void)
{
	loader = getpid();
}

/* Not in a forked child, where a thread that has gone may hold the loader's list. */
__attribute__((destructor)) static void check(void)
{
	const int saved_errno = errno;

	if (getpid() == loader)
		unreached_check_bindings();
	errno = saved_errno;
}

EXPORT int dlclose(void *handle)
{
	check();
	return real()->dlclose(handle);
}
