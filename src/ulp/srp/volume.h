/*
 * A logical unit as a range of bytes: it turns requests into SCSI commands for the initiator.
 * Make every call under the process's lock. Callbacks come only from inside volume_poll.
 */
#pragma once

#include "ulp/srp/initiator.h"

enum volume_verb {
	VOLUME_READ,
	VOLUME_WRITE,
	VOLUME_FLUSH,
	VOLUME_TRIM,
	VOLUME_ZERO,
	VOLUME_PING, /* enough to log in and learn the properties */
};

struct volume_request {
	enum volume_verb verb;
	uint64_t offset, length;
	uint8_t *bytes;
	bool durable;  /* it ends only when the medium has it */
	bool may_trim; /* for zeroing */
	void (*done)(struct volume_request *request);
	int result; /* if it is not zero, the volume's `why` explains */

	struct list link;          /* queued until its last piece has started */
	struct srp_memory *memory; /* that holds `bytes`, if any */
	uint64_t started;          /* bytes */
	uint32_t pieces;
	bool flushing;
};

enum {
	VOLUME_SERIAL_MAX = 64
};

struct volume_info {
	uint64_t blocks;
	uint32_t block_size;
	/* In blocks. The last two are zero if the unit cannot do it. */
	uint32_t transfer_max, unmap_max, write_same_max;
	bool is_disk, is_thin, read_only, has_fua, write_same_unmaps;
	uint8_t serial[VOLUME_SERIAL_MAX];
};

struct volume_piece {
	struct srp_command command;
	struct volume *volume;
	struct volume_request *request;
	uint8_t *bytes; /* in the request */
	struct srp_memory *bounce;
	unsigned retries;
	struct list link;
};

struct volume {
	struct srp_initiator initiator;
	struct volume_info info;
	struct error why;

	struct list requests, spare_pieces, memories;
	struct srp_pool small, large;
	struct volume_piece pieces[SRP_REQUEST_LIMIT];

	/* volume_scan.c */
	struct volume_info found;
	struct srp_command question;
	struct srp_memory *answer;
	unsigned step, retries;
};

/* The caller has filled in the initiator's first part, but for callbacks, and zeroed all else. */
void volume_open(struct volume *volume);
/* No `done` is called. */
void volume_close(struct volume *volume);
/* Returns 0, and `done` is called later; or -EINVAL, -EROFS or -EOPNOTSUPP, with `why` set. */
int volume_submit(struct volume *volume, struct volume_request *request);
bool volume_poll(struct volume *volume);

/* After the first login: memory that needs no copy on the way. NULL if there is none. */
uint8_t *volume_allocate(struct volume *volume, size_t size);
void volume_free(struct volume *volume, const uint8_t *bytes);

/* For the volume's own files */
void volume_scan(struct srp_initiator *initiator);
/* Whether the command met something that passes. */
bool volume_should_retry(const struct srp_command *command, unsigned *retries);
/* Zero for a command that succeeded, or else a negative errno and its words. */
int volume_check_status(const struct volume *volume, const struct srp_command *command,
                        struct error *err);
