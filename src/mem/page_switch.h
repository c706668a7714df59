/*
 * Moving pages into the page file and out of it, under a program that goes on using them. For the
 * files of this directory only. Each needs the pin table's lock, and no peer may be reaching the
 * range (pins_isolate).
 */
#pragma once

#include "mem/pin_table.h"

/* Both stop all threads for the time, and are false if that or anything else makes it unsafe. */
bool pages_make_mappable(struct memory *memory, struct page_range range);
/* With `spare_regions`, it leaves the pages that a region has, and those need no isolation. */
bool pages_make_private(struct memory *memory, struct page_range range, bool spare_regions);

/* What the program's own change to its pages means for those in the file. */
void pages_before_change(struct memory *memory, const struct page_change *change);
void pages_after_change(struct memory *memory, const struct page_change *change);
