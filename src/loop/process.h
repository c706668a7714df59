/*
 * A process that is attached to the fabric: its record in the segment, its inbox and its timers.
 *
 * Inbox handlers, timers and watchers run under the process's lock, which is recursive, on
 * whichever thread calls process_service: a thread of the program that is waiting anyway, or else
 * the helper.
 */
#pragma once

#include "base/list.h"
#include "base/lock.h"
#include "base/timer.h"
#include "loop/event_count.h"
#include "shm/owner.h"
#include "shm/ring.h"

enum {
	PROCESSES_MAX = 4096,
	MESSAGE_MAX = 4192,
	SWITCHER_STARTING = -1,
	VISITORS_MAX = 32,
	OTHER_NAMESPACES_MAX = 64,
};

enum polling {
	POLLING_OFF,
	POLLING_ON,       /* the helper will look at the inbox soon, with no ring */
	POLLING_TOO_SLOW, /* the helper polls too, but a sleeping thread needs a ring */
};

struct process_record {
	union {
		struct record record;
		struct owner owner;
	};
	_Atomic bool joined;
	_Atomic bool reaped;  /* cleaned up, though a stopped peer may keep its records */
	_Atomic bool orderly; /* it is leaving by exit, not by a signal */
	uint32_t host;        /* NO_INDEX for the supervisor */
	int32_t pid;          /* in its own namespace */
	uint64_t pid_namespace;
	char program[16];
	_Atomic uint32_t pausing;           /* threads that `softband check` is holding in a verb */
	_Atomic uint64_t passed_probes[16]; /* journal keys of the latest; see loop/probe.h */

	/* See mem/mappable.h. */
	_Atomic bool offers_mapping;
	int32_t page_file; /* its descriptor */
	uint64_t page_file_inode;
	_Atomic int32_t switcher;               /* the child that is holding its threads, or zero */
	_Atomic int32_t visitors[VISITORS_MAX]; /* thread IDs, or zero; see mem/visitors.h */

	CACHE_ALIGNED _Atomic uint32_t spinners; /* threads that are watching the inbox */
	_Atomic uint32_t sleepers;               /* threads that are waiting on `waits` */
	struct event_count waits, helper;
	_Atomic uint8_t polling; /* enum polling */
	struct ring inbox;
};

struct message {
	enum message_id kind;
	uint32_t argument;
	const uint8_t *bytes;
	size_t size;
};

/* Handlers and hooks are embedded in their user, who finds itself with container_of. */
struct message_handler {
	void (*receive)(struct message_handler *handler, const struct message *message);
};

enum process_news {
	NEWS_CONFIG_CHANGED,
	NEWS_FABRIC_LOST, /* the supervisor has gone; told once */
};

/* What a layer does at a process's events, under its lock. Any may be NULL. */
struct process_hooks {
	void (*tell)(struct process_hooks *hooks, enum process_news news);
	void (*at_exit)(struct process_hooks *hooks); /* from the top layer down, like `close` */
	void (*close)(struct process_hooks *hooks);   /* frees private memory, and tells nobody */
	/*
	 * In the supervisor, for a dead process: from the top layer down, take what outlives it,
	 * and then from the bottom up, clean up. After false, both are called again a little later.
	 */
	bool (*rescue)(struct process_hooks *hooks, handle_t dead);
	bool (*reap)(struct process_hooks *hooks, handle_t dead);
	struct list link;
};

/* The work that is done under the process's lock, and what brings it. */
struct event_loop {
	pthread_mutex_t lock;
	bool servicing;
	_Atomic uintptr_t service_caller; /* where the latest process_service returns to */
	struct message_handler *handlers[MESSAGE_COUNT];
	struct list hooks;
	_Atomic uint32_t config_epoch; /* the helper compares it without the lock */
	struct process_source *source; /* NULL unless the fabric has a gateway */
	struct outbox *outbox;
	struct doorbells *doorbells;
	int doorbell, supervisor_socket;
};

struct timers {
	struct lock lock;
	struct timer_heap heap;
	_Atomic nsec_t first_deadline;
	nsec_t helper_wakes_at;
};

/* How long its threads spin before they sleep. */
struct spin_policy {
	_Atomic uint32_t budget; /* nanoseconds */
	_Atomic uint32_t paid;   /* how many spins have */
	_Atomic bool shares_cpu;
	_Atomic bool takes_turns;     /* with a peer that runs on our CPU only while we sleep */
	_Atomic nsec_t crowded_until; /* more busy threads than CPUs: sleep, do not yield */
};

/* See loop/probe.h. */
struct probes {
	struct lock lock;
	_Atomic uint32_t count;
	uint32_t passed;
	struct probe *ring;
};

/* The /proc of another PID namespace. Written under the process's lock, and read without. */
struct other_namespace {
	_Atomic uint64_t id; /* zero if unused */
	_Atomic int proc;
};

struct process {
	const struct fabric *fabric;
	struct process_record *shared;
	handle_t handle;
	uint32_t host;
	/* The fabric is lost, or this is a forked child's copy: nothing new may be started. */
	_Atomic bool defunct;
	bool inherited; /* a forked child's copy: the segment's records are the parent's */
	/* In a simulation these stand in for the kernel's clock and its random seed. */
	const nsec_t *virtual_now;
	_Atomic uint64_t random_state;
	struct event_loop loop;
	struct timers timers;
	struct spin_policy spin;
	struct probes probes;
	struct other_namespace namespaces[OTHER_NAMESPACES_MAX];
};

/* The supervisor's side. Admitting returns zero if the fabric is full or out of memory. */
handle_t process_admit(const struct fabric *fabric, uint32_t host);

