#include "hca/visit.h"

#include "base/sys.h"
#include "fabric/block.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	SPINS = 2000
};

_Static_assert(offsetof(struct visit, state) == sizeof(struct record), "pool.c finds it there");

#define PAUSE (20 * USEC)
/* For a visitor that neither runs nor shows as stopped: frozen, or in another PID namespace. */
#define PATIENCE SEC
#define BURIAL_PAUSE (100 * MSEC)

static void dismiss_visitor(void *argument)
{
	struct visitor *visitor = argument;

	if (!visitor->hca->member->forsaken)
		pool_release(visitor->hca->fabric, POOL_VISIT, &visitor->visit->record);
	free(visitor);
}

struct visit *visit_enrol(struct hca *hca)
{
	struct visitor *visitor = malloc(sizeof(*visitor));
	struct visit *visit =
		visitor ? pool_claim(hca->fabric, POOL_VISIT, sizeof(*visit), hca->member->handle)
			: NULL;

	if (!visit) {
		free(visitor);
		return NULL;
	}
	if (visit_sequence(visit) & 1) /* its last owner was killed in mid-visit */
		visit_end(visit);
	visit->thread = gettid();
	*visitor = (struct visitor){ hca, visit };
	if (pthread_setspecific(hca->visit_key, visitor) == 0)
		return visit;
	dismiss_visitor(visitor);
	return NULL;
}

struct visit *visit_unless_visiting(struct hca *hca, handle_t host)
{
	const struct visitor *visitor = pthread_getspecific(hca->visit_key);

	return visitor && visit_sequence(visitor->visit) & 1 ? NULL : visit_begin(hca, host);
}

char thread_state(const struct hca *hca, const struct member_record *member, int32_t thread)
{
	char path[64], text[128];

	if (member->pid_namespace != hca->member->shared->pid_namespace)
		return '?';
	snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", member->pid, thread);
	const char *name_end =
		sys_read_text(AT_FDCWD, path, text, sizeof(text)) > 0 ? strrchr(text, ')') : NULL;

	if (!name_end || !name_end[1])
		return '?';
	return name_end[2];
}

static bool is_stuck(const struct hca *hca, const struct member_record *member,
                     const struct visit *visit, nsec_t since)
{
	const char state = thread_state(hca, member, visit->thread);

	if (state == 'T' || state == 't')
		return true;
	return state != 'R' && state != 'D' &&
	       (visit_is_cancelled(visit) || clock_now() - since > PATIENCE);
}

static void cancel(struct visit *visit, uint32_t sequence)
{
	visit->cancelled = sequence;
	/* Backwards: should the copy start meanwhile, it is cut short, and nothing is misplaced. */
	for (size_t i = ARRAY_SIZE(visit->remote); i-- > 0;)
		__atomic_store_n(&visit->remote[i].iov_len, 0, __ATOMIC_SEQ_CST);
}

static COLD bool await_slowly(struct hca *hca, struct visit *visit, uint32_t sequence)
{
	const handle_t owner = record_owner(&visit->record);
	const struct member_record *member = pool_find(hca->fabric, POOL_MEMBER, owner);
	const struct timespec pause = clock_timespec(PAUSE);
	const nsec_t since = clock_now();

	while (visit->state >> 32 == sequence && member) {
		/* The helper thread can die a moment before the one that is copying. */
		if (!member_record_alive(member) &&
		    !strchr("RD", thread_state(hca, member, visit->thread)))
			break;
		if (owner != hca->member->handle && is_stuck(hca, member, visit, since)) {
			cancel(visit, sequence);
			if (is_stuck(hca, member, visit, since))
				return visit->state >> 32 != sequence;
		}
		sys(nanosleep, &pause, NULL);
		/* After exec the thread runs on, in another program. */
		if (!member_record_alive(member) && clock_now() - since > PATIENCE)
			break;
	}
	return true;
}

bool visit_await(struct hca *hca, struct visit *visit)
{
	const uint32_t sequence = (uint32_t)(visit->state >> 32);

	for (unsigned spins = 0; sequence & 1 && visit->state >> 32 == sequence; spins++) {
		if (spins == SPINS)
			return await_slowly(hca, visit, sequence);
		cpu_relax();
	}
	return true;
}

bool visits_await(struct hca *hca, handle_t member)
{
	const struct visitor *self = pthread_getspecific(hca->visit_key);
	bool all_left = true;

	pool_for_each(struct visit, visit, hca->fabric, POOL_VISIT)
		if ((!self || visit != self->visit) &&
		    (record_owner(&visit->record) == member || (handle_t)visit->state == member ||
		     (handle_t)visit->state == VISIT_ANYONE))
			all_left &= visit_await(hca, visit);
	return all_left;
}

static void free_remains(const struct fabric *fabric, const struct remains *remains)
{
	for (size_t i = 0; i < ARRAY_SIZE(remains->blocks); i++)
		block_free(fabric, remains->blocks[i]);
	if (remains->record)
		pool_release(fabric, remains->pool, remains->record);
}

static void bury_later(struct hca *hca)
{
	member_set_timer(hca->member, &hca->burial, member_now(hca->member) + BURIAL_PAUSE);
}

static void bury_kept(struct timer *timer)
{
	struct hca *hca = container_of(timer, struct hca, burial);

	if (!visits_await(hca, hca->member->handle)) {
		bury_later(hca);
		return;
	}
	list_for_each(struct remains, remains, &hca->remains, link) {
		free_remains(hca->fabric, remains);
		free(remains);
	}
	list_init(&hca->remains);
}

void remains_bury(struct hca *hca, const struct remains *remains)
{
	if (visits_await(hca, hca->member->handle)) {
		free_remains(hca->fabric, remains);
		return;
	}
	/* Without memory for the note, they stay until the member ends. */
	struct remains *kept = malloc(sizeof(*kept));

	if (kept) {
		*kept = *remains;
		list_append(&hca->remains, &kept->link);
		bury_later(hca);
	}
}

int visits_open(struct hca *hca)
{
	list_init(&hca->remains);
	hca->burial.expired = bury_kept;
	return -pthread_key_create(&hca->visit_key, dismiss_visitor);
}

void visits_close(struct hca *hca)
{
	free(pthread_getspecific(hca->visit_key));
	pthread_key_delete(hca->visit_key);
	list_for_each(struct remains, remains, &hca->remains, link)
		free(remains);
}
