/*
 * What holds for a topology file in any format: a refusal names a line, CRLF changes nothing, and
 * the fabric that it makes has its LIDs, names for its hosts, and routes wherever cables lead.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

void topology_file_start(void);
void topology_file_run(const uint8_t *data, size_t size);

/* For `fuzz_target`. The target's seeds and dictionary lead to its reader. */
#define TOPOLOGY_FILE_TARGET                                                                       \
	{                                                                                          \
		topology_file_start, topology_file_run, .longest_input = 2048, .short_run = 1500   \
	}
