/* Subnet management packets and their attributes (IBA vol. 1, 14.2). */
#pragma once

#include "wire/mad.h"

enum {
	SMP_CLASS_VERSION = 1,
	SMP_DATA_OFFSET = 64,
	SMP_DATA_SIZE = 64,
	SMP_HOPS_MAX = 63,
	SMP_PKEY = 0xffff, /* never checked */
	LID_PERMISSIVE = 0xffff,
};

enum smp_attribute {
	SMP_NOTICE = 0x0002,
	SMP_NODE_DESCRIPTION = 0x0010,
	SMP_NODE_INFO = 0x0011,
	SMP_SWITCH_INFO = 0x0012,
	SMP_GUID_INFO = 0x0014,
	SMP_PORT_INFO = 0x0015,
	SMP_PKEY_TABLE = 0x0016,
	SMP_SL_TO_VL_TABLE = 0x0017,
	SMP_VL_ARBITRATION_TABLE = 0x0018,
	SMP_LINEAR_TABLE = 0x0019,
	SMP_MULTICAST_TABLE = 0x001b,
	SMP_SM_INFO = 0x0020,
	SMP_MELLANOX_PORT_INFO = 0xff90,
};

/* What a directed route adds. Entry N of a path is hop N's port; entry 0 is unused. */
struct smp_route {
	bool returning;
	uint8_t pointer, count;
	uint16_t slid, dlid; /* permissive unless that end is reached by LID */
	uint8_t initial_path[SMP_HOPS_MAX + 1], return_path[SMP_HOPS_MAX + 1];
};

void smp_route_encode(const struct smp_route *route, uint8_t mad[MAD_SIZE]);
void smp_route_decode(const uint8_t mad[MAD_SIZE], struct smp_route *route);
uint64_t smp_key(const uint8_t mad[MAD_SIZE]);
void smp_set_key(uint8_t mad[MAD_SIZE], uint64_t key);

struct node_info {
	uint8_t base_version, class_version, type, port_count, local_port;
	uint64_t system_guid, guid, port_guid;
	uint16_t partition_capacity, device_id;
	uint32_t vendor_id, revision;
};

/* The parts of SwitchInfo that a manager may set and read back, but that steer nothing. */
struct switch_tuning {
	uint8_t default_port, multicast_primary_port, multicast_other_port, life_time;
	uint16_t multicast_top;
};

struct switch_info {
	uint16_t linear_capacity, multicast_capacity, linear_top;
	bool port_state_changed, enhanced_port_0;
	struct switch_tuning tuning;
};

/* The parts of PortInfo that are only stored and read back. */
struct port_tuning {
	uint8_t link_down_default, sm_sl, high_limit, init_type_reply, stall_count, queue_life;
	uint8_t operational_vls, subnet_timeout, physical_errors, overrun_errors;
};

enum port_capability {
	CAPABILITY_MANAGER = 1 << 1,
	CAPABILITY_TRAPS = 1 << 3,
	CAPABILITY_MIGRATION = 1 << 5,
	CAPABILITY_SL_MAPPING = 1 << 6,
	CAPABILITY_SYSTEM_GUID = 1 << 11,
	CAPABILITY_EXTENDED_SPEEDS = 1 << 14,
	CAPABILITY_SECOND_MASK = 1 << 15,
	CAPABILITY_CM = 1 << 16,
	CAPABILITY_DEVICE_MANAGEMENT = 1 << 19,
	CAPABILITY_MASK_NOTICE = 1 << 22,
	CAPABILITY_REREGISTRATION = 1 << 25,
};

enum second_capability {
	CAPABILITY_2X = 1 << 4,
	CAPABILITY_HDR = 1 << 5,
	CAPABILITY_NDR = 1 << 10,
	CAPABILITY_SECOND_EXTENDED_SPEEDS = 1 << 11,
	CAPABILITY_XDR = 1 << 12,
};

/* A link's widths or speeds, each a mask. */
struct link_choice {
	uint8_t supported, enabled, active;
};

struct port_info {
	uint64_t key, gid_prefix;
	uint32_t capabilities;
	uint16_t second_capabilities, lid, sm_lid, key_lease;
	uint16_t key_violations, pkey_violations, qkey_violations;
	uint8_t local_port, state, physical, key_protection, lmc;
	struct link_choice width, speed, extended_speed, second_extended_speed;
	uint8_t neighbour_mtu, mtu_capacity, vl_capacity, high_capacity, low_capacity;
	uint8_t guid_capacity, response_time;
	bool reregister;
	struct port_tuning tuning;
};

enum {
	SM_STATE_MASTER = 3
};

struct sm_info {
	uint64_t guid;
	uint32_t activity;
	uint8_t priority, state;
};

enum trap_number {
	TRAP_LINK_STATE = 128,
	TRAP_LOCAL_CHANGES = 144,
	TRAP_BAD_PKEY = 257,
	TRAP_BAD_QKEY = 258,
};

/* The packet that TRAP_BAD_PKEY or TRAP_BAD_QKEY is about. */
struct bad_key {
	uint32_t key, source_qp, dest_qp;
	uint16_t trap, slid, dlid;
	uint8_t sl;
};

/* A generic Notice of one of those traps. */
struct trap_notice {
	uint16_t number, lid;
	uint8_t producer;      /* the node's type */
	uint32_t capabilities; /* TRAP_LOCAL_CHANGES */
	struct bad_key bad_key;
};

/* `data` is SMP_DATA_SIZE bytes, zeroed before encoding. */
void node_info_encode(const struct node_info *info, uint8_t *data);
void switch_info_encode(const struct switch_info *info, uint8_t *data);
void switch_info_decode(const uint8_t *data, struct switch_info *info);
void port_info_encode(const struct port_info *info, uint8_t *data);
void port_info_decode(const uint8_t *data, struct port_info *info);
void port_info_hide_key(uint8_t *data);
/* Mellanox's extended port information, where FDR10 is bit 0. */
void mellanox_speed_encode(const struct link_choice *speed, uint8_t *data);
void mellanox_speed_decode(const uint8_t *data, struct link_choice *speed);
void sm_info_encode(const struct sm_info *info, uint8_t *data);
void trap_notice_encode(const struct trap_notice *notice, uint8_t *data);
uint16_t trap_notice_number(const uint8_t *data);
