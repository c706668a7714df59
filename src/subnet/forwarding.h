/* A switch's forwarding tables, which get memory as they are filled. */
#pragma once

#include "subnet/fabric.h"

enum {
	MULTICAST_LID_FIRST = 0xc000,
	MULTICAST_LIDS = 1024, /* that a switch's table has room for */
	PORT_SET_WORDS = 16,
};

/* Port N is bit N % 16 of word N / 16, as in the MulticastForwardingTable attribute. */
struct port_set {
	_Atomic uint16_t words[PORT_SET_WORDS];
};

static inline bool port_set_has(const struct port_set *set, uint8_t number)
{
	return set->words[number / 16] >> number % 16 & 1;
}

/* The exit for a unicast LID, or NO_ROUTE. */
static inline uint8_t switch_exit(const struct fabric *fabric, const struct node *node,
                                  uint16_t lid)
{
	if (lid >= node->lid_capacity || lid > node->linear_top)
		return NO_ROUTE;
	return ((const uint8_t *)segment_at(&fabric->segment, node->forwarding))[lid];
}

/* The linear table, with room for the LIDs below `count`. NULL if memory has run out. */
uint8_t *switch_linear_table(const struct fabric *fabric, struct node *node, uint32_t count);

/* The exits for a multicast LID. NULL stands for none. */
const struct port_set *switch_multicast_exits(const struct fabric *fabric, const struct node *node,
                                              uint16_t mlid);
/*
 * MULTICAST_LIDS entries, from MULTICAST_LID_FIRST on, for writing; NULL if memory has run out.
 * Call fabric_links_changed afterwards.
 */
struct port_set *switch_multicast_table(const struct fabric *fabric, struct node *node);

/* Empty the multicast table, and both. */
void switch_forget_groups(const struct fabric *fabric, struct node *node);
void switch_forget_tables(const struct fabric *fabric, struct node *node);
