#include "mem/memory.h"

#include "mem/grace.h"
#include "mem/page_sharing.h"
#include "mem/pin_table.h"
#include "mem/view.h"
#include "subnet/environment.h"

#include <errno.h>
#include <string.h>

int memory_open(struct memory *memory, struct process *process)
{
	memory->process = process;
	memory->fabric = process->fabric;
	memory->cross_memory = strcmp(environment_get("SOFTBAND_CROSS_MEMORY") ?: "", "off") != 0;
	if (sections_open(memory))
		return -ENOMEM;
	page_sharing_open(memory);
	memory->views = views_open(memory);
	memory->pins = pin_table_open();
	if (memory->views && memory->pins)
		return 0;
	memory_close(memory);
	return -ENOMEM;
}

void memory_close(struct memory *memory)
{
	views_close(memory->views);
	pin_table_close(memory->pins);
	sections_close(memory);
}
