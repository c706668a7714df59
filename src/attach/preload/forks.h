/* Every way of forking that passes libc, for the sake of mapped regions (mem/mappable.h). */
#pragma once

#include <sys/types.h>

/* From the first registration on. It leads fork's own call of _Fork here. Returns as sys does. */
int forks_watch_libc(void);

/* As libc's syscall, for fork, clone and clone3. */
long forks_syscall(long number, const long words[6]);
