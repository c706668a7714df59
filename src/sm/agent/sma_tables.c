/*
 * The tables that a manager reads and writes a block at a time. Links have no queues, so the lane
 * map and the arbitration table are only kept, and read as zeros until they are written.
 */
#include "sm/agent/sma_attributes.h"
#include "subnet/forwarding.h"
#include "subnet/pkeys.h"
#include "verbs/verbs.h"

enum {
	WORDS_PER_BLOCK = SMP_DATA_SIZE / sizeof(uint16_t),
	LINEAR_BLOCKS = UNICAST_LID_MAX / SMP_DATA_SIZE + 1,
	LANE_MAP_SIZE = 8,
	ARBITRATION_SIZE = ARBITRATION_ENTRIES * 2,
	ARBITRATION_LOW = 1,
	ARBITRATION_HIGH = 3,
	MULTICAST_BLOCK_MASK = 0x1ff,
	MULTICAST_POSITION_SHIFT = 28,
};

static uint16_t word_at(const uint8_t *data, size_t index)
{
	uint16_t word;

	memcpy(&word, data + index * sizeof(word), sizeof(word));
	return be16toh(word);
}

static void put_word(uint8_t *data, size_t index, uint16_t word)
{
	memcpy(data + index * sizeof(word), &(uint16_t){ htobe16(word) }, sizeof(word));
}

/* Entries of a port's P_Key table. There are none if the modifier names no block. */
struct pkey_block {
	uint32_t port, first, count;
};

/* Switches do not enforce partitions, so only their port 0 has a table. */
static struct pkey_block pkey_block(const struct smp_call *call)
{
	const uint32_t port = port_addressed(call->fabric, call->entry);
	const uint32_t size = port_pkey_count(call->fabric, port);
	const uint32_t first = (call->modifier & 0xffff) * WORDS_PER_BLOCK;

	if (first >= size || (call->node->type == NODE_SWITCH && call->modifier >> 16))
		return (struct pkey_block){ 0 };
	return (struct pkey_block){ port, first, MIN(size - first, WORDS_PER_BLOCK) };
}

uint16_t pkey_table_get(const struct smp_call *call, uint8_t *data)
{
	const struct pkey_block block = pkey_block(call);

	for (size_t i = 0; i < block.count; i++)
		put_word(data, i, port_pkey_at(&call->fabric->ports[block.port], block.first + i));
	return block.count ? MAD_STATUS_OK : MAD_STATUS_BAD_VALUE;
}

uint16_t pkey_table_set(const struct smp_call *call, const uint8_t *data)
{
	const struct pkey_block block = pkey_block(call);
	struct port *port = &call->fabric->ports[block.port];
	bool changed = false;

	for (size_t i = 0; i < block.count; i++)
		if (word_at(data, i) && block.first + i >= port_pkey_room(port) &&
		    port_make_pkey_room(call->fabric, block.port) < 0)
			return MAD_STATUS_BUSY;
	for (size_t i = 0; i < block.count; i++)
		changed |= port_set_pkey(port, block.first + i, word_at(data, i));
	if (changed)
		fabric_port_changed(call->fabric, block.port);
	return block.count ? MAD_STATUS_OK : MAD_STATUS_BAD_VALUE;
}

/* An entry in a table that is only kept. Its size is zero if the modifier names none. */
struct kept {
	_Atomic offset_t *table;
	size_t index, count, size;
};

static uint16_t kept_get(const struct smp_call *call, struct kept kept, uint8_t *data)
{
	if (!kept.size)
		return MAD_STATUS_BAD_VALUE;
	if (*kept.table)
		memcpy(data,
		       segment_at(&call->fabric->segment, *kept.table + kept.index * kept.size),
		       kept.size);
	return MAD_STATUS_OK;
}

static uint16_t kept_set(const struct smp_call *call, struct kept kept, const uint8_t *data)
{
	if (!kept.size)
		return MAD_STATUS_BAD_VALUE;
	uint8_t *table =
		segment_provide(&call->fabric->segment, kept.table, kept.count * kept.size);

	if (!table)
		return MAD_STATUS_BUSY;
	memcpy(table + kept.index * kept.size, data, kept.size);
	return MAD_STATUS_OK;
}

static struct kept lane_map(const struct smp_call *call)
{
	const size_t ports = call->node->port_count + 1U;
	const size_t in = call->modifier >> 8 & 0xff, out = call->modifier & 0xff;

	if (call->node->type != NODE_SWITCH)
		return (struct kept){ &call->node->lane_maps, call->entry - call->node->first_port,
			              ports, LANE_MAP_SIZE };
	return (struct kept){ &call->node->lane_maps, in * ports + out, ports * ports,
		              in < ports && out < ports ? LANE_MAP_SIZE : 0 };
}