/* With `virtual_now`, time is that variable and the random numbers repeat from run to run. */
int process_open(struct process *process, const struct fabric *fabric, handle_t handle,
                 const nsec_t *virtual_now, struct error *err);
/* The calling thread becomes the sign of life: for a process that has no helper thread. */
void process_bind_life(struct process *process);
/* Starts the helper thread, which takes the socket's end of file as the fabric's end. */
int process_start_helper(struct process *process, int supervisor_socket, struct error *err);
/* Closes the layers, and undoes process_open and process_bind_life: peers now see it dead. */
void process_close(struct process *process);
/* In a forked child: lets go of the parent's descriptors and leaves the segment alone. */
void process_after_fork(struct process *process);
/* In the supervisor: runs the hooks for a dead process, and frees it. If false, try again. */
bool process_reap(struct process *supervisor, handle_t dead);
/* The program is exiting of its own accord: sends what is still queued. */
void process_at_exit(struct process *process);
/* Makes it defunct and tells the watchers. */
void process_lose_fabric(struct process *process);

static inline void process_lock(struct process *process)
{
	pthread_mutex_lock(&process->loop.lock);
}

static inline void process_unlock(struct process *process)
{
	pthread_mutex_unlock(&process->loop.lock);
}

static inline nsec_t process_now(const struct process *process)
{
	return process->virtual_now ? *process->virtual_now : clock_now();
}

/* NULL unless the handle is that of an admitted process, which may have died. */
static inline struct process_record *process_find(const struct fabric *fabric, handle_t handle)
{
	return pool_find(&fabric->segment, POOL_PROCESS, handle);
}

static inline bool process_record_alive(const struct process_record *record)
{
	return owner_thread(&record->owner);
}

FAILURE(PROGRAM_FAILED, "{failure:kind}", "{host}: {program} {failure}");

/* Adds a failure whose sentence continues "HOST: PROGRAM ". */
#define process_report(process, ...)                                                               \
	journal_add((process)->fabric, (process)->host, PROGRAM_FAILED, failure(__VA_ARGS__),      \
	            (process)->shared->program)

/* The scheduler's letter for a thread, or '?'. */
char thread_state(int32_t pid, int32_t thread);
char process_thread_state(const struct process *self, const struct process_record *process,
                          int32_t thread);
/*
 * Takes `proc`, the directory /proc as `other` has it, or -1. True if process_thread_state now
 * works for `other`, and will for as long as that lives. Call it under the process's lock.
 */
bool process_watch_threads(struct process *self, const struct process_record *other, int proc);
void process_forget_namespaces(struct process *self);
uint64_t process_random(struct process *process);

/* list_remove on their link removes hooks. */
void process_set_handler(struct process *process, enum message_id kind,
                         struct message_handler *handler);
void process_add_hooks(struct process *process, struct process_hooks *hooks);

/* Any thread may set a timer. Once cancelled under the process's lock, it will not run. */
void process_set_timer(struct process *process, struct timer *timer, nsec_t deadline);
void process_cancel_timer(struct process *process, struct timer *timer);
void process_set_timer_in(struct process *process, struct timer *timer, nsec_t delay);
nsec_t process_deadline(const struct process *process);

/*
 * Sends to a process, this one included, in order and without blocking: what a full inbox cannot
 * take waits in a bounded backlog. False if the receiver is dead or the backlog is full.
 */
bool process_post(struct process *process, handle_t to, const struct message *message);
/* How many bytes wait in our backlogs. */
size_t process_backlog(const struct process *process);
/* Whether `to` has yet to handle something, from us or from others. */
bool process_is_behind(struct process *process, handle_t to);

/* Handles the inbox, the news and the timers that are due. True if there was any. */
bool process_service(struct process *process);

/*
 * For a loop like the helper's: call process_idle and, unless it returns zero, wait that long at
 * most (NEVER: without limit) for process_doorbell to be readable; then call process_woken and
 * process_service.
 */
int process_doorbell(const struct process *process);
nsec_t process_idle(struct process *process);
void process_woken(struct process *process);

struct condition {
	bool (*holds)(struct condition *condition); /* called without the lock, and often */
};

/*
 * Blocks, without the lock, until the condition holds: first spinning for as long as that has
 * lately paid, and serving the inbox all the while. It is a cancellation point. Returns 0,
 * -ETIMEDOUT, or -EINTR when the kernel would not restart a call.
 */
int process_wait(struct process *process, struct condition *condition, nsec_t deadline);
/* The spinning alone. True if the condition holds. */
bool process_spin(struct process *process, struct condition *condition);
/* For a program that polls in vain: lets a peer that shares its CPU run. */
NEVER_INLINE void process_give_way(struct process *process);
/* Spins for threads that wait many at a time: it yields after each look, and serves no inbox. */
bool process_linger(struct process *process, struct condition *condition, nsec_t duration);
/*
 * For one who sleeps in its own way after spinning in vain: it has slept since `start`, until a
 * ring at `rung_at`, or zero if that is not known.
 */
void process_note_sleep(struct process *process, nsec_t start, nsec_t rung_at);
/* Call after making a condition hold that another thread may be waiting for. */
void process_wake_waiters(struct process *process);

/* Call after changing settings, ports or tables: it drops cached routes and tells every process. */
void fabric_changed(const struct fabric *fabric);

/* Whether any process of the host lives, or awaits its clean-up. */
bool host_has_processes(const struct fabric *fabric, uint32_t host);

/* As fabric_changed for one port, telling only its own host's processes. */
void fabric_port_changed(const struct fabric *fabric, uint32_t port);
