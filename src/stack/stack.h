/* Everything that a process runs, put together: the same in a program and in the supervisor. */
#pragma once

#include "loop/process.h"

struct stack {
	struct fabric fabric;
	struct process process;
	struct hca *hca;
	struct checker *checker; /* NULL unless the fabric is checked */
	struct mads *mads;
	struct sa_client *sa;
	struct cm *cm;
	struct cma *cma;
	struct sdp *sdp;
};

/*
 * For the supervisor and for tests, which call process_service themselves: opens the fabric in
 * `directory` and admits itself. With NO_INDEX for `host` it becomes the fabric's supervisor.
 */
int stack_open(struct stack *stack, int directory, uint32_t host, const nsec_t *virtual_now,
               struct error *err);
/* For the supervisor, with -1: opens the fabric's link type, if it has one. */
int stack_open_link(struct stack *stack, int supervisor, struct error *err);
/* Frees private memory and says nothing to anyone, as if the process had died. */
void stack_close(struct stack *stack);

/* For a program: joins through the supervisor and starts the helper thread, for good. */
int stack_join(struct stack *stack, int directory, const char *host, struct error *err);
/*
 * For a daemon with a loop like the helper's: joins with no helper. Returns the supervisor's
 * socket, whose end of file is the fabric's end.
 */
int stack_join_alone(struct stack *stack, int directory, const char *host, struct error *err);
/* In a forked child. The stack must stay allocated, since inherited objects point into it. */
void stack_after_fork(struct stack *stack);
