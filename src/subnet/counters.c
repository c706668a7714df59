#include "subnet/counters.h"

#include <strings.h>

enum {
	XMIT_UNICAST = COUNTER_COUNT,
	RCV_UNICAST,
	NEVER_MOVES = UINT8_MAX, /* but by counter_force */
};

/* The numbers are the first bit, the width, and the bit of CounterSelect that clears it. */
#define COUNTER(attribute, name, bit, width, select, source, file)                                 \
	{                                                                                          \
		PERFORMANCE_##attribute, { bit, width, select }, source, name, file                \
	}
#define SHORT(...) COUNTER(COUNTERS, __VA_ARGS__)
#define EXTENDED(name, index, source, file)                                                        \
	COUNTER(EXTENDED_COUNTERS, name, 64 + 64 * (index), 64, index, source, file)
#define DETAIL(attribute, name, index, source)                                                     \
	COUNTER(attribute, name, 32 + 16 * (index), 16, index, source, NULL)
#define LANE(lane)                                                                                 \
	DETAIL(LANE_WAITS, "PortVLXmitWait" #lane, lane, NEVER_MOVES),                             \
		COUNTER(FLOW_CONTROL_ERRORS, "PortVLXmitFlowCtlUpdateErrors" #lane,                \
	                32 + 2 * (lane), 2, lane, NEVER_MOVES, NULL)
#define HW(name, source)                                                                           \
	{                                                                                          \
		HW_COUNTERS_ONLY, { .width = 32 }, source, name, NULL                              \
	}

/* IBA vol. 1, 16.1.3.5 and 16.1.4; then those of Linux's mlx5 driver, in its order. */
/* clang-format off */
const struct counter shown_counters[] = {
	SHORT("SymbolErrorCounter",            32, 16,  0, COUNTER_SYMBOL_ERRORS,   "symbol_error"),
	SHORT("LinkErrorRecoveryCounter",      48,  8,  1, NEVER_MOVES,             "link_error_recovery"),
	SHORT("LinkDownedCounter",             56,  8,  2, COUNTER_LINK_DOWNED,     "link_downed"),
	SHORT("PortRcvErrors",                 64, 16,  3, COUNTER_RCV_ERRORS,      "port_rcv_errors"),
	SHORT("PortRcvRemotePhysicalErrors",   80, 16,  4, NEVER_MOVES,             "port_rcv_remote_physical_errors"),
	SHORT("PortRcvSwitchRelayErrors",      96, 16,  5, COUNTER_RELAY_ERRORS,    "port_rcv_switch_relay_errors"),
	SHORT("PortXmitDiscards",             112, 16,  6, COUNTER_XMIT_DISCARDS,   "port_xmit_discards"),
	SHORT("PortXmitConstraintErrors",     128,  8,  7, NEVER_MOVES,             "port_xmit_constraint_errors"),
	SHORT("PortRcvConstraintErrors",      136,  8,  8, COUNTER_PKEY_VIOLATIONS, "port_rcv_constraint_errors"),
	SHORT("LocalLinkIntegrityErrors",     152,  4,  9, NEVER_MOVES,             "local_link_integrity_errors"),
	SHORT("ExcessiveBufferOverrunErrors", 156,  4, 10, NEVER_MOVES,             "excessive_buffer_overrun_errors"),
	SHORT("QP1Dropped",                   160, 16, 17, NEVER_MOVES,             NULL),
	SHORT("VL15Dropped",                  176, 16, 11, NEVER_MOVES,             "VL15_dropped"),
	SHORT("PortXmitData",                 192, 32, 12, COUNTER_XMIT_BYTES,      NULL),
	SHORT("PortRcvData",                  224, 32, 13, COUNTER_RCV_BYTES,       NULL),
	SHORT("PortXmitPkts",                 256, 32, 14, COUNTER_XMIT_PACKETS,    NULL),
	SHORT("PortRcvPkts",                  288, 32, 15, COUNTER_RCV_PACKETS,     NULL),
	SHORT("PortXmitWait",                 320, 32, 16, NEVER_MOVES,             "port_xmit_wait"),

	EXTENDED("PortXmitData",          0, COUNTER_XMIT_BYTES,     "port_xmit_data"),
	EXTENDED("PortRcvData",           1, COUNTER_RCV_BYTES,      "port_rcv_data"),
	EXTENDED("PortXmitPkts",          2, COUNTER_XMIT_PACKETS,   "port_xmit_packets"),
	EXTENDED("PortRcvPkts",           3, COUNTER_RCV_PACKETS,    "port_rcv_packets"),
	EXTENDED("PortUnicastXmitPkts",   4, XMIT_UNICAST,           "unicast_xmit_packets"),
	EXTENDED("PortUnicastRcvPkts",    5, RCV_UNICAST,            "unicast_rcv_packets"),
	EXTENDED("PortMulticastXmitPkts", 6, COUNTER_XMIT_MULTICAST, "multicast_xmit_packets"),
	EXTENDED("PortMulticastRcvPkts",  7, COUNTER_RCV_MULTICAST,  "multicast_rcv_packets"),

	DETAIL(ERROR_DETAILS,   "PortLocalPhysicalErrors",        0, COUNTER_RCV_ERRORS),
	DETAIL(ERROR_DETAILS,   "PortMalformedPktErrors",         1, NEVER_MOVES),
	DETAIL(ERROR_DETAILS,   "PortBufferOverrunErrors",        2, NEVER_MOVES),
	DETAIL(ERROR_DETAILS,   "PortDLIDMappingErrors",          3, COUNTER_RELAY_ERRORS),
	DETAIL(ERROR_DETAILS,   "PortVLMappingErrors",            4, NEVER_MOVES),
	DETAIL(ERROR_DETAILS,   "PortLoopingErrors",              5, NEVER_MOVES),
	DETAIL(DISCARD_DETAILS, "PortInactiveDiscards",           0, COUNTER_INACTIVE_DISCARDS),
	DETAIL(DISCARD_DETAILS, "PortNeighborMTUDiscards",        1, COUNTER_MTU_DISCARDS),
	DETAIL(DISCARD_DETAILS, "PortSwLifetimeLimitDiscards",    2, NEVER_MOVES),
	DETAIL(DISCARD_DETAILS, "PortSwHOQLifetimeLimitDiscards", 3, NEVER_MOVES),
	LANE(0), LANE(1), LANE(2),  LANE(3),  LANE(4),  LANE(5),  LANE(6),  LANE(7),
	LANE(8), LANE(9), LANE(10), LANE(11), LANE(12), LANE(13), LANE(14), LANE(15),

	HW("rx_write_requests",              HW_RX_WRITE_REQUESTS),
	HW("rx_read_requests",               HW_RX_READ_REQUESTS),
	HW("rx_atomic_requests",             HW_RX_ATOMIC_REQUESTS),
	HW("rx_dct_connect",                 NEVER_MOVES),
	HW("out_of_buffer",                  HW_OUT_OF_BUFFER),
	HW("out_of_sequence",                HW_OUT_OF_SEQUENCE),
	HW("duplicate_request",              HW_DUPLICATE_REQUEST),
	HW("rnr_nak_retry_err",              HW_RNR_NAK_RETRY_ERR),
	HW("packet_seq_err",                 HW_PACKET_SEQ_ERR),
	HW("implied_nak_seq_err",            HW_IMPLIED_NAK_SEQ_ERR),
	HW("local_ack_timeout_err",          HW_LOCAL_ACK_TIMEOUT_ERR),
	HW("resp_local_length_error",        HW_RESP_LOCAL_LENGTH_ERROR),
	HW("resp_cqe_error",                 HW_RESP_CQE_ERROR),
	HW("req_cqe_error",                  HW_REQ_CQE_ERROR),
	HW("req_remote_invalid_request",     HW_REQ_REMOTE_INVALID_REQUEST),
	HW("req_remote_access_errors",       HW_REQ_REMOTE_ACCESS_ERRORS),
	HW("resp_remote_access_errors",      HW_RESP_REMOTE_ACCESS_ERRORS),
	HW("resp_cqe_flush_error",           HW_RESP_CQE_FLUSH_ERROR),
	HW("req_cqe_flush_error",            HW_REQ_CQE_FLUSH_ERROR),
	HW("req_transport_retries_exceeded", HW_REQ_TRANSPORT_RETRIES_EXCEEDED),
	HW("req_rnr_retries_exceeded",       HW_REQ_RNR_RETRIES_EXCEEDED),
	HW("roce_adp_retrans",               HW_ROCE_ADP_RETRANS),
	HW("roce_adp_retrans_to",            NEVER_MOVES),
	HW("roce_slow_restart",              NEVER_MOVES),
	HW("roce_slow_restart_cnps",         NEVER_MOVES),
	HW("roce_slow_restart_trans",        NEVER_MOVES),
	HW("rp_cnp_ignored",                 NEVER_MOVES),
	HW("rp_cnp_handled",                 NEVER_MOVES),
	HW("np_ecn_marked_roce_packets",     NEVER_MOVES),
	HW("np_cnp_sent",                    NEVER_MOVES),
	HW("rx_icrc_encapsulated",           HW_RX_ICRC_ENCAPSULATED),
	{ 0 },
};
/* clang-format on */

const char *counter_group(const struct counter *counter)
{
	switch (counter->attribute) {
	case PERFORMANCE_COUNTERS:
		return "PortCounters";
	case PERFORMANCE_EXTENDED_COUNTERS:
		return "PortCountersExtended";
	case PERFORMANCE_ERROR_DETAILS:
		return "PortRcvErrorDetails";
	case PERFORMANCE_DISCARD_DETAILS:
		return "PortXmitDiscardDetails";
	case PERFORMANCE_FLOW_CONTROL_ERRORS:
		return "PortVLXmitFlowCtlUpdateErrors";
	case PERFORMANCE_LANE_WAITS:
		return "PortVLXmitWaitCounters";
	default:
		return "hw_counters";
	}
}

bool counter_has_name(const struct counter *counter, const char *name)
{
	const char *group = counter_group(counter);
	const size_t length = strlen(group);

	if (strncasecmp(name, group, length) == 0 && name[length] == '.')
		name += length + 1;
	return strcasecmp(name, counter->name) == 0 ||
	       (counter->file && strcasecmp(name, counter->file) == 0);
}

static uint64_t unicast(const struct port *port, enum port_counter all, enum port_counter multicast)
{
	/* Read first, since it is counted second. */
	const uint64_t part = port->counters[multicast];

	return port->counters[all] - part;
}

static uint64_t total(const struct port *port, const struct counter *counter)
{
	if (counter->source == NEVER_MOVES)
		return 0;
	if (counter->attribute == HW_COUNTERS_ONLY)
		return port->hw_counters[counter->source];
	switch (counter->source) {
	case XMIT_UNICAST:
		return unicast(port, COUNTER_XMIT_PACKETS, COUNTER_XMIT_MULTICAST);
	case RCV_UNICAST:
		return unicast(port, COUNTER_RCV_PACKETS, COUNTER_RCV_MULTICAST);
	default:
		return port->counters[counter->source];
	}
}

/* What has been counted since the total was `before`, in the counter's own unit. */
static uint64_t count_since(const struct port *port, const struct counter *counter, uint64_t before)
{
	const uint64_t now = total(port, counter);

	if (counter->attribute == HW_COUNTERS_ONLY)
		return (uint32_t)(now - before);
	const bool in_words =
		counter->source == COUNTER_XMIT_BYTES || counter->source == COUNTER_RCV_BYTES;

	return (now - MIN(before, now)) / (in_words ? sizeof(uint32_t) : 1);
}

struct forced {
	_Atomic uint64_t value, total; /* what it was set to, and the port's count then */
	_Atomic bool holds;
};

/* Each of a node's two tables has an entry for every port and counter. NULL if it has no table. */
static void *entry_in(const struct fabric *fabric, offset_t table, size_t size, uint32_t port,
                      const struct counter *counter)
{
	const size_t index = fabric->ports[port].number * ARRAY_SIZE(shown_counters) +
	                     (size_t)(counter - shown_counters);

	return table ? segment_at(&fabric->segment, table + index * size) : NULL;
}

static bool provide(const struct fabric *fabric, _Atomic offset_t *table, size_t size,
                    uint32_t port)
{
	return segment_provide(&fabric->segment, table,
	                       (port_node(fabric, port)->port_count + 1U) *
	                               ARRAY_SIZE(shown_counters) * size);
}

static _Atomic uint64_t *cleared_at(const struct fabric *fabric, uint32_t port,
                                    const struct counter *counter)
{
	return entry_in(fabric, port_node(fabric, port)->cleared_counters, sizeof(uint64_t), port,
	                counter);
}

static struct forced *forced_of(const struct fabric *fabric, uint32_t port,
                                const struct counter *counter)
{
	return entry_in(fabric, port_node(fabric, port)->forced_counters, sizeof(struct forced),
	                port, counter);
}

uint64_t counter_read(const struct fabric *fabric, uint32_t port, const struct counter *counter)
{
	const struct forced *forced = forced_of(fabric, port, counter);
	const _Atomic uint64_t *cleared = cleared_at(fabric, port, counter);
	const bool is_forced = forced && forced->holds;
	const uint64_t start = is_forced ? forced->value : 0, most = counter_most(&counter->place);
	const uint64_t count = count_since(&fabric->ports[port], counter,
	                                   is_forced ? forced->total
	                                   : cleared ? *cleared
	                                             : 0);

	if (counter->attribute == HW_COUNTERS_ONLY)
		return (start + count) & most;
	return start + MIN(count, most - start);
}

bool counter_clear(const struct fabric *fabric, uint32_t port, const struct counter *counter)
{
	if (!provide(fabric, &port_node(fabric, port)->cleared_counters, sizeof(uint64_t), port))
		return false;
	*cleared_at(fabric, port, counter) = total(&fabric->ports[port], counter);
	counter_restore(fabric, port, counter);
	return true;
}

bool counter_force(const struct fabric *fabric, uint32_t port, const struct counter *counter,
                   uint64_t value)
{
	if (!provide(fabric, &port_node(fabric, port)->forced_counters, sizeof(struct forced),
	             port))
		return false;
	struct forced *forced = forced_of(fabric, port, counter);

	forced->total = total(&fabric->ports[port], counter);
	forced->value = MIN(value, counter_most(&counter->place));
	forced->holds = true;
	return true;
}

bool counter_is_forced(const struct fabric *fabric, uint32_t port, const struct counter *counter,
                       uint64_t *value)
{
	const struct forced *forced = forced_of(fabric, port, counter);

	*value = forced ? forced->value : 0;
	return forced && forced->holds;
}

void counter_restore(const struct fabric *fabric, uint32_t port, const struct counter *counter)
{
	struct forced *forced = forced_of(fabric, port, counter);

	if (forced)
		forced->holds = false;
}
