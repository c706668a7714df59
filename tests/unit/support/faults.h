#pragma once

#include "link/fault.h"

/* For the packets between any two hosts. Without a `count` it is never spent. Asserts success. */
void fault_everywhere(const struct fabric *fabric, struct fault_rule rule);
