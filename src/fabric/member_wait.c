/*
 * Who attends to a member's inbox. A sender wakes as few threads as it can: none if one is
 * spinning, else those of the program that are blocked in our calls, else the helper.
 */
#include "base/sys.h"
#include "fabric/bell.h"
#include "fabric/inbox.h"
#include "fabric/source.h"

#include <limits.h>
#include <sched.h>

/* A wake-up costs about as much as the longest spin. */
#define SPIN_MAX (50 * USEC)
#define SPIN_MIN (4 * USEC)
/* When to yield, for a peer that may share our CPU: at once if the last yield ran somebody. */
#define SPIN_SHARING USEC
#define SPIN_ALONE (12 * USEC)
#define FRUITFUL_YIELD (3 * USEC)
/*
 * After so long a yield, or so late a wake-up, we share a CPU with busy strangers. Spinning and
 * yielding would cost us the scheduler's favour, which is what makes a sleeper's wake-up quick.
 */
#define CROWDED_YIELD (500 * USEC)
#define CROWDED_WAKE MSEC
#define CROWDED_TIME (100 * MSEC)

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
	else if (record->patrol != PATROL_ON)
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

/* Stops attending, and makes sure that nothing which came meanwhile is left lying. */
static void withdraw(struct member *member, _Atomic uint32_t *attendants)
{
	--*attendants;
	if (inbox_has_mail(member) && !member->shared->spinners) {
		member_service(member);
		if (inbox_has_mail(member))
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

static void change_patrol(struct member_record *record, uint8_t from, enum patrol to)
{
	if (record->patrol == from)
		atomic_compare_exchange_strong(&record->patrol, &from, to);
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
	atomic_store_explicit(&member->spins, member->spins + held, memory_order_relaxed);
	/* The thread may now sleep where only the helper can wake it. */
	change_patrol(member->shared, held ? PATROL_TOO_SLOW : PATROL_ON,
	              held ? PATROL_ON : PATROL_TOO_SLOW);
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

		if (!inbox_has_mail(member) && !condition->holds(condition))
			result = sleep_on_bell(member, bell, deadline);
		withdraw(member, &member->shared->sleepers);
		/* A spinner cannot be relied on: its condition may be waiting for this very call.
		 */
		if (inbox_has_mail(member))
			member_service(member);
	}
	member_note_sleep(member, start, 0);
	return 0;
}

void member_note_sleep(struct member *member, nsec_t start, nsec_t rung_at)
{
	const nsec_t now = clock_now();

	/* A sleep this short means that the peer is busy with us: spinning would have paid. */
	if (now - start < 2 * SPIN_MAX)
		member->spin_budget = SPIN_MAX;
	else if (rung_at > start && rung_at + CROWDED_WAKE < now)
		member->crowded_until = now + CROWDED_TIME;
}
