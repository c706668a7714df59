#include "base/lock.h"

#include "base/clock.h"
#include "base/sys.h"

#include <sched.h>

enum {
	SPINS = 200,
	YIELDS = 50,
};

void lock_pause(uint64_t tries)
{
	const struct timespec nap = clock_timespec(20 * USEC);

	if (tries < SPINS)
		cpu_relax();
	else if (tries < SPINS + YIELDS)
		sched_yield();
	else
		sys(nanosleep, &nap, NULL);
}

void lock_contend(struct lock *lock)
{
	for (uint64_t tries = 0; lock->held || atomic_exchange(&lock->held, true); tries++)
		lock_pause(tries);
}
