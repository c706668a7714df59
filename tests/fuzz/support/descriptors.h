/* For the targets whose messages bring file descriptors. */
#pragma once

#include <stddef.h>

enum {
	ATTACHED_MAX = 3 /* one more than any of our messages has */
};

/* How many this process has open. */
unsigned descriptors_open(void);
/* Sends one message, with the first `count` of `fds`. */
void send_with(int socket, const void *bytes, size_t size, const int fds[ATTACHED_MAX],
               unsigned count);
