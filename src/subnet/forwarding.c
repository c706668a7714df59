#include "subnet/forwarding.h"

#include "shm/segment.h"

enum {
	LINEAR_SIZE = UNICAST_LID_MAX + 1,
	LINEAR_STEP = 4096,
};

uint8_t *switch_linear_table(const struct fabric *fabric, struct node *node, uint32_t count)
{
	const struct segment *segment = &fabric->segment;
	const uint32_t wanted = (uint32_t)align_up(count, LINEAR_STEP);

	if (!segment_reserve_once(segment, &node->forwarding, LINEAR_SIZE))
		return NULL;
	uint8_t *table = segment_at(segment, node->forwarding);
	uint32_t had = node->lid_capacity;

	if (had >= wanted)
		return table;
	if (segment_commit(&fabric->segment, node->forwarding + had, wanted - had))
		return NULL;
	memset(table + had, NO_ROUTE, wanted - had);
	while (had < wanted && !atomic_compare_exchange_strong(&node->lid_capacity, &had, wanted))
		continue;
	return table;
}

const struct port_set *switch_multicast_exits(const struct fabric *fabric, const struct node *node,
                                              uint16_t mlid)
{
	const uint16_t entry = (uint16_t)(mlid - MULTICAST_LID_FIRST);

	if (!node->multicast || entry >= MULTICAST_LIDS)
		return NULL;
	return (const struct port_set *)segment_at(&fabric->segment, node->multicast) + entry;
}

struct port_set *switch_multicast_table(const struct fabric *fabric, struct node *node)
{
	return segment_provide(&fabric->segment, &node->multicast,
	                       MULTICAST_LIDS * sizeof(struct port_set));
}

void switch_forget_groups(const struct fabric *fabric, struct node *node)
{
	if (node->multicast)
		memset(switch_multicast_table(fabric, node), 0,
		       MULTICAST_LIDS * sizeof(struct port_set));
}

void switch_forget_tables(const struct fabric *fabric, struct node *node)
{
	node->linear_top = 0;
	node->tuning = (struct switch_tuning){ 0 };
	memset(segment_at(&fabric->segment, node->forwarding), NO_ROUTE, node->lid_capacity);
	switch_forget_groups(fabric, node);
}
