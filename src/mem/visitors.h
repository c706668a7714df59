/*
 * A visitor is a thread inside a cross-memory call that its program makes itself, as MPI does
 * within a host. The other process's pages must not be switched meanwhile (mem/mappable.h). A
 * visitor may have no device, and so no record, so the process that it visits knows it by its
 * thread ID.
 */
#pragma once

#include "loop/process.h"

/* Round the call. The first waits for a switch that is under way; the second takes its result. */
_Atomic int32_t *visit_begin(const struct fabric *fabric, uint64_t pid_namespace, int32_t pid);
void visit_end(_Atomic int32_t *entry);

/* For a process of our own PID namespace. It forgets visitors that have been killed. */
bool process_has_visitors(struct process_record *process);
