#include "cli/cm_events.h"

#include "base/util.h"

const char *cm_event_name(uint32_t event)
{
	static const char *const names[] = {
		"ADDR_RESOLVED",     "ADDR_ERROR",       "ROUTE_RESOLVED", "ROUTE_ERROR",
		"CONNECT_REQUEST",   "CONNECT_RESPONSE", "CONNECT_ERROR",  "UNREACHABLE",
		"REJECTED",          "ESTABLISHED",      "DISCONNECTED",   "DEVICE_REMOVAL",
		"MULTICAST_JOIN",    "MULTICAST_ERROR",  "ADDR_CHANGE",    "TIMEWAIT_EXIT",
		"ADDRINFO_RESOLVED", "ADDRINFO_ERROR",   "USER",           "INTERNAL",
	};

	return event < ARRAY_SIZE(names) ? names[event] : "UNKNOWN";
}
