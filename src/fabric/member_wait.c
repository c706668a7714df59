/*
 * Who attends to a member's inbox. A sender wakes as few threads as it can: none if one is
 * spinning, else those of the program that are blocked in our calls, else the helper. While a
 * program keeps coming back for its mail, the helper patrols instead of being woken for what falls
 * between two waits.
 */
#include "base/sys.h"
#include "fabric/bell.h"
#include "fabric/inbox.h"
#include "fabric/source.h"

#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>

/* A wake-up costs about as much as the longest spin. */
#define SPIN_MAX (50 * USEC)
#define SPIN_MIN (4 * USEC)
/* When to yield, for a peer that may share our CPU: at once if the last yield ran somebody. */
#define SPIN_SHARING USEC
#define SPIN_ALONE (12 * USEC)
#define FRUITFUL_YIELD (3 * USEC)
/* A yield this long went to a busy stranger, who will not hand the CPU back as a waker would. */
#define CROWDED_YIELD (500 * USEC)
#define CROWDED_TIME (100 * MSEC)
#define PATROL_PERIOD (500 * USEC)

enum {
	PATROL_TRAFFIC = 8 /* messages, and waits, in each period */
};

static bool has_mail(const struct member *member)
{
	uint32_t position = member->shared->inbox.head;

	return ring_next_unread(member->fabric, &member->shared->inbox, &position);
}

static void ring_doorbell(struct bells *bells, struct member_record *record)
{
	uint32_t naps = record->helper_naps;

	/* Ring first: if we die between the two steps, the next sender rings again. */
	if (naps & 1 && bell_ring(bells, POOL_MEMBER, record_handle(&record->record), 0))
		atomic_compare_exchange_strong(&record->helper_naps, &naps, naps + 1);
}

void member_rouse_helper(struct member *member, struct member_record *record)
{
	ring_doorbell(member->bells, record);
}

static void wake_sleepers(struct member_record *record)
{
	record->bell++;
	if (record->sleepers)
		sys(futex, &record->bell, FUTEX_WAKE, INT_MAX);
}

void member_rouse(struct member *member, struct member_record *record)
{
	if (record->spinners)
		return;
	if (record->sleepers)
		wake_sleepers(record);
	else if (!record->helper_patrols)
		member_rouse_helper(member, record);
}

void member_wake_waiters(struct member *member)
{
	if (!member->forsaken)
		wake_sleepers(member->shared);
}

void members_alert(const struct fabric *fabric, uint32_t host)
{
	struct bells *bells = bells_open(fabric);

	if (!bells)
		return;
	pool_for_each(struct member_record, record, fabric, POOL_MEMBER)
		if (host == NO_INDEX || record->host == host)
			ring_doorbell(bells, record);
	bells_close(bells);
}

int member_doorbell(const struct member *member)
{
	return member->doorbell;
}

