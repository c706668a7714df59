#pragma once

#include "subnet/fabric.h"

/*
 * Before ports that lack LIDs get cables: makes sure that the built-in manager has LIDs for them,
 * and the switches' tables memory, so that the sweep afterwards cannot fail for want of either.
 */
int sm_make_room(const struct fabric *fabric, uint32_t ports, struct error *err);
