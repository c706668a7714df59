/*
 * Our own mappings of peers' regions. Where a region lies in a shared mapping of a file that we can
 * open, or its owner makes it mappable (mem/mappable.h), memcpy replaces a system call. Only
 * regions in frequent use are looked into, so that registration pays nothing.
 */
#pragma once

#include "mem/region.h"

struct views *views_open(struct memory *memory);
void views_close(struct views *views);

/*
 * Where the region starts for us, or NULL, for an access of `length` bytes. Call during a critical
 * section; it lasts as long.
 */
uint8_t *view_of(struct views *views, const struct region_record *region,
                 const struct process_record *owner, uint32_t length);
/* Maps those of the owner's regions that have been waiting for its page file. */
void views_map_page_file(struct views *views, handle_t owner, int file);
