/* The kernel's connection between a program's real socket and the supervisor. */
#pragma once

#include "sdp/sdp.h"

/* Both return the supervisor's end, which does not block, or a negative errno. */

/* Connects `real`, by way of `spare`, which is made to listen and takes no other connection. */
int link_to_socket(int real, int spare, const struct sdp_ends *ends);
/* Connects to the real listener, for a socket that has been accepted. */
int link_to_listener(struct sdp_socket *socket);
