#include "base/maps.h"

#include "base/sys.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/sysmacros.h>

static bool parse(const char *line, struct mapping *mapping)
{
	unsigned major = 0, minor = 0;
	char rights[5] = "";

	mapping->path[0] = '\0';
	/* The kernel wrote these numbers. NOLINTNEXTLINE(cert-err34-c) */
	const int fields = sscanf(
		line, "%" SCNxPTR "-%" SCNxPTR " %4s %" SCNx64 " %x:%x %" SCNu64 " %511[^\n]",
		&mapping->start, &mapping->end, rights, &mapping->offset, &major, &minor,
		&mapping->inode, mapping->path);

	mapping->device = makedev(major, minor);
	mapping->writable = rights[0] == 'r' && rights[1] == 'w';
	mapping->executable = rights[2] == 'x';
	mapping->shared = rights[3] == 's';
	return fields >= 7;
}

bool mappings_walk(int directory, const char *name,
                   bool (*visit)(const struct mapping *mapping, void *argument), void *argument)
{
	const int fd = sys_open(directory, name, O_RDONLY);
	struct mapping mapping;
	char text[1024] = "", line[sizeof(mapping.path) + 128];
	size_t length = 0;
	long size = 0;
	bool goes_on = true;

	while (goes_on && (size = sys(read, fd, text, sizeof(text))) > 0) {
		for (long at = 0; at < size && goes_on; at++) {
			if (text[at] == '\n') {
				line[length] = '\0';
				length = 0;
				goes_on = !parse(line, &mapping) || visit(&mapping, argument);
			} else if (length + 1 < sizeof(line)) {
				line[length++] = text[at];
			}
		}
	}
	sys_close(fd);
	return size == 0;
}

struct search {
	uintptr_t address;
	struct mapping *found;
};

static bool is_below(const struct mapping *mapping, void *argument)
{
	const struct search *search = argument;

	if (mapping->end > search->address)
		*search->found = *mapping;
	return mapping->end <= search->address;
}

bool mapping_find(int directory, const char *name, uintptr_t address, struct mapping *mapping)
{
	mapping->end = 0;
	mappings_walk(directory, name, is_below, &(struct search){ address, mapping });
	return mapping->end;
}
