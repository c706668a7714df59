/*
 * Keeps the fabric's lease open in a program that closes everything. Every program has the lease,
 * so unlike a kept descriptor it gives way when its number is wanted.
 */
#pragma once

#include <stdbool.h>

/* For the constructor: takes the lease again if a parent closed it. */
void lease_guard_start(void);
/* The lease's descriptor if that is from `first` to `last`, or else -1. */
int lease_guard_find(unsigned first, unsigned last);
/* Call before `fd` is replaced. */
void lease_guard_vacate(int fd);
/* The number that it last had, or -1, without a look at the descriptor. */
int lease_guard_number(void);
