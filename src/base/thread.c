#include "base/thread.h"

#include <signal.h>

int thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
	pthread_attr_t attributes;
	pthread_t detached;
	sigset_t all;

	sigfillset(&all);
	pthread_attr_init(&attributes);
	if (!thread)
		pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	const int code = pthread_attr_setsigmask_np(&attributes, &all)
	                         ?: pthread_create(thread ?: &detached, &attributes, run, argument);

	pthread_attr_destroy(&attributes);
	return -code;
}
