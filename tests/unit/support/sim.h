/* A real fabric in one process and in virtual time: any number of processes, and no threads. */
#pragma once

#include "stack/stack.h"

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum {
	SIM_PROCESSES_MAX = 32
};

struct sim {
	nsec_t now;
	char path[128];
	int directory;
	struct fabric fabric;
	struct stack *supervisor;
	struct stack *processes[SIM_PROCESSES_MAX];
};

/* `topology` is the text of a file, or NULL for n1 to n4 on one switch. These assert success. */
struct sim *sim_start(const char *topology);
void sim_stop(struct sim *sim);
struct stack *sim_join(struct sim *sim, const char *host);
/* As kill -9: frees the stack, and the supervisor cleans up. */
void sim_kill(struct sim *sim, struct stack *process);
void sim_set(struct sim *sim, const char *host, const char *assignment);

/* Delivers everything that is in flight, while time stands still. */
void sim_settle(struct sim *sim);
/* Moves time to the next timer and settles. False, with no move, if none is due by `limit`. */
bool sim_step(struct sim *sim, nsec_t limit);
void sim_advance(struct sim *sim, nsec_t duration);
