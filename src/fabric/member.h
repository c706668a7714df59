/*
 * A process that is attached to the fabric: its record in the segment, its inbox and its timers.
 *
 * Inbox handlers, timers and watchers run under the member's lock, which is recursive, on whichever
 * thread calls member_service: a thread of the program that is waiting anyway, or else the helper.
 */
#pragma once

#include "base/list.h"
#include "base/lock.h"
#include "base/timer.h"
#include "fabric/pool.h"
#include "fabric/ring.h"

#include <linux/futex.h>
#include <pthread.h>

enum {
	MEMBERS_MAX = 4096,
	MESSAGE_MAX = 4192,
};

enum patrol {
	PATROL_OFF,
	PATROL_ON,       /* the helper will look at the inbox soon, unrung */
	PATROL_TOO_SLOW, /* so it will, but a thread may be asleep until then */
};

struct member_record {
	struct record record;
	/* Held by the helper thread. The kernel marks it at death and at exec, which keeps the PID.
	 */
	pthread_mutex_t life;
	_Atomic bool joined;
	_Atomic bool reaped;  /* dead and seen to, though a stopped visitor may keep its records */
	_Atomic bool orderly; /* it is leaving by exit, not by a signal */
	uint32_t host;        /* NO_INDEX for the supervisor */
	int32_t pid;          /* in its own namespace */
	uint64_t pid_namespace;
	char program[16];

	CACHE_ALIGNED _Atomic uint32_t spinners; /* threads that are watching the inbox */
	_Atomic uint32_t sleepers;               /* threads that are waiting on `bell` */
	_Atomic uint32_t bell;
	_Atomic uint32_t helper_naps; /* odd while the helper needs its doorbell rung */
	_Atomic uint8_t patrol;       /* enum patrol */
	struct ring inbox;
};

enum message_kind {
	MESSAGE_PACKET, /* argument: the port that it arrived on */
	MESSAGE_ADAPTER_NOTICE,
	MESSAGE_CM_NOTICE,
	MESSAGE_SUBNET_PACKET, /* argument: the port */
	MESSAGE_SDP_NOTICE,
	MESSAGE_KINDS,
};

struct message {
	enum message_kind kind;
	uint32_t argument;
	const uint8_t *bytes;
	size_t size;
};

/* Both are embedded in their user, who finds itself with container_of. */
struct message_handler {
	void (*receive)(struct message_handler *handler, const struct message *message);
};

enum member_news {
	NEWS_CONFIG_CHANGED,
	NEWS_FABRIC_LOST, /* the supervisor has gone; told once */
};

struct member_watcher {
	void (*tell)(struct member_watcher *watcher, enum member_news news);
	struct list link;
};

struct member {
	const struct fabric *fabric;
	struct member_record *shared;
	handle_t handle;
	uint32_t host;
	/* The fabric is lost, or this is a forked child's copy: nothing new may be started. */
	_Atomic bool defunct;
	bool forsaken; /* a forked child's copy: the segment's records are the parent's */
	const nsec_t *virtual_now;

	pthread_mutex_t lock;
	bool servicing;
	struct message_handler *handlers[MESSAGE_KINDS];
	struct list watchers;
	_Atomic uint32_t config_epoch; /* the helper compares it without the lock */
	_Atomic uint64_t random_state;
	_Atomic uint32_t spin_budget; /* nanoseconds */
	_Atomic bool shares_cpu;
	_Atomic uint32_t spins; /* that have paid */
	_Atomic nsec_t
		crowded_until; /* there are more busy threads than CPUs: sleep, do not yield */

	struct lock timer_lock;
	struct timer_heap timers;
	_Atomic nsec_t first_deadline;
	nsec_t helper_wakes_at;

	struct member_source *source; /* NULL unless the fabric is networked */
	struct outbox *outbox;
	struct bells *bells;
	int doorbell, supervisor_socket;
};

/* The supervisor's side. Admitting returns zero if the fabric is full or out of memory. */
handle_t member_admit(const struct fabric *fabric, uint32_t host);
/* Frees the record, and every other that it still owns. */
void member_dismiss(const struct fabric *fabric, handle_t member);

