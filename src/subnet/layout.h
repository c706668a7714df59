/* The subnet as the shared segment holds it: nodes, ports and hosts. */
#pragma once

#include "report/check_terms.h"
#include "shm/tables.h"
#include "subnet/adapter/model.h"
#include "wire/gid.h"
#include "wire/smp.h"

#define NO_INDEX UINT32_MAX /* of a node, port or host */

enum {
	NAME_SIZE = 64,
	PKEY_TABLE_SIZE = 128,
	PKEYS_IN_PORT = 16,
	PORT_LANES = 3, /* the code for VL0 to VL3 */
	UNICAST_LID_MAX = 0xbfff,
	LMC_MAX = 7,
	NO_ROUTE = 0xff, /* in a forwarding table */
	FABRIC_MODELS_MAX = 32,
	FABRIC_CPUS_NOTED = 64,
	ADDED_HOSTS_MAX = 1024,    /* while the fabric runs */
	ADDED_ADAPTERS_MAX = 2048, /* of those hosts, each with one port */
	KEY_CIPHER_ROUNDS = 4,
	KEY_CIPHER_HALF = 1 << 12,
};

/* The values of the next three are the specification's. */
enum node_type {
	NODE_ADAPTER = 1,
	NODE_SWITCH = 2,
	NODE_ROUTER = 3 /* an end node without a host: nothing is routed between subnets */
};
enum port_state {
	PORT_DOWN = 1,
	PORT_INIT = 2,
	PORT_ARMED = 3,
	PORT_ACTIVE = 4
};
enum port_physical {
	PHYSICAL_POLLING = 2,
	PHYSICAL_DISABLED = 3,
	PHYSICAL_LINK_UP = 5
};

/* Each direction has a cache line, since different processes count the two. */
enum port_counter {
	COUNTER_XMIT_PACKETS,
	COUNTER_XMIT_BYTES,
	COUNTER_XMIT_MULTICAST, /* a part of the packets */
	COUNTER_XMIT_DISCARDS,
	COUNTER_INACTIVE_DISCARDS, /* a part of the discards, like the next */
	COUNTER_MTU_DISCARDS,
	COUNTER_RELAY_ERRORS,
	COUNTER_LINK_DOWNED,
	COUNTER_RCV_PACKETS,
	COUNTER_RCV_BYTES,
	COUNTER_RCV_MULTICAST,
	COUNTER_RCV_ERRORS,
	COUNTER_PKEY_VIOLATIONS,
	COUNTER_QKEY_VIOLATIONS,
	COUNTER_SYMBOL_ERRORS,
	COUNTER_COUNT,
};

/* What an adapter's transport counts, under the names of Linux's mlx5 driver. */
enum hw_counter {
	HW_RX_WRITE_REQUESTS,
	HW_RX_READ_REQUESTS,
	HW_RX_ATOMIC_REQUESTS,
	HW_REQUEST_KINDS, /* those above, which a route tallies first */
	HW_OUT_OF_BUFFER = HW_REQUEST_KINDS,
	HW_OUT_OF_SEQUENCE,
	HW_DUPLICATE_REQUEST,
	HW_RNR_NAK_RETRY_ERR,
	HW_PACKET_SEQ_ERR,
	HW_IMPLIED_NAK_SEQ_ERR,
	HW_LOCAL_ACK_TIMEOUT_ERR,
	HW_RESP_LOCAL_LENGTH_ERROR,
	HW_RESP_CQE_ERROR,
	HW_REQ_CQE_ERROR,
	HW_REQ_REMOTE_INVALID_REQUEST,
	HW_REQ_REMOTE_ACCESS_ERRORS,
	HW_RESP_REMOTE_ACCESS_ERRORS,
	HW_RESP_CQE_FLUSH_ERROR,
	HW_REQ_CQE_FLUSH_ERROR,
	HW_REQ_TRANSPORT_RETRIES_EXCEEDED,
	HW_REQ_RNR_RETRIES_EXCEEDED,
	HW_ROCE_ADP_RETRANS,
	HW_RX_ICRC_ENCAPSULATED,
	HW_COUNTER_COUNT,
};

