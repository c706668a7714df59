/* A message on a Unix socket that brings descriptors with it. */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

enum {
	PARCEL_FDS = 2
};

/* Negative where absent. Those that are present come first. */
struct parcel {
	int fds[PARCEL_FDS];
};

#define PARCEL_EMPTY ((struct parcel){ { -1, -1 } })

/* The result is the body's size, or a negative errno. What is received closes on exec. */
ssize_t parcel_send(int socket, struct iovec body, struct parcel parcel, int flags);
ssize_t parcel_receive(int socket, struct iovec body, struct parcel *parcel, int flags);
void parcel_close(struct parcel parcel);
