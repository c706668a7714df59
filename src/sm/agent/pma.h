/* The performance management agent of every adapter and switch. Any process may run it. */
#pragma once

#include "subnet/fabric.h"

/* Replaces the data of a Get or a Set that has reached `port`, and returns the status. */
uint16_t pma_answer(const struct fabric *fabric, uint32_t port, uint8_t mad[MAD_SIZE]);
