/*
 * Completion queues. Any sender adds entries; the owner polls them. A system call costs more than
 * copying a small Send twice, so its payload waits in the entry or in a cell of a bounce buffer,
 * and is copied out when the entry is polled. Whatever else would touch those bytes must copy it
 * out first. One above CQ_LAZY_MAX must also arrive without a poll, and before its QP's next Write.
 */
#pragma once

#include "base/lock.h"
#include "mem/access.h"
#include "transport/notice.h"

enum {
	CQ_INLINE = 16,
	CQ_LAZY_MAX = 64, /* ConnectX too delivers up to this much with the completion */
	CQ_BOUNCE_SIZES = 2,
	CQ_XRC_MEMORY = 4096,
	LATE_COMPLETIONS_MAX = 2, /* more than a revoked holder of a responder can still add */
	CQ_BOUNCED_MAX = MTU_MAX + CACHE_LINE,
};

enum payload_kind {
	PAYLOAD_NONE,
	PAYLOAD_INLINE,
	PAYLOAD_BOUNCED, /* plus the bounce buffer */
			 /* Plus the bounce buffer that the owner should make. */
	WANTED_BOUNCE = PAYLOAD_BOUNCED + CQ_BOUNCE_SIZES,
	WANTED_SMALL_BOUNCE = WANTED_BOUNCE + CQ_BOUNCE_SIZES, /* up to CQ_LAZY_MAX bytes */
};

/* In `flags` */
enum {
	COMPLETION_SOLICITED = 0x40, /* for `softband check`: the fast path leaves it out */
	/* Its QP may be another process's, and is named by its number in `qp_index`. */
	COMPLETION_OF_XRC = 0x80,
};

struct completion {
	struct ring_slot slot;
	uint64_t wr_id;
	uint64_t destination; /* where the payload is to go */
	uint32_t copy_out_key;
	uint32_t byte_len;
	union {
		__be32 immediate;
		uint32_t invalidated_rkey;
	};
	uint32_t qp_index;
	/* Its place among the queue's requests, by which the owner drops stale entries. */
	uint32_t sequence;
	uint8_t status, opcode, flags, payload_kind;
	union {
		uint8_t bytes[CQ_INLINE];
		struct {
			uint16_t bounced_length;
			uint16_t slid; /* from here on, for datagrams only */
			uint32_t source_qp;
			uint8_t sl, path_bits;
		};
	};
};

_Static_assert(sizeof(struct completion) == CACHE_LINE, "a completion crosses CPUs in one piece");

enum arming {
	UNARMED,
	ARMED_FOR_ANY,
	ARMED_FOR_SOLICITED,
	FIRING,
	ARMING_BITS = 2
};

struct qp_record;

struct channel_record {
	struct record record;
	_Atomic uint32_t tokens_written;
	_Atomic bool overflowed; /* some CQ may have unwritten events */
	_Atomic int32_t epoll;   /* see struct blocked */
};

/* What the program does with a CQ. Only `softband queues` reads it. */
struct cq_activity {
	uint32_t events_read;
	_Atomic uint32_t events_acknowledged; /* when last seen */
	uintptr_t acknowledged_at;            /* where libibverbs counts those */
	/* The latest long run of empty polls */
	_Atomic int32_t poller;
	_Atomic uint32_t polled_head;
	_Atomic nsec_t polled_since, polled_before, polled_last;
};

struct cq_record {
	struct record record;
	struct cq *cookie;
	handle_t channel;
	_Atomic bool overrun, resizing;
	_Atomic bool streaming; /* the owner's timer is running, so larger payloads may wait */
	bool ignores_overrun;
	_Atomic uint32_t arm;       /* how often it has been armed, then enum arming */
	_Atomic uint32_t unwritten; /* events that found no room in the channel */
	offset_t hook_context;      /* see cq_hook */
	_Atomic offset_t bounce_buffers[CQ_BOUNCE_SIZES];
	_Atomic uint64_t destination_low, destination_high; /* around every payload so far */
	offset_t stamps;        /* a time for each slot, if it keeps them */
	_Atomic bool monitored; /* see transport/tracing.h */
	/* The reader's lock. A sender takes it to copy payloads out; copy_out.c has the fields. */
	CACHE_ALIGNED _Atomic uint64_t reader;
	struct ring ring;
	CACHE_ALIGNED struct cq_activity activity;
};

#define CQ_HELD_BY_OWNER (UINT64_C(1) << 32) /* no handle is this small */

struct cq_stream {
	struct timer timer;
	uint32_t head;     /* when the timer was set */
	uint32_t requests; /* under the reader's lock, like `since` */
	nsec_t since;
	_Atomic uint8_t backoff;
};

