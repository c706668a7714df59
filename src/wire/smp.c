#include "wire/smp.h"

#include "wire/field.h"

enum notice_type {
	NOTICE_URGENT = 1,
	NOTICE_SECURITY = 2,
	NOTICE_INFORMATION = 4,
};

struct smp_header {
	uint64_t key;
};

struct notice_header {
	bool generic;
	uint8_t type;
	uint16_t number, issuer;
	uint32_t producer;
};

/* clang-format off */
/* The numbers are byte, bit and width. */
static const struct field header_fields[] = {
	FIELD(struct smp_header, key, 24, 0, 64),
};
static const struct field route_fields[] = {
	FIELD(struct smp_route, returning,     4, 0,  1),
	FIELD(struct smp_route, pointer,       6, 0,  8),
	FIELD(struct smp_route, count,         7, 0,  8),
	FIELD(struct smp_route, slid,         32, 0, 16),
	FIELD(struct smp_route, dlid,         34, 0, 16),
	FIELD_BYTES(struct smp_route, initial_path, 128),
	FIELD_BYTES(struct smp_route, return_path, 192),
};
static const struct field node_fields[] = {
	FIELD(struct node_info, base_version,        0, 0,  8),
	FIELD(struct node_info, class_version,       1, 0,  8),
	FIELD(struct node_info, type,                2, 0,  8),
	FIELD(struct node_info, port_count,          3, 0,  8),
	FIELD(struct node_info, system_guid,         4, 0, 64),
	FIELD(struct node_info, guid,               12, 0, 64),
	FIELD(struct node_info, port_guid,          20, 0, 64),
	FIELD(struct node_info, partition_capacity, 28, 0, 16),
	FIELD(struct node_info, device_id,          30, 0, 16),
	FIELD(struct node_info, revision,           32, 0, 32),
	FIELD(struct node_info, local_port,         36, 0,  8),
	FIELD(struct node_info, vendor_id,          37, 0, 24),
};
static const struct field switch_fields[] = {
	FIELD(struct switch_info, linear_capacity,                0, 0, 16),
	FIELD(struct switch_info, multicast_capacity,             4, 0, 16),
	FIELD(struct switch_info, linear_top,                     6, 0, 16),
	FIELD(struct switch_info, tuning.default_port,            8, 0,  8),
	FIELD(struct switch_info, tuning.multicast_primary_port,  9, 0,  8),
	FIELD(struct switch_info, tuning.multicast_other_port,   10, 0,  8),
	FIELD(struct switch_info, tuning.life_time,              11, 0,  5),
	FIELD(struct switch_info, port_state_changed,            11, 5,  1),
	FIELD(struct switch_info, enhanced_port_0,               16, 4,  1),
	FIELD(struct switch_info, tuning.multicast_top,          18, 0, 16),
};
static const struct field port_fields[] = {
	FIELD(struct port_info, key,                       0, 0, 64),
	FIELD(struct port_info, gid_prefix,                8, 0, 64),
	FIELD(struct port_info, lid,                      16, 0, 16),
	FIELD(struct port_info, sm_lid,                   18, 0, 16),
	FIELD(struct port_info, capabilities,             20, 0, 32),
	FIELD(struct port_info, key_lease,                26, 0, 16),
	FIELD(struct port_info, local_port,               28, 0,  8),
	FIELD(struct port_info, width.enabled,            29, 0,  8),
	FIELD(struct port_info, width.supported,          30, 0,  8),
	FIELD(struct port_info, width.active,             31, 0,  8),
	FIELD(struct port_info, speed.supported,          32, 0,  4),
	FIELD(struct port_info, state,                    32, 4,  4),
	FIELD(struct port_info, physical,                 33, 0,  4),
	FIELD(struct port_info, tuning.link_down_default, 33, 4,  4),
	FIELD(struct port_info, key_protection,           34, 0,  2),
	FIELD(struct port_info, lmc,                      34, 5,  3),
	FIELD(struct port_info, speed.active,             35, 0,  4),
	FIELD(struct port_info, speed.enabled,            35, 4,  4),
	FIELD(struct port_info, neighbour_mtu,            36, 0,  4),
	FIELD(struct port_info, tuning.sm_sl,             36, 4,  4),
	FIELD(struct port_info, vl_capacity,              37, 0,  4),
	FIELD(struct port_info, tuning.high_limit,        38, 0,  8),
	FIELD(struct port_info, high_capacity,            39, 0,  8),
	FIELD(struct port_info, low_capacity,             40, 0,  8),
	FIELD(struct port_info, tuning.init_type_reply,   41, 0,  4),
	FIELD(struct port_info, mtu_capacity,             41, 4,  4),
	FIELD(struct port_info, tuning.stall_count,       42, 0,  3),
	FIELD(struct port_info, tuning.queue_life,        42, 3,  5),
	FIELD(struct port_info, tuning.operational_vls,   43, 0,  4),
	FIELD(struct port_info, key_violations,           44, 0, 16),
	FIELD(struct port_info, pkey_violations,          46, 0, 16),
	FIELD(struct port_info, qkey_violations,          48, 0, 16),
	FIELD(struct port_info, guid_capacity,            50, 0,  8),
	FIELD(struct port_info, reregister,               51, 0,  1),
	FIELD(struct port_info, tuning.subnet_timeout,    51, 3,  5),
	FIELD(struct port_info, response_time,            52, 3,  5),
	FIELD(struct port_info, tuning.physical_errors,   53, 0,  4),
	FIELD(struct port_info, tuning.overrun_errors,    53, 4,  4),
	FIELD(struct port_info, second_extended_speed.active,    56, 1, 2),
	FIELD(struct port_info, second_extended_speed.supported, 56, 3, 2),
	FIELD(struct port_info, second_extended_speed.enabled,   56, 5, 3),
	FIELD(struct port_info, second_capabilities,      60, 0, 16),
	FIELD(struct port_info, extended_speed.active,    62, 0,  4),
	FIELD(struct port_info, extended_speed.supported, 62, 4,  4),
	FIELD(struct port_info, extended_speed.enabled,   63, 3,  5),
};
static const struct field mellanox_fields[] = {
	FIELD(struct link_choice, supported,  7, 0,  8),
	FIELD(struct link_choice, enabled,   11, 0,  8),
	FIELD(struct link_choice, active,    15, 0,  8),
};
static const struct field sm_fields[] = {
	FIELD(struct sm_info, guid,      0, 0, 64),
	FIELD(struct sm_info, activity, 16, 0, 32),
	FIELD(struct sm_info, priority, 20, 0,  4),
	FIELD(struct sm_info, state,    20, 4,  4),
};
static const struct field notice_fields[] = {
	FIELD(struct notice_header, generic,  0, 0,  1),
	FIELD(struct notice_header, type,     0, 1,  7),
	FIELD(struct notice_header, producer, 1, 0, 24),
	FIELD(struct notice_header, number,   4, 0, 16),
	FIELD(struct notice_header, issuer,   6, 0, 16),
};
static const struct field link_state_fields[] = {
	FIELD(struct trap_notice, lid, 10, 0, 16),
};
static const struct field local_change_fields[] = {
	FIELD(struct trap_notice, lid,          12, 0, 16),
	FIELD(struct trap_notice, capabilities, 16, 0, 32),
};
static const struct field bad_key_fields[] = {
	FIELD(struct bad_key, slid,      12, 0, 16),
	FIELD(struct bad_key, dlid,      14, 0, 16),
	FIELD(struct bad_key, key,       16, 0, 32),
	FIELD(struct bad_key, sl,        20, 0,  4),
	FIELD(struct bad_key, source_qp, 21, 0, 24),
	FIELD(struct bad_key, dest_qp,   25, 0, 24),
};
/* clang-format on */

