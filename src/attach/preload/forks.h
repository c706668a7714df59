/* Every way of forking that passes libc, for the sake of mapped regions (mem/mappable.h). */
#pragma once

#include <sys/types.h>

/* For fork's own call of _Fork, after the fork handlers and under the allocator's locks. */
pid_t inner_fork(void);

/* As libc's syscall, for fork, clone and clone3. */
long forks_syscall(long number, const long words[6]);
