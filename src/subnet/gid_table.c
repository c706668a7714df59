/* A port's table is worked out from its addresses until its first change, and stored from then. */
#include "subnet/gid_table.h"

#include "subnet/ethernet.h"

#include <errno.h>

DECLARE_ID(AREA_GID_TABLES);

enum {
	/* All alike, so that the index that suits Soft-RoCE or a ConnectX suits us. */
	NETWORK_ENTRIES = 4,
	/* In a slot's state, below a count of its changes. */
	PRESENT = 1,
	UDP = 2,
	NEXT_STATE = 4,
};

enum default_gid {
	LINK_LOCAL,
	IPV4,
	IPV6,
	DEFAULT_GIDS
};

/* The GID is written only while the slot is a hole, so a reader never has to wait. */
struct gid_table {
	_Atomic uint32_t changes, end;
	struct slot {
		_Atomic uint32_t state;
		struct gid gid;
	} slots[HCA_MAX_GIDS];
};

static bool has_version(const struct fabric *fabric, const struct port *port, bool udp)
{
	return adapter_has(adapter_of(fabric, port->node), udp ? FEATURE_ROCE_V2 : FEATURE_ROCE_V1);
}

static unsigned versions(const struct fabric *fabric, const struct port *port)
{
	return has_version(fabric, port, false) + has_version(fabric, port, true);
}

static struct gid_table *stored_table(const struct fabric *fabric, const struct port *port)
{
	_Atomic offset_t *tables = segment_find_area(&fabric->segment, AREA_GID_TABLES);
	const offset_t at = tables ? tables[port - fabric->ports] : 0;

	return at ? segment_at(&fabric->segment, at) : NULL;
}

unsigned gid_table_size(const struct fabric *fabric, const struct port *port)
{
	const struct adapter_model *model = adapter_of(fabric, port->node);

	if (fabric_is_networked(fabric))
		return NETWORK_ENTRIES;
	return MAX(fabric_is_ethernet(fabric) ? model->roce_gid_tbl_len : model->gid_tbl_len, 1);
}

unsigned gid_table_end(const struct fabric *fabric, const struct port *port)
{
	const struct gid_table *table = stored_table(fabric, port);

	if (fabric->root->link_layer != LINK_ETHERNET)
		return fabric_is_networked(fabric) ? NETWORK_ENTRIES : 1;
	return MIN(table ? table->end : versions(fabric, port) * (port->address ? DEFAULT_GIDS : 1),
	           gid_table_size(fabric, port));
}

static struct gid_entry default_entry(const struct fabric *fabric, const struct port *port,
                                      unsigned index)
{
	struct gid_entry entry = { port_gid(port), fabric_is_networked(fabric), true };

	if (fabric->root->link_layer != LINK_ETHERNET)
		return entry;
	const bool both = versions(fabric, port) == 2;
	const enum default_gid which = index >> both;

	entry.udp = both ? index % 2 : has_version(fabric, port, true);
	if (which == LINK_LOCAL) {
		entry.gid = gid_make(GID_DEFAULT_PREFIX, port->guid);
	} else if (which == IPV6) {
		const struct in6_addr ipv6 = port_ipv6(port);

		entry.gid = gid_from_ipv6(&ipv6);
	}
	return entry;
}

struct gid_entry gid_table_entry(const struct fabric *fabric, const struct port *port,
                                 unsigned index)
{
	const struct gid_table *table = stored_table(fabric, port);

	if (index >= gid_table_end(fabric, port))
		return (struct gid_entry){ 0 };
	if (likely(!table))
		return default_entry(fabric, port, index);
	for (const struct slot *slot = &table->slots[index];;) {
		const uint32_t state = slot->state;
		const struct gid_entry entry = { slot->gid, state & UDP, state & PRESENT };

		atomic_thread_fence(memory_order_acquire);
		if (state == slot->state)
			return entry;
	}
}

