/*
 * Turns the ring's events into the file's. It remembers only the programs, queues and requests that
 * are live, so its memory does not grow with the trace.
 */
#pragma once

#include "cli/trace/file.h"
#include "loop/trace.h"

struct timeline {
	const struct fabric *fabric;
	struct trace_file file;
	void *programs, *queues, *senders; /* trees of tsearch(3) */
	struct list program_list;
	uint8_t *pids_used; /* a bit for each */
	uint32_t ids;       /* how many tracks, and processes without their own PID, there are */
	struct track faults;
	uint64_t requests, arrows;
	uint32_t last_port; /* whose LID was last looked for */
};

struct program {
	handle_t handle;
	struct track track; /* for its own events */
	struct list link, queues;
};

/* timeline.c */
/* With the file open, and the trace on. It adds the programs and QPs that exist. */
void timeline_open(struct timeline *timeline);
void timeline_add(struct timeline *timeline, const struct trace_event *event);
void timeline_note_drops(struct timeline *timeline, uint64_t dropped);
void timeline_close(struct timeline *timeline);
struct track timeline_track(struct timeline *timeline, uint32_t pid, const char *name);
/* The node of the port that has the LID in a subnet of the adapter `near`, or NO_INDEX. */
uint32_t timeline_node_at(struct timeline *timeline, uint32_t near, uint32_t lid);
struct escaped timeline_name_lid(struct timeline *timeline, uint32_t near, uint32_t lid);

/* requests.c */
void requests_add(struct timeline *timeline, struct program *program,
                  const struct trace_event *event);
/* Ends all the program's requests, for this reason, and forgets its queues. */
void requests_close(struct timeline *timeline, struct program *program, nsec_t time,
                    const char *reason);
