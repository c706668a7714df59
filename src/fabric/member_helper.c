/*
 * The helper thread, which attends to the inbox and the timers when no thread of the program does.
 * While a program keeps coming back for its mail, the helper patrols instead of being woken for
 * what falls between two waits.
 */
#include "base/sys.h"
#include "base/thread.h"
#include "fabric/inbox.h"
#include "fabric/source.h"

#include <poll.h>
#include <string.h>

#define PATROL_PERIOD MSEC

enum {
	PATROL_TRAFFIC = 12 /* messages, and waits, in each period */
};

int member_doorbell(const struct member *member)
{
	return member->doorbell;
}

nsec_t member_idle(struct member *member)
{
	const nsec_t now = member_now(member);

	member->shared->helper_naps |= 1;
	const nsec_t deadline = member_plan_wake(member, now);

	if (deadline <= now || (member->shared->patrol != PATROL_ON && inbox_has_mail(member)) ||
	    member->config_epoch != member->fabric->root->config_epoch)
		return 0;
	return deadline == NEVER ? NEVER : deadline - now;
}

void member_woken(struct member *member)
{
	uint64_t tokens[32];

	member->shared->helper_naps = (member->shared->helper_naps | 1) + 1;
	sys(read, member->doorbell, tokens, sizeof(tokens));
}

struct traffic {
	nsec_t since;
	uint32_t spins, messages;
};

/* How long the helper may sleep. Call member_idle afterwards, for mail that counted on a patrol. */
static nsec_t plan_patrol(struct member *member, struct traffic *last)
{
	const struct traffic now = { clock_now(), member->spins, member->shared->inbox.head };
	const uint64_t periods = (now.since - last->since) / PATROL_PERIOD;

	if (periods) {
		if (MIN(now.spins - last->spins, now.messages - last->messages) <
		    PATROL_TRAFFIC * periods)
			member->shared->patrol = PATROL_OFF;
		else if (member->shared->patrol == PATROL_OFF)
			member->shared->patrol = PATROL_TOO_SLOW; /* until a spin pays */
		*last = now;
	}
	return member->shared->patrol == PATROL_OFF ? NEVER : PATROL_PERIOD;
}

/* A program that is busy with its mail must not be made to queue for the lock. */
static void look_in_on_program(struct member *member)
{
	if (member->shared->spinners || !inbox_has_mail(member) ||
	    pthread_mutex_trylock(&member->lock))
		return;
	member_service(member);
	member_unlock(member);
}

static void *help(void *argument)
{
	struct member *member = argument;
	struct pollfd watched[] = { { .fd = member->doorbell, .events = POLLIN },
		                    { .fd = member->supervisor_socket, .events = POLLRDHUP },
		                    { .fd = -1, .events = POLLIN } };
	struct traffic traffic = { 0 };

	pthread_setname_np(pthread_self(), "softband");
	member_live_here(member);
	member_wake_waiters(member);
	for (;;) {
		const nsec_t look_in = member->source ? source_tend(member) : NEVER;
		const nsec_t patrol_in = plan_patrol(member, &traffic),
			     due_in = member_idle(member);
		const nsec_t pause = MIN(MIN(due_in, patrol_in), look_in);
		struct timespec timeout = clock_timespec(pause);

		watched[2].fd = member->source && look_in == NEVER ? member->source->fd : -1;
		sys(ppoll, watched, ARRAY_SIZE(watched), pause == NEVER ? NULL : &timeout, NULL,
		    0L);
		member_woken(member);
		if (watched[1].revents) {
			watched[1] = (struct pollfd){ .fd = -1 };
			member_lose_fabric(member);
		}
		if (watched[0].revents & POLLNVAL)
			watched[0].fd = -1;
		if (pause == due_in || watched[0].revents)
			member_service(member);
		else if (pause == patrol_in)
			look_in_on_program(member);
	}
	return NULL;
}

struct birth {
	struct condition condition;
	const struct member_record *record;
};

static bool is_born(struct condition *condition)
{
	return container_of(condition, struct birth, condition)->record->joined;
}

int member_start_helper(struct member *member, int supervisor_socket, struct error *err)
{
	struct birth birth = { { is_born }, member->shared };
	int cancellable;

	member->supervisor_socket = supervisor_socket;
	const int code = -thread_start(NULL, help, member);

	if (code)
		return fail(err, code, "cannot start softband's helper thread: %s",
		            error_of_start(code));
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
	while (member_wait(member, &birth.condition, NEVER))
		continue;
	pthread_setcancelstate(cancellable, NULL);
	return 0;
}
