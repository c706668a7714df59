/*
 * The failure points of `softband explore`, inside a program. On any other fabric these do nothing.
 * None calls malloc or changes errno.
 */
#pragma once

#include "loop/process.h"
#include "report/finding_log.h"

#include <netinet/in.h>

#define PORT_POINTS (POINT_BIT(POINT_PORT_DOWN) | POINT_BIT(POINT_PORT_FLAP))

/* NULL unless the fabric is explored. */
static inline struct point_log *points_of(const struct fabric *fabric)
{
	return unlikely(fabric->findings) && fabric->findings->points.on ? &fabric->findings->points
	                                                                 : NULL;
}

/* NULL unless the run's fault is this one, and has come that far. */
static inline struct point_log *points_at(const struct fabric *fabric, enum point_fault fault,
                                          enum strike strike)
{
	struct point_log *log = points_of(fabric);

	return log && log->target.fault == fault && log->strike == strike ? log : NULL;
}

/* Counts an occurrence of each of `faults` at the caller's site. Returns the one that is due. */
enum point_fault points_pass(struct process *process, const char *operation, uint32_t faults);
/* A site with one fault, which the caller brings about: returns -code if it is due, or zero. */
NEVER_INLINE int points_fail(struct process *process, enum point_fault fault, const char *operation,
                             int code);

/* The faults that can befall another process, which may be zero for an unknown one. */
uint32_t points_of_peer(const struct process *process, handle_t peer);
/* Has the command apply the fault that is due to `port` or `peer`, and waits until it has. */
void points_request(struct process *process, uint32_t port, handle_t peer);

/* How long to wait for an answer that the fault has made impossible: `usual`, or much less. */
nsec_t points_shorten(const struct fabric *fabric, nsec_t usual);

/* The program has been shown a failure. */
void points_note_failure(const struct process *process);
void points_note_exit(const struct process *process, int status);
/* Any process has bound a socket of the kernel's. */
void points_note_bind(const struct sockaddr *address, socklen_t size);
