#include "faults.h"

#include "sim.h"

void fault_everywhere(const struct fabric *fabric, struct fault_rule rule)
{
	rule.from = rule.to = EVERY_PORT;
	rule.count = rule.count ?: FAULT_ALWAYS;
	assert_int_equal(faults_add(fabric, &rule, NULL), 0);
}