struct cq {
	struct hca *hca;
	struct cq_record *shared;
	struct channel *channel;
	struct event_sink *sink;
	uint32_t node;
	void *observed; /* the observer's */
	struct cq_stream stream;
	_Atomic uint32_t empty_polls;
	uint64_t *xrc_latest; /* by QP number, modulo CQ_XRC_MEMORY; NULL until it has an XRC SRQ */
	/* Under the process's lock */
	uint32_t users, events_taken;
	bool told_of_overrun;
	struct list link;
};

struct bounce_shape {
	uint32_t cell_size, cells;
};

static inline struct bounce_shape bounce_shape(const struct cq_record *cq, unsigned bounce)
{
	return bounce ? (struct bounce_shape){ CQ_BOUNCED_MAX, MIN(cq->ring.mask + 1, 64) }
	              : (struct bounce_shape){ 256, MIN(cq->ring.mask + 1, 1024) };
}

static inline uint8_t *bounce_cell(const struct fabric *fabric, const struct cq_record *cq,
                                   unsigned bounce, uint32_t position)
{
	const struct bounce_shape shape = bounce_shape(cq, bounce);

	return segment_at(&fabric->segment,
	                  cq->bounce_buffers[bounce] +
	                          (uint64_t)(position & (shape.cells - 1)) * shape.cell_size);
}

/* A ring keeps one slot empty, and a killed writer can spoil another, but in the largest. */
static inline uint32_t cq_slots_for(uint32_t entries, uint32_t max_cqe)
{
	return 1U << log2_ceil(MIN(entries + 2, max_cqe + 1));
}

static inline nsec_t *cq_stamp(const struct fabric *fabric, const struct cq_record *cq,
                               uint32_t position)
{
	return (nsec_t *)segment_at(&fabric->segment, cq->stamps) + (position & cq->ring.mask);
}

NEVER_INLINE void cq_lock_slowly(struct cq *cq);

static inline void cq_lock(struct cq *cq)
{
	uint64_t unheld = 0;

	if (unlikely(!atomic_compare_exchange_strong(&cq->shared->reader, &unheld,
	                                             CQ_HELD_BY_OWNER)))
		cq_lock_slowly(cq);
}

static inline void cq_unlock(struct cq *cq)
{
	atomic_store_explicit(&cq->shared->reader, 0, memory_order_release);
}

/* push.c: the writers' side */
void cq_push(struct hca *hca, struct cq_record *cq, const struct completion *entry, bool solicited);
/*
 * As cq_push, with a local payload for one extent. False, with nothing pushed, if it cannot wait in
 * the CQ; the entry may then ask for a bounce buffer.
 */
bool cq_push_with_payload(struct hca *hca, struct cq_record *cq, struct completion *entry,
                          const struct payload *payload, const struct extents *to, bool solicited);
/* Bounce buffers are made by the owner, when it polls an entry that could have used one. */
void cq_request_bounce(const struct cq_record *cq, struct completion *entry, uint32_t length);

/* copy_out.c */
/* Those for a range of the owner's addresses; or, with a QP, its larger ones. */
struct copy_out_filter {
	uint64_t low, high;
	const struct qp_record *qp;
};

bool cq_has_payload(const struct fabric *fabric, const struct cq_record *cq,
                    const struct copy_out_filter *filter);
void cq_make_bounce(struct cq *cq, unsigned bounce);
/* For an entry that is being polled. The caller ends `*section`, which starts as NULL. */
void cq_copy_out(struct cq *cq, struct completion *entry, struct section **section);
/* True if there was any. */
bool cq_copy_out_all(struct cq *cq);
/* cq_copy_out_all by a sender. False if some are left, which only the owner can copy. */
bool cq_copy_out_for_owner(struct cq_record *cq, struct address_space owner);

/* take.c: the owner's side */
bool completion_is_live(const struct fabric *fabric, const struct cq_record *cq,
                        const struct completion *entry);
/*
 * Raises the sequences of a QP's receives by the step that it returns, so that a completion which
 * comes later with an old one is dropped. Tells whether that of `sequence` had come already.
 */
uint32_t cq_renumber_receives(struct qp *qp, uint32_t sequence, bool *completed);
/* After a QP's reset or destruction: frees what room it can of its entries. */
void cq_purge(struct cq *cq);

/* channel.c */
int channel_open(struct hca *hca, struct channel **channel, int *fd);
handle_t channel_handle(const struct channel *channel);
NEVER_INLINE void channel_fire(struct hca *hca, struct cq_record *cq, bool solicited);
/* Calls on a channel that need the process's lock. */
/* So that the descriptor is not left readable for a CQ that is being destroyed. */
void channel_forget(struct cq *cq, uint32_t last_arm);
/* Writes the events that had found no room. */
void channel_top_up(struct channel *channel);
void channels_top_up(struct hca *hca);
/* When the fabric is lost: once its events have been read, each channel fails with EIO. */
void channels_end(struct hca *hca);
