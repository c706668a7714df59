/*
 * The supervisor's end of a capture. It has a thread of its own, since the supervisor sends
 * packets too and a sender blocks until the sink has taken them.
 */
#pragma once

#include "link/tap.h"
#include "subnet/fabric.h"

struct capture_sink;

/* Call before the fabric is ready. NULL on failure. The thread blocks all signals. */
struct capture_sink *capture_sink_open(const struct fabric *fabric, struct error *err);
/* Finishes a running capture. Call it before closing the fabric; NULL is harmless. */
void capture_sink_close(struct capture_sink *sink);

/* A file's error in words. */
const char *capture_failure(int error);

struct capture_answer {
	int error; /* EBUSY or ESRCH if a capture is, or is not, running; otherwise the file's */
	uint64_t packets;
};

/*
 * For `softband capture`: TAP_START with an open file, or TAP_STOP with -1. Returns 0 once the
 * sink has answered, or a negative errno.
 */
int capture_sink_ask(int directory, enum tap_verb verb, int file, struct selection ports,
                     struct capture_answer *answer);
