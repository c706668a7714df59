/*
 * A port's counters as its performance agent and sysfs show them. The port's own counts only grow.
 * Each shown counter is cleared by itself, by remembering the count at that moment.
 *
 * Call hca_settle_counters before reading, clearing or forcing one.
 */
#pragma once

#include "subnet/fabric.h"
#include "wire/performance.h"

enum {
	/* In place of an attribute: sysfs's hw_counters, which no management packet reaches. */
	HW_COUNTERS_ONLY = 0,
};

struct counter {
	uint16_t attribute; /* enum performance_attribute */
	struct counter_place place;
	uint8_t source;   /* enum port_counter or enum hw_counter, or one of counters.c's */
	const char *name; /* perfquery's; or the file in hw_counters */
	const char *file; /* in sysfs's counters, if it is there */
};

extern const struct counter shown_counters[];

#define counters_for_each(counter)                                                                 \
	for (const struct counter *counter = shown_counters; (counter)->name; (counter)++)

/* The attribute's name, as ibsim and the specification have it. */
const char *counter_group(const struct counter *counter);
/* `name` is the counter's, its file's, or GROUP.NAME, in any letter case. */
bool counter_has_name(const struct counter *counter, const char *name);

/* A counter stops at its largest value, but those of hw_counters start again at zero. */
uint64_t counter_read(const struct fabric *fabric, uint32_t port, const struct counter *counter);
/* These two are false if memory has run out. */
bool counter_clear(const struct fabric *fabric, uint32_t port, const struct counter *counter);
/* It goes on counting from `value`, until it is cleared or restored. */
bool counter_force(const struct fabric *fabric, uint32_t port, const struct counter *counter,
                   uint64_t value);
bool counter_is_forced(const struct fabric *fabric, uint32_t port, const struct counter *counter,
                       uint64_t *value);
/* It shows the port's own count again. */
void counter_restore(const struct fabric *fabric, uint32_t port, const struct counter *counter);

/* `port` is NO_INDEX for a QP that has none yet. */
static inline void hw_count(const struct fabric *fabric, uint32_t port, enum hw_counter counter)
{
	if (port != NO_INDEX)
		fabric->ports[port].hw_counters[counter]++;
}
