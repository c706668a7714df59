/*
 * A worker of the soak: one end of one kind of traffic, for ever. It rides out every failure that
 * a fault can cause, and ends only on a wrong byte or on a call that must not fail.
 *
 * Both ends of a connection draw the sizes and contents of its messages from one seed, so a
 * message that is lost, repeated or out of order shows as wrong bytes too.
 */
#pragma once

#include "base/util.h"
#include "programs/cm_common.h"

#include <stdatomic.h>

enum {
	EXIT_WRONG_BYTE = 3,
	PIECE_BITS = 19,
	PIECE_MAX = 1 << PIECE_BITS,
	SECTORS = 4096, /* of the disk, for each initiator */
	/* Sooner than the CM would, so that abandoned attempts are part of the mix. */
	CONNECT_MS = 400,
};

/* A file that outlives the worker. crew.py knows all but the last member. */
struct tally {
	_Atomic uint64_t exchanges, bytes, failures;
	_Atomic uint64_t hurry;   /* no pauses, so that a signal finds it inside a call */
	_Atomic uint64_t mapped;  /* bursts after which a region was mapped */
	_Atomic uint64_t passed;  /* exchanges on a descriptor that was passed */
	_Atomic uint64_t partner; /* the process that makes those */
	struct sector_versions {
		_Atomic uint64_t acknowledged, attempted;
	} sectors[SECTORS];
};

struct job {
	const char *name, *address;
	unsigned number; /* a port, or which part of the disk */
	uint64_t random;
};

/* Some bytes of the pattern. */
struct piece {
	const uint8_t *bytes;
	uint32_t size;
};

extern struct tally *tally;

static inline uint64_t draw(uint64_t *random)
{
	return *random = mix64(*random);
}

/* From 1 to 2^bits, with every order of magnitude as likely. */
uint32_t draw_size(uint64_t *random, unsigned bits);
struct piece draw_piece(uint64_t *random, unsigned bits);
const uint8_t *pattern_at(uint64_t place);
void check_bytes(const char *what, const uint8_t *bytes, struct piece expected);
void check_number(const char *what, uint64_t number, uint64_t expected);

void count_exchange(uint64_t bytes);
/* Each of these counts, and then pauses. */
void note_exchange(uint64_t bytes);
void note_failure(void);

void start_detached(void *(*run)(void *argument), void *argument);

/* False on another event, or none in time. */
bool await_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type, int milliseconds,
                 struct heard *heard);
bool find_route(struct rdma_cm_id *id, const struct job *job);
/* Gives the ID a QP with one CQ, which is armed. False if the ID's caller has given up already. */
bool equip(struct rdma_cm_id *id, uint32_t depth);
void unequip(struct rdma_cm_id *id);
/* It looks only after an event, so a lost one is a hang. False if none came in time. */
bool await_work(struct rdma_cm_id *id, int milliseconds, struct ibv_wc *completion);

_Noreturn void rc_serve(struct job *job);
_Noreturn void rc_drive(struct job *job);
_Noreturn void ud_serve(struct job *job);
_Noreturn void ud_drive(struct job *job);
_Noreturn void sdp_serve(struct job *job);
_Noreturn void sdp_drive(struct job *job);
_Noreturn void tcp_serve(struct job *job);
_Noreturn void tcp_drive(struct job *job);
_Noreturn void srp_drive(struct job *job);
