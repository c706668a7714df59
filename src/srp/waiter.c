#include "srp/waiter.h"

#include "base/sys.h"

#include <poll.h>
#include <sys/eventfd.h>

int srp_waiter_open(struct srp_waiter *waiter, struct stack *stack)
{
	*waiter = (struct srp_waiter){ .stack = stack };
	waiter->nudge_fd = (int)sys(eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (waiter->nudge_fd < 0)
		return waiter->nudge_fd;
	const int result =
		channel_create(stack->hca, &waiter->completions, &waiter->completions_fd);

	if (result)
		sys_close(waiter->nudge_fd);
	else
		sys(fcntl, waiter->completions_fd, F_SETFL, (long)O_NONBLOCK);
	return result;
}

void srp_waiter_close(struct srp_waiter *waiter)
{
	channel_destroy(waiter->completions);
	sys_close(waiter->completions_fd);
	sys_close(waiter->nudge_fd);
}

void srp_waiter_nudge(struct srp_waiter *waiter)
{
	if (waiter->asleep)
		sys(write, waiter->nudge_fd, &(uint64_t){ 1 }, sizeof(uint64_t));
	waiter->asleep = false;
}

struct attempt {
	struct condition condition;
	struct member *member;
	struct srp_work *work;
};

static bool try_work(struct condition *condition)
{
	struct attempt *attempt = container_of(condition, struct attempt, condition);

	member_lock(attempt->member);
	const bool worked = attempt->work->poll(attempt->work);

	member_unlock(attempt->member);
	return worked;
}

static void sleep_until(struct srp_waiter *waiter, nsec_t deadline, int other_fd)
{
	struct member *member = &waiter->stack->member;
	struct pollfd watched[] = { { waiter->completions_fd, POLLIN, 0 },
		                    { waiter->nudge_fd, POLLIN, 0 },
		                    { other_fd, POLLIN, 0 } };
	const nsec_t now = clock_now();
	struct timespec timeout = clock_timespec(deadline > now ? deadline - now : 0);
	struct event_sink *sink;
	uint64_t nudges;

	sys(ppoll, watched, ARRAY_SIZE(watched), deadline == NEVER ? NULL : &timeout, NULL, 0L);
	member_note_sleep(member, now, 0);
	if (watched[0].revents)
		channel_take(waiter->completions, waiter->completions_fd, NULL, &sink);
	if (watched[1].revents)
		sys(read, waiter->nudge_fd, &nudges, sizeof(nudges));
}

void srp_waiter_run(struct srp_waiter *waiter, struct srp_work *work, int other_fd)
{
	struct member *member = &waiter->stack->member;
	struct attempt attempt = { { try_work }, member, work };

	if (member_spin(member, &attempt.condition))
		return;
	member_lock(member);
	work->arm(work);
	/* The poll itself may nudge. */
	waiter->asleep = true;
	const bool idle = !work->poll(work) && waiter->asleep;
	const nsec_t deadline = work->deadline(work);

	if (idle) {
		member_unlock(member);
		sleep_until(waiter, deadline, other_fd);
		member_lock(member);
	}
	waiter->asleep = false;
	member_unlock(member);
}
