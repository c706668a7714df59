/* The process that writes a trace. */
#include "base/sys.h"
#include "cli/allocate.h"
#include "cli/cli.h"
#include "cli/trace/timeline.h"
#include "daemon/daemon.h"
#include "loop/control.h"
#include "transport/tracing.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/prctl.h>

FAILURE(TRACE_UNWRITTEN, "trace",
        "The trace ended early, because its file could not be written: {error:errno}. Start again "
        "with another file.");

#define IDLE_PAUSE (5 * MSEC)

enum {
	BATCH = 1 << 14
};

static volatile sig_atomic_t interrupted;

static void interrupt(UNUSED int number)
{
	interrupted = true;
}

/* Returns how many events it took. */
static uint32_t drain(struct timeline *timeline, struct trace *trace, uint32_t limit)
{
	const struct ring_slot *slot;
	uint32_t count = 0;

	for (; count < limit && (slot = ring_peek(&timeline->fabric->segment, &trace->ring));
	     count++) {
		const struct trace_event *event = (const struct trace_event *)slot;

		/* Older ones came too late for the trace before. */
		if (event->time >= timeline->file.start)
			timeline_add(timeline, event);
		ring_consume(&trace->ring);
	}
	timeline_note_drops(timeline, trace->dropped);
	if (timeline->file.used)
		trace_file_flush(&timeline->file);
	return count;
}

static void turn(const struct fabric *fabric, bool on)
{
	trace_of(fabric)->on = on;
	monitor_all(fabric);
}

static void write_trace(struct timeline *timeline, int supervisor)
{
	const struct fabric *fabric = timeline->fabric;
	struct trace *trace = trace_of(fabric);

	while (ring_peek(&fabric->segment, &trace->ring))
		ring_consume(&trace->ring);
	trace->dropped = 0;
	turn(fabric, true);
	timeline_open(timeline);
	trace->started = true;
	daemon_announce_ready();
	while (trace->on && !interrupted && !timeline->file.error &&
	       control_await(supervisor, POLLIN,
	                     drain(timeline, trace, BATCH) < BATCH ? IDLE_PAUSE : 0) < 0)
		continue;
	turn(fabric, false);
	drain(timeline, trace, trace->ring.mask);
	timeline_close(timeline);
	trace_file_close(&timeline->file);
	if (timeline->file.error)
		journal_add(fabric, NO_INDEX, TRACE_UNWRITTEN, timeline->file.error);
	trace->error = timeline->file.error;
	trace->requests = timeline->requests;
	trace->reported_drops = timeline->file.dropped;
	trace->finished = true;
}

int cmd_write_trace(int argc, UNUSED char **argv)
{
	static struct timeline timeline;
	const struct fabric *fabric = argc == 2 ? cli_open_fabric() : NULL;
	struct trace *trace = fabric ? trace_of(fabric) : NULL;

	if (!trace || trace->started || flock(fabric->segment.fd, LOCK_EX) < 0)
		return cli_usage("write-trace", "only `trace start` starts this");
	const int supervisor = control_connect(fabric->directory);

	if (supervisor < 0)
		return cli_fail("the fabric is not up");
	prctl(PR_SET_NAME, "softband");
	signal(SIGTERM, interrupt);
	signal(SIGINT, interrupt);
	signal(SIGHUP, interrupt);
	timeline.fabric = fabric;
	const int result = trace_file_open(&timeline.file, trace->path);

	if (result)
		return cli_fail("cannot write %s: %s", trace->path, strerror(-result));
	write_trace(&timeline, supervisor);
	return EXIT_SUCCESS;
}
