/*
 * Mapped regions. A peer that has used a region much asks its owner to make it mappable. The owner
 * then moves its pages into a file (mem/page_file.h), and back when the region ends, or before the
 * program does anything that could tell the difference. If it cannot be sure, it does neither.
 */
#pragma once

#include "mem/region.h"

#include <signal.h>

DECLARE_ID(MESSAGE_MAKE_MAPPABLE); /* the argument is the region's key */

/* All threads stand still while the pages are copied. */
#define MAPPABLE_MAX (UINT64_C(256) << 20)

/* For a process that tells mem/pin.h of every mapping call, and the functions below of the rest. */
void mappable_enable(struct memory *memory);
/* After a region has let go of its pages. */
void mappable_release(struct memory *memory);

/* Peers reach an on-demand region by address, so no page may be switched while there is one. */
void mappable_count_on_demand(struct memory *memory, int change);

/* It lies on the stack, since the child cannot touch the heap until its pages are back. */
struct mappable_fork {
	bool shares_files; /* the caller says whether the child does */
	struct pin_table *table;
	bool locked;
	sigset_t mask;
};

/* Round the system call, with nothing else between. If the first is false, do not fork. */
bool mappable_before_fork(struct memory *memory, struct mappable_fork *fork);
void mappable_after_fork(const struct mappable_fork *fork, bool in_child);