struct cable_rate {
	uint8_t width;  /* lanes */
	uint16_t speed; /* enum link_speed */
};

/* Port N of a node is ports[first_port + N]. Only a switch uses its port 0. */
struct node {
	uint64_t guid, system_guid;
	uint64_t own_guid; /* while a fault has given it another; otherwise zero */
	uint32_t vendor_id, device_id, revision;
	uint32_t first_port;
	uint8_t type, port_count;
	_Atomic uint8_t
		model; /* in the root's table; a switch has the first, which is the default */
	char description[NAME_SIZE + 1];

	/* Adapters */
	char device[NAME_SIZE];
	uint32_t host, next_adapter;
	_Atomic uint32_t next_qpn;
	_Atomic bool unplugged;
	_Atomic uint32_t last_unplug;   /* its number among the root's `unplugs`, or zero */
	_Atomic uint32_t unseen_writes; /* completed, but not yet in memory: see transport/queued */

	/* Switches: the port for each LID below `lid_capacity` */
	_Atomic offset_t forwarding;
	_Atomic uint32_t lid_capacity;
	_Atomic offset_t multicast;  /* see subnet/forwarding.h for both */
	_Atomic uint16_t linear_top; /* higher LIDs are not forwarded */
	_Atomic bool port_state_changed, powered_off;
	bool base_port_zero; /* as opposed to an enhanced one */
	struct switch_tuning tuning;

	/* The management agents' tables, each made when it is first written */
	_Atomic offset_t lane_maps, arbitration, cleared_counters, forced_counters;
};

enum port_trap {
	PORT_TRAP_LINK_STATE = 1,
	PORT_TRAP_CAPABILITIES = 2,
	PORT_TRAP_BAD_KEY = 4,
};

/* The M_Key. */
struct management_key {
	uint64_t value;
	uint64_t lease_ends; /* zero unless a violation has started the lease */
	uint16_t lease;      /* seconds */
	uint16_t violations;
	uint8_t protection;
};

struct port {
	uint64_t guid;
	uint64_t own_guid; /* as the node's */
	uint32_t node;
	/* The port at the other end of the cable. That can go at any time, so read it only once. */
	_Atomic uint32_t peer;
	uint32_t first_peer, last_peer; /* at `up`, and the latest that it has had; or NO_INDEX */
	struct cable_rate first_rate;
	struct cable_rate degraded; /* a limit on the cable, at the end that was named; or zeros */
	/* A cabled adapter port has IP addresses (subnet/networks.h), on its host's ib<interface>.
	 */
	uint32_t address;
	uint16_t interface;
	struct gid ip; /* on Ethernet, its main GID; otherwise zero */
	uint8_t number, lmc;
	/* What it does now, the most that it can do, and masks: see subnet/training.h */
	uint8_t width, rated_width, enabled_widths;  /* lanes */
	uint16_t speed, rated_speed, enabled_speeds; /* enum link_speed */
	_Atomic uint8_t state, physical;
	_Atomic uint16_t lid, sm_lid, mtu;
	_Atomic uint16_t sends_at_most; /* a NeighborMTU set below what the cable can do, or zero */
	_Atomic uint16_t pkeys[PKEYS_IN_PORT]; /* the table begins here: see subnet/pkeys.h */
	_Atomic int64_t further_pkeys;         /* bytes from this port to the rest of it, or zero */
	_Atomic uint32_t reregistrations;      /* times that a manager has asked clients to do so */
	_Atomic uint32_t subnet;               /* see subnet/subnets.h */
	_Atomic uint32_t last_manager;         /* a handle: see managers_note_subnets */
	_Atomic bool unregistered;             /* the built-in manager has yet to take it over */
	_Atomic bool silent; /* no SMP was answered here at the built-in manager's last sweep */
	_Atomic uint8_t traps, traps_unanswered; /* masks of enum port_trap */
	struct bad_key bad_key;                  /* for that trap */
	_Atomic uint64_t bad_key_quiet_until;
	_Atomic uint64_t gid_prefix;
	struct management_key key;
	struct port_tuning tuning;
	CACHE_ALIGNED _Atomic uint64_t counters[COUNTER_COUNT];            /* they only grow */
	_Atomic uint64_t pkey_violations_cleared, qkey_violations_cleared; /* by a manager */
	_Atomic uint32_t hw_counters[HW_COUNTER_COUNT];
};

