/*
 * A sender runs the responder itself, so it reads a peer's objects and copies to its memory. It
 * announces that as a visit, one packet long. Whoever withdraws an object first makes it
 * unfindable, then waits for the visits under way. A visitor that has been stopped is not waited
 * for: its copy is cancelled, and the object's memory is kept until it has left.
 *
 * No visit may call malloc or free: an allocator that is giving memory back waits for visits.
 */
#pragma once

#include "hca/adapter.h"

/* One for each thread that has moved a packet. */
struct visit {
	struct record record;
	/* A sequence, odd during a visit; then the member being visited, besides the thread's own.
	 */
	_Atomic uint64_t state;
	int32_t thread;
	_Atomic uint32_t cancelled; /* the sequence of a cancelled visit */
	/* The kernel reads these when the copy starts, so emptying them stops it. */
	struct iovec remote[HCA_MAX_SGE + 2];
};

/* In a member's place, for an XRC request, which touches several. No handle is this small. */
enum {
	VISIT_ANYONE = 1
};

struct visitor {
	struct hca *hca;
	struct visit *visit;
};

int visits_open(struct hca *hca);
void visits_close(struct hca *hca);
struct visit *visit_enrol(struct hca *hca);

static inline uint32_t visit_sequence(const struct visit *visit)
{
	return (uint32_t)(atomic_load_explicit(&visit->state, memory_order_relaxed) >> 32);
}

/* NULL if the segment is out of memory. */
static inline struct visit *visit_begin(struct hca *hca, handle_t host)
{
	const struct visitor *visitor = pthread_getspecific(hca->visit_key);
	struct visit *visit = likely(visitor) ? visitor->visit : visit_enrol(hca);

	if (likely(visit))
		visit->state = (uint64_t)(visit_sequence(visit) + 1) << 32 | host;
	return visit;
}

/* Begins a visit and returns it, unless the thread is on one. */
struct visit *visit_unless_visiting(struct hca *hca, handle_t host);

/* Names the member being visited, before anything of its is trusted. */
static inline void visit_enter(struct visit *visit, handle_t host)
{
	if ((handle_t)atomic_load_explicit(&visit->state, memory_order_relaxed) != host)
		visit->state = (uint64_t)visit_sequence(visit) << 32 | host;
}

static inline void visit_end(struct visit *visit)
{
	atomic_store_explicit(&visit->state, (uint64_t)(visit_sequence(visit) + 1) << 32,
	                      memory_order_release);
}

static inline bool visit_is_cancelled(const struct visit *visit)
{
	return visit->cancelled == visit_sequence(visit);
}

/* The scheduler's letter for a member's thread, or '?'. */
char thread_state(const struct hca *hca, const struct member_record *member, int32_t thread);

/* Waits for a thread's current visit. False if the thread is stopped; it is then cancelled. */
bool visit_await(struct hca *hca, struct visit *visit);
/* The same for every visit by or to a member, but the caller's own. */
bool visits_await(struct hca *hca, handle_t member);

/* What a destroyed object had in the segment. */
struct remains {
	enum pool_id pool;
	struct record *record; /* or NULL */
	offset_t blocks[4];
	struct list link;
};

/* Waits for visitors and frees the remains, now or once the stopped ones have left. */
void remains_bury(struct hca *hca, const struct remains *remains);
