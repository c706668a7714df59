#include "base/pid_namespace.h"

#include "base/sys.h"

#include <stdlib.h>
#include <string.h>

bool proc_is_ours(void)
{
	char self[16] = "";

	return sys(readlinkat, AT_FDCWD, "/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == sys(getpid);
}

bool pid_namespace_is_uniform(void)
{
	char own[32] = "", children[32] = "";

	sys(readlinkat, AT_FDCWD, "/proc/thread-self/ns/pid", own, sizeof(own) - 1);
	sys(readlinkat, AT_FDCWD, "/proc/thread-self/ns/pid_for_children", children,
	    sizeof(children) - 1);
	return proc_is_ours() && strcmp(own, children) == 0;
}

uint64_t pid_namespace_id(void)
{
	struct stat status = { 0 };

	sys(newfstatat, AT_FDCWD, "/proc/self/ns/pid", &status, 0);
	return status.st_ino;
}
