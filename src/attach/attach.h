/* This process's place on the fabric. Nothing is opened until the program first needs it. */
#pragma once

#include "stack/stack.h"

/*
 * Joins as SOFTBAND_HOST at the first call. NULL if that fails or the fabric has been lost.
 * A forked child's first call joins anew and gives another stack. The inherited one stays
 * allocated, with `process.inherited` set, so keep with each object the stack that made it.
 */
struct stack *attach_stack(void);
/* The same, but NULL rather than joining. */
struct stack *attach_joined(void);

/* Enough to read the fabric's hosts and ports: it needs no thread and no supervisor. */
struct view {
	struct fabric fabric;
	uint32_t host;
	const char *directory; /* its path */
};

/* NULL if there is no fabric, or no such host on it. Valid for good, also in a forked child. */
const struct view *attach_view(void);

/* As attach_view, for a program that seeks a device: it is told why there is none. */
const struct view *attach_view_or_warn(void);
/* Gives that reason. False if there is none after all. */
bool attach_explain_no_view(const char *program, struct error *err);
/* Only for the seccomp server, which acts for programs on many hosts in turn. */
void attach_close_view(void);
/*
 * For names and interfaces, which any program may ask about. It may be only the fabric's outline,
 * so that a limit on address space or locked memory is left to the program.
 */
const struct view *attach_names_view(void);

/* True in a child that shares its parent's memory, as after vfork. Costs a system call. */
bool in_vfork_child(void);

/*
 * The lock for the preload's own small tables. It nests, fork never splits it, and nothing that
 * blocks or takes another lock may be called under it.
 */
void attach_lock(void);
void attach_unlock(void);

/* Prints on stderr, once: the program itself could only report that it found no device. */
void attach_warn_no_device(const struct error *err);
