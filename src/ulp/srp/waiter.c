#include "ulp/srp/waiter.h"

#include "base/sys.h"

#include <poll.h>

int srp_waiter_open(struct srp_waiter *waiter, struct stack *stack)
{
	*waiter = (struct srp_waiter){ .stack = stack };
	const int result =
		channel_create(stack->hca, stack->fabric.hosts[stack->process.host].first_adapter,
	                       &waiter->completions, &waiter->completions_fd);

	if (!result)
		sys(fcntl, waiter->completions_fd, F_SETFL, (long)O_NONBLOCK);
	return result;
}

void srp_waiter_close(struct srp_waiter *waiter)
{
	channel_destroy(waiter->completions);
	sys_close(waiter->completions_fd);
}

void srp_waiter_wake(struct srp_waiter *waiter)
{
	if (waiter->asleep)
		channel_interrupt(waiter->completions);
	waiter->asleep = false;
}

struct attempt {
	struct condition condition;
	struct process *process;
	struct srp_work *work;
};

static bool try_work(struct condition *condition)
{
	struct attempt *attempt = container_of(condition, struct attempt, condition);

	process_lock(attempt->process);
	const bool worked = attempt->work->poll(attempt->work);

	process_unlock(attempt->process);
	return worked;
}

static void sleep_until(struct srp_waiter *waiter, nsec_t deadline, int other_fd)
{
	struct process *process = &waiter->stack->process;
	struct pollfd watched[] = { { waiter->completions_fd, POLLIN, 0 },
		                    { other_fd, POLLIN, 0 } };
	const nsec_t now = clock_now();
	struct timespec timeout = clock_timespec(deadline > now ? deadline - now : 0);
	struct event_sink *sink;

	sys(ppoll, watched, ARRAY_SIZE(watched), deadline == NEVER ? NULL : &timeout, NULL, 0L);
	process_note_sleep(process, now, 0);
	if (watched[0].revents)
		channel_take(waiter->completions, waiter->completions_fd, NULL, &sink);
}

void srp_waiter_run(struct srp_waiter *waiter, struct srp_work *work, int other_fd)
{
	struct process *process = &waiter->stack->process;
	struct attempt attempt = { { try_work }, process, work };

	if (process_spin(process, &attempt.condition))
		return;
	process_lock(process);
	work->arm(work);
	/* The poll itself may wake it. */
	waiter->asleep = true;
	const bool idle = !work->poll(work) && waiter->asleep;
	const nsec_t deadline = work->deadline(work);

	if (idle) {
		process_unlock(process);
		sleep_until(waiter, deadline, other_fd);
		process_lock(process);
	}
	waiter->asleep = false;
	process_unlock(process);
}