nsec_t member_idle(struct member *member)
{
	/* Until the deadline is known, any new timer must ring. */
	member->helper_wakes_at = NEVER;
	member->shared->helper_naps |= 1;
	const nsec_t deadline = member_deadline(member), now = member_now(member);

	member->helper_wakes_at = deadline;
	if (deadline <= now || has_mail(member) ||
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

/* Stops attending, and makes sure that nothing which came meanwhile is left lying. */
static void withdraw(struct member *member, _Atomic uint32_t *attendants)
{
	--*attendants;
	if (has_mail(member) && !member->shared->spinners) {
		member_service(member);
		if (has_mail(member))
			member_rouse(member, member->shared);
	}
}

static void yield(struct member *member, nsec_t since)
{
	sched_yield();
	const nsec_t now = clock_now();

	atomic_store_explicit(&member->shares_cpu, now - since > FRUITFUL_YIELD,
	                      memory_order_relaxed);
	if (now - since > CROWDED_YIELD)
		member->crowded_until = now + CROWDED_TIME;
}

bool member_spin(struct member *member, struct condition *condition)
{
	const nsec_t budget = MAX(member->spin_budget, SPIN_MIN), start = clock_now();
	const bool crowded = start < member->crowded_until;
	const nsec_t yield_after = member->shares_cpu ? SPIN_SHARING : MIN(SPIN_ALONE, budget / 2);
	bool held = condition->holds(condition);

	if (held || member->forsaken)
		return held;
	member->shared->spinners++;
	for (nsec_t spent = 0; !held && spent < (crowded ? SPIN_MIN : budget);
	     spent = clock_now() - start) {
		if (ring_has_news(member->fabric, &member->shared->inbox))
			member_service(member);
		else if (spent > yield_after && !crowded)
			yield(member, start + spent);
		else
			cpu_relax();
		if (unlikely(member->source))
			source_poll(member, false);
		held = condition->holds(condition);
	}
	atomic_store_explicit(&member->spins, held ? member->spins + 1 : 0, memory_order_relaxed);
	/* The thread may now sleep where only the helper can wake it. */
	if (!held)
		member->shared->helper_patrols = false;
	withdraw(member, &member->shared->spinners);
	member->spin_budget = (uint32_t)(held ? MIN(2 * budget, SPIN_MAX) : budget - budget / 4);
	return held || condition->holds(condition);
}

bool member_linger(struct member *member, struct condition *condition, nsec_t duration)
{
	const nsec_t start = clock_now();

	for (nsec_t now = start; !condition->holds(condition); now = clock_now()) {
		if (now - start > duration || now < member->crowded_until)
			return false;
		yield(member, now);
		if (unlikely(member->source))
			source_poll(member, false);
	}
	return true;
}

static void abandon_sleep(void *argument)
{
	struct member *member = argument;

	member->shared->sleepers--;
	member_rouse(member, member->shared);
}

static int sleep_on_bell(struct member *member, uint32_t bell, nsec_t deadline)
{
	const struct timespec until = clock_timespec(deadline);
	volatile long result;

	pthread_cleanup_push(abandon_sleep, member);
	result = sys_cancellable(futex, &member->shared->bell, FUTEX_WAIT_BITSET, bell,
	                         deadline == NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
	pthread_cleanup_pop(false);
	return result == -EAGAIN ? 0 : (int)result;
}

int member_wait(struct member *member, struct condition *condition, nsec_t deadline)
{
	int result = 0;

	if (member_spin(member, condition))
		return 0;
	if (member->forsaken)
		return -EIO;
	const nsec_t start = clock_now();

	if (unlikely(member->source))
		source_leave(member);
	while (!condition->holds(condition)) {
		if (result)
			return result;
		member->shared->sleepers++;
		const uint32_t bell = member->shared->bell;

		if (!has_mail(member) && !condition->holds(condition))
			result = sleep_on_bell(member, bell, deadline);
		withdraw(member, &member->shared->sleepers);
		/* A spinner cannot be relied on: its condition may be waiting for this very call.
		 */
		if (has_mail(member))
			member_service(member);
	}
	member_note_sleep(member, clock_now() - start);
	return 0;
}

void member_note_sleep(struct member *member, nsec_t duration)
{
	/* A sleep this short means that the peer is busy with us: spinning would have paid. */
	if (duration < 2 * SPIN_MAX)
		member->spin_budget = SPIN_MAX;
}

struct patrol {
	nsec_t since;
	uint32_t spins, messages;
};

/* How long the helper may sleep. Call member_idle afterwards, for mail that counted on a patrol. */
static nsec_t plan_patrol(struct member *member, struct patrol *last)
{
	const struct patrol now = { clock_now(), member->spins, member->shared->inbox.head };
	const uint64_t periods = (now.since - last->since) / PATROL_PERIOD;

	if (periods) {
		member->shared->helper_patrols =
			MIN(now.spins - (now.spins < last->spins ? 0 : last->spins),
		            now.messages - last->messages) >= PATROL_TRAFFIC * periods;
		*last = now;
	}
	return member->shared->helper_patrols ? PATROL_PERIOD : NEVER;
}

static void *help(void *argument)
{
	struct member *member = argument;
	struct pollfd watched[] = { { .fd = member->doorbell, .events = POLLIN },
		                    { .fd = member->supervisor_socket, .events = POLLRDHUP },
		                    { .fd = -1, .events = POLLIN } };
	struct patrol patrol = { 0 };

	pthread_setname_np(pthread_self(), "softband");
	member_live_here(member);
	member_wake_waiters(member);
	for (;;) {
		const nsec_t look_in = member->source ? source_tend(member) : NEVER;
		const nsec_t patrol_in = plan_patrol(member, &patrol), due_in = member_idle(member);
		const nsec_t idle = MIN(due_in, patrol_in), pause = MIN(idle, look_in);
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
		/* A look at a polling program must not cost it the lock. */
		if (pause == idle || watched[0].revents)
			member_service(member);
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
	pthread_attr_t attributes;
	pthread_t thread;
	sigset_t all;
	int cancellable;

	member->supervisor_socket = supervisor_socket;
	sigfillset(&all);
	pthread_attr_init(&attributes);
	pthread_attr_setsigmask_np(&attributes, &all);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	const int code = pthread_create(&thread, &attributes, help, member);

	pthread_attr_destroy(&attributes);
	if (code)
		return fail(err, code, "cannot start softband's helper thread: %s", strerror(code));
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
	while (member_wait(member, &birth.condition, NEVER))
		continue;
	pthread_setcancelstate(cancellable, NULL);
	return 0;
}