void smp_route_encode(const struct smp_route *route, uint8_t mad[MAD_SIZE])
{
	FIELDS_ENCODE(route_fields, route, mad);
}

void smp_route_decode(const uint8_t mad[MAD_SIZE], struct smp_route *route)
{
	FIELDS_DECODE(route_fields, mad, route);
}

uint64_t smp_key(const uint8_t mad[MAD_SIZE])
{
	struct smp_header header;

	FIELDS_DECODE(header_fields, mad, &header);
	return header.key;
}

void smp_set_key(uint8_t mad[MAD_SIZE], uint64_t key)
{
	FIELDS_ENCODE(header_fields, &(struct smp_header){ key }, mad);
}

DEFINE_ENCODER(node_info_encode, struct node_info, node_fields)
DEFINE_ENCODER(switch_info_encode, struct switch_info, switch_fields)
DEFINE_DECODER(switch_info_decode, struct switch_info, switch_fields)
DEFINE_ENCODER(port_info_encode, struct port_info, port_fields)
DEFINE_DECODER(port_info_decode, struct port_info, port_fields)

void port_info_hide_key(uint8_t *data)
{
	fields_encode(port_fields, 1, &(struct port_info){ .key = 0 }, data);
}

DEFINE_ENCODER(mellanox_speed_encode, struct link_choice, mellanox_fields)
DEFINE_DECODER(mellanox_speed_decode, struct link_choice, mellanox_fields)
DEFINE_ENCODER(sm_info_encode, struct sm_info, sm_fields)

void trap_notice_encode(const struct trap_notice *notice, uint8_t *data)
{
	struct notice_header header = {
		.generic = true,
		.producer = notice->producer,
		.number = notice->number,
		.issuer = notice->lid,
	};

	if (notice->number == TRAP_LINK_STATE) {
		header.type = NOTICE_URGENT;
		FIELDS_ENCODE(link_state_fields, notice, data);
	} else if (notice->number == TRAP_LOCAL_CHANGES) {
		header.type = NOTICE_INFORMATION;
		FIELDS_ENCODE(local_change_fields, notice, data);
	} else {
		header.type = NOTICE_SECURITY;
		FIELDS_ENCODE(bad_key_fields, &notice->bad_key, data);
	}
	FIELDS_ENCODE(notice_fields, &header, data);
}

uint16_t trap_notice_number(const uint8_t *data)
{
	struct notice_header header;

	FIELDS_DECODE(notice_fields, data, &header);
	return header.number;
}