struct host {
	char name[NAME_SIZE];
	uint32_t first_adapter;
	uint32_t main_port; /* whose address the name resolves to */
	_Atomic bool powered_off;
	_Atomic bool removed; /* it is powered off too, and has no cables */
	_Atomic bool has_io_controllers;
	_Atomic uint32_t sysfs_epoch;
	_Atomic uint64_t settings[SETTING_COUNT];
};

/* One switch or adapter, all the adapters of one host, or the whole fabric: see selection.h. */
struct selection {
	uint32_t host, node; /* NO_INDEX for a switch, and for all adapters */
	uint8_t number;      /* of the port; zero for all */
};

#define EVERY_PORT ((struct selection){ NO_INDEX, NO_INDEX, 0 })

enum link_layer {
	LINK_INFINIBAND,
	LINK_ETHERNET, /* see subnet/ethernet.h for both */
	LINK_NETWORK,
};

/* The interface of the real machine that a networked fabric uses. */
struct network_interface {
	char name[16];
	uint32_t index;
	uint16_t mtu; /* InfiniBand's */
	bool usable;
};

struct fabric_root {
	struct segment_tables tables;
	offset_t nodes, ports, hosts;
	/* They grow as hosts are added, so an array that is kept needs the room, not the count. */
	_Atomic uint32_t node_count, port_count, host_count;
	uint32_t node_room, port_room, host_room;
	uint32_t first_host_count;     /* at `up` */
	struct node usual_adapter;     /* the first, as it was then: added hosts get its like */
	_Atomic uint32_t last_network; /* see subnet/networks.h */
	uint64_t salt;                 /* random */
	_Atomic uint32_t supervisor;   /* its process handle */
	_Atomic bool automatic;        /* it ends after its last program */
	bool provisional; /* a private job's first, which the job's own `up` may replace */
	struct check_terms check;
	_Atomic bool capturing, capture_stopping;
	struct selection captured;     /* it changes only between captures */
	_Atomic bool capture_has_gaps; /* a sender could not reach it */
	enum link_layer link_layer;
	struct network_interface network;
	/* Packets for this port's LID leave the machine, so strangers see keys. Zero for none. */
	uint32_t gateway;
	bool unmanaged;              /* it has no built-in manager */
	_Atomic bool guids_replaced; /* some port has had another than its own */
	_Atomic bool traps_raised;   /* some port has one to send */
	_Atomic uint32_t manager_activity;
	_Atomic uint32_t unplugs;         /* times that an adapter has left its host */
	_Atomic offset_t further_pkeys;   /* of all ports */
	_Atomic uint32_t partition_plans; /* how many have been adopted */
	/* Moves when settings, ports or forwarding tables change. */
	_Atomic uint32_t config_epoch;
	/* Moves with that, and when faults or the capture change. Neither is ever zero. */
	_Atomic uint32_t link_epoch;
	_Atomic uint32_t model_count;
	struct adapter_model models[FABRIC_MODELS_MAX]; /* none changes once a node has it */
	uint16_t key_cipher[KEY_CIPHER_ROUNDS][KEY_CIPHER_HALF]; /* see subnet/key_cipher.h */
	/* From a port to itself, which no port counts. */
	CACHE_ALIGNED _Atomic uint64_t looped_packets;
	struct {
		CACHE_ALIGNED _Atomic uint64_t last_waiter; /* the CPU's number, then a process */
	} cpus[FABRIC_CPUS_NOTED];
};
