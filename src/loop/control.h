/* The supervisor's socket. */
#pragma once

#include "base/clock.h"
#include "shm/pool.h"
#include "subnet/fabric.h"

#include <errno.h>

/*
 * Becomes a process on `host`. Returns a close-on-exec socket, which the process keeps: its end of
 * file tells each side that the other has gone.
 */
int control_join(int directory, handle_t *process, uint32_t host, struct error *err);

/* The protocol between the commands and the supervisor. */

#define CONTROL_SOCKET "control"
/* A supervisor that takes longer than this to answer is taken to be stopped. */
#define CONTROL_TIMEOUT (5 * SEC)

/* The verbs and the message keep their layout in every version. */
enum control_verb {
	CONTROL_PING = 1, /* the answer is an enum fabric_use */
	CONTROL_JOIN = 2, /* the argument is a host; the answer a handle, or zero if refused */
	CONTROL_END_IF_IDLE = 3, /* from the holder of the directory's lock; answers 1 if it ends */
	CONTROL_END = 4,         /* as CONTROL_END_IF_IDLE, but whether idle or not */
	CONTROL_LINK = 5,        /* for the link type's `serve` */
	CONTROL_CHANGE = 6,      /* longer, and so is its answer: see daemon/supervisor/changes.h */
	CONTROL_CHANGE_DONE = 7, /* has no answer */
	/*
	 * The supervisor passes these two on, with their descriptor, to the process that the
	 * argument names, and names the sender there instead. Neither has an answer. See
	 * mem/page_sharing.h.
	 */
	CONTROL_ASK_PAGE_FILE = 8,
	CONTROL_PAGE_FILE = 9,
};

DECLARE_ID(MESSAGE_PASSED_ON); /* one of those waits in the process's socket */

enum fabric_use {
	FABRIC_IN_USE = 0,   /* or it stays until `down` */
	FABRIC_IDLE = 1,     /* automatic, and its last program has ended */
	FABRIC_UNLEASED = 2, /* idle but for some processes, which may be our own daemons */
};

struct control_message {
	uint32_t verb, value;
};

/* Returns a listening, non-blocking socket. */
int control_listen(int directory);
/* Returns a connected socket; -ENOENT or -ECONNREFUSED if no supervisor lives. */
int control_connect(int directory);
/* Listen on, and connect to, another socket in the directory. */
int control_listen_at(int directory, const char *name);
int control_connect_at(int directory, const char *name);
/* -ETIMEDOUT if the supervisor lives but does not answer, -ECONNRESET if it has gone. */
int control_ask(int socket, enum control_verb verb, uint32_t argument, nsec_t timeout,
                uint32_t *answer);

/* Waits for the poll events, or for the other end to go. Returns 0 or -ETIMEDOUT. */
int control_await(int socket, short events, nsec_t timeout);

/* Whether a failure to connect or ask means that no supervisor lives. */
static inline bool control_found_nobody(int result)
{
	return result == -ENOENT || result == -ECONNREFUSED || result == -ECONNRESET;
}
