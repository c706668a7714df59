#include "cli/explore/faults.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "link/fault_names.h"

#include <inttypes.h>
#include <stdio.h>

const struct fault_words fault_words[POINT_FAULTS] = {
	[POINT_VERB] = { "verb", "failed with " },
	[POINT_CM_CALL] = { "cm-call", "failed with " },
	[POINT_RESOLVE] = { "resolve", "ended in an error event with " },
	[POINT_REQUEST] = { "request", "posted a request that completed with " },
	[POINT_RECEIVE] = { "receive", "posted a message whose receive completed with " },
	[POINT_DROP] = { "drop", "was lost once" },
	[POINT_DROP_ALL] = { "drop-all", "was lost, and so was each repeat" },
	[POINT_REJECT] = { "reject", "was rejected" },
	[POINT_VETO] = { "veto", "was vetoed for its MTU" },
	[POINT_PORT_DOWN] = { "port-down", "found its port down for good" },
	[POINT_PORT_FLAP] = { "port-flap", "found its port down for a moment" },
	[POINT_KILL] = { "kill", "came just after the peer was killed" },
	[POINT_STALL] = { "stall", "came just after the peer was stopped for a while" },
	[POINT_POWER] = { "power", "came just after the peer's host lost power" },
};

enum point_fault fault_by_name(const char *name)
{
	for (enum point_fault fault = POINT_NONE + 1; fault < POINT_FAULTS; fault++)
		if (strcasecmp(name, fault_words[fault].name) == 0)
			return fault;
	return POINT_NONE;
}

/* The log is in a buggy program's memory, so its texts may lack an end. */
#define BOUNDED(text) (int)sizeof(text), text

char *point_name(const struct point *point, const struct logged_site *site)
{
	return formatted("%s/%.*s/%.*s/%0*" PRIx64 "/%" PRIu64, fault_words[point->fault].name,
	                 BOUNDED(site->origin.host), BOUNDED(site->operation), SITE_KEY_BITS / 4,
	                 point->site, point->occurrence);
}

bool point_parse(const char *name, struct point *point)
{
	char fault[16], site[SITE_KEY_BITS / 4 + sizeof("0x")] = "0x", occurrence[24], extra;

	if (sscanf(name, " %15[^/]/%*[^/]/%*[^/]/%10[0-9a-fA-F]/%23[0-9] %c", fault, site + 2,
	           occurrence, &extra) != 3)
		return false;
	point->fault = fault_by_name(fault);
	return point->fault && text_to_number(site, UINT64_MAX, &point->site) &&
	       text_to_number(occurrence, UINT64_MAX, &point->occurrence) && point->occurrence;
}

char *point_describe(const struct point_log *log)
{
	const struct logged_site *site = log->sites;
	const enum point_fault fault = log->target.fault;
	const char *error = fault <= POINT_RESOLVE   ? strerrorname_np(log->error)
	                    : fault <= POINT_RECEIVE ? vocabulary_word(&fault_statuses, log->error)
	                                             : NULL;

	return formatted("In %.*s on %.*s, %.*s (occurrence %" PRIu64 ") %s%s.",
	                 BOUNDED(site->origin.program), BOUNDED(site->origin.host),
	                 BOUNDED(site->operation), log->target.occurrence,
	                 fault_words[fault].effect, error ?: "");
}
