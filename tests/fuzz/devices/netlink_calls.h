/* The netlink half of fuzz_uverbs. */
#pragma once

#include "fuzz/support/input.h"

/* Opens a socket, spends all the input on it, and closes it. */
void use_netlink(struct input input);
/* Each seed starts with `lead`. */
void seed_netlink(uint8_t lead);
