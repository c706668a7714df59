/* Counters and counts, for `softband status`. */
#include "cm/conn.h"

static const char *const counter_names[CM_COUNTERS] = {
	[CM_COUNT_REQS_SENT] = "reqs_sent",
	[CM_COUNT_REQS_RECEIVED] = "reqs_received",
	[CM_COUNT_ESTABLISHED] = "established",
	[CM_COUNT_VETOES_SENT] = "vetoes_sent",
	[CM_COUNT_RETRIES] = "retries",
	[CM_COUNT_REMEMBERED] = "remembered",
	[CM_COUNT_RESENT] = "resent",
	[CM_COUNT_TIMEOUTS] = "timeouts",
	[CM_COUNT_DUPLICATES] = "duplicates",
	[CM_COUNT_STALE] = "stale",
	[CM_COUNT_BACKLOG_DROPS] = "backlog_drops",
	[CM_COUNT_UNEXPECTED] = "unexpected",
	[CM_COUNT_MALFORMED] = "malformed",
};

struct cm_host_counters *counters_open(const struct fabric *fabric)
{
	return segment_area(&fabric->segment, AREA_CM_COUNTERS,
	                    fabric->root->host_room * sizeof(struct cm_host_counters));
}

const char *cm_counter_name(enum cm_counter counter)
{
	return counter_names[counter];
}

uint64_t cm_counter(const struct fabric *fabric, uint32_t host, enum cm_counter counter)
{
	const struct cm_host_counters *counters = counters_open(fabric);

	return counters ? counters[host].values[counter] : 0;
}

struct cm_totals cm_totals(const struct fabric *fabric, uint32_t host)
{
	struct cm_totals totals = { 0 };

	pool_for_each(struct listener_record, listener, &fabric->segment, POOL_CM_LISTENER)
		totals.listeners += host == NO_INDEX || listener->service.host == host;
	pool_for_each(struct cm_conn, conn, &fabric->segment, POOL_CM_CONN) {
		const enum cm_state state = conn->state;

		if (state == CM_IDLE ||
		    (host != NO_INDEX && fabric->nodes[conn->node].host != host))
			continue;
		if (conn_is_established(conn))
			totals.established++;
		else if (state >= CM_DREQ_SENT && state <= CM_TIMEWAIT)
			totals.closing++;
		else
			totals.connecting++;
	}
	return totals;
}