/* With `virtual_now`, time is that variable and the random numbers repeat from run to run. */
int member_open(struct member *member, const struct fabric *fabric, handle_t handle,
                const nsec_t *virtual_now, struct error *err);
/* The calling thread becomes the sign of life: for a member that has no helper thread. */
void member_live_here(struct member *member);
/* Starts the helper thread, which takes the socket's end of file as the fabric's end. */
int member_start_helper(struct member *member, int supervisor_socket, struct error *err);
/* Undoes member_open and member_live_here. To its peers the member is now dead. */
void member_close(struct member *member);
/* In a forked child: lets go of the parent's descriptors and leaves the segment alone. */
void member_forsake(struct member *member);
/* Makes it defunct and tells the watchers. */
void member_lose_fabric(struct member *member);

static inline void member_lock(struct member *member)
{
	pthread_mutex_lock(&member->lock);
}

static inline void member_unlock(struct member *member)
{
	pthread_mutex_unlock(&member->lock);
}

static inline nsec_t member_now(const struct member *member)
{
	return member->virtual_now ? *member->virtual_now : clock_now();
}

static inline bool member_record_alive(const struct member_record *record)
{
	const int word = __atomic_load_n(&record->life.__data.__lock, __ATOMIC_ACQUIRE);

	return (word & FUTEX_TID_MASK) && !(word & FUTEX_OWNER_DIED);
}

bool member_alive(const struct fabric *fabric, handle_t member);
uint64_t member_random(struct member *member);

/* Call these two under the lock. list_remove undoes the second. */
void member_handle(struct member *member, enum message_kind kind, struct message_handler *handler);
void member_watch(struct member *member, struct member_watcher *watcher);

/* Any thread may set a timer. Once cancelled under the member's lock, it will not run. */
void member_set_timer(struct member *member, struct timer *timer, nsec_t deadline);
void member_cancel_timer(struct member *member, struct timer *timer);
nsec_t member_deadline(const struct member *member);

/*
 * Sends to a member, this one included, in order and without blocking: what a full inbox cannot
 * take waits in a bounded backlog. False if the receiver is dead or the backlog is full.
 */
bool member_post(struct member *member, handle_t to, const struct message *message);
/* How many bytes wait in our backlogs. */
size_t member_backlog(const struct member *member);
/* Whether `to` has yet to handle something, from us or from others. */
bool member_is_behind(struct member *member, handle_t to);

/* Handles the inbox, the news and the timers that are due. True if there was any. */
bool member_service(struct member *member);

/*
 * For a loop like the helper's: call member_idle and, unless it returns zero, wait that long at
 * most (NEVER: without limit) for member_doorbell to be readable; then call member_woken and
 * member_service.
 */
int member_doorbell(const struct member *member);
nsec_t member_idle(struct member *member);
void member_woken(struct member *member);

struct condition {
	bool (*holds)(struct condition *condition); /* called without the lock, and often */
};

/*
 * Blocks, without the lock, until the condition holds: first spinning for as long as that has
 * lately paid, and serving the inbox all the while. It is a cancellation point. Returns 0,
 * -ETIMEDOUT, or -EINTR when the kernel would not restart a call.
 */
int member_wait(struct member *member, struct condition *condition, nsec_t deadline);
/* The spinning alone. True if the condition holds. */
bool member_spin(struct member *member, struct condition *condition);
/* The same for threads that wait many at a time: it yields after every look, and serves no mail. */
bool member_linger(struct member *member, struct condition *condition, nsec_t duration);
/*
 * For one who sleeps in its own way after spinning in vain: it has slept since `start`, until a
 * ring at `rung_at`, or zero if that is not known.
 */
void member_note_sleep(struct member *member, nsec_t start, nsec_t rung_at);
/* Call after making a condition hold that another thread may be waiting for. */
void member_wake_waiters(struct member *member);
/* Makes every member on the host look for news; with NO_INDEX, every member. */
void members_alert(const struct fabric *fabric, uint32_t host);
