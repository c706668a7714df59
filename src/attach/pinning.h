/* Tells the adapter of each call that is about to change registered memory (mem/pin.h). */
#pragma once

#include "mem/pin.h"

/* Before a region is registered. Call nothing else here until then. */
void pinning_start(struct memory *memory);

/* NULL unless this process's regions may become mappable. */
struct memory *pinning_mappable_memory(void);

/* A system call that is under way. */
struct mapping_call {
	long number;
	const long *arguments;
	size_t count;
	struct page_change changes[3];
};

/* In place of a number. */
#define SYS_sbrk (-1L)

/* Takes any number. If true, make the call and pass libc's result to the end. Both keep errno. */
bool mapping_call_begin(struct mapping_call *call, long number, const long arguments[6],
                        bool inside_libc);
void mapping_call_end(struct mapping_call *call, long result);

/* For pages that are to go later, unseen, and that must be left in place until then. */
void pinning_keep_copy(uintptr_t address, size_t size, const char *cause);

/* What to give madvise instead. */
int pinning_advice(uintptr_t start, size_t length, int advice);

/* preload/mappings.c */
int mappings_watch_libc(void);
/* As libc's syscall, which UCX, Open MPI and libfabric use in the functions that they patch. */
long mappings_syscall(long number, long words[6]);
