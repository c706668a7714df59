#include "base/directory_walk.h"

#include "base/sys.h"

#include <dirent.h>

bool directory_walk(int directory, bool (*visit)(const char *name, void *argument), void *argument)
{
	_Alignas(struct dirent64) char entries[2048] = { 0 };
	long size;

	sys(lseek, directory, 0L, SEEK_SET);
	while ((size = sys(getdents64, directory, entries, sizeof(entries))) > 0) {
		for (long at = 0; at < size;) {
			const struct dirent64 *entry = (const struct dirent64 *)(entries + at);

			if (entry->d_name[0] != '.' && !visit(entry->d_name, argument))
				return false;
			at += entry->d_reclen;
		}
	}
	return size == 0;
}
