/*
 * How long a waiting thread spins, and how it makes way for a peer on its own CPU. sched_yield is
 * not enough for that: it does not reach another cgroup, or under autogroup another session.
 */
#include "base/sys.h"
#include "loop/inbox.h"
#include "loop/source.h"

#include <sched.h>

/* A wake-up costs about as much as the longest spin. */
#define SPIN_MAX (50 * USEC)
#define SPIN_MIN (4 * USEC)
/* When to yield, for a peer that may share our CPU: at once if the last yield ran somebody. */
#define SPIN_SHARING USEC
#define SPIN_ALONE (12 * USEC)
#define YIELD_THAT_SWITCHED (3 * USEC)
/*
 * After so long a yield, or so late a wake-up, we share a CPU with busy strangers. Spinning and
 * yielding would cost us the scheduler's favour, which is what makes a sleeper's wake-up quick.
 */
#define CROWDED_YIELD (500 * USEC)
#define CROWDED_WAKE MSEC
#define CROWDED_TIME (100 * MSEC)

/* Whether another process of the fabric has waited on this CPU since we last did. */
static bool note_cpu(const struct process *process)
{
	const uint32_t cpu = (uint32_t)sched_getcpu();
	_Atomic uint64_t *last = &process->fabric->root->cpus[cpu % FABRIC_CPUS_NOTED].last_waiter;
	const uint64_t ours = (uint64_t)cpu << 32 | process->handle;
	const uint64_t theirs = atomic_load_explicit(last, memory_order_relaxed);

	if (likely(theirs == ours))
		return false;
	atomic_store_explicit(last, ours, memory_order_relaxed);
	return theirs >> 32 == cpu;
}

void process_give_way(struct process *process)
{
	const bool shared = note_cpu(process);
	const nsec_t start = shared ? clock_now() : 0;

	sched_yield();
	/* The shortest sleep lets the other run, and the wake-up looks for an idle CPU. */
	if (shared && clock_now() - start < YIELD_THAT_SWITCHED)
		sys(nanosleep, &(struct timespec){ .tv_nsec = 1 }, NULL);
}

static void yield(struct process *process, nsec_t since)
{
	sched_yield();
	const nsec_t now = clock_now();

	atomic_store_explicit(&process->spin.shares_cpu, now - since > YIELD_THAT_SWITCHED,
	                      memory_order_relaxed);
	if (now - since > CROWDED_YIELD)
		process->spin.crowded_until = now + CROWDED_TIME;
}

static void change_polling(struct process_record *record, uint8_t from, enum polling to)
{
	if (record->polling == from)
		atomic_compare_exchange_strong(&record->polling, &from, to);
}

bool process_spin(struct process *process, struct condition *condition)
{
	const nsec_t budget = MAX(process->spin.budget, SPIN_MIN), start = clock_now();
	const bool crowded = start < process->spin.crowded_until;
	const nsec_t yield_after =
		process->spin.shares_cpu ? SPIN_SHARING : MIN(SPIN_ALONE, budget / 2);
	bool held = condition->holds(condition);

	if (held || process->inherited)
		return held;
	const nsec_t limit = process->spin.takes_turns ? 0 : crowded ? SPIN_MIN : budget;

	atomic_store_explicit(&process->spin.takes_turns, false, memory_order_relaxed);
	note_cpu(process);
	process->shared->spinners++;
	for (nsec_t spent = 0; !held && spent < limit; spent = clock_now() - start) {
		if (inbox_has_news(process))
			process_service(process);
		else if (spent > yield_after && !crowded)
			yield(process, start + spent);
		else
			cpu_relax();
		if (unlikely(process->loop.source))
			source_poll(process, false);
		held = condition->holds(condition);
	}
	atomic_store_explicit(&process->spin.paid, process->spin.paid + held, memory_order_relaxed);
	/* The thread may now sleep where only the helper can wake it. */
	change_polling(process->shared, held ? POLLING_TOO_SLOW : POLLING_ON,
	               held ? POLLING_ON : POLLING_TOO_SLOW);
	inbox_withdraw(process, &process->shared->spinners);
	process->spin.budget = (uint32_t)(held ? MIN(2 * budget, SPIN_MAX) : budget - budget / 4);
	return held || condition->holds(condition);
}

bool process_linger(struct process *process, struct condition *condition, nsec_t duration)
{
	const nsec_t start = clock_now();

	for (nsec_t now = start; !condition->holds(condition); now = clock_now()) {
		if (now - start > duration || now < process->spin.crowded_until)
			return false;
		yield(process, now);
		if (unlikely(process->loop.source))
			source_poll(process, false);
	}
	return true;
}

void process_note_sleep(struct process *process, nsec_t start, nsec_t rung_at)
{
	const nsec_t now = clock_now();
	/* After so short a sleep spinning would have paid, unless it held up the peer. */
	const bool brief = now - start < 2 * SPIN_MAX;

	process->spin.takes_turns = note_cpu(process) && brief;
	if (brief)
		process->spin.budget = SPIN_MAX;
	else if (rung_at > start && rung_at + CROWDED_WAKE < now)
		process->spin.crowded_until = now + CROWDED_TIME;
}
