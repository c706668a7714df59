/* A member's life, its timers, and the work that it does under its lock. */
#include "fabric/member.h"

#include "base/sys.h"
#include "fabric/bell.h"
#include "fabric/block.h"
#include "fabric/ethernet.h"
#include "fabric/inbox.h"
#include "fabric/journal.h"
#include "fabric/source.h"

#include <string.h>

/* Stands for the owner of a member's own record, which has none. */
enum {
	THE_FABRIC = 1
};

handle_t member_admit(const struct fabric *fabric, uint32_t host)
{
	pthread_mutexattr_t robust;

	if (pool_has_reached(fabric, POOL_MEMBER, MEMBERS_MAX))
		return 0;
	struct member_record *record = pool_claim(fabric, POOL_MEMBER, sizeof(*record), THE_FABRIC);

	if (!record)
		return 0;
	if (!inbox_provide(fabric, record)) {
		pool_release(fabric, POOL_MEMBER, &record->record);
		return 0;
	}
	record->joined = record->reaped = record->orderly = false;
	record->patrol = PATROL_OFF;
	record->spinners = record->sleepers = 0;
	/* The naps count on, since a stopped sender may yet end one of an earlier member's. */
	record->helper_naps = (record->helper_naps | 1) + 1;
	record->host = host;
	record->pid = 0;
	record->program[0] = '\0';
	pthread_mutexattr_init(&robust);
	pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&record->life, &robust);
	return record_handle(&record->record);
}

void member_dismiss(const struct fabric *fabric, handle_t member)
{
	struct record *record = pool_find(fabric, POOL_MEMBER, member);

	for (enum pool_id pool = POOL_MEMBER + 1; pool < POOL_BLOCKS; pool++)
		pool_release_owned(fabric, pool, member);
	blocks_free_owned(fabric, member);
	if (record)
		pool_release(fabric, POOL_MEMBER, record);
}

static void init_locks(struct member *member)
{
	pthread_mutexattr_t recursive;

	pthread_mutexattr_init(&recursive);
	pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
	pthread_mutex_init(&member->lock, &recursive);
	lock_release(&member->timer_lock);
}

static void introduce(struct member_record *record)
{
	struct stat namespace = { 0 };

	sys(newfstatat, AT_FDCWD, "/proc/self/ns/pid", &namespace, 0);
	record->pid_namespace = namespace.st_ino;
	record->pid = getpid();
	strncpy(record->program, program_invocation_short_name, sizeof(record->program) - 1);
}

int member_open(struct member *member, const struct fabric *fabric, handle_t handle,
                const nsec_t *virtual_now, struct error *err)
{
	struct member_record *record = pool_find(fabric, POOL_MEMBER, handle);
	uint64_t seed = handle;

	if (!record)
		return fail(err, ENOSPC,
		            "the fabric has no room for another program: it takes %d, each with "
		            "300 KB of shared memory",
		            MEMBERS_MAX - 1);
	if (!virtual_now)
		sys(getrandom, &seed, sizeof(seed), 0);
	*member = (struct member){
		.fabric = fabric,
		.shared = record,
		.handle = handle,
		.host = record->host,
		.virtual_now = virtual_now,
		.config_epoch = fabric->root->config_epoch,
		.random_state = mix64(seed),
		.first_deadline = NEVER,
		.supervisor_socket = -1,
		.doorbell = fd_keep(bell_open(fabric, POOL_MEMBER, handle, O_NONBLOCK)),
	};
	init_locks(member);
	list_init(&member->watchers);
	introduce(record);
	member->outbox = outbox_open(member);
	member->bells = bells_open(fabric);
	if (member->doorbell >= 0 && member->outbox && member->bells) {
		/* With one bell open, a program that uses up its descriptors can still ring any. */
		bell_take(member->bells, POOL_MEMBER, handle, NULL, 0);
		return 0;
	}
	const int code = member->doorbell < 0 ? -member->doorbell : ENOMEM;

	member_close(member);
	return fail(err, code, "cannot join the fabric: %s", strerror(code));
}

void member_live_here(struct member *member)
{
	pthread_mutex_lock(&member->shared->life);
	member->shared->joined = true;
}

void member_close(struct member *member)
{
	if (member->shared->joined)
		pthread_mutex_unlock(&member->shared->life);
	outbox_close(member->outbox);
	bells_close(member->bells);
	fd_release(member->doorbell);
}

void member_forsake(struct member *member)
{
	member->defunct = member->forsaken = true;
	member->servicing = false;
	member->source = NULL;
	init_locks(member);
	bells_forsake(member->bells);
	fd_release(member->doorbell);
	fd_release(member->supervisor_socket);
	member->doorbell = member->supervisor_socket = -1;
}

