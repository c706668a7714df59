#include "attach/real.h"

#include "attach/seccomp/filter.h"
#include "attach/seccomp/restart.h"

#include <dlfcn.h>

struct real real_functions;

/*
 * All at once and early: dlsym takes the loader's lock and clears dlerror, so it must not run at
 * some later first call, which may be in a signal handler.
 */
COLD void real_resolve(void)
{
	const int saved_errno = errno;

#define RESOLVE(name) real_functions.name = (typeof(name) *)dlsym(RTLD_NEXT, #name);
	REAL_FUNCTIONS(RESOLVE)
#undef RESOLVE
	real_functions.resolved = true;
	if (filter_is_installed())
		restart_trapped_calls(&real_functions);
	errno = saved_errno;
}
