/*
 * SRP's binding to InfiniBand: a channel is one RC connection, with a ring of receive buffers.
 * CMA makes both kinds of login, since with AF_IB addresses it is the plain IB CM.
 *
 * Make every call under the process's lock. Events come on any thread, so they only change `state`
 * and wake the waiter: the owner acts on that, and alone destroys the channel.
 */
#pragma once

#include "cm/cma/cma.h"
#include "ulp/srp/memory.h"
#include "ulp/srp/waiter.h"

enum {
	SRP_REQUEST_LIMIT = 128,
	SRP_INLINE_MAX = 96, /* every adapter model allows it */
};

enum srp_channel_state {
	CHANNEL_RESOLVING,
	CHANNEL_ROUTED,    /* equip it, then connect */
	CHANNEL_REQUESTED, /* by either side */
	CHANNEL_OPEN,
	CHANNEL_ENDED,
};

struct srp_channel {
	struct cma_client client;
	struct srp_waiter *waiter;
	struct cma_id *id;
	enum srp_channel_state state;
	uint8_t answer[CM_REP_PRIVATE]; /* the private data of the REP or the REJ */
	uint16_t reject_reason;         /* the CM's, or zero */
	struct error why;               /* it ended */
	bool broken;                    /* by the transport, and not by either end's wish */
	bool ended_by_peer;

	struct cq *send_cq, *receive_cq;
	struct qp *qp;
	const struct srp_memory *receives;
	uint32_t receive_size;
	uint32_t unsignalled, transfers;
	uint8_t peer_reads, most_reads_sent, most_reads_served;
};

/* Listens on a wildcard address of the family. `request` calls srp_channel_adopt. */
int srp_listen(struct stack *stack, sa_family_t family, uint16_t number, bool any_user,
               struct cma_client *client, struct cma_id **id);
void srp_channel_adopt(struct srp_channel *channel, struct srp_waiter *waiter, struct cma_id *id,
                       const struct cma_event *request);
/* `source` may be of family zero. */
void srp_channel_resolve(struct srp_channel *channel, struct srp_waiter *waiter,
                         const union cma_address *source, const union cma_address *destination);

/* Makes the queues, and posts all of `receives`, which stays the caller's, in pieces of `size`. */
int srp_channel_create_queues(struct srp_channel *channel, struct pd *pd,
                              const struct srp_memory *receives, uint32_t size);
/* Connecting, accepting and posting all end the channel if they fail. */
void srp_channel_connect(struct srp_channel *channel, struct cm_data login);
void srp_channel_accept(struct srp_channel *channel, struct cm_data answer);

/* Disconnects. From its return on, the peer reaches none of our memory. The first reason stays. */
PRINTF(2, 3) void srp_channel_end(struct srp_channel *channel, const char *format, ...);
void srp_channel_destroy(struct srp_channel *channel);

static inline uint8_t *srp_channel_buffer(const struct srp_channel *channel, uint32_t index)
{
	return channel->receives->bytes + (size_t)index * channel->receive_size;
}

/* False if no IU has come. Give its buffer back with srp_channel_post_receive. */
bool srp_channel_receive(struct srp_channel *channel, uint32_t *index, uint32_t *size);
void srp_channel_post_receive(struct srp_channel *channel, uint32_t index);

/* The IU is copied, and has at most SRP_INLINE_MAX bytes. */
void srp_channel_send(struct srp_channel *channel, const uint8_t *iu, size_t size);
/* An IU that is only a struct srp_header. */
void srp_channel_send_header(struct srp_channel *channel, uint8_t type, uint32_t value,
                             uint64_t tag);
/* The two parts of an IU must stay until the peer has answered it. */
void srp_channel_send_parts(struct srp_channel *channel, struct ibv_sge parts[2]);
/* An RDMA Read or Write of `local.length` bytes. */
void srp_channel_transfer(struct srp_channel *channel, enum ibv_wr_opcode opcode,
                          struct ibv_sge local, uint64_t address, uint32_t key, uint32_t owner);
/* A Write of nothing, which ends the channel if the peer has gone. */
void srp_channel_probe(struct srp_channel *channel);
/* False if no transfer has finished. Call it now and then even if none was started. */
bool srp_channel_reap(struct srp_channel *channel, uint32_t *owner);
void srp_channel_arm(struct srp_channel *channel);