bool member_alive(const struct fabric *fabric, handle_t member)
{
	const struct member_record *record = pool_find(fabric, POOL_MEMBER, member);

	return record && member_record_alive(record);
}

uint64_t member_random(struct member *member)
{
	uint64_t secret;

	/* Peers see some of these numbers, and one from the generator would give the rest away. */
	if (unlikely(fabric_is_networked(member->fabric)) && !member->virtual_now &&
	    sys(getrandom, &secret, sizeof(secret), 0) == sizeof(secret))
		return secret;
	return mix64(member->random_state++);
}

void member_handle(struct member *member, enum message_kind kind, struct message_handler *handler)
{
	member->handlers[kind] = handler;
}

void member_watch(struct member *member, struct member_watcher *watcher)
{
	list_append(&member->watchers, &watcher->link);
}

static void note_first_deadline(struct member *member)
{
	atomic_store_explicit(&member->first_deadline,
	                      member->timers.first ? member->timers.first->deadline : NEVER,
	                      memory_order_relaxed);
}

void member_set_timer(struct member *member, struct timer *timer, nsec_t deadline)
{
	if (member->forsaken)
		return;
	lock_acquire(&member->timer_lock);
	timer_set(&member->timers, timer, deadline);
	note_first_deadline(member);
	const bool sooner = deadline < member->helper_wakes_at;

	if (sooner)
		member->helper_wakes_at = deadline;
	lock_release(&member->timer_lock);
	if (sooner)
		member_rouse_helper(member, member->shared);
}

void member_cancel_timer(struct member *member, struct timer *timer)
{
	member_set_timer(member, timer, NEVER);
}

nsec_t member_deadline(const struct member *member)
{
	return member->first_deadline;
}

/*
 * It keeps to the time of a timer that has been cancelled. Most are, within microseconds, and
 * otherwise each would wake it to learn of a deadline that is already gone.
 */
nsec_t member_plan_wake(struct member *member, nsec_t now)
{
	lock_acquire(&member->timer_lock);
	const nsec_t planned = member->helper_wakes_at > now ? member->helper_wakes_at : NEVER;
	const nsec_t deadline = member->helper_wakes_at = MIN(member_deadline(member), planned);

	lock_release(&member->timer_lock);
	return deadline;
}

static struct timer *take_due_timer(struct member *member, nsec_t now)
{
	if (member_deadline(member) > now)
		return NULL;
	lock_acquire(&member->timer_lock);
	struct timer *timer = member->timers.first;

	if (timer && timer->deadline <= now)
		timer_cancel(&member->timers, timer);
	else
		timer = NULL;
	note_first_deadline(member);
	lock_release(&member->timer_lock);
	return timer;
}

static bool run_timers(struct member *member)
{
	const nsec_t now = member_now(member);
	bool ran = false;

	for (struct timer *timer; (timer = take_due_timer(member, now)); ran = true)
		timer->expired(timer);
	return ran;
}

static void tell(struct member *member, enum member_news news)
{
	list_for_each(struct member_watcher, watcher, &member->watchers, link)
		watcher->tell(watcher, news);
}

static bool tell_news(struct member *member)
{
	const uint32_t epoch = member->fabric->root->config_epoch;

	if (epoch == member->config_epoch)
		return false;
	member->config_epoch = epoch;
	tell(member, NEWS_CONFIG_CHANGED);
	return true;
}

bool member_service(struct member *member)
{
	bool worked = false;

	if (member->forsaken)
		return false;
	member_lock(member);
	if (!member->servicing) {
		member->servicing = true;
		worked = tell_news(member);
		/* A DREQ, which comes by inbox, must not overtake the data before it. */
		if (unlikely(member->source) &&
		    ring_has_news(member->fabric, &member->shared->inbox))
			source_take(member, SOURCE_DRAIN);
		worked |= inbox_drain(member);
		worked |= run_timers(member);
		outbox_flush(member->outbox);
		member->servicing = false;
	}
	member_unlock(member);
	return worked;
}

void member_lose_fabric(struct member *member)
{
	const struct member_record *supervisor =
		pool_find(member->fabric, POOL_MEMBER, member->fabric->root->supervisor);

	if (supervisor && !supervisor->orderly)
		journal_note(member->fabric, member->host, "supervisor_died",
		             "%.16s on %s lost its device, because the fabric's supervisor was "
		             "killed or "
		             "crashed. `softband up` or `softband run` starts a new fabric.",
		             member->shared->program, member->fabric->hosts[member->host].name);
	member_lock(member);
	member->defunct = true;
	tell(member, NEWS_FABRIC_LOST);
	member_unlock(member);
	member_wake_waiters(member);
}
