/*
 * How a page file (mem/page_file.h) reaches a peer that cannot open it through /proc, as in another
 * container. Both messages go by way of the supervisor, and nobody waits for either.
 *
 * The peer sends its own /proc with the request. The owner gives the file only if it can then tell
 * whether the peer's threads run, which a grace period (mem/grace.h) depends on.
 */
#pragma once

#include "mem/memory.h"

void page_sharing_open(struct memory *memory);
/* The file goes to views_map_page_file, if it comes. */
void page_sharing_ask(struct memory *memory, handle_t owner);
