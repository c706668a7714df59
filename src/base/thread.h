/* Threads of ours, in a process that may be someone else's. */
#pragma once

#include <pthread.h>

/* It blocks every signal from its first instruction. With NULL for `thread` it is detached. */
int thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument);
