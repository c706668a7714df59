/* RTM_GETROUTE for the host's interfaces. Each reaches its own networks, and has no gateway. */
#pragma once

#include "attach/net/netlink.h"

bool routes_concern(const struct netlink_request *request);
/* As a netlink_family's `answer`. */
int routes_answer(const struct netlink_request *request, struct netlink_reply *reply);
