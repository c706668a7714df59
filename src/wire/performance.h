/* The attributes of performance management (IBA vol. 1, 16.1). */
#pragma once

#include "wire/mad.h"

enum {
	PERFORMANCE_CLASS_VERSION = 1,
	PERFORMANCE_DATA_OFFSET = 64,
	PERFORMANCE_DATA_SIZE = MAD_SIZE - PERFORMANCE_DATA_OFFSET,
	PORT_SELECT_ALL = 0xff,
};

enum performance_attribute {
	PERFORMANCE_CLASS_INFO = 0x0001,
	PERFORMANCE_COUNTERS = 0x0012,
	PERFORMANCE_ERROR_DETAILS = 0x0015,
	PERFORMANCE_DISCARD_DETAILS = 0x0016,
	PERFORMANCE_FLOW_CONTROL_ERRORS = 0x001b,
	PERFORMANCE_LANE_WAITS = 0x001c,
	PERFORMANCE_EXTENDED_COUNTERS = 0x001d,
	PERFORMANCE_EXTENDED_SPEED_ERRORS = 0x001f,
	PERFORMANCE_LANE_CONGESTION = 0x0030,
};

enum performance_capability {
	PERFORMANCE_ALL_PORTS = 1 << 8,
	PERFORMANCE_EXTENDED_WIDTH = 1 << 9,
	PERFORMANCE_XMIT_WAIT = 1 << 12,
	PERFORMANCE_QP1_DROPPED = 1 << 15,
};

/* How each attribute of counters begins. */
struct counter_selection {
	uint8_t port;
	uint32_t counters; /* a Set clears these: CounterSelect, and CounterSelect2 above it */
};

struct counter_place {
	uint16_t bit;
	uint8_t width, select_bit;
};

static inline uint64_t counter_most(const struct counter_place *place)
{
	return UINT64_MAX >> (64 - place->width);
}

void counter_selection_encode(const struct counter_selection *selection, uint8_t *data);
void counter_selection_decode(enum performance_attribute attribute, const uint8_t *data,
                              struct counter_selection *selection);
/* A counter stops at its largest value. */
void counter_encode(const struct counter_place *place, uint64_t value, uint8_t *data);