int gid_table_index(const struct fabric *fabric, const struct port *port, const struct gid *gid,
                    bool udp)
{
	for (unsigned index = 0, end = gid_table_end(fabric, port); index < end; index++) {
		const struct gid_entry entry = gid_table_entry(fabric, port, index);

		if (entry.present && entry.udp == udp && gid_equal(&entry.gid, gid))
			return (int)index;
	}
	return -1;
}

int gid_table_find(const struct fabric *fabric, const struct port *port, const struct gid *gid)
{
	if (fabric->root->link_layer != LINK_ETHERNET)
		return 0;
	const int index = gid_table_index(fabric, port, gid, true);

	return index < 0 ? gid_table_index(fabric, port, gid, false) : index;
}

uint32_t gid_table_changes(const struct fabric *fabric, const struct port *port)
{
	const struct gid_table *table = stored_table(fabric, port);

	return table ? table->changes : 0;
}

static void fill(struct gid_table *table, unsigned index, const struct gid *gid, bool udp)
{
	struct slot *slot = &table->slots[index];

	slot->gid = *gid;
	slot->state = (slot->state / NEXT_STATE + 1) * NEXT_STATE | (udp ? UDP : 0) | PRESENT;
	table->end = MAX(table->end, index + 1);
}

static struct gid_table *writable_table(const struct fabric *fabric, const struct port *port)
{
	struct gid_table *table = stored_table(fabric, port);

	if (table)
		return table;
	_Atomic offset_t *tables = segment_area(&fabric->segment, AREA_GID_TABLES,
	                                        fabric->root->port_room * sizeof(*tables));
	const offset_t at = tables ? segment_allocate(&fabric->segment, sizeof(*table)) : 0;

	if (!at)
		return NULL;
	table = segment_at(&fabric->segment, at);
	for (unsigned index = 0; index < gid_table_end(fabric, port); index++) {
		const struct gid_entry entry = default_entry(fabric, port, index);

		fill(table, index, &entry.gid, entry.udp);
	}
	tables[port - fabric->ports] = at;
	return table;
}

int gid_table_add(const struct fabric *fabric, const struct port *port, const struct gid *gid,
                  const bool in_use[HCA_MAX_GIDS])
{
	struct gid_table *table = writable_table(fabric, port);
	const unsigned size = gid_table_size(fabric, port);
	unsigned index = 0;

	if (!table)
		return -ENOMEM;
	for (int udp = false; udp <= true; udp++) {
		if (!has_version(fabric, port, udp) || gid_table_index(fabric, port, gid, udp) >= 0)
			continue;
		while (index < size && (table->slots[index].state & PRESENT || in_use[index]))
			index++;
		if (index == size)
			return -ENOSPC;
		fill(table, index, gid, udp);
		table->changes++;
	}
	return 0;
}

int gid_table_remove(const struct fabric *fabric, const struct port *port, const struct gid *gid)
{
	struct gid_table *table = writable_table(fabric, port);

	if (!table)
		return -ENOMEM;
	for (int index; (index = gid_table_find(fabric, port, gid)) >= 0; table->changes++)
		table->slots[index].state += NEXT_STATE - PRESENT;
	return 0;
}

void gid_table_rebuild(const struct fabric *fabric, const struct port *port)
{
	static const bool UNUSED_SLOTS[HCA_MAX_GIDS];
	const struct gid link_local = gid_make(GID_DEFAULT_PREFIX, port->guid);
	struct gid_table *table = stored_table(fabric, port);
	struct port_address address;

	if (!table)
		return;
	table->end = 0;
	memset(table->slots, 0, sizeof(table->slots));
	gid_table_add(fabric, port, &link_local, UNUSED_SLOTS);
	for (uint32_t cursor = 0;
	     port_next_address(fabric, (uint32_t)(port - fabric->ports), 0, &cursor, &address);)
		gid_table_add(fabric, port, &address.ip, UNUSED_SLOTS);
}
