/* What a client and the server have agreed on, and which requests that allows. It does no I/O. */
#pragma once

#include "nbd/disk.h"
#include "wire/nbd_message.h"

enum {
	NBD_PAYLOAD_MAX = 64 << 20,
	NBD_ANSWER_MAX = NBD_NAME_MAX + 256,
};

enum nbd_phase {
	NBD_GREETED,
	NBD_NEGOTIATING,
	NBD_TRANSMITTING,
	NBD_ENDED, /* nothing more is read */
};

struct nbd_session {
	const struct nbd_disk *disk;
	enum nbd_phase phase;
	uint32_t client_flags;
	bool structured, has_allocation;
};

/* An error, with words for it unless it is NBD_OK. */
struct nbd_refusal {
	enum nbd_error error;
	const char *why;
};

/* Writes the replies into NBD_ANSWER_MAX zeroed bytes, and returns their size. */
size_t nbd_session_negotiate(struct nbd_session *session, const struct nbd_option *option,
                             const uint8_t *data, uint8_t *answer);
struct nbd_refusal nbd_session_check(const struct nbd_session *session,
                                     const struct nbd_request *request);
