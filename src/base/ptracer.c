#include "base/ptracer.h"

#include "base/lock.h"
#include "base/sys.h"

#include <sys/prctl.h>

/* The kernel keeps one exception for a process, so this is global too. */
static struct {
	struct lock lock;
	_Atomic pid_t process; /* which a child of vfork is not */
	_Atomic unsigned long own;
	_Atomic uint32_t users;
} exception;

static long set(unsigned long tracer)
{
	return sys(prctl, PR_SET_PTRACER, tracer, 0L, 0L, 0L);
}

static void restore(void)
{
	/* The tracer that the program named may have ended. */
	if (set(exception.own) && exception.own)
		set(0);
}

static void enter_child(void)
{
	exception.process = getpid();
	exception.own = 0;
	exception.users = 0;
	lock_release(&exception.lock);
}

__attribute__((constructor)) static void follow_forks(void)
{
	exception.process = getpid();
	pthread_atfork(NULL, NULL, enter_child);
}

void ptracer_allow(void)
{
	lock_acquire(&exception.lock);
	if (exception.users++ == 0)
		set(PR_SET_PTRACER_ANY);
	lock_release(&exception.lock);
}

void ptracer_disallow(void)
{
	lock_acquire(&exception.lock);
	if (--exception.users == 0)
		restore();
	lock_release(&exception.lock);
}

void ptracer_before_exec(void)
{
	if (exception.users && exception.process == getpid())
		restore();
}

void ptracer_after_exec(void)
{
	if (exception.users && exception.process == getpid())
		set(PR_SET_PTRACER_ANY);
}

/* Without the lock, since crash reporters call it from signal handlers. */
long ptracer_set_own(unsigned long tracer)
{
	if (exception.process != getpid())
		return set(tracer);
	exception.own = tracer;
	return exception.users ? set(PR_SET_PTRACER_ANY) : set(tracer);
}
