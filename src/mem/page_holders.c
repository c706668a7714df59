#include "mem/page_holders.h"

#include "base/directory_walk.h"
#include "base/maps.h"
#include "base/sys.h"

#include <stdlib.h>
#include <string.h>

static bool starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

static bool is_harmless(const char *path)
{
	return !strstr(path, "[io_uring]") && !strstr(path, "[userfaultfd]") &&
	       !starts_with(path, "/[aio]");
}

/* A GPU's driver pins pages without counting them, but its users always map the device. */
static bool is_harmless_mapping(const struct mapping *mapping, void *unused UNUSED)
{
	const char *path = mapping->path;

	return is_harmless(path) &&
	       (!starts_with(path, "/dev/") || starts_with(path, "/dev/shm/") ||
	        starts_with(path, "/dev/zero") || starts_with(path, "/dev/hugepages/"));
}

static bool is_harmless_descriptor(const char *name, void *directory)
{
	char target[32] = "";

	sys(readlinkat, *(const int *)directory, name, target, sizeof(target) - 1);
	return is_harmless(target);
}

static bool is_zero(const char *status, const char *field)
{
	const char *line = strstr(status, field);

	return line && strtoul(line + strlen(field), NULL, 10) == 0;
}

bool pages_may_have_holders(void)
{
	char status[4096];
	int descriptors = sys_open(AT_FDCWD, "/proc/thread-self/fd", O_RDONLY | O_DIRECTORY);
	const bool none =
		sys_read_text(AT_FDCWD, "/proc/thread-self/status", status, sizeof(status)) > 0 &&
		is_zero(status, "\nVmLck:") && is_zero(status, "\nVmPin:") &&
		directory_walk(descriptors, is_harmless_descriptor, &descriptors) &&
		mappings_walk(AT_FDCWD, "/proc/thread-self/maps", is_harmless_mapping, NULL);

	sys_close(descriptors);
	return !none;
}
