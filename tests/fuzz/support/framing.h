#pragma once

#include "input.h"

/* Reads the bytes as a native packet and as a RoCEv2 one. What decodes must encode again. */
void check_framing(struct input bytes);
