#include "wire/performance.h"

#include "wire/field.h"

/* clang-format off */
/* The numbers are byte, bit and width. */

static const struct field selection_fields[] = {
	FIELD(struct counter_selection, port,      1, 0,  8),
	FIELD(struct counter_selection, counters,  2, 0, 16),
};
/* clang-format on */

DEFINE_ENCODER(counter_selection_encode, struct counter_selection, selection_fields)

void counter_selection_decode(enum performance_attribute attribute, const uint8_t *data,
                              struct counter_selection *selection)
{
	enum {
		COUNTER_SELECT_2 = 18 /* a byte of PortCounters alone */
	};

	FIELDS_DECODE(selection_fields, data, selection);
	if (attribute == PERFORMANCE_COUNTERS)
		selection->counters |= (uint32_t)data[COUNTER_SELECT_2] << 16;
}

void counter_encode(const struct counter_place *place, uint64_t value, uint8_t *data)
{
	const struct field field = { 0, sizeof(value), place->bit / 8, place->bit % 8,
		                     place->width };

	fields_encode(&field, 1, &(uint64_t){ MIN(value, counter_most(place)) }, data);
}
