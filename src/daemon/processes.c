#include "daemon/processes.h"

#include "base/pidfd.h"
#include "base/sys.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int processes_next(DIR *proc, pid_t *pid)
{
	int pidfd = -1;
	uint64_t number;

	for (const struct dirent *entry; proc && pidfd < 0 && (entry = readdir(proc));)
		if (text_to_number(entry->d_name, INT32_MAX, &number) &&
		    (*pid = (pid_t)number) != getpid())
			pidfd = pidfd_of(*pid);
	return MAX(pidfd, -1);
}

bool processes_getenv(pid_t pid, const char *name, char *value, size_t room)
{
	const size_t length = strlen(name);
	char path[32], *entry = NULL;
	size_t size = 0;

	snprintf(path, sizeof(path), "/proc/%d/environ", pid);
	FILE *file = fopen(path, "re");

	for (*value = '\0'; file && !*value && getdelim(&entry, &size, '\0', file) > 0;)
		if (strncmp(entry, name, length) == 0 && entry[length] == '=')
			text_copy(value, room, entry + length + 1);
	free(entry);
	if (file)
		fclose(file);
	return *value;
}

pid_t processes_parent(pid_t pid)
{
	char path[32], text[128];

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	const char *name_end =
		sys_read_text(AT_FDCWD, path, text, sizeof(text)) > 0 ? strrchr(text, ')') : NULL;

	return name_end ? (pid_t)strtol(name_end + strlen(") S"), NULL, 10) : 0;
}
