/* The calling thread's return addresses. Equal stacks share one record, which is never freed. */
#pragma once

#include "base/util.h"

enum {
	CALL_STACK_DEPTH = 32
};

struct call_stack {
	uint32_t number; /* in the order of their first appearance; zero for the empty one */
	uint32_t depth;
	uintptr_t frames[CALL_STACK_DEPTH]; /* the innermost first; ours are among them */
};

/* Loads the unwinder, so it must not be called under a lock that a constructor may want. */
void call_stacks_start(void);
/* Never NULL, but empty without an unwinder or memory. It does not call malloc. */
NEVER_INLINE const struct call_stack *call_stack_here(void);
