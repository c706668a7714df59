#include "sm/agent/pma.h"

#include "subnet/counters.h"
#include "verbs/verbs.h"

static const struct class_port_info class_info = {
	.base_version = MAD_BASE_VERSION,
	.class_version = PERFORMANCE_CLASS_VERSION,
	.response_time = 16, /* a quarter of a second */
	.capabilities = PERFORMANCE_ALL_PORTS | PERFORMANCE_EXTENDED_WIDTH | PERFORMANCE_XMIT_WAIT |
	                PERFORMANCE_QP1_DROPPED,
};

/* Ports of one node, by index. */
struct port_range {
	uint32_t first, last;
};

static bool clear(const struct fabric *fabric, struct port_range range, uint16_t attribute,
                  uint32_t selected)
{
	for (uint32_t port = range.first; port <= range.last; port++)
		counters_for_each(counter)
			if (counter->attribute == attribute &&
			    selected >> counter->place.select_bit & 1 &&
			    !counter_clear(fabric, port, counter))
				return false;
	return true;
}

static void report(const struct fabric *fabric, struct port_range range, uint16_t attribute,
                   uint8_t *data)
{
	counters_for_each(counter) {
		uint64_t sum = 0;

		if (counter->attribute != attribute)
			continue;
		for (uint32_t port = range.first; port <= range.last; port++)
			if (__builtin_add_overflow(sum, counter_read(fabric, port, counter), &sum))
				sum = UINT64_MAX;
		counter_encode(&counter->place, sum, data);
	}
}

static bool select_ports(const struct fabric *fabric, uint32_t asked, uint8_t number,
                         struct port_range *range)
{
	const struct node *node = port_node(fabric, asked);

	if (number == PORT_SELECT_ALL)
		*range = (struct port_range){ node->first_port + 1,
			                      node->first_port + node->port_count };
	else
		range->first = range->last = number ? node->first_port + number : asked;
	return number == PORT_SELECT_ALL || number <= node->port_count;
}

static uint16_t answer_counters(const struct fabric *fabric, uint32_t port, uint16_t attribute,
                                bool set, uint8_t *data)
{
	struct counter_selection selection;
	struct port_range range;

	counter_selection_decode(attribute, data, &selection);
	if (!select_ports(fabric, port, selection.port, &range))
		return MAD_STATUS_BAD_VALUE;
	hca_settle_counters(fabric);
	if (set && !clear(fabric, range, attribute, selection.counters))
		return MAD_STATUS_BUSY;
	memset(data, 0, PERFORMANCE_DATA_SIZE);
	counter_selection_encode(&selection, data);
	report(fabric, range, attribute, data);
	return MAD_STATUS_OK;
}

uint16_t pma_answer(const struct fabric *fabric, uint32_t port, uint8_t mad[MAD_SIZE])
{
	const struct mad_header header = mad_header_of(mad);
	const bool set = header.method == MAD_METHOD_SET;
	uint8_t *data = mad + PERFORMANCE_DATA_OFFSET;

	if (header.class_version != PERFORMANCE_CLASS_VERSION)
		return MAD_STATUS_BAD_VERSION;
	switch (header.attribute) {
	case PERFORMANCE_CLASS_INFO:
		if (set)
			return MAD_STATUS_BAD_ATTRIBUTE;
		memset(data, 0, PERFORMANCE_DATA_SIZE);
		class_port_info_encode(&class_info, data);
		return MAD_STATUS_OK;
	case PERFORMANCE_COUNTERS:
	case PERFORMANCE_ERROR_DETAILS:
	case PERFORMANCE_DISCARD_DETAILS:
	case PERFORMANCE_EXTENDED_COUNTERS:
	case PERFORMANCE_FLOW_CONTROL_ERRORS:
	case PERFORMANCE_LANE_WAITS:
	case PERFORMANCE_EXTENDED_SPEED_ERRORS:
	case PERFORMANCE_LANE_CONGESTION:
		return answer_counters(fabric, port, header.attribute, set, data);
	default:
		return MAD_STATUS_BAD_ATTRIBUTE;
	}
}