uint16_t lane_map_get(const struct smp_call *call, uint8_t *data)
{
	return kept_get(call, lane_map(call), data);
}

uint16_t lane_map_set(const struct smp_call *call, const uint8_t *data)
{
	return kept_set(call, lane_map(call), data);
}

static struct kept arbitration(const struct smp_call *call)
{
	const uint32_t block = call->modifier >> 16;
	const uint32_t port = call->node->type == NODE_SWITCH
	                              ? smp_call_port(call, call->modifier & 0xffff)
	                              : call->entry;

	if (port == NO_INDEX || (block != ARBITRATION_LOW && block != ARBITRATION_HIGH))
		return (struct kept){ 0 };
	const size_t number = port - call->node->first_port, ports = call->node->port_count + 1U;

	return (struct kept){ &call->node->arbitration, 2 * number + (block == ARBITRATION_HIGH),
		              2 * ports, ARBITRATION_SIZE };
}

uint16_t arbitration_get(const struct smp_call *call, uint8_t *data)
{
	return kept_get(call, arbitration(call), data);
}

uint16_t arbitration_set(const struct smp_call *call, const uint8_t *data)
{
	return kept_set(call, arbitration(call), data);
}

uint16_t linear_table_get(const struct smp_call *call, uint8_t *data)
{
	const uint32_t first = call->modifier * SMP_DATA_SIZE;

	if (call->modifier >= LINEAR_BLOCKS)
		return MAD_STATUS_BAD_VALUE;
	if (first < call->node->lid_capacity)
		memcpy(data, segment_at(&call->fabric->segment, call->node->forwarding + first),
		       SMP_DATA_SIZE);
	else
		memset(data, NO_ROUTE, SMP_DATA_SIZE);
	return MAD_STATUS_OK;
}

uint16_t linear_table_set(const struct smp_call *call, const uint8_t *data)
{
	const uint32_t first = call->modifier * SMP_DATA_SIZE;

	if (call->modifier >= LINEAR_BLOCKS)
		return MAD_STATUS_BAD_VALUE;
	uint8_t *table = switch_linear_table(call->fabric, call->node, first + SMP_DATA_SIZE);

	if (!table)
		return MAD_STATUS_BUSY;
	if (memcmp(table + first, data, SMP_DATA_SIZE) != 0) {
		/* Traffic so far went the old way. */
		hca_settle_counters(call->fabric);
		memcpy(table + first, data, SMP_DATA_SIZE);
		fabric_tables_changed(call->fabric);
	}
	return MAD_STATUS_OK;
}

/* A block has the same word of each of its entries. */
struct multicast_block {
	uint32_t first, word;
	bool exists;
};

static struct multicast_block multicast_block(const struct smp_call *call)
{
	const uint32_t first = (call->modifier & MULTICAST_BLOCK_MASK) * WORDS_PER_BLOCK;
	const uint32_t word = call->modifier >> MULTICAST_POSITION_SHIFT;

	return (struct multicast_block){
		first, word, first < MULTICAST_LIDS && word <= call->node->port_count / 16U
	};
}

uint16_t multicast_table_get(const struct smp_call *call, uint8_t *data)
{
	const struct multicast_block block = multicast_block(call);

	if (!block.exists)
		return MAD_STATUS_BAD_VALUE;
	for (uint32_t i = 0; i < WORDS_PER_BLOCK; i++) {
		const struct port_set *exits =
			switch_multicast_exits(call->fabric, call->node,
		                               (uint16_t)(MULTICAST_LID_FIRST + block.first + i));

		put_word(data, i, exits ? exits->words[block.word] : 0);
	}
	return MAD_STATUS_OK;
}

uint16_t multicast_table_set(const struct smp_call *call, const uint8_t *data)
{
	const struct multicast_block block = multicast_block(call);
	const unsigned ports = MIN(call->node->port_count + 1U - block.word * 16, 16);
	uint8_t before[SMP_DATA_SIZE];

	if (multicast_table_get(call, before) != MAD_STATUS_OK)
		return MAD_STATUS_BAD_VALUE;
	if (memcmp(before, data, SMP_DATA_SIZE) == 0)
		return MAD_STATUS_OK;
	struct port_set *table = switch_multicast_table(call->fabric, call->node);

	if (!table)
		return MAD_STATUS_BUSY;
	for (uint32_t i = 0; i < WORDS_PER_BLOCK; i++)
		table[block.first + i].words[block.word] =
			(uint16_t)(word_at(data, i) & ((1U << ports) - 1));
	fabric_tables_changed(call->fabric);
	return MAD_STATUS_OK;
}
