/* For --expect-traffic, the processes of a job leave marks in the directory ENV_TRAFFIC. */
#pragma once

#include "base/util.h"

#define ENV_TRAFFIC "SOFTBAND_TRAFFIC"

enum traffic_mark {
	TRAFFIC_CONNECTED,     /* a QP has been connected, or made ready to send */
	TRAFFIC_CONNECTED_MPI, /* the same, by a program that has loaded an MPI */
	TRAFFIC_CROSSED,       /* packets have been counted on a cable */
	TRAFFIC_LOOPED,        /* or from a port to itself */
	TRAFFIC_MARKS,
};

extern const char *const traffic_mark_names[TRAFFIC_MARKS];

/* Only a process's first call for each mark costs anything. */
void traffic_note(enum traffic_mark mark);
void traffic_note_connected(void);
/* Each time. */
void traffic_leave_mark(enum traffic_mark mark);
