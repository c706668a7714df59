/* The functions that this library stands in front of. */
#pragma once

#include "base/interpose.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Fortified programs call this, but libc declares it only to such programs. */
int __open_2(const char *path, int flags);

#define NEXT_FUNCTIONS(X) X(open) X(__open_2) X(fstat) X(write) X(ioctl) X(close)

struct next {
#define NEXT_POINTER(name) typeof(name) *name;
	NEXT_FUNCTIONS(NEXT_POINTER)
#undef NEXT_POINTER
};

/* libc's, or those of a later preload: a fabric's devices serve as well as real ones. */
const struct next *next(void);
